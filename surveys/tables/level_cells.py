"""Converts the cells of level columns to dBm."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import MAX_LEVEL_DBM, MIN_LEVEL_DBM
from ..files.read_options import LevelUnit, ReadOptions
from .cell_parsing import is_blank, parse_number
from .column_roles import parse_unit
from .table import Table, TableChunk

_NOT_HEARD_SENTINELS = [0.0, 100.0, 127.0, -127.0, -128.0, -200.0, -999.0]
# Spreadsheets translate their error values, such as #DIV/0!, #VALUE!, #NAME? and #N/A, which is #NV in German.
_ERROR_CELL_PATTERN = re.compile(r"#[¡¿]?[^\W\d][\w/. ]{0,20}[!?]?|#+|(Err|Fehler):\d{3}")


class LevelCells(NamedTuple):
    """Some columns of a chunk. Each array is [rows, columns]."""

    texts: list[str]
    text_indices: NDArray[np.intp]
    levels: NDArray[Any]
    """dBm, or NaN if the cell is blank, a marker of "not heard", or not a number."""
    is_percentage: NDArray[np.bool_]
    is_text: NDArray[np.bool_]
    """The cell is neither blank nor a number."""

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        return (self.levels > MIN_LEVEL_DBM) & (self.levels < MAX_LEVEL_DBM)

    @property
    def is_filled(self) -> NDArray[np.bool_]:
        return np.array(list(map(bool, self.texts)), np.bool_)[self.text_indices]


def parse_level_cells(table: Table, chunk: TableChunk, columns: list[int], read_options: ReadOptions) -> LevelCells:
    texts, text_indices = chunk.encode_columns(columns)
    parsed_cells = np.array(list(map(parse_level_cell, texts)), np.float64).reshape(-1, 3).T
    numbers, is_percentage, is_text = (values[text_indices] for values in (parsed_cells[0], *(parsed_cells[1:] > 0)))
    if read_options.not_heard:
        numbers[np.isin(numbers, read_options.not_heard)] = np.nan
    is_percent_column = [read_options.levels == "percent" or parse_unit(table.header[c]) == "%" for c in columns]
    is_percentage |= np.array(is_percent_column, np.bool_) & (numbers > 0)
    levels = np.where(np.isin(numbers, _NOT_HEARD_SENTINELS), np.nan, numbers)
    if read_options.levels == LevelUnit.unsigned:
        levels = -abs(levels)
    if is_percentage.any():
        is_in_range = is_percentage & (numbers > 0) & (numbers <= 100)
        levels = np.where(is_in_range, convert_percentage(numbers), levels)
    return LevelCells(texts, text_indices, levels, is_percentage, is_text)


def convert_percentage[Value: (float, NDArray[np.float64])](percentage: Value) -> Value:
    """Return dBm by Windows' definition of signal quality: 0% is -100 dBm, and 100% is -50 dBm."""
    return percentage / 2 - 100


@lru_cache(maxsize=1 << 16)
def parse_level_cell(cell: str) -> tuple[float, bool, bool]:
    """Return the number in `cell` or NaN, whether it is a percentage, and whether `cell` is other text."""
    if is_blank(cell) or _ERROR_CELL_PATTERN.fullmatch(cell):
        return math.nan, False, False
    try:
        return parse_number(cell.removesuffix("%")), cell.endswith("%"), False
    except ValueError:
        return math.nan, False, True
