"""Parses the columns of a table that contain message fields, such as names, coordinates and times."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.formula_escaping import unescape_formula
from ..files.read_options import ReadOptions, TimeUnit
from ..files.source_file import InvalidFileError, NoticeHandler
from .cell_parsing import create_number_parser, create_time_parser, is_blank, normalize_text
from .column_roles import parse_time_unit
from .level_cells import parse_level_cell
from .row_chunk import Readings, RowChunk, RowItem
from .table import Table, TableChunk
from .time_units import infer_time_unit

_COORDINATE_ROLES = ("x", "y", "latitude", "longitude")
_TIME_SAMPLE_ROW_COUNT = 2000


class FieldParser:
    """Infers each column's notation from all of its cells, and then parses one chunk at a time."""

    def __init__(
        self, table: Table, column_by_role: Mapping[str, int], read_options: ReadOptions, notify: NoticeHandler
    ) -> None:
        self._table, self._column_by_role = table, column_by_role
        self._parser_by_role = {
            role: self._create_parser(role, read_options, notify) for role in sorted(column_by_role.keys() - {"date"})
        }

    def parse_chunk(self, chunk: TableChunk, readings: Readings) -> RowChunk:
        columns = {role: self._parse_column(chunk, role) for role in self._parser_by_role}
        return RowChunk(chunk.row_numbers, columns, readings)

    def _parse_column(self, chunk: TableChunk, role: str) -> NDArray[np.object_]:
        (texts, text_indices), parse_cell, values = self._encode_column(chunk, role), self._parser_by_role[role], []
        try:
            for text in texts:
                values.append(parse_cell(text))
        except ValueError as error:
            cause = f"{self._table.header[self._column_by_role[role]]}: {error}"
            raise InvalidFileError(self._table.path, cause, chunk.row_numbers[text_indices == len(values)][0]) from None
        return np.array(values, object)[text_indices]

    def _encode_column(self, chunk: TableChunk, role: str) -> tuple[list[str], NDArray[np.intp]]:
        """Like `TableChunk.encode_columns`, with each time of day appended to its date."""
        texts, text_indices = chunk.encode_columns(column := self._column_by_role[role])
        if role != "ts" or self._column_by_role.get("date", column) == column:
            return texts, text_indices
        dates, date_indices = chunk.encode_columns(self._column_by_role["date"])
        pair_keys, text_indices = np.unique(date_indices * len(texts) + text_indices, return_inverse=True)
        pairs = ((dates[key // len(texts)], texts[key % len(texts)]) for key in pair_keys.tolist())
        return [f"{date} {ts}" if date and re.match(r"\d\d?:", ts) else ts for date, ts in pairs], text_indices

    def _create_parser(self, role: str, read_options: ReadOptions, notify: NoticeHandler) -> Callable[[str], Any]:
        """Return the parser of the `role` column, which yields None for a blank cell."""
        if role == "ts":
            time_unit = read_options.time_unit or (
                None if read_options.dates else self._find_time_unit(read_options, notify)
            )
            texts = (self._encode_column(chunk, role)[0] for chunk in self._table.chunks)
            parse_cell = create_time_parser(texts, read_options.dates, time_unit)
        elif role in _COORDINATE_ROLES:
            parse_cell = create_number_parser(self._table.iterate_column_texts(self._column_by_role[role]))
        elif role in ("file", "anchor"):  # matched exactly, with a path or with the names in messages
            return lambda cell: unescape_formula(cell) or None
        else:
            return lambda cell: normalize_text(unescape_formula(cell)) or None
        return lambda cell: None if is_blank(cell) else parse_cell(cell)

    def _find_time_unit(self, read_options: ReadOptions, notify: NoticeHandler) -> TimeUnit | None:
        name = self._table.header[column := self._column_by_role["ts"]]
        if unit := parse_time_unit(name):
            return unit
        chunk, device_column = self._table.chunks[0], self._column_by_role.get("device")
        rows = chunk.text_indices[:_TIME_SAMPLE_ROW_COUNT]
        devices = [read_options.device] * len(rows) if device_column is None else rows[:, device_column].tolist()
        times = [parse_level_cell(chunk.texts[index])[0] for index in rows[:, column].tolist()]
        try:
            return infer_time_unit(zip(devices, times, strict=True), notify)
        except ValueError as error:
            raise InvalidFileError(self._table.path, f"{name}: {error}") from None


def parse_rows(
    table: Table, column_by_role: Mapping[str, int], read_options: ReadOptions, notify: NoticeHandler = lambda _: None
) -> Iterator[RowItem]:
    """Yield the fields of a table that has no levels."""
    parser = FieldParser(table, column_by_role, read_options, notify)
    for chunk in table.chunks:
        readings = Readings.from_levels([{}] * len(chunk.row_numbers))
        for row_number, item in parser.parse_chunk(chunk, readings).iterate_items():
            del item["rssi"]
            yield row_number, item
