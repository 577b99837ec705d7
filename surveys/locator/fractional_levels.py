"""A fast path for levels with many decimals, such as averages or simulated ones.

The readers parse each distinct cell text, and nearly all such cells are distinct. So they read the levels rounded to
0.01 dB, and the exact values then replace those in their output.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ..files.read_options import ReadOptions
from ..tables.column_roles import is_non_anchor_name, normalize_column_name, parse_anchor_name
from ..tables.row_chunk import RowChunk

_DECIMALS = 2


def select_fractional_levels(data_frame: pd.DataFrame, read_options: ReadOptions) -> pd.DataFrame:
    """Return the columns that have more decimals, can only be anchors or ignored, and are named as their anchors."""
    if read_options.levels:
        return data_frame.iloc[:, :0]
    field_names = set(map(normalize_column_name, read_options.columns.values()))
    floats = data_frame.select_dtypes([np.float32, np.float64])
    values = floats.to_numpy(np.float64)
    is_fractional = (abs(values.round(_DECIMALS) - values) > 0).any(0) & ~((values > -1) | (values < -126)).any(0)
    names = [
        name
        for name in floats.columns[is_fractional]
        if not is_non_anchor_name(name) and normalize_column_name(name) not in field_names
        if parse_anchor_name(name) == name
    ]
    return floats.reindex(columns=names).astype(np.float64)


def round_levels(data_frame: pd.DataFrame, levels: pd.DataFrame) -> pd.DataFrame:
    parts = data_frame.drop(columns=levels.columns), levels.round(_DECIMALS)
    joined = pd.concat([part.reset_index(drop=True) for part in parts], axis="columns")
    return joined.reindex(columns=data_frame.columns)


def restore_levels(chunks: Iterable[RowChunk], levels: pd.DataFrame) -> Iterator[RowChunk]:
    values = levels.to_numpy()
    for chunk in chunks:
        rows = np.repeat(chunk.row_numbers - 1, chunk.readings.counts)
        columns = levels.columns.astype(object).get_indexer(pd.Index(chunk.readings.anchors, dtype=object))
        exact_levels = np.where(columns < 0, chunk.readings.levels, values[rows, columns])
        yield replace(chunk, readings=chunk.readings._replace(levels=exact_levels))
