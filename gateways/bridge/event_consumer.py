"""Kafka consumers of location events, zone events and alerts, for the bridge's outputs."""

from collections.abc import Callable, Iterator
from contextlib import closing
from threading import Event

import structlog
from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition

from ...schemas.errors import FewfixError, InputError
from ...schemas.events import Alert, Location, ZoneEvent
from ...schemas.serialization.encoding import decode_record
from ...schemas.settings import Settings
from ...streams.kafka.admin import CONNECT_TIMEOUT_SECONDS, wait_for_topics
from ...streams.kafka.reader import Subscription, create_consumer, query_topic_end_offsets

# A delivery blocks for as long as its receiver is down. The partitions of a killed bridge are reassigned in seconds.
_GROUP_CONFIG = {"max.poll.interval.ms": 86_400_000, "session.timeout.ms": 10_000}

log = structlog.get_logger("fewfix.bridge")


class EventConsumer[EventType: (Location, ZoneEvent, Alert)]:
    """Reads batches of the events on `topic` that satisfy `predicate`, until `stop_event` is set."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        event_type: type[EventType],
        predicate: Callable[[Location | ZoneEvent | Alert], bool],
        stop_event: Event,
    ) -> None:
        self._settings, self._topic, self._predicate, self._stop_event = settings, topic, predicate, stop_event
        self._event_type: type[EventType] = event_type

    def replay_events(self) -> Iterator[tuple[list[tuple[EventType, int]], bool]]:
        """Read the topic from its start and then follow it, without blocking.

        Each batch is a list of `(event, offset)`, and whether the initial end offsets have been reached.
        """
        with Subscription(self._settings, self._topic, bytes, from_start=True) as subscription:
            end_offsets, is_caught_up = subscription.query_offsets(OFFSET_END), False
            while not self._stop_event.is_set():
                records = subscription.poll_records(0)
                is_caught_up = is_caught_up or all(
                    subscription.positions[partition] >= end_offset for partition, end_offset in end_offsets.items()
                )
                yield self._decode_events(records), is_caught_up

    def deliver_batches(
        self,
        group_id: str,
        max_batch_size: int,
        send_batch: Callable[[list[EventType]], bool],
        on_ready: Callable[[], None],
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        """Deliver events at least once: commit a batch after `send_batch` returns True, and stop if it returns False.

        Consumption resumes at the committed offsets of `group_id`. A new group starts at the end of the topic.
        """
        with closing(create_consumer(self._settings, group_id, _GROUP_CONFIG)) as consumer:
            self._commit_initial_offsets(consumer)
            consumer.subscribe([self._topic])
            on_ready()
            while not self._stop_event.is_set():
                if (first_record := consumer.poll(0.2)) is None:
                    on_idle()
                    continue
                records = list(_skip_errors([first_record, *consumer.consume(max_batch_size - 1, 0)]))
                if (events := [event for event, _ in self._decode_events(records)]) and not send_batch(events):
                    return
                next_offset_by_partition = {record.partition() or 0: (record.offset() or 0) + 1 for record in records}
                try:
                    if offsets := [TopicPartition(self._topic, *item) for item in next_offset_by_partition.items()]:
                        consumer.commit(offsets=offsets, asynchronous=False)
                except KafkaException as error:
                    log.warning("offset commit failed: events may be delivered twice", cause=error.args[0].str())

    def _commit_initial_offsets(self, consumer: Consumer) -> None:
        """Commit the end offsets for a new group, or a restart would skip events on partitions without a commit."""
        partitions = wait_for_topics(consumer, self._settings, self._topic).topics[self._topic].partitions
        try:
            committed_offsets = consumer.committed(
                [TopicPartition(self._topic, partition) for partition in partitions], CONNECT_TIMEOUT_SECONDS
            )
            if all(partition.offset < 0 for partition in committed_offsets):
                consumer.commit(offsets=query_topic_end_offsets(self._settings, self._topic), asynchronous=False)
        except KafkaException as error:
            raise FewfixError(f"cannot initialize the offsets of topic {self._topic}: {error.args[0].str()}") from None

    def _decode_events(self, records: list[Message]) -> list[tuple[EventType, int]]:
        """Return `(event, offset)` for the `records` that satisfy the predicate. Invalid records are logged."""
        events = []
        for record in _skip_errors(records):
            try:
                if self._predicate(event := self._event_type.model_validate(decode_record(record.value()))):
                    events.append((event, record.offset() or 0))
            except ValueError as error:
                log.warning(
                    "skipping a record that is not a valid event",
                    cause=InputError.from_error(error).format_text(is_redacted=True),
                    topic=self._topic,
                    partition=record.partition(),
                    offset=record.offset(),
                )
        return events


def _skip_errors(records: list[Message]) -> Iterator[Message]:
    """Yield the `records` that have no error, and log every error except the end of a partition."""
    for record in records:
        if (error := record.error()) is None:
            yield record
        elif error.code() != KafkaError._PARTITION_EOF:
            log.warning("Kafka consumer error", cause=error.str())
