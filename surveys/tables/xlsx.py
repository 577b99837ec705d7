"""Reads one worksheet of an XLSX workbook as a `Table`."""

import io
import re
import warnings
from collections.abc import Iterator
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook

from ...schemas.errors import format_error
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError
from .table import HEADER_SEARCH_ROW_COUNT, Table, build_table, find_header_row, has_levels

MAX_WORKBOOK_BYTES = 128 << 20
"""The uncompressed size of all parts, which is about three million cells."""
MAX_WORKBOOK_CELLS = 100_000_000
"""Per sheet. Empty cells count too: they cost parsing time, although they take no space in the file."""
_MAX_ROWS = 1 << 20  # the format's own limit


def read_workbook_table(path: Path, data: bytes, read_options: ReadOptions) -> tuple[Table, str | None]:
    """Return the table, and its sheet's name if there are several sheets. A formula yields its cached value."""
    try:
        if sum(part.file_size for part in ZipFile(io.BytesIO(data)).infolist()) > MAX_WORKBOOK_BYTES:
            raise InvalidFileError(
                path, f"the workbook decompresses to more than {MAX_WORKBOOK_BYTES >> 20} MiB: save it as CSV"
            )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            sheets = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False).worksheets
            sheet = _select_sheet(path, sheets, read_options.sheet)
            if not (leading_rows := list(islice(_iterate_rows(sheet), HEADER_SEARCH_ROW_COUNT))):
                raise InvalidFileError(path, "the sheet is empty")
            header_index = find_header_row(leading_rows, read_options)
            rows = _pad_rows(
                path, islice(_iterate_rows(sheet), header_index, _MAX_ROWS), max(map(len, leading_rows[header_index:]))
            )
            sheet_name = sheet.title if len(sheets) > 1 else None
            return build_table(path, next(rows), enumerate(rows, header_index + 2)), sheet_name
    except InvalidFileError:
        raise
    except Exception as error:  # openpyxl has no dedicated exception for a corrupt part
        raise InvalidFileError(path, f"not a readable xlsx workbook: {format_error(error)}") from None


def _select_sheet(path: Path, sheets: list[Any], name: str | None) -> Any:
    """Return the sheet called `name`, or else the only visible sheet with signal levels."""
    if name is None:
        visible_sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        candidates = [
            sheet
            for sheet in visible_sheets
            if any(map(has_levels, islice(_iterate_rows(sheet), HEADER_SEARCH_ROW_COUNT)))
        ] or visible_sheets
    else:
        candidates = [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]
    if len(candidates) != 1:
        titles = ", ".join(sheet.title for sheet in candidates or sheets)
        raise InvalidFileError(path, f"select one sheet with --sheet: {titles:.200}")
    return candidates[0]


def _iterate_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers declare wrong dimensions
    return ([_get_cell_text(cell) for cell in row] for row in sheet.iter_rows())


def _pad_rows(path: Path, rows: Iterator[list[str]], width: int) -> Iterator[list[str]]:
    cell_count = 0
    for row in rows:
        if (cell_count := cell_count + max(len(row), width)) > MAX_WORKBOOK_CELLS:
            raise InvalidFileError(path, f"the sheet spans more than {MAX_WORKBOOK_CELLS:,} cells: save it as CSV")
        yield row + [""] * (width - len(row))


def _get_cell_text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case int() if value >= 0 and re.fullmatch("00+", cell.number_format):
            return str(value).zfill(len(cell.number_format))  # an id that is displayed with leading zeros
        case int() | float() if cell.number_format.endswith("%") and not cell.number_format.endswith("\\%"):
            return f"{value * 100:g}%"
        case _:
            return str(value)
