"""Extracts RSSI levels from a table in wide format (one column per anchor) or long format (one row per reading)."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...schemas.identifiers import compute_anchor_id
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError, NoticeHandler
from .column_roles import format_column_names, is_non_anchor_name, match_columns, parse_anchor_name
from .derived_columns import find_derived_names, find_derived_values
from .level_cells import LevelCells, parse_level_cells
from .row_chunk import Readings
from .table import MISSING_HEADER_CAUSE, Table, TableChunk

UNIT_ADVICE = (
    "the values are positive, so their unit is ambiguous: give --levels unsigned for dBm without the minus sign, "
    "or --levels percent for signal quality"
)

_MAX_TYPICAL_LEVEL_DBM = -15.0  # a column of mostly higher values measures another quantity
_SAMPLE_ROW_COUNT = 200
_MAX_REPORTED_MARKERS = 8


class ColumnProfile(NamedTuple):
    """The columns without a role, by their content."""

    with_values: list[int]
    with_levels: list[int]
    """Mostly dBm or, if no column is, mostly percentages."""
    with_positive_levels: list[int]
    """Mostly numbers that would be levels with a minus sign."""


def profile_columns(table: Table, columns: list[int], read_options: ReadOptions) -> ColumnProfile:
    counts = np.zeros((4, len(columns)), np.int64)
    for chunk in table.chunks if columns else ():
        cells = parse_level_cells(table, chunk, columns, read_options)
        is_typical = cells.is_valid & (cells.levels <= _MAX_TYPICAL_LEVEL_DBM)
        masks = (
            cells.is_text | ~np.isnan(cells.levels),
            is_typical & ~cells.is_percentage,
            is_typical & cells.is_percentage,
            (cells.levels >= -_MAX_TYPICAL_LEVEL_DBM) & (cells.levels <= 110),
        )
        counts += [mask.sum(0) for mask in masks]
    dbm_columns, percent_columns, positive_columns = (
        [
            column
            for column, count, total_count in zip(columns, matching_counts, counts[0], strict=True)
            if 2 * count >= total_count > 0 and not is_non_anchor_name(table.header[column], is_positive)
        ]
        for matching_counts, is_positive in zip(
            counts[1:], (read_options.levels == "unsigned", True, True), strict=True
        )
    )
    columns_with_values = [column for column, count in zip(columns, counts[0], strict=True) if count]
    return ColumnProfile(columns_with_values, dbm_columns or percent_columns, positive_columns)


def select_anchor_columns(
    table: Table, unassigned_columns: list[int], profile: ColumnProfile, read_options: ReadOptions
) -> list[int]:
    """Return the columns that `read_options.anchors` selects, or else those whose values and names suggest RSSI."""
    for pattern in read_options.anchors:
        if match_columns(table.header, [pattern]).isdisjoint(unassigned_columns):
            unassigned_names = format_column_names(table.header[column] for column in unassigned_columns)
            raise InvalidFileError(
                table.path, f"--anchors {pattern!r} matches no unassigned column: {unassigned_names:.200}"
            )
    if read_options.anchors:
        return sorted(match_columns(table.header, read_options.anchors).intersection(unassigned_columns))
    if _is_export(table):
        return profile.with_levels
    derived_indices = find_derived_names([table.header[column] for column in profile.with_levels])
    if not (columns := [column for index, column in enumerate(profile.with_levels) if index not in derived_indices]):
        return []
    names = [table.header[column] for column in columns]
    if read_options.levels and all(map(str.isdecimal, names)) and set(np.diff(np.array(names, float))) - {1}:
        raise InvalidFileError(table.path, MISSING_HEADER_CAUSE)  # the names are the levels of the first row
    levels = parse_level_cells(table, table.chunks[0], columns, read_options).levels
    derived_indices = find_derived_values(names, levels[:: len(levels) // _SAMPLE_ROW_COUNT + 1])
    return [column for index, column in enumerate(columns) if index not in derived_indices]


def get_anchor_names(table: Table, anchor_columns: list[int]) -> list[str]:
    """Columns that contain the same address, such as those of two channels, retain their whole names."""
    titles = [table.header[column] for column in anchor_columns]
    counts, is_export = Counter(map(parse_anchor_name, titles)), _is_export(table)
    return [parse_anchor_name(title, is_whole=is_export or counts[parse_anchor_name(title)] > 1) for title in titles]


def _is_export(table: Table) -> bool:
    """An export must restore its site's anchors unchanged."""
    return {"shot_id", "batch"} <= set(table.header)


def read_wide_levels(
    table: Table, anchor_columns: list[int], read_options: ReadOptions, notify: NoticeHandler
) -> Iterator[tuple[TableChunk, Readings]]:
    names = get_anchor_names(table, anchor_columns)
    _check_anchor_names(table, anchor_columns, names)
    sentinel = None if read_options.not_heard else _infer_sentinel(table, anchor_columns, read_options)
    anchors = np.array(names, object)
    for chunk, cells in _read_level_cells(table, anchor_columns, sentinel, read_options, notify):
        is_valid = cells.is_valid
        yield chunk, Readings(is_valid.sum(1), anchors[is_valid.nonzero()[1]], cells.levels[is_valid])


