"""Kafka record batches for aiokafka's producer. Its own builder takes one record per call, and has a slow checksum."""

import struct
import time
from collections.abc import Iterator, Sequence
from typing import override

import google_crc32c
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.util import encode_varint

from ..runtime.batch import OutputRecord
from ..runtime.record_encoding import encode_records

BATCH_PREFIX = struct.Struct(">qiibI")
"""Base offset, length after this field, leader epoch, format version, and the CRC-32C of all that follows."""
LENGTH_END, FORMAT_VERSION = 12, 2

_BATCH_FIELDS = struct.Struct(">hiqqqhii")  # attributes, last offset delta, two timestamps, producer state, count


class EncodedBatch(BatchBuilder):
    """A closed, uncompressed batch. It lacks only the producer's state, which the sender sets."""

    def __init__(self, record_count: int, encoded_records: bytes) -> None:
        self._relative_offset, self._encoded_records, self._closed = record_count, encoded_records, True
        self._timestamp_ms, self._producer_state = int(time.time() * 1000), (-1, -1, -1)

    @override
    def size(self) -> int:
        return BATCH_PREFIX.size + _BATCH_FIELDS.size + len(self._encoded_records)

    @override
    def _set_producer_state(self, producer_id: int, producer_epoch: int, base_sequence: int) -> None:
        self._producer_state = producer_id, producer_epoch, base_sequence

    @override
    def _build(self) -> bytes:  # pyright: ignore[reportIncompatibleMethodOverride]
        count, timestamp_ms = self._relative_offset, self._timestamp_ms
        fields = _BATCH_FIELDS.pack(0, count - 1, timestamp_ms, timestamp_ms, *self._producer_state, count)
        checksum = google_crc32c.extend(google_crc32c.value(fields), self._encoded_records)
        prefix = BATCH_PREFIX.pack(0, self.size() - LENGTH_END, -1, FORMAT_VERSION, checksum)
        return b"".join((prefix, fields, self._encoded_records))


def build_batches(
    records: Sequence[OutputRecord], headers: Sequence[tuple[str, bytes]], max_bytes: int
) -> Iterator[EncodedBatch]:
    encode_varint(len(headers), (encoded_headers := bytearray()).append)
    for field in (field for name, value in headers for field in (name.encode(), value)):
        encode_varint(len(field), encoded_headers.append)
        encoded_headers += field
    keys, values = [record[0] for record in records], [record[1] for record in records]
    for record_count, encoded_records in encode_records(keys, values, bytes(encoded_headers), max_bytes):
        yield EncodedBatch(record_count, encoded_records)
