"""The consumer's delivery, checkpoint and commit steps, on a Faust app that never connects."""

import asyncio
import time
from unittest.mock import AsyncMock, Mock

import msgpack
import pytest
from aiokafka import TopicPartition
from faust.types import TP

from fewfix.schemas.settings import Settings
from fewfix.streams.faust_adapter import app as app_module
from fewfix.streams.faust_adapter.consumer import CHECKPOINT_SLICE_COUNT, is_copartitioned
from fewfix.streams.faust_adapter.consumer_thread import FetchResult
from fewfix.streams.kafka.record import Record
from fewfix.streams.monitoring.probes import Probes
from fewfix.streams.runtime.agent import Agent
from fewfix.streams.runtime.worker_metrics import WorkerMetrics
from tests.unit.streams.memory_topics import TOPICS, MemoryTopics

INPUT_PARTITION = TopicPartition(TOPICS.scans, 0)


class EchoAgent(Agent):
    """Copies each value to the locations topic, and stores it as the state of the device with that name."""

    name, input_topics = "echo", (TOPICS.scans,)

    def __init__(self, table):
        self.tables = [table]

    async def process_batch(self, batch):
        for record in batch.iter_records(TOPICS.scans):
            self.tables[0].update([(("default", record.value.decode()), record.value)])
            batch.output.add_records(TOPICS.locations, 0, [(None, record.value)])


class ConsumerHarness(MemoryTopics):
    """Feeds a real `BatchConsumer`, and logs its sends and commits in `operations`."""

    def __init__(self):
        super().__init__()
        self.operations, self.failing_topic, self._next_offset, self._queue = [], None, 0, asyncio.Queue()
        settings = Settings(idle_seconds=5)
        self.app = app_module.App(settings, 1, WorkerMetrics(settings, Probes(), dict))
        self.table = self.app.create_table(TOPICS.windows_changelog)
        self.app.add_agent(EchoAgent(self.table))
        self.context, self._consumer = self.app.worker_context, self.app.consumer
        self.context.producer, self._consumer._commit = self, self.record_commit
        self._consumer.callback = lambda message: self._queue.put(message.value)
        self._consumer._initial_offsets = {INPUT_PARTITION: 0}
        self._consumer._last_committed_offsets = {INPUT_PARTITION: 0}

    async def send_records(self, records, destination, headers):
        if destination.topic == self.failing_topic:
            raise ConnectionError
        await asyncio.sleep(0.001)
        await super().send_records(records, destination, headers)
        self.operations.append(destination.topic)

    async def record_commit(self, offsets):
        self.operations.append(offsets)
        return True

    async def stream_batches(self):
        yield await self._queue.get()

    async def process_value(self, value, stream_time=None):
        """Run one fetch. With `stream_time`, the partition lags and its record was appended at that time."""
        record = Record(*INPUT_PARTITION, self._next_offset, (stream_time or time.time()) * 1000, None, value)
        record.timestamp, self._next_offset = round(record.timestamp), self._next_offset + 1
        fetch, lagging_partitions = FetchResult({INPUT_PARTITION: [record]}, {}, {}), {INPUT_PARTITION}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.context.runners[0].consume_batches(self.stream_batches()))
            await self._consumer._run_agents({INPUT_PARTITION}, fetch, lagging_partitions if stream_time else set())

    async def commit_all_slices(self):
        for _ in range(CHECKPOINT_SLICE_COUNT):
            await self._consumer.commit()


@pytest.fixture
def run_scenario(monkeypatch):
    """A function that runs an async function with a new `ConsumerHarness`, and returns the harness."""
    monkeypatch.setattr(app_module, "install_batch_reader", lambda _: None)

    async def run_with_harness(scenario):
        await scenario(harness := ConsumerHarness())
        return harness

    return lambda scenario: asyncio.run(run_with_harness(scenario))


def test_outputs_are_delivered_then_state_is_checkpointed_then_offsets_are_committed(run_scenario):
    async def process_and_commit(harness):
        await harness.process_value(b"cart")
        await harness.commit_all_slices()

    expected_operations = [TOPICS.locations, TOPICS.windows_changelog, {TP(*INPUT_PARTITION): 1}]
    assert run_scenario(process_and_commit).operations == expected_operations


def test_failed_delivery_commits_no_offset(run_scenario):
    async def fail_delivery(harness):
        harness.failing_topic = TOPICS.locations
        with pytest.RaisesGroup(ConnectionError):
            await harness.process_value(b"cart")
        await harness.commit_all_slices()

    assert all(isinstance(operation, str) for operation in run_scenario(fail_delivery).operations)


def test_failed_checkpoint_commits_no_offset(run_scenario):
    async def fail_checkpoint(harness):
        harness.failing_topic = TOPICS.windows_changelog
        await harness.process_value(b"cart")
        with pytest.raises(ConnectionError):
            await harness.commit_all_slices()

    assert run_scenario(fail_checkpoint).operations == [TOPICS.locations]


def test_lost_lease_commits_no_offset_and_resets_the_state(run_scenario):
    async def lose_lease(harness):
        await harness.process_value(b"cart")
        harness.context.lease.is_lost, harness.restart_client = True, AsyncMock()
        harness.context.runners[0].agent.on_lease_lost = on_lease_lost = Mock()
        await harness.app.consumer.wait_empty()
        assert (len(harness.table), on_lease_lost.call_count, harness.restart_client.await_count) == (0, 1, 1)

    assert all(isinstance(operation, str) for operation in run_scenario(lose_lease).operations)


def test_checkpoint_writes_a_tombstone_for_an_idle_device_only(run_scenario):
    async def keep_one_device_active(harness):
        for second, device in [(1000, b"idle"), (1000, b"active"), (1004, b"active"), (1008, b"active")]:
            await harness.process_value(device, stream_time=second)
            await harness.commit_all_slices()

    records = run_scenario(keep_one_device_active).list_records(TOPICS.windows_changelog)
    assert [msgpack.unpackb(record.key) for record in records if record.value is None] == [["default", "idle"]]


@pytest.mark.parametrize(("partitions", "expected_states"), [([0], {("default", "cart"): b"cart"}), ([], {})])
def test_recovery_callback_gets_the_states_of_the_assigned_partitions(run_scenario, partitions, expected_states):
    recovered_states = []

    async def complete_recovery(harness):
        await harness.process_value(b"cart")
        harness.table.on_recovered = lambda states: recovered_states.append(dict(states))
        assignment = {TP(TOPICS.windows_changelog, partition) for partition in partitions}
        await harness.app.tables[TOPICS.windows_changelog].on_recovery_completed(assignment, set())

    run_scenario(complete_recovery)
    assert recovered_states == [expected_states]


def test_assignment_is_copartitioned_only_if_each_partition_has_its_changelog():
    def create_assignment(**partitions_by_topic):
        return [TopicPartition(topic, index) for topic, indices in partitions_by_topic.items() for index in indices]

    topics = ["scans", "changelog"]
    assert is_copartitioned(create_assignment(scans=[0, 1], changelog=[1, 0], shots=[0]), topics)
    assert not is_copartitioned(create_assignment(scans=[0, 1], changelog=[0]), topics)
    assert not is_copartitioned(create_assignment(scans=[0]), topics)
