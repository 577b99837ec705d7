import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Annotated
lazy from secrets import token_hex

import typer

from ...schemas.errors import FewfixError
from ..inputs import convert_value_errors
from ..options import CoordinateOption, FloorOption, SiteOption, ZoneOption
from ..output import format_count, print_notice, print_result
lazy from ...gateways.payloads import validate_payload
lazy from ...gateways.wifi_scanner import WifiScanner
lazy from ...schemas.frames import Frame, Shot
lazy from ...streams.client import Client

DEFAULT_SHOT_COUNT = 10
"""Bounds the count of mislabeled shots if the surveyor leaves the place without stopping the command."""


class ScanTool(StrEnum):
    iw = "iw"
    nmcli = "nmcli"


def scan_wifi(
    label: Annotated[
        str | None,
        typer.Option(
            help="Teach the scans as one batch of shots of this place. `--x`, `--y`, `--floor` and `--zone` require it."
        ),
    ] = None,
    x: CoordinateOption = None,
    y: CoordinateOption = None,
    floor: FloorOption = None,
    zone: ZoneOption = None,
    site: SiteOption = "default",
    device: Annotated[str | None, typer.Option(help="The device name in events. Default: the host name.")] = None,
    count: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"Exit after this many scans. Default: {DEFAULT_SHOT_COUNT} with `--label`, else unlimited."
        ),
    ] = None,
    interval: Annotated[float, typer.Option(min=0, max=86400, help="Seconds between the starts of two scans.")] = 3,
    tool: Annotated[
        ScanTool | None,
        typer.Option(
            help="The scanning program. Default: `iw` if it may scan (as root or with `CAP_NET_ADMIN`), else `nmcli`. "
            "Use the same one for teaching and tracking."
        ),
    ] = None,
    interface: Annotated[
        str | None,
        typer.Option(
            help="The WiFi interface, such as `wlan0`. Default: the first client interface for `iw`, all for `nmcli`."
        ),
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print JSON Lines instead of sending them. Requires no broker.")
    ] = False,
) -> None:
    """Send this Linux host's WiFi scans as frames until Ctrl-C, or teach them as shots with `--label`.

    Cached readings are skipped. After Ctrl-C, the shots recorded so far are taught.
    """
    place_fields = {
        name: value for name, value in {"x": x, "y": y, "floor": floor, "zone": zone}.items() if value is not None
    }
    if label is None and place_fields:
        raise FewfixError(f"--{next(iter(place_fields))} needs --label")
    batch = f"scan-{time.strftime('%Y%m%dT%H%M%S')}-{token_hex(2)}"
    common_fields = {"site": site, "device": device or socket.gethostname(), "rssi": {"placeholder": -50}}
    with convert_value_errors():
        if label is None:
            template = validate_payload(Frame, common_fields)
        else:
            template = validate_payload(Shot, common_fields | place_fields | {"label": label, "batch": batch})
    max_scan_count = count or (None if label is None else DEFAULT_SHOT_COUNT)
    scans = WifiScanner(tool, interface).iterate_scans(max_scan_count, interval, print_notice)
    if isinstance(template, Shot):
        shots = (
            template.model_copy(update={"ts": time.time(), "rssi": levels, "id": f"{batch}-{index}"})
            for index, levels in enumerate(scans)
        )
        message_count = _print_messages(shots) if print_only else _teach_shots(shots)
    else:
        frames = (template.model_copy(update={"ts": time.time(), "rssi": levels}) for levels in scans)
        message_count = _print_messages(frames) if print_only else _send_frames(frames)
    if not message_count:
        raise FewfixError("no scan had a fresh reading: check that WiFi is enabled")


def _print_messages(messages: Iterator[Frame | Shot]) -> int:
    message_count = 0
    for message in messages:
        print(message.model_dump_json(exclude_unset=True), flush=True)
        message_count += 1
    return message_count


def _send_frames(frames: Iterator[Frame]) -> int:
    frame_count = 0
    with Client() as client:
        for frame in frames:
            client.send(frame)
            client.flush()
            frame_count += 1
            print_result(f"Sent a frame of {frame.device} with {format_count(len(frame.rssi), 'anchor')}")
    return frame_count


def _teach_shots(shots: Iterator[Shot]) -> int:
    """Teach the `shots` recorded so far, even after Ctrl-C or a scan failure. Return their count."""
    client, recorded_shots = Client(), []
    try:
        with suppress(KeyboardInterrupt):
            for shot in shots:
                recorded_shots.append(shot)
                print_notice(f"Shot {len(recorded_shots)}: {format_count(len(shot.rssi), 'anchor')}")
    finally:
        if recorded_shots:
            client.teach(recorded_shots)
            print_result(
                f"Taught {format_count(len(recorded_shots), 'shot')} of {recorded_shots[0].label}, "
                f"as batch {recorded_shots[0].batch}"
            )
    return len(recorded_shots)
