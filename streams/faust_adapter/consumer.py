"""The worker's fetch loop, checkpoints and offset commits, which give at-least-once delivery for all agents.

Commit order:

1. Deliver the outputs (`AgentRunner.consume_batches`). The agent processes a batch, and the next fetch waits until
   Kafka has acknowledged all of its outputs. For a concurrent agent, only its own next batch and its commit wait.
2. Checkpoint the state (`BatchConsumer._checkpoint_and_commit`). Between two batches, the changed states are written
   to the changelogs, and Kafka acknowledges them.
3. Commit the offsets (the same method), of the batches that have passed steps 1 and 2.

During a Kafka outage, each step blocks. A worker that has lost its lease sends nothing more, drops its state and
rejoins the group. An unexpected error terminates the worker without a further commit, and the next owner of its
partitions repeats from step 1.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, cast, override

import structlog
from aiokafka import TopicPartition
from faust.tables.recovery import Recovery
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from ...schemas.settings import Settings
from ..runtime.agent import Agent
from ..runtime.batch import Batch, OutputBuffer, get_origin_ms
from ..runtime.worker_metrics import WorkerMetrics
from .consumer_thread import FAUST_LOG, ConsumerThread, FetchResult
from .lease import Lease
from .loopback import Loopback
from .producer import FencedProducer

log = structlog.get_logger("fewfix.worker")

CHECKPOINT_SLICE_COUNT = 8
"""The partitions are checkpointed round-robin in slices, so that no frame waits for the state of all devices."""


@dataclass
class AgentRunner:
    """One agent, with its stream time and its unacknowledged batches."""

    agent: Agent
    stream_time: float = 0.0
    append_times: dict[TopicPartition, float] = field(default_factory=dict)
    """The log append time of the last record read from each partition."""
    in_flight_batches: deque[Batch] = field(default_factory=deque)
    """Dispatched batches whose offsets must not be committed yet."""

    @property
    def is_busy(self) -> bool:
        return bool(self.in_flight_batches) and not self.in_flight_batches[-1].delivery_event.is_set()

    @property
    def has_unprocessed_records(self) -> bool:
        return any(batch.records_by_partition and not batch.delivery_event.is_set() for batch in self.in_flight_batches)

    async def consume_batches(self, stream: AsyncIterable[Batch]) -> None:
        async for batch in stream:
            await self.agent.process_batch(batch)
            await batch.output.deliver_records()  # Step 1: deliver the outputs.
            batch.delivery_event.set()


@dataclass
class WorkerContext:
    """The objects that the app shares with its consumer."""

    settings: Settings
    partition_count: int
    metrics: WorkerMetrics
    lease: Lease
    producer: FencedProducer
    table_recovery: Recovery
    runners: list[AgentRunner] = field(default_factory=list)
    ready_event: asyncio.Event = field(default_factory=asyncio.Event)
    """Set while the tables are recovered and the agents receive batches."""

    async def reset_state(self) -> None:
        """Discard the in-memory state, which is ahead of Kafka. The next recovery reads the whole changelogs."""
        for runner in self.runners:
            runner.agent.on_lease_lost()
            for table in runner.agent.tables:
                table.retain_partitions(())
        for partition in self.table_recovery.active_tps:
            self.table_recovery.revoke(partition)
        self.metrics.leases_lost.inc()
        await self.producer.restart_client()


def is_copartitioned(assignment: Collection[TopicPartition], topics: Iterable[str]) -> bool:
    """Return whether `assignment` has the same partitions of all `topics`.

    Faust's assignor guarantees this only if all group members subscribe to all of them.
    """
    return len({frozenset(tp.partition for tp in assignment if tp.topic == topic) for topic in topics}) <= 1


class BatchConsumer(driver.Consumer):
    logger = FAUST_LOG
    _thread: ConsumerThread  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._worker: WorkerContext = cast(Any, self.app).worker_context
        self._step_lock = asyncio.Lock()  # serializes fetch-and-process steps, checkpoints, seeks and rebalances
        self._assignment_token: object | None = None  # a new object for every assignment; None in between
        self._is_recovered = False
        self._initial_offsets: dict[TopicPartition, int] = {}  # committed at assignment, for the input partitions
        self._last_committed_offsets: dict[TopicPartition, int] = {}
        self._delivered_offsets: dict[TopicPartition, int] = {}  # past step 1, and not yet committed
        self._throttled_partitions: set[TopicPartition] = set()
        self._loopback = Loopback()
        self._slice_indices = cycle(range(CHECKPOINT_SLICE_COUNT))

    @override
    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    @override
    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            async with self._step_lock:
                await self._fetch_and_process()

    async def _fetch_and_process(self) -> None:
        is_ready = self._is_recovered and not self.app.rebalancing
        input_partitions = set(self._initial_offsets) if is_ready else set()
        partitions = input_partitions | {
            TopicPartition(*tp)
            for tp in self._get_active_partitions()
            if self.flow_active and self._is_changelog_tp(tp)
        }
        busy_topics = {
            topic
            for runner in self._worker.runners
            if runner.has_unprocessed_records
            for topic in runner.agent.input_topics
        }
        deferred_partitions = self._throttled_partitions | {tp for tp in input_partitions if tp.topic in busy_topics}
        fetch = await self._thread.fetch_partitions(partitions, deferred_partitions, is_agent_busy=bool(busy_topics))
        self._loopback.drop_looped_records(fetch)
        self._apply_backpressure(input_partitions, fetch.lags)
        lagging_partitions = {tp for tp in partitions if fetch.lags.get(tp) != 0}
        for tp in fetch.records.keys() - input_partitions:  # changelog records, for table recovery
            await self._dispatch_event(tp, fetch.records[tp][-1].offset, fetch.records[tp])
        await self._run_agents(input_partitions, fetch, lagging_partitions)
        if is_ready or fetch.records:
            self._worker.metrics.record_fetch(input_partitions, fetch.lags, lagging_partitions - fetch.records.keys())
        if is_ready:
            self._worker.ready_event.set()

    def _apply_backpressure(self, input_partitions: set[TopicPartition], lags: dict[TopicPartition, int]) -> None:
        """Throttle the filter agent while its output topic has lag, so that a backlog does not just move there."""
        topics = self._worker.settings.topics
        has_output_lag = any(lags.get(tp) for tp in input_partitions if tp.topic == topics.filtered)
        self._throttled_partitions = {
            tp for tp in input_partitions if has_output_lag and tp.topic in (topics.scans, topics.forwarded)
        }

    async def _run_agents(
        self, input_partitions: set[TopicPartition], fetch: FetchResult, lagging_partitions: set[TopicPartition]
    ) -> None:
        """Run the agents in turn, so that each also gets the records that the earlier ones have just delivered."""
        looped_topic = self._worker.settings.topics.filtered
        for runner in sorted(self._worker.runners, key=lambda runner: not runner.agent.is_concurrent):
            if partitions := {tp for tp in input_partitions if tp.topic in runner.agent.input_topics}:
                batch = self._create_batch(runner, partitions, fetch, partitions & lagging_partitions)
                if batch.records_by_partition or (batch.is_caught_up and not runner.is_busy):
                    runner.in_flight_batches.append(batch)
                    await self._dispatch_event(min(partitions), 0, batch)
                    if not runner.agent.is_concurrent:
                        await self._wait_for_agent(runner)
                        self._loopback.add_delivered_records(fetch, batch.output.get_delivered_records(looped_topic))
        for runner in self._worker.runners:
            self._acknowledge_batches(runner)

    def _create_batch(
        self,
        runner: AgentRunner,
        partitions: set[TopicPartition],
        fetch: FetchResult,
        lagging_partitions: set[TopicPartition],
    ) -> Batch:
        settings, topics = self._worker.settings, self._worker.settings.topics
        records_by_partition = {tp: fetch.records[tp] for tp in partitions & fetch.records.keys()}
        runner.append_times |= {tp: records[-1].timestamp / 1000 for tp, records in records_by_partition.items()}
        runner.stream_time = min(
            [time.time(), *(runner.append_times[tp] for tp in lagging_partitions & runner.append_times.keys())]
        )
        origin_ms = min((get_origin_ms(records[0]) for records in records_by_partition.values()), default=None)
        return Batch(
            records_by_partition,
            now=runner.stream_time,
            is_caught_up=not lagging_partitions,
            output=OutputBuffer(self._worker.producer, origin_ms, internal_topics=(topics.forwarded, topics.filtered)),
            committed_offsets=self._initial_offsets,
            rejects_topic=topics.rejects,
            include_payload=settings.device_key is None,
            next_offsets={tp: records[-1].offset + 1 for tp, records in records_by_partition.items()}
            | {tp: fetch.positions[tp] for tp in partitions & fetch.positions.keys()},
        )

    async def _dispatch_event(self, tp: TopicPartition, offset: int, value: Any) -> None:
        """Pass `value`, a batch or a list of changelog records, to Faust as one event."""
        generation = self.app.consumer_generation_id
        await self.callback(
            ConsumerMessage(*tp, offset, time.time(), 0, [], None, value, None, 0, 0, TP(*tp), generation_id=generation)
        )

    async def _wait_for_agent(self, runner: AgentRunner) -> None:
        if runner.in_flight_batches:
            await runner.in_flight_batches[-1].delivery_event.wait()
            self._acknowledge_batches(runner)

    def _acknowledge_batches(self, runner: AgentRunner) -> None:
        """Mark the oldest batches as committable, up to the first that still has an undelivered output."""
        while runner.in_flight_batches and (batch := runner.in_flight_batches[0]).delivery_event.is_set():
            if not all(task.done() for task in batch.deferred_tasks):
                return
            for task in batch.deferred_tasks:
                task.result()
            self._delivered_offsets |= runner.in_flight_batches.popleft().next_offsets
            self._worker.metrics.record_batch(runner.agent.name, batch)

    async def _checkpoint_and_commit(self, partitions: range) -> bool:
        """Run steps 2 and 3 for the partition numbers in `partitions`. Return whether offsets were committed."""
        if not self._initial_offsets:
            return False

        # Step 2: checkpoint the state.
        output = OutputBuffer(self._worker.producer)
        for runner in self._worker.runners:
            for table in runner.agent.tables:
                if 0 in partitions:  # once per round of slices
                    table.expire_idle_keys(runner.stream_time)
                table.write_checkpoint(output, runner.stream_time, partitions)
        await output.deliver_records()

        # Step 3: commit the offsets.
        offsets = {
            TP(*tp): offset
            for tp in list(self._delivered_offsets)
            if tp.partition in partitions
            and (offset := self._delivered_offsets.pop(tp)) > self._last_committed_offsets[tp]
        }
        if is_committed := bool(offsets) and not self._worker.lease.is_lost and await self._commit(offsets):
            self._last_committed_offsets |= {TopicPartition(*tp): offset for tp, offset in offsets.items()}
        return is_committed

    @override
    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        async with self._step_lock:
            partitions = range(next(self._slice_indices), self._worker.partition_count, CHECKPOINT_SLICE_COUNT)
            return await self._checkpoint_and_commit(partitions)

    @override
    async def wait_empty(self) -> None:
        """Finish the in-flight batches, checkpoint all partitions, and stop fetching until the next assignment."""
        async with self._step_lock:
            self._worker.ready_event.clear()
            for runner in self._worker.runners:
                await self._wait_for_agent(runner)
                for task in (task for batch in runner.in_flight_batches for task in batch.deferred_tasks):
                    task.cancel()  # the next owner of the partition repeats the batch
                runner.in_flight_batches.clear()
            await self._checkpoint_and_commit(range(self._worker.partition_count))
            if self._initial_offsets and self._worker.lease.is_lost:
                log.warning("the consumer group has reassigned this worker's partitions; dropping state and rejoining")
                await self._worker.reset_state()
            self._initial_offsets, self._assignment_token, self._is_recovered = {}, None, False
            self._worker.metrics.clear_assignment()
            self.stop_flow()

    async def leave_group(self) -> None:
        """Write a final checkpoint and leave the group. Faust's own `stop` would first wait for a rebalance to end."""
        await self.wait_empty()
        await self._step_lock.acquire()  # never released
        await self._thread.leave_group()

    @override
    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        try:
            await self.wait_empty()  # before Faust clears the agents' queues
        except Exception as error:  # aiokafka would only log it
            await cast(Any, self.app).crash(error)
        await super().on_partitions_revoked(revoked)

    @override
    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._assignment_token = object()
        self._is_recovered = not assigned  # Faust does not call `perform_seek` for an empty assignment
        self._worker.metrics.assignments.inc()
        await super().on_partitions_assigned(assigned, generation_id)

    @override
    async def seek_wait(self, partitions: Any) -> None:
        async with self._step_lock:
            await super().seek_wait(partitions)

    @override
    async def perform_seek(self) -> None:
        """Seek the input partitions to their starting offsets. Faust calls this after table recovery."""
        token, agents = self._assignment_token, [runner.agent for runner in self._worker.runners]
        async with self._step_lock:
            if token is None or token is not self._assignment_token:
                return
            assignment = {TopicPartition(*tp) for tp in self.assignment()}
            changelog_topics = self.app.tables.changelog_topics
            stateful_topics = {topic for agent in agents if agent.tables for topic in agent.input_topics}
            if not is_copartitioned(assignment, changelog_topics | stateful_topics):
                log.warning("partitions were assigned without their changelogs, as subscriptions differ; waiting")
                return
            self._initial_offsets = await self._thread.reset_positions(
                {tp for tp in assignment if tp.topic not in changelog_topics},
                replay_topics={topic for agent in agents if agent.replays_from_start for topic in agent.input_topics},
            )
            self._last_committed_offsets, self._is_recovered = dict(self._initial_offsets), True
            self._loopback = Loopback()
            for agent in agents:
                agent.on_partitions_assigned()

    @override
    async def verify_all_partitions_active(self) -> None:
        """Disable Faust's livelock check: it tracks single events, and would report every partition as stalled."""
