"""Detects the format of a file, and parses it into the fields of messages."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from ..captures.csi_frames import read_capture_frames
from ..captures.npz import read_npz_items
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError, NoticeHandler, SourceFile
from ..tables.column_roles import get_default_role
from ..tables.row_messages import FileContent, extract_table_content
from ..tables.table import Table, build_table
from .json_lines import is_json, read_json_values
from .json_messages import (
    SAMPLE_VALUE_COUNT,
    build_record_table,
    convert_messages,
    is_flat_record,
    merge_single_scan,
    unwrap_messages,
)
lazy from ..files.parquet import ParquetReader  # the libraries of these three are slow to import
lazy from ..tables.delimited_text import read_delimited_table
lazy from ..tables.xlsx import read_workbook_table

_ZIP_MAGIC, _PARQUET_MAGIC = b"PK\3\4", b"PAR1\x15"
_SAMPLE_MESSAGE_COUNT = 200


def parse_content(
    source: SourceFile,
    fields: Collection[str],
    read_options: ReadOptions,
    notify: NoticeHandler,
    has_label: bool = False,
) -> FileContent:
    """Return the items of `source`, which must stay open while they are iterated, with the message's `fields`.

    With `has_label`, a survey needs no label or position column.
    """
    path = source.path
    if ".npz" in path.name.lower():
        items = enumerate(read_npz_items(path, source.read_bytes(), fields), 1)
    elif not _is_binary_table(source) and (frames_by_sender := read_capture_frames(source, notify)) is not None:
        if "batch" in fields:
            raise InvalidFileError(
                path, "a capture has no labels: list the captures in a table of file, label, x and y"
            )
        items = enumerate(
            (frame | {"device": sender} for sender, frames in frames_by_sender.items() for frame in frames), 1
        )
    elif (values := _read_objects(source)) is None:
        table, sheet = read_table(source, read_options)
        if sheet:
            notify(f"read the sheet {sheet}")
        return extract_table_content(table, fields, read_options, notify, has_label)._replace(sheet=sheet)
    else:
        sample = list(islice(values, 1))
        is_table = any(is_flat_record(value) for _, value in sample)
        sample += islice(values, (SAMPLE_VALUE_COUNT if is_table else _SAMPLE_MESSAGE_COUNT) - 1)
        sample = unwrap_messages(sample)
        if is_table and not read_options.columns and (scan := merge_single_scan(sample)):
            sample = [scan]
        elif is_table:
            table = build_record_table(path, chain(sample, values))
            return extract_table_content(table, fields, read_options, notify, has_label)
        items = convert_messages(path, chain(sample, values), sample[:_SAMPLE_MESSAGE_COUNT], read_options, notify)
    if replace(read_options, scale=None, device=None, time_unit=None, levels=None) != ReadOptions():
        notify("the file is not a table, so only the read options --scale, --device, --levels and --time-unit apply")
    return FileContent(items)


def read_table(source: SourceFile, read_options: ReadOptions) -> tuple[Table, str | None]:
    """Read xlsx, Parquet or delimited text. Return the table, and its sheet's name if there are several sheets."""
    if source.leading_bytes.startswith(_ZIP_MAGIC):
        return read_workbook_table(source.path, source.read_bytes(), read_options)
    if source.leading_bytes.startswith(_PARQUET_MAGIC):
        reader = ParquetReader(source)
        return build_table(source.path, reader.header, enumerate(reader.iterate_text_rows(), 1)), None
    return read_delimited_table(source, read_options), None


def is_json_file(source: SourceFile) -> bool:
    return not _is_binary_table(source) and is_json(source.leading_bytes)


def _is_binary_table(source: SourceFile) -> bool:
    return source.leading_bytes.startswith((_ZIP_MAGIC, _PARQUET_MAGIC))


def _read_objects(source: SourceFile) -> Iterator[tuple[int, Any]] | None:
    """Return the numbered values of JSON, or of Parquet with the readings in a nested column. None for a table."""
    if source.leading_bytes.startswith(_PARQUET_MAGIC):
        reader = ParquetReader(source)
        roles = {get_default_role(name) or name for name in reader.nested_columns}
        return enumerate(reader.iterate_objects(), 1) if roles & {"rssi", "csi", "readings"} else None
    return read_json_values(source) if is_json_file(source) else None
