"""`fewfix record` and `fewfix health`."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ..options import CoordinateOption, FloorOption, JsonOption, LabelArgument, SiteOption, ZoneOption
from ..output import format_count, format_local_time, print_notice, print_result, show_progress
from ..receipt_output import print_receipt
from .shots import send_correction
lazy from ...schemas.reports import Receipt, subtract_changes
lazy from ...streams.client import Client
lazy from ...streams.client.site_queries import UnknownSiteError

_DRAIN_SECONDS = 0.5  # for the last frames of a recording to reach the shots topic


def record_shots(
    device: Annotated[str, typer.Argument(help="The name or address of a tracked device at the place.")],
    label: LabelArgument,
    seconds: Annotated[float, typer.Option(help="The duration of the recording in seconds, at most 600.")] = 30,
    x: CoordinateOption = None,
    y: CoordinateOption = None,
    floor: FloorOption = None,
    zone: ZoneOption = None,
    site: SiteOption = "default",
) -> None:
    """Record a device's live frames as one batch of shots of a label.

    The recording ends after `--seconds` by the broker's clock, even if the command is killed. It ends earlier on
    Ctrl-C, after 1,000 shots, at the device's next recording, or when its batch or label is corrected.
    """
    client, place_fields = Client(), {"label": label, "x": x, "y": y, "floor": floor, "zone": zone}
    previous_changes = []
    with suppress(UnknownSiteError):
        previous_changes = client.sites.health(site).anchor_changes
    [batch] = send_correction(client, "record", site=site, device=device, seconds=seconds, **place_fields).batches
    print_notice(f"Recording {device} at {label} for {seconds:g} s, as batch {batch}")
    with suppress(KeyboardInterrupt), show_progress("Recording") as report_progress:
        start_time = time.monotonic()
        while (elapsed_seconds := time.monotonic() - start_time) < seconds:
            report_progress(elapsed_seconds / seconds)
            time.sleep(0.1)
    send_correction(client, "stop", site=site, device=device)
    time.sleep(_DRAIN_SECONDS)
    versions = send_correction(client, "stop", site=site, device=device).versions  # a barrier after the last shot
    batches = client.sites.batches(site) if versions.get(site) else []
    if not (shot_count := sum(summary.shots for summary in batches if summary.batch == batch)):
        advice = "`fewfix devices` lists the detected devices; one that is not tracked needs --allow"
        raise FewfixError(f"no frame of device {device!r} was received at site {site!r}: {advice}")
    health = client.sites.health(site)
    receipt = Receipt(
        versions=versions,
        batches=[batch],
        confusable={name: similar_labels for name, similar_labels in health.confusable.items() if name == label},
        warnings=health.problems,
        anchor_changes=subtract_changes(health.anchor_changes, previous_changes),
    )
    print_receipt(f"Recorded {format_count(shot_count, 'shot')}", receipt)


def print_health(site: SiteOption = "default", as_json: JsonOption = False) -> None:
    """Compare a site's survey with recent live frames, and report anchor changes and the labels to teach again.

    Reports the site's activity, gateway and broker problems, silent, new and replaced anchors, and drifted and
    confusable labels. A finding requires live frames from the places concerned.
    """
    health = Client().sites.health(site)
    if as_json:
        return print(health.model_dump_json())
    activity = (
        f"last heard {format_local_time(health.last_heard)}" if health.last_heard else "no frame since it was taught"
    )
    print_result(f"Site {site} is {'silent' if health.silent else 'alive'}: {activity}")
    for problem in health.problems:
        print_result(f"Problem: {problem}")
    print_result(f"Live frames compared with the survey: {health.frames:,}")
    findings_by_title = {
        "Silent anchors": health.silent_anchors,
        "New anchors": health.new_anchors,
        "Likely replacements": [f"{old_name} by {new_name}" for old_name, new_name in health.replacements.items()],
        "Drifted labels": health.drifted_labels,
        "Labels that are easily confused": [
            f"{label} with {' and '.join(similar_labels)}" for label, similar_labels in health.confusable.items()
        ],
        "Anchor changes that fresh shots have shown": list(map(str, health.anchor_changes)),
        "Labels to teach again, the most useful first": health.suggested_labels,
    }
    for title, findings in findings_by_title.items():
        print_result(f"{title}: {', '.join(findings) or 'none'}")
    return None
