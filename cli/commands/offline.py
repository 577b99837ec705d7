"""`fewfix locate` and `fewfix schema`, which need no broker."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from pydantic import TypeAdapter

from ...schemas.errors import FewfixError
from ...surveys.files.read_options import ReadOptions
from ..file_options import add_read_options
from ..inputs import convert_value_errors
from ..options import (
    ModelDirectoryArgument,
    ScansArgument,
)
from ..output import create_notice_handler, format_count, print_notice, print_result, show_progress
lazy from ...models.inference.location_events import Event
lazy from ...schemas.corrections import Correction
lazy from ...schemas.events import Alert, Location, Reject, ZoneEvent
lazy from ...schemas.frames import Frame, Shot
lazy from ...schemas.reports import Receipt
lazy from ...schemas.settings import Settings
lazy from ...surveys.datasets.model_directory import load_model
lazy from ...surveys.datasets.readers import open_scans
lazy from ...surveys.datasets.scan_location import locate_scan_file
lazy from ...surveys.files.writers import write_fixes

MessageType = StrEnum("MessageType", "frame shot correction location zone alert receipt reject")

_MAX_SUMMARIZED_DEVICES = 100_000


@add_read_options
def locate_scans(
    model_directory: ModelDirectoryArgument,
    scans: ScansArgument,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FIXES.csv", help="The file to write: CSV, or Parquet with the suffix `.parquet`."
        ),
    ],
    *,
    read_options: ReadOptions,
) -> None:
    """Locate recorded scans with a fitted model, and write the fixes that the streaming pipeline would produce.

    Each fix uses only its own scan and earlier ones. `FEWFIX_WINDOW` sets the window of the Kalman filter.
    """
    if output.resolve() == scans.resolve():
        raise FewfixError(f"--output {output} is the input file: write the fixes to another file")
    window, model = Settings.from_environment().window, load_model(model_directory)
    with show_progress("Reading"):
        scan_file = open_scans(scans, model.site, create_notice_handler(scans), read_options, is_streamed=True)
    if model.source not in scan_file.sources:
        sources = ", ".join(sorted(map(str, scan_file.sources)))
        raise FewfixError(f"{scans}: it contains {sources:.200}, and the model is for {model.source}")
    summary = _FixSummary()
    with convert_value_errors(f"{scans}: "), show_progress("Locating") as report_progress:
        event_batches = locate_scan_file(model, scan_file, window, create_notice_handler(scans))
        write_fixes(
            output, summary.count_events(event_batches, lambda row: report_progress(row / scan_file.frame_count))
        )
    status_summary = ", ".join(f"{count:,} {status}" for status, count in summary.count_by_status.items())
    late_summary = f"; {summary.late_count:,} out of order or repeated" if summary.late_count else ""
    row_count = format_count(summary.count_by_status.total(), "row")
    print_result(f"Wrote {row_count} to {output}: {status_summary}{late_summary}")
    devices = sorted(device for device, has_match in summary.has_match_by_device.items() if not has_match)
    if devices and not summary.has_match:
        example_anchors = ", ".join(list(dict.fromkeys(scan_file.chunks[0].readings.anchors))[:3])
        print_notice(f"The survey has none of the anchors of {scans}, such as {example_anchors}: check their names")
    elif devices:
        print_notice(
            f"The survey has none of the anchors of {format_count(len(devices), 'device')}: {', '.join(devices):.200}"
        )


class _FixSummary:
    def __init__(self) -> None:
        self.count_by_status, self.late_count = Counter[str](), 0
        self.has_match = False
        """Some frame has a surveyed anchor."""
        self.has_match_by_device: dict[str, bool] = {}
        """The same for each of the first `_MAX_SUMMARIZED_DEVICES` devices."""

    def count_events(
        self, event_batches: Iterable[list[Event]], report_row: Callable[[int], None]
    ) -> Iterator[list[Event]]:
        """Yield the batches that are not empty, and pass the last scan number of each to `report_row`."""
        for events in filter(None, event_batches):
            self.count_by_status.update(map(attrgetter("status"), events))
            self.late_count += sum(map(attrgetter("late"), events))
            if len(known_devices := self.has_match_by_device) < _MAX_SUMMARIZED_DEVICES:
                known_devices |= dict.fromkeys(set(map(attrgetter("device"), events)).difference(known_devices), False)
            matched_devices = {event.device for event in events if event.reason != "no_known_anchor"}
            known_devices |= dict.fromkeys(known_devices.keys() & matched_devices, True)
            self.has_match |= bool(matched_devices)
            report_row(int(events[-1].id))
            yield events


def print_schema(message: Annotated[MessageType, typer.Argument(help="The message type.")]) -> None:
    """Print the JSON Schema of a message type."""
    print(json.dumps(build_json_schema(message), indent=2))


def build_json_schema(message: MessageType) -> dict[str, Any]:
    classes: tuple[Any, ...] = Frame, Shot, Correction, Location, ZoneEvent, Alert, Receipt, Reject
    return TypeAdapter(dict(zip(MessageType, classes, strict=True))[message]).json_schema()
