"""The bridge's bounded Kafka producer. An MQTT message is acknowledged only after Kafka has stored its records."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from ...streams.kafka.admin import wait_for_topics
from ...streams.kafka.producer import create_producer

MAX_BUFFER_BYTES = 64 << 20
_QOS_1_RESERVED_RECORDS = 100_000
"""Producer queue capacity that remains for QoS 1 records when the QoS 0 buffer is full."""

_LINGER_MS = 25


class OutgoingRecord(NamedTuple):
    topic: str
    value: bytes
    key: str | None = None


@dataclass(slots=True)
class _PendingMessage:
    message_id: int
    undelivered_count: int
    """Records of this message that have no successful delivery report yet."""


class KafkaBuffer:
    """For one thread. A record that exceeds Kafka's size limit is replaced by `build_oversized_reject(value)`."""

    def __init__(
        self,
        settings: Settings,
        max_record_count: int,
        build_oversized_reject: Callable[[bytes], OutgoingRecord],
        stop_event: Event,
    ) -> None:
        options = {
            "queue.buffering.max.messages": max_record_count + _QOS_1_RESERVED_RECORDS,
            "queue.buffering.max.kbytes": MAX_BUFFER_BYTES >> 9,  # twice the QoS 0 limit
            "linger.ms": _LINGER_MS,
        }
        self._producer = create_producer(settings, delivery_timeout_seconds=None, options=options)
        wait_for_topics(self._producer, settings, settings.topics.scans, settings.topics.rejects)
        self._settings, self._max_record_count = settings, max_record_count
        self._build_oversized_reject, self._stop_event = build_oversized_reject, stop_event
        self._pending_messages: deque[_PendingMessage] = deque()
        self._failed_deliveries: deque[tuple[KafkaError, OutgoingRecord, _PendingMessage | None]] = deque()
        self._in_flight_bytes = self.in_flight_count = self.stored_count = self.dropped_count = 0

    def send_best_effort(self, records: list[OutgoingRecord]) -> None:
        """Produce QoS 0 `records`. Those that exceed the buffer's limits are dropped and counted."""
        for record in records:
            if self.in_flight_count < self._max_record_count and self._in_flight_bytes < MAX_BUFFER_BYTES:
                self._produce_record(record, None)
            else:
                self.dropped_count += 1

    def send_acknowledged(self, records: list[OutgoingRecord], message_id: int) -> None:
        """Produce QoS 1 `records`, dropping none. `poll_delivered_ids` yields `message_id` once all are stored."""
        self._pending_messages.append(message := _PendingMessage(message_id, len(records)))
        for record in records:
            self._produce_record(record, message)

    @property
    def has_pending_acknowledgements(self) -> bool:
        return bool(self._pending_messages)

    def poll_delivered_ids(self, timeout_seconds: float = 0) -> Iterator[int]:
        """Process delivery reports, and yield the ids of fully stored messages in arrival order, as MQTT requires."""
        self._poll_producer(timeout_seconds)
        while self._failed_deliveries:
            error, record, message = self._failed_deliveries.popleft()
            if error.code() != KafkaError.MSG_SIZE_TOO_LARGE or record.topic == self._settings.topics.rejects:
                raise self._create_produce_error(error)
            self._produce_record(self._build_oversized_reject(record.value), message)
        while self._pending_messages and not self._pending_messages[0].undelivered_count:
            yield self._pending_messages.popleft().message_id

    def discard_pending_acknowledgements(self) -> None:
        """Discard the ids of a closed connection, which a new one may reuse. The broker redelivers the messages."""
        self._pending_messages.clear()

    def _produce_record(self, record: OutgoingRecord, message: _PendingMessage | None) -> None:
        on_delivery = partial(self._handle_delivery_report, record, message)
        while True:
            try:
                self._producer.produce(record.topic, record.value, record.key, on_delivery=on_delivery)
                break
            except BufferError:  # backpressure: the MQTT broker queues messages while this thread blocks
                if self._stop_event.is_set():
                    return
                self._poll_producer(0.1)
            except KafkaException as error:
                self._failed_deliveries.append((error.args[0], record, message))
                return
        self.in_flight_count += 1
        self._in_flight_bytes += len(record.value)

    def _handle_delivery_report(
        self, record: OutgoingRecord, message: _PendingMessage | None, error: KafkaError | None, _: Message
    ) -> None:
        self.in_flight_count -= 1
        self._in_flight_bytes -= len(record.value)
        if error is not None:
            self._failed_deliveries.append((error, record, message))
            return
        self.stored_count += 1
        if message is not None:
            message.undelivered_count -= 1

    def _poll_producer(self, timeout_seconds: float) -> None:
        try:
            if self._pending_messages:  # skip the linger time: MQTT brokers allow few QoS 1 messages in flight
                self._producer.flush(max(timeout_seconds, 0.001))
            else:
                self._producer.poll(timeout_seconds)
        except KafkaException as error:
            raise self._create_produce_error(error.args[0]) from None

    def _create_produce_error(self, error: KafkaError) -> FewfixError:
        return FewfixError(f"cannot produce a record to Kafka at {self._settings.brokers}: {error.str()}")
