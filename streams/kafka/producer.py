"""Kafka producers: librdkafka's for blocking code, and aiokafka's for asyncio."""

from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaProducer
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from .admin import wait_for_topics
from .client_config import build_aiokafka_config, build_librdkafka_config

DELIVERY_TIMEOUT_SECONDS = 30.0


def create_producer(
    settings: Settings, delivery_timeout_seconds: float | None, options: dict[str, Any] | None = None
) -> Producer:
    """Return an idempotent producer that retries a record for `delivery_timeout_seconds`, or indefinitely if None."""
    delivery_config = {"enable.idempotence": True, "message.timeout.ms": round((delivery_timeout_seconds or 0) * 1000)}
    return Producer(build_librdkafka_config(settings) | delivery_config | (options or {}))


def create_async_producer(
    settings: Settings, delivery_timeout_seconds: float | None, max_batch_bytes: int
) -> AIOKafkaProducer:
    """Return an unstarted, order-preserving producer that waits for all in-sync replicas. Call it in the event loop.

    It is idempotent only if `delivery_timeout_seconds` is None, since aiokafka then retries indefinitely.
    """
    delivery_config: dict[str, Any] = (
        {"enable_idempotence": True}
        if delivery_timeout_seconds is None
        else {"acks": "all", "request_timeout_ms": round(delivery_timeout_seconds * 1000)}
    )
    return AIOKafkaProducer(**build_aiokafka_config(settings), **delivery_config, max_batch_size=max_batch_bytes)


class BlockingProducer:
    """Blocks while its queue is full. A delivery failure raises `FewfixError` from a later call."""

    def __init__(self, settings: Settings, *topics: str) -> None:
        """Raise `FewfixError` unless `topics` exist."""
        self._brokers, self._delivery_error = settings.brokers, None
        self._producer = create_producer(settings, DELIVERY_TIMEOUT_SECONDS)
        self.visible_topics = wait_for_topics(self._producer, settings, *topics).topics.keys()

    def produce_record(
        self,
        topic: str,
        value: str | bytes | None,
        on_delivery: Callable[[Message], None] | None = None,
        **options: Any,
    ) -> None:
        """Queue a record. `options` are `key` and `partition`."""

        def handle_delivery_report(error: KafkaError | None, record: Message) -> None:
            if error is not None:
                self._delivery_error = error
            elif on_delivery is not None:
                on_delivery(record)

        while True:
            self._producer.poll(0)
            self._raise_delivery_error()
            try:
                return self._producer.produce(topic, value, on_delivery=handle_delivery_report, **options)
            except BufferError:
                self._producer.poll(0.05)
            except KafkaException as error:
                self._delivery_error = error.args[0]

    def produce_and_flush(self, topic: str, value: str | bytes | None, **options: Any) -> None:
        """Return once Kafka has acknowledged this record and all earlier ones."""
        self.produce_record(topic, value, **options)
        self.flush_records()

    def flush_records(self) -> None:
        while self._producer.flush(0.2):  # short timeouts let Python handle SIGINT
            pass
        self._raise_delivery_error()

    def flush_best_effort(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the queued records, and ignore delivery failures."""
        self._producer.flush(timeout_seconds)

    def _raise_delivery_error(self) -> None:
        if (error := self._delivery_error) is not None:
            self._delivery_error = None
            raise FewfixError(f"Kafka at {self._brokers} did not accept a record: {error.str()}")
