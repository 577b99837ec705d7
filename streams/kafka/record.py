"""The consumed Kafka record, as the worker's readers and agents see it."""

from collections.abc import Sequence

import msgspec


class Record(msgspec.Struct, gc=False):
    """The subset of aiokafka's `ConsumerRecord` that fewfix uses, which is several times faster to construct."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    """Unix time in ms."""
    key: bytes | None = None
    value: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class OversizedRecord(Record):
    """Placeholder, without a value, for a record whose batch exceeds the decompression limit."""