def read_long_levels(
    table: Table, column_by_role: Mapping[str, int], read_options: ReadOptions, notify: NoticeHandler
) -> Iterator[tuple[TableChunk, Readings]]:
    for chunk, cells in _read_level_cells(table, [column_by_role["rssi"]], None, read_options, notify, is_long=True):
        is_valid, (texts, text_indices) = cells.is_valid[:, 0], chunk.encode_columns(column_by_role["anchor"])
        anchors = np.array(list(map(parse_anchor_name, texts)), object)[text_indices[is_valid]]
        if (is_empty := anchors == "").any():
            raise InvalidFileError(table.path, "the anchor column is empty", chunk.row_numbers[is_valid][is_empty][0])
        yield chunk, Readings(is_valid.astype(np.int64), anchors, cells.levels[is_valid, 0])


def _infer_sentinel(table: Table, anchor_columns: list[int], read_options: ReadOptions) -> float | None:
    """Without empty cells, a frequent minimum of -100 dBm or less means "not heard"."""
    count_by_minimum, cell_count = Counter[float](), 0
    for chunk in table.chunks:
        cells = parse_level_cells(table, chunk, anchor_columns, read_options)
        if "" in cells.texts:
            return None
        minimum = float(cells.levels.min(where=cells.is_valid, initial=0))
        count_by_minimum[minimum] += int((cells.levels == minimum).sum())
        cell_count += cells.levels.size
    minimum, count = min(count_by_minimum.items())
    return minimum if minimum <= -100 and count > cell_count / 20 else None


def _read_level_cells(
    table: Table,
    columns: list[int],
    sentinel: float | None,
    read_options: ReadOptions,
    notify: NoticeHandler,
    is_long: bool = False,
) -> Iterator[tuple[TableChunk, LevelCells]]:
    """Yield the cells of `columns`, which must be numbers. At the end, report those that were converted or dropped."""
    markers, counts = dict[str, None](), Counter[str]()
    for chunk in table.chunks:
        cells = parse_level_cells(table, chunk, columns, read_options)
        if cells.is_text.any():
            row, index = np.argwhere(cells.is_text)[0]
            cause = f"{cells.texts[cells.text_indices[row, index]]!r:.60} is not a number"
            raise InvalidFileError(table.path, f"{table.header[columns[index]]}: {cause}", int(chunk.row_numbers[row]))
        if sentinel is not None:
            cells.levels[cells.levels == sentinel] = np.nan
        is_filled, is_valid = cells.is_filled, cells.is_valid
        is_marker = is_filled & np.isnan(cells.levels)
        if len(markers) < _MAX_REPORTED_MARKERS:
            markers |= dict.fromkeys(cells.texts[index] for index in np.unique(cells.text_indices[is_marker]))
        masks = {"filled": is_filled, "marker": is_marker, "valid": is_valid, "positive": cells.levels > 0}
        masks["percentage"] = cells.is_percentage & is_valid
        counts.update({name: int(np.count_nonzero(mask)) for name, mask in masks.items()})
        yield chunk, cells
    if not counts["valid"]:
        subject = f"{table.header[columns[0]]} contains" if is_long else "the anchor columns contain"
        advice = ": select another column with --column rssi=NAME" if is_long else ""
        advice = f": {UNIT_ADVICE}" if counts["positive"] and not read_options.levels else advice
        raise InvalidFileError(table.path, f"{subject} no signal levels, which are negative dBm such as -67{advice}")
    if markers:
        marker_list = ", ".join(list(markers)[:_MAX_REPORTED_MARKERS])
        notify(f"took {marker_list} to mean not heard: {counts['marker']:,} of {counts['filled']:,} cells")
    report_level_counts(counts["percentage"], counts["filled"] - counts["marker"] - counts["valid"], notify)


def report_level_counts(percentage_count: int, invalid_count: int, notify: NoticeHandler) -> None:
    if percentage_count:
        notify(f"converted percentages to dBm, as percent / 2 - 100: {percentage_count:,}")
    if invalid_count:
        notify(f"dropped readings outside the range -127 to 0 dBm: {invalid_count:,}")


def _check_anchor_names(table: Table, anchor_columns: list[int], names: list[str]) -> None:
    column_by_anchor_id: dict[int, int] = {}
    for column, name in zip(anchor_columns, names, strict=True):
        if not name:
            cause = f"column {column + 1} contains signal levels, but has no name"
            raise InvalidFileError(table.path, f"{cause}: name it, or select the anchors with --anchors PATTERN")
        if (first_column := column_by_anchor_id.setdefault(compute_anchor_id(name), column)) != column:
            advice = (
                "remove one"
                if table.header[first_column].casefold() == table.header[column].casefold()
                else "exclude one with --skip"
            )
            raise InvalidFileError(
                table.path, f"columns {first_column + 1} and {column + 1} are the same anchor, {name!r}: {advice}"
            )
