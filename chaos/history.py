"""The content of the topics after a run, read with a standard Kafka consumer."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

POISON_HEADER = "poison"
"""The header that marks a record which must be rejected."""

_MARKER_KEYS = b"fold-spellings", b"read-degrees"  # of the records that a worker writes to a new shots topic
_READ_TIMEOUT_SECONDS = 300
_DISABLED_LOGGER = logging.getLogger("chaos.librdkafka")
_DISABLED_LOGGER.disabled = True


class StoredRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    time: float
    content: Any
    """None for a poison record."""


@dataclass
class History:
    """The records of each partition are in offset order."""

    frames: list[StoredRecord] = field(default_factory=list)
    shots: list[StoredRecord] = field(default_factory=list)
    poison: list[StoredRecord] = field(default_factory=list)
    locations: list[StoredRecord] = field(default_factory=list)
    zones: list[StoredRecord] = field(default_factory=list)
    receipts: list[StoredRecord] = field(default_factory=list)
    rejects: list[StoredRecord] = field(default_factory=list)
    acknowledged: list[dict[str, Any]] = field(default_factory=list)
    """The frames that the HTTP API, the MQTT broker or a commit has acknowledged."""
    posted: list[dict[str, Any]] | None = None
    """The zone events that the webhook received, or None without a webhook."""


def get_client_config(brokers: str) -> dict[str, Any]:
    return {"bootstrap.servers": brokers, "logger": _DISABLED_LOGGER, "reconnect.backoff.max.ms": 500}


def read_history(brokers: str, prefix: str) -> History:
    history = History()
    records_by_topic = {"scans": history.frames, "forwarded": [], "filtered": []}
    records_by_topic |= {
        name: getattr(history, name) for name in ("shots", "locations", "zones", "receipts", "rejects")
    }
    for name, records in records_by_topic.items():
        for record in _consume_topic(brokers, prefix + name):
            if POISON_HEADER in dict(record.headers() or ()):
                history.poison.append(to_record_metadata(record))
            elif record.key() not in _MARKER_KEYS:
                records.append(_decode_record(record))
    return history


def read_topic(brokers: str, topic: str) -> Iterator[StoredRecord]:
    return map(_decode_record, _consume_topic(brokers, topic))


def to_record_metadata(record: Message) -> StoredRecord:
    return StoredRecord(
        record.topic() or "", record.partition() or 0, record.offset() or 0, record.timestamp()[1] / 1e3, None
    )


def _decode_record(record: Message) -> StoredRecord:
    value = record.value() or b""
    return to_record_metadata(record)._replace(
        content=json.loads(value) if value[:1] in b"[{" else msgpack.unpackb(value)
    )


def _consume_topic(brokers: str, topic: str) -> Iterator[Message]:
    consumer_config = {"group.id": "checker", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer_config |= {"isolation.level": "read_committed"}
    fetch_config = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    with closing(Consumer(get_client_config(brokers) | consumer_config | fetch_config)) as reader:
        unread_partitions, deadline = (
            set(reader.list_topics(topic, 30).topics[topic].partitions),
            time.time() + _READ_TIMEOUT_SECONDS,
        )
        reader.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread_partitions])
        while unread_partitions:
            if time.time() > deadline:
                raise TimeoutError(f"could not read {topic} to its end within {_READ_TIMEOUT_SECONDS} s")
            for record in reader.consume(10_000, 0.05):
                if (error := record.error()) is None:
                    yield record
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread_partitions.discard(record.partition() or 0)
