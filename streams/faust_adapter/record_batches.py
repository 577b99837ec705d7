"""Reading of fetched Kafka record batches: a whole batch at a time, and with limits against compression bombs.

aiokafka passes each record through several layers of Python, which cost more than decoding its frame. Here those layers
see one item per batch, and still check the CRC and skip aborted transactions.

A broker limits only the compressed size, and aiokafka would decompress a whole fetch: one megabyte may expand to
gigabytes. Snappy needs no limit, since its compression ratio is at most 22.
"""

import math
import mmap
from bisect import bisect
from collections.abc import Container, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import Any, Self, cast, override

import cramjam
import google_crc32c
from aiokafka.consumer import fetcher
from aiokafka.record._crecords import default_records
from aiokafka.record.memory_records import MemoryRecords

from ...models.core.frame_batch import count_decompressed_bytes
from ..kafka.record import OversizedRecord, Record
from ..runtime.batch import MAX_DECOMPRESSED_BYTES
from .batch_builder import BATCH_PREFIX, FORMAT_VERSION, LENGTH_END

_MAX_PARTITION_BYTES = 1_200_000  # decompressed per fetch; uncompressed records never reach it
_MIN_RECORD_OVERHEAD_BYTES = 6  # in Kafka's record format
_MAX_BATCH_RECORDS = _MAX_PARTITION_BYTES // _MIN_RECORD_OVERHEAD_BYTES + 1  # they exceed that limit


class _DecompressionLimitError(Exception):
    """A record batch expands to more than `MAX_DECOMPRESSED_BYTES`."""


def install_batch_reader(frame_topics: Container[str]) -> None:
    """Patch all aiokafka consumers of this process. The values of `frame_topics` may be compressed frame batches."""
    fetcher.PartitionRecords, fetcher.FetchResult = partial(_PartitionReader, frame_topics), _FetchResult
    fetcher.MemoryRecords = _RecordBatchCursor
    for codec in ("gzip", "lz4", "zstd"):
        setattr(default_records, f"{codec}_decode", partial(_decompress_with_limit, getattr(cramjam, codec)))


def _decompress_with_limit(codec: Any, compressed_data: bytes) -> bytes:
    with mmap.mmap(-1, MAX_DECOMPRESSED_BYTES, mmap.MAP_PRIVATE) as buffer:  # only written pages use memory
        try:
            return buffer[: codec.decompress_into(compressed_data, buffer)]
        except cramjam.DecompressionError:  # the broker has validated the data, so the buffer is too small
            raise _DecompressionLimitError from None


class _RecordBatchCursor:
    """Iterates over aiokafka's record batches, and stands in for the current one as a batch of a single item."""

    offset = math.inf  # of that item, so that aiokafka never skips it

    def __init__(self, data: bytes) -> None:
        self._data, self._batch_end, self._batches = data, 0, MemoryRecords(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes

    def next_batch(self) -> Self:
        self.batch: Any = self._batches.next_batch()
        _, length, _, self._format_version, self._checksum = BATCH_PREFIX.unpack_from(self._data, self._batch_end)
        self._checked_start = self._batch_end + BATCH_PREFIX.size
        self._batch_end += LENGTH_END + length
        return self

    def validate_crc(self) -> bool:
        """Use the CPU's CRC-32C instruction, which is ten times as fast as aiokafka's tables."""
        if self._format_version != FORMAT_VERSION:
            return self.batch.validate_crc()
        return google_crc32c.value(self._data[self._checked_start : self._batch_end]) == self._checksum

    def __getattr__(self, name: str) -> Any:
        return getattr(self.batch, name)

    def __next__(self) -> Any:
        return next(self.batch)

    def __iter__(self) -> Iterator[Self]:
        return iter((self,))


class _BatchReader(fetcher.PartitionRecords):
    """Yields the records of each batch, with the offset that follows them."""

    @override
    def _consumer_record(self, tp: Any, record: _RecordBatchCursor) -> Any:
        (topic, partition), batch, first_offset = tp, record.batch, self.next_fetch_offset
        try:
            new_records = (
                Record(topic, partition, offset, item.timestamp, item.key, item.value, item.headers)
                for item in batch
                if (offset := item.offset) >= first_offset
            )
            records = list(islice(new_records, _MAX_BATCH_RECORDS))
        except _DecompressionLimitError:
            offsets = range(max(batch.base_offset, first_offset), batch.next_offset)[:_MAX_BATCH_RECORDS]
            records = [OversizedRecord(topic, partition, offset, batch.max_timestamp) for offset in offsets]
        return records, records[-1].offset + 1 if len(records) == _MAX_BATCH_RECORDS else batch.next_offset


class _PartitionReader:
    """The fetched records of one partition, up to `_MAX_PARTITION_BYTES`. The next fetch requests the rest again."""

    def __init__(
        self,
        frame_topics: Container[str],
        tp: Any,
        batches: Any,
        aborted_transactions: Any,
        fetch_offset: int,
        *options: Any,
    ) -> None:
        self._count_bytes = count_decompressed_bytes if tp.topic in frame_topics else len
        self._batch_reader = _BatchReader(tp, batches, aborted_transactions, fetch_offset, *options)
        self.next_fetch_offset = self._end_offset = fetch_offset
        self._records, self._remaining_bytes = list[Record](), _MAX_PARTITION_BYTES

    @property
    def is_exhausted(self) -> bool:
        return not self._records and self._remaining_bytes < 0

    def read_records(self, max_count: int) -> list[Record]:
        while len(self._records) < max_count and self._remaining_bytes >= 0:
            if batch_result := cast(Any, next(self._batch_reader, None)):
                records, self._end_offset = batch_result
                self._add_records(records)
            else:
                self._remaining_bytes, self._end_offset = -1, self._batch_reader.next_fetch_offset
        records, self._records = self._records[:max_count], self._records[max_count:]
        self.next_fetch_offset = self._records[0].offset if self._records else self._end_offset
        return records

    def _add_records(self, records: list[Record]) -> None:
        count_bytes = self._count_bytes
        sizes = [count_bytes(record.value or b"") + _MIN_RECORD_OVERHEAD_BYTES for record in records]
        if sum(sizes) > self._remaining_bytes:
            record_count = bisect(list(accumulate(sizes)), self._remaining_bytes) + 1
            if record_count < len(records):
                self._end_offset, records = records[record_count].offset, records[:record_count]
        self._remaining_bytes -= sum(sizes)
        self._records += records


class _FetchResult(fetcher.FetchResult):
    @override
    def getall(self, max_records: int | None = None) -> list[Any]:
        if not self.check_assignment(self._topic_partition) or not self.has_more():
            return []
        reader = cast(_PartitionReader, self._partition_records)
        records = reader.read_records(max_records or _MAX_PARTITION_BYTES)
        self._update_position()
        if reader.is_exhausted:
            self._partition_records = None
        return records
