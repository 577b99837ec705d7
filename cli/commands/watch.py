import sys
import time
from itertools import islice
from typing import Annotated

import typer

from ..options import TerminalJsonOption
from ..output import format_local_time, print_notice, print_result
lazy from ...schemas.events import Alert, Location, Reject, ZoneEvent
lazy from ...streams.client import Client


def watch_events(
    device: Annotated[str | None, typer.Option(help="Print only the events of this device.")] = None,
    site: Annotated[str | None, typer.Option(help="Print only the events of this site.")] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Start at the oldest retained record instead of the end of the topic.")
    ] = False,
    count: Annotated[int | None, typer.Option(min=1, help="Exit after this many events. Default: unlimited.")] = None,
    zones: Annotated[
        bool, typer.Option("--zones", help="Print zone events (`enter`, `exit`, `away`) instead of locations.")
    ] = False,
    alerts: Annotated[bool, typer.Option("--alerts", help="Print alerts instead of locations.")] = False,
    rejects: Annotated[
        bool, typer.Option("--rejects", help="Print the rejects of all sites and devices instead of events.")
    ] = False,
    as_json: TerminalJsonOption = False,
) -> None:
    """Print location events as they arrive, until Ctrl-C: aligned text on a terminal, JSON Lines in a pipe."""
    client = Client()
    device = device and client.settings.device_id(device)
    if rejects:
        events, format_event = client.rejects(from_start=from_start), _format_reject
    elif alerts:
        events, format_event = client.alerts(from_start=from_start), _format_alert
    elif zones:
        events, format_event = client.zones(from_start=from_start), _format_zone_event
    else:
        events, format_event = client.events(from_start=from_start), format_location
    filters = [(field, value) for field, value in (("device", device), ("site", site)) if value and not rejects]
    topic = "rejects" if rejects else "alerts" if alerts else "zones" if zones else "locations"
    print_notice(f"Watching {topic} at {client.settings.brokers}")
    with events:
        matches = (event for event in events if all(getattr(event, field) == value for field, value in filters))
        for event in islice(matches, count):
            if as_json or not sys.stdout.isatty():
                print(event.model_dump_json(), flush=True)
            else:
                print_result(format_event(event))  # pyright: ignore[reportArgumentType]


def format_location(event: Location) -> str:
    parts = [f"{time.strftime('%H:%M:%S', time.localtime(event.ts))}  {event.device:<18}{event.status:<10}"]
    if event.label is not None:
        parts.append(f"{event.label:<16}")
    if event.x is not None:
        parts.append(f"x {event.x:6.1f}  y {event.y:6.1f}" + (f"  ±{event.radius:4.1f} m" if event.radius else ""))
    if event.floor is not None:
        parts.append(f"floor {event.floor}")
    return "  ".join(
        parts + ["csi"] * (event.signal == "csi") + ["late"] * event.late + ([event.reason] if event.reason else [])
    )


def _format_zone_event(event: ZoneEvent) -> str:
    dwell_suffix = "" if event.dwell is None else f" after {event.dwell:.0f} s"
    return f"{format_local_time(event.ts)}  {event.device:<18}{event.event:<7}{event.zone or ''}{dwell_suffix}"


def _format_alert(alert: Alert) -> str:
    subject = alert.device or f"count {alert.count}"
    return f"{format_local_time(alert.ts)}  {alert.state:<10}{alert.rule:<18}{subject:<18}{alert.zone or ''}"


def _format_reject(reject: Reject) -> str:
    item_suffix = "" if reject.index is None else f", item {reject.index}"
    return f"{reject.topic}[{reject.partition}] offset {reject.offset}{item_suffix}: {reject.reason}"
