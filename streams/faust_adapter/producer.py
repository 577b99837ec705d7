"""The worker's idempotent producer: it retries through broker outages, and the lease fences its writes."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.protocol.produce import ProduceRequest

from ...schemas.settings import Settings
from ..kafka.producer import create_async_producer
from ..runtime.batch import OutputRecord
from .batch_builder import build_batches
from .lease import Lease

_MAX_BATCH_BYTES = 900_000
_RETRY_INTERVAL_SECONDS = 0.2


class _FencedError(KafkaError):
    """The lease is lost, so another worker may own the partitions."""


async def retry_kafka_call[Result](call: Callable[[], Awaitable[Result]]) -> Result:
    """Retry `call` indefinitely on timeouts and retriable errors. Raise any other error."""
    while True:
        try:
            return await call()
        except KafkaError as error:
            if not (error.retriable or isinstance(error, KafkaTimeoutError)):
                raise
        await asyncio.sleep(_RETRY_INTERVAL_SECONDS)


class FencedProducer:
    def __init__(self, settings: Settings, lease: Lease) -> None:
        self._settings, self._lease = settings, lease

    async def start_client(self) -> None:
        self._producer = producer = create_async_producer(self._settings, None, _MAX_BATCH_BYTES)
        producer._message_accumulator._batch_ttl = math.inf  # otherwise a batch fails after 40 s without a leader
        producer.client.send = partial(self._send_request, producer.client.send)
        await retry_kafka_call(producer.start)

    async def restart_client(self) -> None:
        """Get a new producer id. Fenced batches leave a gap in the sequence numbers, which the broker would reject."""
        await self._producer.stop()
        await self.start_client()

    async def send_records(self, records: list[OutputRecord], destination: TopicPartition, headers: list) -> int | None:
        """Return once Kafka has acknowledged `records`, or the lease is lost: the next owner then repeats the work.

        Return the offset of the first record, if it is known and the others follow it without a gap.
        """
        first_offsets, sent_count = set[int](), 0
        with suppress(_FencedError):
            for batch in build_batches(records, headers, _MAX_BATCH_BYTES):
                enqueue = partial(self._producer.send_batch, batch, destination.topic, partition=destination.partition)
                metadata = await (await retry_kafka_call(enqueue))
                first_offsets.add((metadata.offset if metadata else -1) - sent_count)
                sent_count += batch.record_count()
            if len(first_offsets) == 1 and (first_offset := first_offsets.pop()) >= 0:
                return first_offset
        return None

    async def _send_request(
        self, send: Callable[..., Awaitable[Any]], node_id: int, request: Any, **options: Any
    ) -> Any:
        """Check the lease just before the socket write, so that queued batches and retries are fenced too."""
        if isinstance(request, ProduceRequest) and not await self._lease.confirm_validity():
            raise _FencedError
        return await send(node_id, request, **options)
