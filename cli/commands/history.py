"""The history queries: `fewfix history`, `visits`, `occupancy`, `occupants` and `heatmap`."""

import sys
from typing import Annotated, Any, Literal

import typer

from ...schemas.errors import FewfixError, format_error
from ..options import SiteOption, Units
from ..output import format_local_time, print_notice, print_table
lazy from ...history.client import History
lazy from ...history.queries import parameters
lazy from ...history.queries.items import Page
lazy from ...schemas.frames import MAX_ITEMS

_TIME_COLUMNS = ("ts", "until", "start", "end")
_HIDDEN_COLUMNS = ("site", "latitude", "longitude")  # of a table

OutputFormat = Literal["table", "json", "csv", "geojson"]

_TIME_HELP = "Unix time, or ISO 8601 such as `2026-03-02T09:00+01:00`. The default offset is UTC."
StartOption = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help=f"The start of the range. {_TIME_HELP}")
]
EndOption = Annotated[str | None, typer.Option("--to", metavar="TIME", help="The end of the range, which is excluded.")]
DeviceOption = Annotated[str | None, typer.Option(help="Only this device, or the one with this name in the registry.")]
RequiredZoneOption = Annotated[str, typer.Option(help="The name of the zone.")]
FormatOption = Annotated[
    OutputFormat | None, typer.Option("--format", help="Default: `table` on a terminal, and `json` in a pipe.")
]
UnitsOption = Annotated[
    Units | None, typer.Option(help="The coordinates of GeoJSON. Default: degrees if the site has control points.")
]
LimitOption = Annotated[int | None, typer.Option(help="Print one page of at most this many items. Default: all pages.")]
CursorOption = Annotated[str | None, typer.Option(help="Continue after the page that printed this cursor.")]


def print_track(
    device: Annotated[str, typer.Option(help="The device, or its name in the registry.")],
    start: StartOption = None,
    end: EndOption = None,
    site: SiteOption = "default",
    output_format: FormatOption = None,
    units: UnitsOption = None,
    limit: LimitOption = None,
    cursor: CursorOption = None,
) -> None:
    """Print a device's stored fixes, oldest first. Consecutive fixes at the same position are one row."""
    _print_result(
        parameters.TrackQuery,
        output_format,
        limit,
        site=site,
        units=units,
        cursor=cursor,
        device=device,
        start=start,
        end=end,
    )


def print_visits(
    device: DeviceOption = None,
    zone: Annotated[str | None, typer.Option(help="Only this zone.")] = None,
    start: StartOption = None,
    end: EndOption = None,
    site: SiteOption = "default",
    output_format: FormatOption = None,
    units: UnitsOption = None,
    limit: LimitOption = None,
    cursor: CursorOption = None,
) -> None:
    """Print the visits to zones that overlap a time range, with their dwell in seconds."""
    fields = {"device": device, "zone": zone, "start": start, "end": end}
    _print_result(parameters.VisitsQuery, output_format, limit, site=site, units=units, cursor=cursor, **fields)


def print_occupancy(
    zone: RequiredZoneOption,
    start: StartOption = None,
    end: EndOption = None,
    interval: Annotated[str, typer.Option(help="Seconds, or text such as `15m`, `1h` or `1d`.")] = "1h",
    site: SiteOption = "default",
    output_format: FormatOption = None,
    units: UnitsOption = None,
    limit: LimitOption = None,
    cursor: CursorOption = None,
) -> None:
    """Print the number of devices in a zone for each interval of a time range, by default the last 24 hours."""
    fields = {"zone": zone, "start": start, "end": end, "interval": interval}
    _print_result(parameters.OccupancyQuery, output_format, limit, site=site, units=units, cursor=cursor, **fields)


def print_occupants(
    zone: RequiredZoneOption,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"{_TIME_HELP} Default: now.")] = None,
    site: SiteOption = "default",
    output_format: FormatOption = None,
    units: UnitsOption = None,
    limit: LimitOption = None,
    cursor: CursorOption = None,
) -> None:
    """Print who was in a zone at one time, as the visits that were in progress."""
    _print_result(
        parameters.OccupantsQuery, output_format, limit, site=site, units=units, cursor=cursor, zone=zone, at=at
    )


def print_heat_map(
    start: StartOption = None,
    end: EndOption = None,
    cell: Annotated[float, typer.Option(help="The side length of a square, in metres.")] = 2,
    floor: Annotated[str | None, typer.Option(help="Only this floor.")] = None,
    device: DeviceOption = None,
    site: SiteOption = "default",
    output_format: FormatOption = None,
    units: UnitsOption = None,
    limit: LimitOption = None,
    cursor: CursorOption = None,
) -> None:
    """Print the seconds that devices spent in each square of a grid, by default during the last 24 hours."""
    fields = {"start": start, "end": end, "cell": cell, "floor": floor, "device": device}
    _print_result(parameters.HeatMapQuery, output_format, limit, site=site, units=units, cursor=cursor, **fields)


def _print_result(
    query_type: type[parameters.Query], output_format: OutputFormat | None, limit: int | None, **fields: Any
) -> None:
    is_table = output_format == "table" or (output_format is None and sys.stdout.isatty())
    fields |= {"format": None if is_table else output_format, "limit": MAX_ITEMS if limit is None else limit}
    aliases = {"start": "from", "end": "to"}  # so that an error names the option
    try:
        query = query_type.model_validate(
            {aliases.get(name, name): value for name, value in fields.items() if value is not None}
        )
    except ValueError as error:
        raise FewfixError(f"--{format_error(error)}") from None
    with History() as history:
        page = Page(items=list(history.iter_items(query))) if limit is None else history.fetch_page(query)
        if is_table:
            _print_items(page, query)
        else:
            print(history.serialize_page(page, query).decode(), end="" if query.format == "csv" else "\n")
    if page.next:
        print_notice(f"For the next page, add --cursor {page.next}")


def _print_items(page: Page, query: parameters.Query) -> None:
    """Print a table, with times in the local time zone."""
    columns = [name for name in query.item_type.model_fields if name not in _HIDDEN_COLUMNS]
    rows = ([(name, getattr(item, name)) for name in columns] for item in page.items)
    print_table(
        columns, ([format_local_time(v) if v and name in _TIME_COLUMNS else v for name, v in row] for row in rows)
    )
