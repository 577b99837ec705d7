"""Blocking Kafka readers, without group membership, for all processes other than the worker's agents.

The isolation level is `read_committed`. Transactions and compaction leave offsets without a record, so a position
advances on records and on end-of-partition events, and an end offset is the last stable offset.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from threading import Thread
from time import monotonic, sleep
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from .admin import CONNECT_TIMEOUT_SECONDS, wait_for_topics
from .client_config import ISOLATION_LEVEL, build_librdkafka_config

type Partition = tuple[str, int]
"""A topic and a partition number."""
type Offsets = dict[Partition, int]

_MAX_POLL_RECORDS = 10_000
_REQUEST_TIMEOUT_SECONDS = 3.0
_CONSUMER_OPTIONS = {
    "isolation.level": ISOLATION_LEVEL,
    "enable.partition.eof": True,
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
}


def create_consumer(settings: Settings, group: str | None = None, options: dict[str, Any] | None = None) -> Consumer:
    """Create a consumer. librdkafka requires a `group`; the default one is never joined or committed to."""
    return Consumer(
        build_librdkafka_config(settings)
        | _CONSUMER_OPTIONS
        | {"group.id": group or f"{settings.topic_prefix}readers"}
        | (options or {})
    )


class ConsumerHandle:
    """Holds a consumer, and replaces it when it times out, since librdkafka does not recover from every outage."""

    def __init__(
        self, settings: Settings, group: str | None = None, on_replaced: Callable[[], None] = lambda: None
    ) -> None:
        self._settings, self._group, self._on_replaced = settings, group, on_replaced
        self.consumer = create_consumer(settings, group)

    def query_offsets(self, partitions: Iterable[Partition], timestamp: int) -> Offsets:
        """Return the offsets of `partitions` at `timestamp`: `OFFSET_BEGINNING`, `OFFSET_END`, or Unix time in ms.

        The offset is negative for a time after a partition's last record. All partitions share one request, since each
        request may queue behind a fetch. Raise `FewfixError` after `CONNECT_TIMEOUT_SECONDS`.
        """
        queries = [TopicPartition(*partition, timestamp) for partition in partitions]
        deadline, replacement_time = monotonic() + CONNECT_TIMEOUT_SECONDS, monotonic() + _REQUEST_TIMEOUT_SECONDS
        while monotonic() < deadline:
            with suppress(KafkaException):  # a newly created topic may have no leader yet
                results = self.consumer.offsets_for_times(queries, _get_request_timeout(deadline)) if queries else []
                if all(result.error is None and (result.offset >= 0 or timestamp >= 0) for result in results):
                    return {(result.topic, result.partition): result.offset for result in results}
            sleep(0.1)
            if monotonic() > replacement_time:
                self.replace_consumer()
                replacement_time = math.inf
            with suppress(KafkaException):  # without a metadata refresh, librdkafka keeps querying a former leader
                for topic in {query.topic for query in queries}:
                    self.consumer.list_topics(topic, _get_request_timeout(deadline))
        raise create_timeout_error(self._settings)

    def replace_consumer(self) -> None:
        Thread(target=self.consumer.close, name="consumer-close", daemon=True).start()  # `close` may block
        self.consumer = create_consumer(self._settings, self._group)
        self._on_replaced()


def _get_request_timeout(deadline: float) -> float:
    """Return the timeout of a request that must end by `deadline`. To librdkafka, a negative one is infinite."""
    return min(max(deadline - monotonic(), 0), _REQUEST_TIMEOUT_SECONDS)


def create_timeout_error(settings: Settings) -> FewfixError:
    return FewfixError(f"Kafka at {settings.brokers} does not respond")


class Subscription[Item]:
    """Reads one or more topics, from their end at construction or from their start. Iteration never ends."""

    def __init__(
        self,
        settings: Settings,
        topics: str | list[str],
        parse: Callable[[bytes], Item],
        from_start: bool,
        partition: int | None = None,
        is_excluded: Callable[[Item, int], bool] = lambda *_: False,
    ) -> None:
        """Read all partitions, or only `partition`. `poll` skips an item if `is_excluded(item, offset)` is true."""
        self._settings, self._parse, self._is_excluded = settings, parse, is_excluded
        self._handle = ConsumerHandle(settings, on_replaced=lambda: self.assign_offsets(self.positions))
        topics = [topics] if isinstance(topics, str) else topics
        metadata = wait_for_topics(self._handle.consumer, settings, *topics).topics
        self.partitions = [
            (topic, index) for topic in topics for index in metadata[topic].partitions if partition in (None, index)
        ]
        self.positions: Offsets = {}
        """The next offset of each assigned partition."""
        self.assign_offsets(self.query_offsets(OFFSET_BEGINNING if from_start else OFFSET_END))

    def poll(self, seconds: float = 1.0) -> list[Item]:
        """Return the available items, parsed. If there are none, wait up to `seconds` for some."""
        items = ((self._parse(value), record) for record in self.poll_records(seconds) if (value := record.value()))
        return [item for item, record in items if not self._is_excluded(item, record.offset() or 0)]

    def poll_records(self, timeout_seconds: float) -> list[Message]:
        """Like `poll`, but return the raw records."""
        deadline = monotonic() + timeout_seconds
        while not (records := self._consume_records(max(deadline - monotonic(), 0))) and monotonic() < deadline:
            pass
        return records

    def query_offsets(self, timestamp: int) -> Offsets:
        return self._handle.query_offsets(self.partitions, timestamp)

    def assign_offsets(self, positions: Offsets) -> None:
        """Assign exactly the partitions in `positions`, at those offsets."""
        self.positions = dict(positions)
        self._handle.consumer.assign([TopicPartition(*partition, offset) for partition, offset in positions.items()])

    def seek_backward(self, offset_counts_by_topic: Mapping[str, int]) -> None:
        """Move each partition's position back by its topic's count, but not past the start offset."""
        start_offsets = self.query_offsets(OFFSET_BEGINNING)
        self.assign_offsets(
            {
                partition: max(offset - offset_counts_by_topic.get(partition[0], 0), start_offsets[partition])
                for partition, offset in self.positions.items()
            }
        )

    def read_to_end(self, end_offsets: Offsets | None = None) -> Iterator[Message]:
        """Yield the unread raw records at least up to `end_offsets`, by default the current end."""
        end_offsets = end_offsets or self.query_offsets(OFFSET_END)
        # Retention may have deleted the unread records, so the lagging partitions also need their start offsets.
        lagging_partitions = [key for key, offset in self.positions.items() if offset < end_offsets[key]]
        start_offsets = self._handle.query_offsets(lagging_partitions, OFFSET_BEGINNING)
        deadline = monotonic() + CONNECT_TIMEOUT_SECONDS
        while any(max(self.positions[key], offset) < end_offsets[key] for key, offset in start_offsets.items()):
            if records := self._consume_records(0.2):
                yield from records
                deadline = monotonic() + CONNECT_TIMEOUT_SECONDS
            elif monotonic() > deadline:
                self._handle.replace_consumer()
                raise create_timeout_error(self._settings)

    def __iter__(self) -> Iterator[Item]:
        while True:
            yield from self.poll()

    def close(self) -> None:
        self._handle.consumer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _consume_records(self, timeout_seconds: float) -> list[Message]:
        """Wait up to `timeout_seconds` for a message, and return all queued records. librdkafka retries most errors."""
        consumer, records, undecodable_partitions = self._handle.consumer, [], set[Partition]()
        first_message = consumer.poll(timeout_seconds)
        for message in [first_message, *consumer.consume(_MAX_POLL_RECORDS, 0)] if first_message is not None else ():
            partition, offset = (message.topic() or "", message.partition() or 0), message.offset() or 0
            if (error := message.error()) is None:
                records.append(message)
                self.positions[partition] = offset + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                self.positions[partition] = max(self.positions[partition], offset)
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise FewfixError(f"this user is not authorized to read topic {message.topic()}")
            elif error.code() == KafkaError._BAD_COMPRESSION and partition not in undecodable_partitions:
                undecodable_partitions.add(partition)  # librdkafka would retry an oversized batch indefinitely
                self.positions[partition] = max(self.positions[partition], offset) + 1
        for partition in undecodable_partitions:  # the workers have rejected the skipped records
            consumer.seek(TopicPartition(*partition, self.positions[partition]))
        return records


def query_topic_end_offsets(settings: Settings, topic: str) -> list[TopicPartition]:
    """Return each partition of `topic` with its end offset."""
    with Subscription(settings, topic, bytes, from_start=False) as subscription:
        return [TopicPartition(*partition, offset) for partition, offset in subscription.positions.items()]
