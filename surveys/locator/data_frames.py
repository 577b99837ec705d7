"""Passes DataFrames to the readers of table files, and collects fixes in a DataFrame."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...models.inference.georeference import Georeference
from ...models.inference.location_events import Event
from ...schemas.errors import FewfixError
from ...schemas.events import Location
from ...schemas.frames import Frame, Latitude, Longitude, Shot
from ..datasets.readers import RecordedScan, read_survey
from ..datasets.scan_file import ScanFile, spool_scans
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError
from ..files.spool import Spool
from ..files.writers import write_table
from ..tables.row_messages import extract_table_content
from ..tables.table import CHUNK_CELL_COUNT, Table, TableChunk
from .fractional_levels import restore_levels, round_levels, select_fractional_levels

_logger = logging.getLogger(__package__)

_NAME = Path("X")
_DTYPE_BY_ANNOTATION: dict[Any, str] = {float: "float64", float | None: "float64", int | None: "Int64", bool: "bool"}


class LabeledScan(RecordedScan):
    latitude: Latitude | None = None
    longitude: Longitude | None = None


def to_data_frame(X: Any) -> pd.DataFrame:
    """Return `X` with text as its column names. The columns of an array are named by their index."""
    if not isinstance(X, pd.DataFrame):
        if (array := np.asarray(X)).ndim != 2:
            raise FewfixError(f"X must be a DataFrame, or an array of [rows, anchors], but has shape {array.shape}")
        X = pd.DataFrame(array, columns=getattr(X, "columns", None))
    if X.empty:
        raise FewfixError("X has no rows, or no columns")
    names = pd.Index([str(name).strip() for name in X.columns])
    if names.has_duplicates:
        raise FewfixError(f"X has two columns named {names[names.duplicated()][0]!r}: rename one")
    return X.set_axis(names, axis="columns")


def is_unnamed(column_names: list[str]) -> bool:
    return column_names == list(map(str, range(len(column_names))))


def format_text(value: Any) -> str:
    """Return `value` as a cell. pandas converts integers to floats beside a missing value, so 2.0 is written as 2."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def read_shots(data_frame: pd.DataFrame, site: str, read_options: ReadOptions) -> list[Shot]:
    """The shots pass through a file, whose digest gives them their ids."""
    table = _create_table(data_frame)
    batches = (np.array(chunk.texts, object)[chunk.text_indices.T].tolist() for chunk in table.chunks)
    with TemporaryDirectory() as directory, _convert_file_errors():
        write_table(path := Path(directory, f"{_NAME}.parquet"), dict.fromkeys(table.header, str), batches)
        return read_survey(path, site, _log_notice, read_options=read_options)


def read_scans(data_frame: pd.DataFrame, site: str, read_options: ReadOptions, frame_type: type[Frame]) -> ScanFile:
    levels = select_fractional_levels(data_frame, read_options)
    table = _create_table(data_frame if levels.empty else round_levels(data_frame, levels))
    with _convert_file_errors():
        content = extract_table_content(table, frame_type.model_fields, read_options, _log_notice)
        if content.chunks and not content.is_long_format and not levels.empty:
            content = content._replace(chunks=restore_levels(content.chunks, levels))
        return spool_scans(_NAME, content, site, read_options, frame_type, _log_notice)


def collect_fixes(event_batches: Iterable[list[Event]]) -> pd.DataFrame:
    """Return the columns that `fewfix locate` writes."""
    events = [event for batch in event_batches for event in batch]
    return pd.DataFrame(
        {
            name: pd.Series(
                list(map(attrgetter(name), events)), dtype=_DTYPE_BY_ANNOTATION.get(field.annotation, "str")
            )
            for name, field in Location.model_fields.items()
            if name != "receivers"
        }
    )


def collect_truth(scans: ScanFile, georeference: Georeference | None) -> dict[str, NDArray[Any]]:
    """Return those of `label`, `zone` and `xy` [scans, 2] in metres that `scans` has, with None or NaN for a gap."""
    chunk_columns = [chunk.columns for chunk in scans.chunks]
    columns = {field: np.concatenate([part[field] for part in chunk_columns]) for field in chunk_columns[0]}
    truth = {field: columns[field] for field in ("label", "zone") if field in columns}
    if {"x", "y"} <= columns.keys():
        truth["xy"] = np.array([columns["x"], columns["y"]], float).T * scans.scale
    elif georeference and {"latitude", "longitude"} <= columns.keys():
        degrees = np.array([columns["latitude"], columns["longitude"]], float)
        truth["xy"], has_position = np.full(degrees.T.shape, np.nan), ~np.isnan(degrees).any(0)
        truth["xy"][has_position] = np.transpose(georeference.to_metres(*degrees[:, has_position]))
    return truth


def _create_table(data_frame: pd.DataFrame) -> Table:
    """Each distinct value of a chunk is converted to text once. The columns of one dtype are encoded together."""
    columns_by_dtype: dict[str, list[int]] = {}
    for column, dtype in enumerate(data_frame.dtypes):
        columns_by_dtype.setdefault(str(dtype), []).append(column)
    blocks = [(columns, data_frame.iloc[:, columns].to_numpy()) for columns in columns_by_dtype.values()]
    (row_count, column_count), chunks = data_frame.shape, Spool[TableChunk]()
    for start in range(0, row_count, chunk_row_count := CHUNK_CELL_COUNT // column_count + 1):
        end = min(start + chunk_row_count, row_count)
        texts, text_indices = [""], np.empty((end - start, column_count), np.uint32)
        for columns, values in blocks:
            try:
                codes, distinct_values = pd.factorize(pd.Series(values[start:end].ravel()))
            except TypeError as error:
                raise FewfixError(f"the cells of X must be numbers, text or times: {error}") from None
            text_indices[:, columns] = np.where(codes < 0, 0, codes + len(texts)).reshape(end - start, -1)
            texts += map(format_text, distinct_values.tolist())
        chunks.append(TableChunk(np.arange(start, end) + 1, texts, text_indices.astype(np.min_scalar_type(len(texts)))))
    return Table(_NAME, data_frame.columns.tolist(), chunks, [])


def _log_notice(text: str) -> None:
    _logger.info("%s", _rename_options(text))


@contextmanager
def _convert_file_errors() -> Iterator[None]:
    try:
        yield
    except InvalidFileError as error:
        row = re.search(r"(, row \d+)?: $", str(error).removesuffix(error.cause))
        raise FewfixError(f"{_NAME}{row[0] if row else ': '}{_rename_options(error.cause)}") from None


def _rename_options(text: str) -> str:
    """Replace the command-line options in the readers' advice by the parameters of `Locator`."""
    text = re.sub(r"--column (\w+)=(\w+)", r'columns={"\1": \2}', text)
    return re.sub(r"--([a-z][a-z-]+) ", lambda option: option[1].replace("-", "_") + "=", text)
