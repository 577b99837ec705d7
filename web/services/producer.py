"""The Kafka producer of the HTTP API. A request succeeds only after Kafka has acknowledged all of its records."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from cachetools import FIFOCache

from ...schemas.reports import Receipt
from ...schemas.settings import Settings
from ...streams.kafka.producer import create_async_producer
from ..responses import ApiError

MAX_RECORD_BYTES = 990_000
"""Kafka's default limit is 1 MB."""

_DELIVERY_TIMEOUT_SECONDS = 10
_BATCH_BYTES = 256 << 10
_MAX_CACHED_RECEIPTS = 1000  # A receipt may arrive before the acknowledgement that gives its record's offset.


class OutgoingRecord(NamedTuple):
    topic: str
    partition: int
    value: bytes | None
    key: bytes | None = None


class ApiProducer:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._shots_topic = settings, settings.topics.shots
        self._receipt_by_offset = FIFOCache[int, asyncio.Future[Receipt]](_MAX_CACHED_RECEIPTS)

    async def open_connection(self) -> None:
        # Unlike librdkafka, aiokafka writes all partitions in one request.
        self._producer = create_async_producer(self._settings, _DELIVERY_TIMEOUT_SECONDS, _BATCH_BYTES)
        await self._producer.start()

    async def close_connection(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._producer.stop(), 1)

    async def send_records(self, records: Sequence[OutgoingRecord]) -> list[int]:
        """Return the offsets of `records` once Kafka has acknowledged all of them."""
        if (size := max((len(record.value or b"") for record in records), default=0)) > MAX_RECORD_BYTES:
            raise ApiError(413, f"an item needs a Kafka record of {size:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
        deliveries = []
        try:
            async with asyncio.timeout(_DELIVERY_TIMEOUT_SECONDS):
                for topic, partition, value, key in records:
                    deliveries.append(await self._producer.send(topic, value, key, partition=partition))
                return [(await delivery).offset for delivery in deliveries]
        except MessageSizeTooLargeError:
            raise ApiError(413, f"a record of {size:,} bytes exceeds the size limit of the Kafka broker") from None
        except (KafkaError, TimeoutError) as error:
            raise ApiError(503, f"Kafka did not acknowledge the records ({type(error).__name__}): try again") from None
        finally:
            for delivery in deliveries:  # Otherwise asyncio logs each failure that was never awaited.
                delivery.cancel()

    async def publish_changes(self, values: Sequence[bytes], timeout_seconds: float) -> Receipt | None:
        """Write `values` to the shots topic. Return the sum of their receipts, or None after `timeout_seconds`."""
        offsets = await self.send_records([OutgoingRecord(self._shots_topic, 0, value) for value in values])
        futures = [self._get_receipt_future(offset) for offset in offsets]
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                return sum([await asyncio.shield(future) for future in futures], Receipt())
        return None

    def resolve_receipt(self, receipt: Receipt) -> None:
        if not (future := self._get_receipt_future(receipt.offset)).done():
            future.set_result(receipt)

    def _get_receipt_future(self, offset: int) -> asyncio.Future[Receipt]:
        return self._receipt_by_offset.setdefault(offset, asyncio.get_running_loop().create_future())
