"""The aiokafka consumer, which Faust runs in its own thread so that heartbeats continue while the agents process."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast, override

from aiokafka import AIOKafkaConsumer, TopicPartition
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from ..kafka.client_config import ISOLATION_LEVEL
from ..kafka.record import Record
from .producer import retry_kafka_call

FAUST_LOG = logging.getLogger("faust.bridge")
"""The logger of all Faust subclasses, whose inherited messages would otherwise be logged under fewfix's name."""

_POLL_TIMEOUT_SECONDS = 0.25  # the maximum interval between two batches of an agent
_BUSY_POLL_TIMEOUT_SECONDS = 0.02  # the same while a concurrent agent is busy, to dispatch its next batch promptly
_FETCH_MAX_WAIT_MS = 50  # Faust's 1,500 would delay every partition that has just been read
_PREFETCH_BACKOFF_SECONDS = 0.02  # by which unconsumed records delay the next fetch request
_PREFETCHED_THRESHOLD_SECONDS = 0.003  # a poll that returns sooner was served from the prefetch buffer
_SECOND_POLL_TIMEOUT_SECONDS = 0.008
_MAX_END_OFFSET_AGE_MS = 5000
_NO_PARTITION = TopicPartition("", 0)  # to aiokafka, an empty set of partitions means all of them


class FetchResult(NamedTuple):
    records: dict[TopicPartition, list[Record]]
    lags: dict[TopicPartition, int]
    """The number of unread offsets, for the partitions whose end offset the broker has reported recently."""
    positions: dict[TopicPartition, int]
    """The next offsets of those partitions, which also skip trailing transaction markers."""


class ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = FAUST_LOG
    _is_lease_attached = False

    @override
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms, consumer._isolation_level = _FETCH_MAX_WAIT_MS, ISOLATION_LEVEL
        return consumer

    @override
    async def on_start(self) -> None:
        await super().on_start()
        fetcher, self._fetch_allowed = cast(Any, self._ensure_consumer()._fetcher), asyncio.Event()
        fetcher._prefetch_backoff = _PREFETCH_BACKOFF_SECONDS
        fetcher._proc_fetch_request = partial(self._send_fetch_request, fetcher._proc_fetch_request)
        cast(Any, self.app).worker_context.lease.attach_consumer(self._ensure_consumer())
        self._is_lease_attached = True

    async def fetch_partitions(
        self, partitions: set[TopicPartition], deferred_partitions: set[TopicPartition], is_agent_busy: bool
    ) -> FetchResult:
        """Fetch `partitions`. The records of `deferred_partitions` stay buffered for a later call."""
        return await self.call_thread(
            self._fetch_partitions,
            partitions,
            deferred_partitions,
            _BUSY_POLL_TIMEOUT_SECONDS if is_agent_busy else _POLL_TIMEOUT_SECONDS,
        )

    async def reset_positions(
        self, partitions: set[TopicPartition], replay_topics: set[str]
    ) -> dict[TopicPartition, int]:
        """Seek `partitions` to their committed offsets, or in `replay_topics` to 0. Return the committed offsets."""
        return await self.call_thread(self._reset_positions, partitions, replay_topics)

    async def leave_group(self) -> None:
        if self._is_lease_attached:
            await self.call_thread(cast(Any, self._ensure_consumer()._coordinator).leave_group)

    @override
    async def earliest_offsets(self, *partitions: TP) -> Mapping[TP, int]:
        return await retry_kafka_call(partial(super().earliest_offsets, *partitions))

    @override
    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        return await retry_kafka_call(partial(super().highwaters, *partitions))

    async def _fetch_partitions(
        self, partitions: set[TopicPartition], deferred_partitions: set[TopicPartition], timeout_seconds: float
    ) -> FetchResult:
        consumer = self._ensure_consumer()
        assignment = consumer.assignment()
        partitions = partitions & assignment
        if consumer.paused() != assignment - partitions:
            consumer.pause(*assignment - partitions)
            consumer.resume(*partitions)
        records = await self._poll_latest_records(partitions - deferred_partitions or {_NO_PARTITION}, timeout_seconds)
        min_timestamp_ms = time.time() * 1000 - _MAX_END_OFFSET_AGE_MS
        states: dict[TopicPartition, Any] = {
            tp: state
            for tp in partitions & consumer.assignment()
            if (state := consumer._subscription._assigned_state(tp)).has_valid_position
            and (state.timestamp or 0) > min_timestamp_ms
        }
        lags = {tp: max(state.lso - state.position, 0) for tp, state in states.items()}
        return FetchResult(records, lags, {tp: state.position for tp, state in states.items()})

    async def _send_fetch_request(self, send: Callable[..., Awaitable[bool]], *arguments: Any) -> bool:
        try:
            await self._fetch_allowed.wait()
        except asyncio.CancelledError:  # aiokafka expects this result after a change of the assignment
            return False
        return await send(*arguments)

    async def _poll_latest_records(
        self, partitions: set[TopicPartition], timeout_seconds: float
    ) -> dict[TopicPartition, list[Record]]:
        """Prefetch only during a backlog: otherwise a prefetch gets few records, which are stale by the next step.

        Poll again after a small result that was buffered, since newer records would wait a whole extra step.
        """
        self._fetch_allowed.set()
        start_time = time.monotonic()
        records_by_partition = await self._poll_records(partitions, timeout_seconds)
        is_small = 0 < sum(map(len, records_by_partition.values())) < self.app.conf.broker_max_poll_records // 2
        if is_small and time.monotonic() - start_time < _PREFETCHED_THRESHOLD_SECONDS:
            for tp, records in (await self._poll_records(partitions, _SECOND_POLL_TIMEOUT_SECONDS)).items():
                records_by_partition.setdefault(tp, []).extend(records)
        if is_small and not any(tp.topic in self.app.tables.changelog_topics for tp in records_by_partition):
            self._fetch_allowed.clear()
        return records_by_partition

    async def _poll_records(
        self, partitions: set[TopicPartition], timeout_seconds: float
    ) -> dict[TopicPartition, list[Any]]:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):  # aiokafka's own timeout is suspended during a rebalance
                return await self._ensure_consumer().getmany(*partitions, timeout_ms=60_000)
        return {}

    async def _reset_positions(
        self, partitions: set[TopicPartition], replay_topics: set[str]
    ) -> dict[TopicPartition, int]:
        consumer = self._ensure_consumer()
        commits = await cast(Any, consumer._coordinator).fetch_committed_offsets(partitions)
        committed_offsets = {tp: commits[tp].offset if tp in commits else 0 for tp in partitions}
        for tp in partitions & consumer.assignment():  # an out-of-range offset resets to the earliest
            consumer.seek(tp, 0 if tp.topic in replay_topics else committed_offsets[tp])
        return committed_offsets
