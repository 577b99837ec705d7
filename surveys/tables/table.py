"""A table of cell texts in chunks, with a header search that skips titles, comments and empty rows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError
from ..files.spool import Spool
from .column_roles import get_default_role, normalize_column_name

HEADER_SEARCH_ROW_COUNT = 50
CHUNK_CELL_COUNT = 1 << 17
MISSING_HEADER_CAUSE = "found no header row: its first row should name the columns"

type Row = tuple[int, Sequence[str]]
"""The row's number in the file, and its cells."""

_MAX_SUMMARY_ROWS = 10
_LEVEL_PATTERN = re.compile(
    r"\s*+([-−–]\d{2,3}([.,]\d+)?\s*+(dbm?)?|\(\d{2,3}([.,]\d+)?\)|\d{2,3}([.,]\d+)?-|\d{1,3}([.,]\d+)?\s?%)\s*",
    re.IGNORECASE,
)
_SUMMARY_PATTERN = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_UNIT_PATTERN = re.compile(r"[(\[]?(dbm?|[cm]?m|ft|px|[muµμn]?s|utc|%|-|)[)\]]?", re.IGNORECASE)


class TableChunk(NamedTuple):
    """n consecutive rows, with dictionary-encoded texts."""

    row_numbers: NDArray[np.int64]
    """[n] 1-based row numbers in the file."""
    texts: list[str]
    text_indices: NDArray[np.unsignedinteger]
    """[n, columns] indices into `texts`."""

    def encode_columns(self, columns: int | list[int]) -> tuple[list[str], NDArray[np.intp]]:
        """Return the texts that occur in `columns`, and each cell's index into them."""
        text_indices, is_used = self.text_indices[:, columns], np.zeros(len(self.texts), np.bool_)
        is_used[text_indices] = True
        return list(compress(self.texts, is_used.tolist())), (is_used.cumsum() - 1)[text_indices]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    chunks: Spool[TableChunk]
    summary_row_numbers: list[int]
    """The row numbers of the trailing summary rows, such as totals, which are excluded."""

    def iterate_column_texts(self, column: int) -> Iterator[list[str]]:
        """Yield the distinct texts of `column` in each chunk."""
        return (chunk.encode_columns(column)[0] for chunk in self.chunks)


def find_header_row(leading_rows: Sequence[list[str]], read_options: ReadOptions) -> int:
    """Return the index of the most header-like of `leading_rows`.

    A header contains no signal levels, has a name above each level of the next data row, and has recognized names.
    """
    configured_names = {normalize_column_name(name) for name in read_options.columns.values() if name}
    level_columns_by_row = [
        [index for index, cell in enumerate(row) if _LEVEL_PATTERN.fullmatch(cell)] for row in leading_rows
    ]

    def score_row(row_index: int) -> tuple[int, ...]:
        if level_columns_by_row[row_index]:
            return (False,)
        names = {index: name for index, cell in enumerate(leading_rows[row_index]) if (name := cell.strip())}
        next_level_columns = next(filter(None, level_columns_by_row[row_index + 1 :]), None)
        recognized_count = sum(
            bool(get_default_role(name)) or normalize_column_name(name) in configured_names for name in names.values()
        )
        return (
            True,
            next_level_columns is not None and names.keys() >= set(next_level_columns),
            recognized_count > 0 and len(names) > 1,
            len(names),
            recognized_count,
        )

    return max(range(len(leading_rows)), key=score_row)


def has_levels(row: Iterable[str]) -> bool:
    return any(map(_LEVEL_PATTERN.fullmatch, row))


def build_table(path: Path, header: list[str], body: Iterable[Row]) -> Table:
    names = [name.strip() for name in header]
    if not any(names) or has_levels(names):
        raise InvalidFileError(path, MISSING_HEADER_CAUSE)
    chunks, chunk_row_count = Spool[TableChunk](), CHUNK_CELL_COUNT // len(names) + 1
    rows: list[Row] = []
    for row in _select_data_rows(path, header, body):
        if not rows and (names_with_units := _append_units(names, row[1])):
            names = names_with_units
            continue
        rows.append(row)
        if len(rows) > chunk_row_count + _MAX_SUMMARY_ROWS:
            chunks.append(_encode_chunk(rows[:chunk_row_count]))
            del rows[:chunk_row_count]
    summary_row_numbers: list[int] = []
    while rows and len(summary_row_numbers) < _MAX_SUMMARY_ROWS and _SUMMARY_PATTERN.fullmatch(_get_text(rows[-1][1])):
        summary_row_numbers.insert(0, rows.pop()[0])
    if not rows:
        raise InvalidFileError(path, "the table has a header, but no rows")
    chunks.append(_encode_chunk(rows))
    return Table(path, names, chunks, summary_row_numbers)


def _select_data_rows(path: Path, header: list[str], body: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows of `body` with the width of `header`, except for empty rows, comments and repeated headers."""
    width, min_width = len(header), max(compress(count(1), map(str.strip, header)))
    for row in body:
        row_number, cells = row
        if cells == header or not (cells and (cells[0].strip() or _get_text(cells))):
            continue
        if len(cells) == width:
            yield row
        elif len(cells) < min_width and cells[0].startswith("#"):
            continue
        elif len(cells) < min_width or (len(cells) > width and _get_text(cells[min_width:])):
            raise InvalidFileError(path, f"the header has {width} cells, and this row has {len(cells)}", row_number)
        else:
            yield row_number, [*cells, *[""] * width][:width]


def _get_text(cells: Iterable[str]) -> str:
    """Return the first of `cells` that is not blank."""
    return next(filter(None, map(str.strip, cells)), "")


def _encode_chunk(rows: list[Row]) -> TableChunk:
    row_numbers, cells = zip(*rows, strict=True)
    index_by_text: defaultdict[str, int] = defaultdict(count().__next__)
    text_indices = np.fromiter(map(index_by_text.__getitem__, chain.from_iterable(cells)), np.uint32)
    return TableChunk(
        np.array(row_numbers),
        list(map(str.strip, index_by_text)),
        text_indices.astype(np.min_scalar_type(len(index_by_text))).reshape(len(rows), -1),
    )


def _append_units(names: list[str], cells: Sequence[str]) -> list[str] | None:
    """Return `names` with the units in `cells` appended, or None if they are not a row of units."""
    units = [unit_match[1] for cell in cells if (unit_match := _UNIT_PATTERN.fullmatch(cell.strip()))]
    if len(units) < len(cells) or set(units) in ({""}, {"-"}):
        return None
    return [
        f"{name} ({unit})" if unit.strip("-") else name
        for name, unit in zip(names, chain(units, repeat("")), strict=False)
    ]
