"""Converts table rows into the fields of frames or shots, and reports the inferred column mapping."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ..captures.csi_frames import read_capture_frames
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError, NoticeHandler, check_size, compute_digest, open_source_file
from .cell_parsing import parse_number
from .column_roles import assign_column_roles, find_geographic_columns, format_column_names, match_columns, parse_unit
from .field_columns import FieldParser, parse_rows
from .row_chunk import RowChunk, RowItem
from .rssi_columns import (
    UNIT_ADVICE,
    ColumnProfile,
    get_anchor_names,
    profile_columns,
    read_long_levels,
    read_wide_levels,
    select_anchor_columns,
)
from .table import Table

_METRES_BY_UNIT = {"cm": 0.01, "mm": 0.001, "ft": 0.3048} | dict.fromkeys(
    ["", "m", "metre", "metres", "meter", "meters"], 1.0
)


class FileContent(NamedTuple):
    items: Iterable[RowItem]
    """Can be iterated only once."""
    is_long_format: bool = False
    """Each item is a single reading."""
    scale: float = 1.0
    """Metres per unit of x and y, according to the header."""
    sheet: str | None = None
    chunks: Iterable[RowChunk] | None = None
    """For a table of levels, the same rows in columns. Only one of `items` and `chunks` can be iterated."""


class MissingLevelsError(InvalidFileError):
    """The table has no column of signal levels."""


def extract_table_content(
    table: Table, fields: Collection[str], read_options: ReadOptions, notify: NoticeHandler, has_label: bool = False
) -> FileContent:
    """Assign the columns of `table` to `fields`, and parse it as a wide table, a long table, or a list of captures.

    With `has_label`, a survey needs no label or position column.
    """
    relevant_roles = {*fields, "date", "file"}
    try:
        column_by_role = assign_column_roles(table.header, read_options, relevant_roles)
    except ValueError as error:
        raise InvalidFileError(table.path, str(error)) from None
    if not {"x", "y", "latitude", "longitude"} & {*column_by_role, *read_options.columns}:
        column_by_role |= _assign_geographic_columns(table, read_options)
    if "date" in column_by_role and "ts" not in read_options.columns:
        column_by_role.setdefault("ts", column_by_role["date"])
    is_long_format = {"anchor", "rssi"} <= column_by_role.keys()
    unpaired_roles = {
        role: column_by_role.pop(role) for role in ("anchor", "rssi") if role in column_by_role and not is_long_format
    }
    reserved_columns = {*column_by_role.values(), *match_columns(table.header, read_options.skip)}
    unassigned_columns = [column for column in range(len(table.header)) if column not in reserved_columns]
    profile = profile_columns(table, unassigned_columns, read_options)
    anchor_columns = [] if is_long_format else select_anchor_columns(table, unassigned_columns, profile, read_options)
    if "anchor" in unpaired_roles and len(anchor_columns) == 1 and not read_options.anchors:
        raise InvalidFileError(table.path, _describe_missing_levels(table, unpaired_roles, anchor_columns, profile))
    if is_long_format or anchor_columns:
        column_by_role.pop("file", None)
    elif "file" in column_by_role and "rssi" not in unpaired_roles:
        column_by_role |= unpaired_roles  # the anchor is the receiver of a capture
    else:
        raise MissingLevelsError(table.path, _describe_missing_levels(table, unpaired_roles, anchor_columns, profile))
    field_columns = {role: column for role, column in column_by_role.items() if role in relevant_roles}
    _check_place_columns(table, field_columns, fields, anchor_columns, has_label)
    scale = get_header_scale(table, field_columns) if read_options.scale is None else 1.0
    notify(_describe_column_mapping(table, field_columns, fields, anchor_columns, read_options.scale or scale))
    ignored_columns = set(profile.with_values) - {*column_by_role.values(), *anchor_columns}
    if ignored_names := [table.header[column] for column in sorted(ignored_columns)]:
        notify(
            f"left out the columns {format_column_names(ignored_names):.300}"
            + ("; --anchors PATTERN chooses others" if anchor_columns else "")
        )
    if table.summary_row_numbers:
        notify(f"skipped the summary rows at the end, from row {table.summary_row_numbers[0]}")
    if "file" in column_by_role:
        return FileContent(
            _read_listed_captures(
                table.path, parse_rows(table, field_columns, read_options, notify), read_options, notify
            ),
            scale=scale,
        )
    levels = (
        read_long_levels(table, column_by_role, read_options, notify)
        if is_long_format
        else read_wide_levels(table, anchor_columns, read_options, notify)
    )
    parser = FieldParser(
        table, {role: field_columns[role] for role in field_columns.keys() - {"anchor", "rssi"}}, read_options, notify
    )
    chunks = (parser.parse_chunk(chunk, readings) for chunk, readings in levels)
    return FileContent(chain.from_iterable(map(RowChunk.iterate_items, chunks)), is_long_format, scale, chunks=chunks)


def _assign_geographic_columns(table: Table, read_options: ReadOptions) -> dict[str, int]:
    """Return the columns of longitude and latitude: as x and y if a value is too large for degrees (a projection)."""
    column_by_axis = find_geographic_columns(table.header)
    if len(column_by_axis) == 2 and not match_columns(table.header, read_options.skip) & set(column_by_axis.values()):
        for cell in chain.from_iterable(chain(*map(table.iterate_column_texts, column_by_axis.values()))):
            with suppress(ValueError):
                if abs(parse_number(cell)) > 360:
                    return column_by_axis
        return {"longitude": column_by_axis["x"], "latitude": column_by_axis["y"]}
    return {}


def _describe_missing_levels(
    table: Table, unpaired_roles: dict[str, int], anchor_columns: list[int], profile: ColumnProfile
) -> str:
    if anchor_columns:
        return (
            f"{table.header[anchor_columns[0]]} may be the level of each row's "
            f"{table.header[unpaired_roles['anchor']]}, or an anchor: "
            "select it with --column rssi=NAME, or with --anchors NAME"
        )
    if "rssi" in unpaired_roles:
        return (
            f"found no anchor column for {table.header[unpaired_roles['rssi']]}: select one with --column anchor=NAME"
        )
    options = (
        "--column rssi=NAME" if unpaired_roles else "--anchors PATTERN, or with --column anchor=NAME --column rssi=NAME"
    )
    cause = "no column contains signal levels, which are negative dBm such as -67"
    if profile.with_positive_levels:
        names = format_column_names(table.header[column] for column in profile.with_positive_levels)
        return f"{cause}. In {names:.100} {UNIT_ADVICE}"
    return f"{cause}: select them with {options}"


def _check_place_columns(
    table: Table, field_columns: dict[str, int], fields: Collection[str], anchor_columns: list[int], has_label: bool
) -> None:
    if "batch" not in fields:  # scans, whose truth is optional
        return
    if len(missing_axes := {"x", "y"} - field_columns.keys()) == 1:
        raise InvalidFileError(
            table.path, f"x and y are both required: select the other with --column {missing_axes.pop()}=NAME"
        )
    if not has_label and not {"label", "zone", "x", "latitude"} & field_columns.keys():
        available_names = format_column_names(
            name for column, name in enumerate(table.header) if column not in anchor_columns
        )
        raise InvalidFileError(
            table.path,
            "found no label or position column: select one with --column label=NAME, or two in metres with "
            "--column x=NAME --column y=NAME" + (available_names and f". Available columns: {available_names:.200}"),
        )


def get_header_scale(table: Table, field_columns: dict[str, int]) -> float:
    names = [table.header[field_columns[axis]] for axis in "xy" if axis in field_columns]
    scales = {_METRES_BY_UNIT.get(parse_unit(name)) for name in names} or {1.0}
    if len(scales) > 1 or (scale := scales.pop()) is None:
        raise InvalidFileError(
            table.path, f"the unit of {' and '.join(names)} is unknown or inconsistent: give it in metres with --scale"
        )
    return scale


def _describe_column_mapping(
    table: Table, field_columns: dict[str, int], fields: Collection[str], anchor_columns: list[int], scale: float
) -> str:
    names = {role: table.header[column] for role, column in field_columns.items()}
    description_by_field = {}
    if "batch" in fields:
        description_by_field["label"] = names.get(
            "label",
            "the position" if {"x", "latitude"} & names.keys() else "the zone" if "zone" in names else "the file name",
        )
        description_by_field["position"] = (
            ", ".join(names[role] for role in ("x", "y", "latitude", "longitude", "floor") if role in names) or "none"
        ) + (f" (x and y times {scale:g})" if scale != 1 and "x" in names else "")
    else:  # the truth of recorded scans
        description_by_field |= {role: names[role] for role in ("label", "x", "y", "floor") if role in names}
    description_by_field |= {role: names[role] for role in ("zone", "site", "batch", "device") if role in names}
    description_by_field["time"] = (
        ", ".join(dict.fromkeys(names[role] for role in ("date", "ts") if role in names)) or "none"
    )
    if "file" in names:
        description_by_field["captures"] = names["file"]
    elif anchor_columns:
        description_by_field[f"anchors ({len(anchor_columns):,})"] = format_column_names(
            get_anchor_names(table, anchor_columns)
        )
    else:
        description_by_field["anchors"] = f"{names['anchor']}, with levels in {names['rssi']}"
    return "column mapping: " + "; ".join(
        f"{field}: {description}" for field, description in description_by_field.items()
    )


def _read_listed_captures(
    path: Path, rows: Iterable[RowItem], read_options: ReadOptions, notify: NoticeHandler
) -> Iterator[RowItem]:
    """Yield the frames of each listed capture, with the other fields of its row. Paths are relative to the table."""
    total_bytes = 0
    for row_number, row_fields in rows:
        if "file" not in row_fields:
            raise InvalidFileError(path, "the file column is empty", row_number)
        name = row_fields.pop("file")
        try:
            with open_source_file(capture_path := path.parent / name.replace("\\", "/")) as source:
                frames_by_sender = read_capture_frames(source, lambda text, name=name: notify(f"{name}: {text}"))
                data = source.read_bytes()
            if frames_by_sender is None:
                raise InvalidFileError(capture_path, "not an Intel 5300, Atheros, Nexmon or ESP32 capture")
        except InvalidFileError as error:
            raise InvalidFileError(path, f"{name}: {error.cause}", row_number) from None
        check_size(path, byte_count=(total_bytes := total_bytes + len(data)))
        (sender, frames), *other_senders = frames_by_sender.items()
        if other_senders:
            notify(f"{name}: used the packets of {sender}; other senders skipped: {len(other_senders):,}")
        digest = compute_digest(data + repr(sorted(row_fields.items())).encode() + read_options.compute_id_salt())
        for index, frame in enumerate(frames):
            yield row_number, {"device": sender} | row_fields | frame | {"id": f"{digest}-{index}"}
