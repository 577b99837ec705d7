"""The unit of work of an agent: the input records of one fetch, and a buffer for the resulting output records."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol

from aiokafka import TopicPartition

from ...schemas.errors import InputError
from ...schemas.events import Reject
from ..kafka.record import OversizedRecord, Record

type OutputRecord = tuple[bytes | None, bytes | None]
"""Key and value."""

MAX_DECOMPRESSED_BYTES = 16 << 20
"""Limit for one compressed record batch."""

_MAX_ITEM_REJECTS = 20_000  # per batch: an invalid list item of two bytes takes hundreds of bytes as a reject
_ORIGIN_HEADER = "fewfix-origin"
_OVERSIZED_REASON = f"a compressed record batch exceeds the decompression limit of {MAX_DECOMPRESSED_BYTES:,} bytes"


def get_origin_ms(record: Record) -> int:
    """Return the log append time, in Unix ms, of the oldest frame that `record` derives from."""
    header = dict(record.headers).get(_ORIGIN_HEADER)
    return int.from_bytes(header) if header and len(header) == 8 else max(record.timestamp, 0)


class RecordProducer(Protocol):
    async def send_records(self, records: list[OutputRecord], destination: TopicPartition, headers: list) -> int | None:
        """Return the offset of the first of `records`, if it is known and the others follow it without a gap."""
        ...


class OutputBuffer:
    """Records pending delivery. Their order within a partition is preserved."""

    def __init__(
        self, producer: RecordProducer, origin_ms: int | None = None, internal_topics: Container[str] = ()
    ) -> None:
        """Records for `internal_topics` carry `origin_ms` in a header, so that latency is measured end to end."""
        self._producer, self.origin_ms, self._internal_topics = producer, origin_ms, internal_topics
        self._records: defaultdict[TopicPartition, list[OutputRecord]] = defaultdict(list)
        self._delivered_records: dict[TopicPartition, list[Record]] = {}  # of the internal topics

    def add_records(self, topic: str, partition: int, records: Iterable[OutputRecord]) -> None:
        self._records[TopicPartition(topic, partition)].extend(records)

    def get_delivered_records(self, topic: str) -> dict[TopicPartition, list[Record]]:
        """Return the records that the last delivery has appended to the internal `topic`, as a consumer gets them."""
        return {tp: records for tp, records in self._delivered_records.items() if tp.topic == topic}

    async def deliver_records(self) -> None:
        """Return once Kafka has acknowledged every buffered record, or raise."""
        records_by_partition, self._records, self._delivered_records = self._records, defaultdict(list), {}
        await asyncio.gather(
            *(self._send_records(tp, records) for tp, records in records_by_partition.items() if records)
        )

    async def _send_records(self, tp: TopicPartition, records: list[OutputRecord]) -> None:
        is_internal = tp.topic in self._internal_topics
        headers = [(_ORIGIN_HEADER, self.origin_ms.to_bytes(8))] if self.origin_ms and is_internal else []
        if (first_offset := await self._producer.send_records(records, tp, headers)) is not None and is_internal:
            self._delivered_records[tp] = [
                Record(*tp, offset, round(time.time() * 1000), key, value, headers)
                for offset, (key, value) in enumerate(records, first_offset)
            ]


@dataclass
class Batch:
    """A batch may be empty, so that the timers of an idle agent still fire."""

    records_by_partition: Mapping[TopicPartition, list[Record]]
    now: float
    """The agent's stream time in Unix seconds: the wall clock, or the log append time while the agent lags."""
    is_caught_up: bool
    output: OutputBuffer
    committed_offsets: Mapping[TopicPartition, int]
    """As of the assignment. A record before these offsets is a replay."""
    rejects_topic: str
    include_payload: bool
    """Whether a reject contains the original value, which may contain a device name."""
    next_offsets: Mapping[TopicPartition, int] = field(default_factory=dict)
    """The offsets to commit after this batch. They also skip transaction markers and aborted records."""
    reject_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By source topic and error code."""
    delivery_event: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the agent has processed the batch and Kafka has acknowledged `output`."""
    deferred_tasks: list[asyncio.Task[None]] = field(default_factory=list)
    """Sends of a concurrent agent that follow `delivery_event`. The offsets are committed after they finish."""
    _summarized_record: Record | None = None

    def iter_records(self, topic: str) -> Iterator[Record]:
        return chain.from_iterable(records for tp, records in self.records_by_partition.items() if tp.topic == topic)

    def is_new(self, record: Record) -> bool:
        return record.offset >= self.committed_offsets.get(TopicPartition(record.topic, record.partition), 0)

    def reject_record(
        self, record: Record, error: Exception, index: int | None = None, item: bytes | None = None
    ) -> None:
        """Emit a reject for `record`, or for the encoded `item` at `index` of its list, unless it is a replay."""
        if record is self._summarized_record or not self.is_new(record):
            return
        if isinstance(record, OversizedRecord):
            error = InputError(_OVERSIZED_REASON, "too_large")
        elif index is not None and self.reject_counts.total() >= _MAX_ITEM_REJECTS:
            code = InputError.from_error(error).code
            error = InputError(t"item {index} and any later invalid items (too many to list): {error}", code)
            self._summarized_record, index, item = record, None, None
        source = {"topic": record.topic, "partition": record.partition, "offset": record.offset, "index": index}
        payload = item or record.value or b""
        self.emit_reject(Reject.from_error(error, payload, is_redacted=not self.include_payload, **source))

    def emit_reject(self, reject: Reject) -> None:
        self.reject_counts[reject.topic, reject.code] += 1
        self.output.add_records(self.rejects_topic, 0, [(None, reject.model_dump_json().encode())])
