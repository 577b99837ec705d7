"""Reads and writes Parquet in batches. Import it lazily: pyarrow is slow to import."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.errors import format_error
from .source_file import InvalidFileError, SourceFile, check_size

_BATCH_CELL_COUNT = 1 << 17
_ROW_GROUP_BYTES = 8 << 20
_ARROW_TYPE_BY_TYPE = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}

pa.set_memory_pool(pa.system_memory_pool())  # the default allocator reserves 1 GiB, which fails under `ulimit -v`


class ParquetReader:
    def __init__(self, source: SourceFile) -> None:
        self._source = source
        with self._convert_errors():
            self._file = pq.ParquetFile(source.rewind_file(), buffer_size=1 << 16, pre_buffer=False)
            schema, metadata = self._file.schema_arrow, self._file.metadata
            self.header: list[str] = schema.names
            self.nested_columns = [field.name for field in schema if pa.types.is_nested(field.type)]
        cell_count = metadata.num_rows * metadata.num_columns  # as text, each cell would take a byte or more
        check_size(source.path, byte_count=cell_count, row_count=metadata.num_rows, limit_factor=source.limit_factor)

    def iterate_text_rows(self) -> Iterator[Sequence[str]]:
        """Yield each row as texts. A cell that is null, nested or binary is empty."""
        with self._convert_errors():
            for batch in self._iterate_batches():
                yield from zip(*map(_convert_to_texts, batch.columns), strict=True)

    def iterate_objects(self) -> Iterator[dict[str, Any]]:
        """Yield each row as it would be in JSON, without its null fields."""
        with self._convert_errors():
            for batch in self._iterate_batches():
                columns = [
                    _convert_to_texts(column) if pa.types.is_temporal(column.type) else column.to_pylist()
                    for column in batch.columns
                ]
                for row in zip(*columns, strict=True):
                    yield {name: value for name, value in zip(self.header, row, strict=True) if value not in (None, "")}

    def _iterate_batches(self) -> Iterator[pa.RecordBatch]:
        byte_count, source = 0, self._source
        for batch in self._file.iter_batches(_BATCH_CELL_COUNT // (len(self.header) + 16) + 1, use_threads=False):
            byte_count += batch.nbytes // 8  # a number takes 8 bytes, and as few as one in text
            check_size(source.path, byte_count=byte_count, limit_factor=source.limit_factor)
            yield batch

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InvalidFileError(self._source.path, f"not a readable Parquet file: {format_error(error)}") from None


def _convert_to_texts(column: pa.Array) -> list[str]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))  # UTC
    try:
        encoded_column = column.cast(pa.large_string()).dictionary_encode("encode")
    except pa.ArrowException:
        return [""] * len(column)
    texts = [text or "" for text in encoded_column.dictionary.to_pylist()]
    return list(
        map(texts.__getitem__, memoryview(encoded_column.indices.buffers()[1]).cast("B").cast("i")[: len(column)])
    )


def write_parquet(path: Path, type_by_column: Mapping[str, type], batches: Iterable[Sequence[Sequence[Any]]]) -> None:
    """Each of `batches` has a sequence of values for each column."""
    schema = pa.schema([(name, _ARROW_TYPE_BY_TYPE[value_type]) for name, value_type in type_by_column.items()])
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        row_group: list[pa.RecordBatch] = []
        for columns in batches:
            row_group.append(pa.record_batch(list(columns), schema=schema))
            if sum(batch.nbytes for batch in row_group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group.clear()
        writer.write_table(pa.Table.from_batches(row_group, schema))
