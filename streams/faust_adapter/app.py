"""The Faust application: registers batch agents and state tables, and runs them until shutdown."""

import asyncio
from collections.abc import Iterable
from typing import Any, cast, override

import faust
from aiokafka import conn
from faust.tables import recovery
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, EventT

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from ..kafka.client_config import build_aiokafka_security_config
from ..runtime.agent import Agent
from ..runtime.device_index import DeviceIndex
from ..runtime.state_tables import BYTES_CODEC, Codec, StateTable
from ..runtime.worker_metrics import WorkerMetrics
from .consumer import CHECKPOINT_SLICE_COUNT, AgentRunner, BatchConsumer, WorkerContext
from .consumer_thread import FAUST_LOG
from .lease import REBALANCE_TIMEOUT_SECONDS, SESSION_TIMEOUT_SECONDS, Lease
from .producer import FencedProducer
from .record_batches import install_batch_reader

_MAX_PARTITION_FETCH_BYTES = 1 << 20  # below the size of a producer batch, a request would serve one partition only
_MAX_FETCH_RECORDS = 8000
_SHUTDOWN_TIMEOUT_SECONDS = 10.0


class _PassthroughSchema(faust.Schema):
    @override
    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _FaustTable(faust.Table):
    """Lets Faust's changelog recovery fill a `StateTable`."""

    logger = FAUST_LOG
    state_table: StateTable

    @override
    def apply_changelog_batch(self, batch: Iterable[EventT]) -> None:
        for event in batch:
            self.state_table.apply_changelog(cast(Any, event.value))

    @override
    async def on_recovery_completed(self, active_tps: set[TP], standby_tps: set[TP]) -> None:
        self.state_table.retain_partitions({tp.partition for tp in active_tps})
        self.state_table.on_recovered(self.state_table.items())


class _Recovery(recovery.Recovery):
    logger = FAUST_LOG

    @override
    async def _wait(self, coro: Any, *_: Any, **__: Any) -> None:
        """Drop the timeout: Faust treats it as a shutdown, and would never recover again after a long outage."""
        await super()._wait(coro)


class _Transport(driver.Transport):
    Consumer = BatchConsumer


class App(faust.App):
    logger = FAUST_LOG

    def __init__(self, settings: Settings, partition_count: int, metrics: WorkerMetrics) -> None:
        # This patch applies to all of Faust's Kafka clients.
        driver.credentials_to_aiokafka_auth = lambda *_: build_aiokafka_security_config(settings)
        install_batch_reader((settings.topics.forwarded, settings.topics.filtered))
        conn.READER_LIMIT = _MAX_PARTITION_FETCH_BYTES << 4  # at 64 KiB, socket reads pause repeatedly per response
        super().__init__(
            settings.group,
            broker=[f"kafka://{address}" for address in settings.brokers.split(",")],
            broker_commit_interval=settings.checkpoint_seconds / CHECKPOINT_SLICE_COUNT,
            broker_heartbeat_interval=1.0,
            broker_max_poll_records=_MAX_FETCH_RECORDS,
            broker_rebalance_timeout=REBALANCE_TIMEOUT_SECONDS,
            broker_session_timeout=SESSION_TIMEOUT_SECONDS,
            consumer_max_fetch_size=_MAX_PARTITION_FETCH_BYTES,
            stream_recovery_delay=0.0,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            # Faust's web server exposes every table without authentication, and some entry points ignore `web_enabled`.
            web_enabled=False,
            web_bind="127.0.0.1",
            web_tables_enabled=False,
        )
        table_recovery = cast(Any, self.tables)._recovery = _Recovery(self, self.tables, beacon=self.tables.beacon)
        lease, self._device_index = Lease(), DeviceIndex(partition_count)
        self.worker_context = WorkerContext(
            settings, partition_count, metrics, lease, FencedProducer(settings, lease), table_recovery
        )

    def add_agent(self, agent: Agent) -> None:
        self.worker_context.runners.append(runner := AgentRunner(agent))
        channel = self.topic(*agent.input_topics, schema=_PassthroughSchema(), acks=False)
        self.agent(channel, name=agent.name)(cast(Any, runner.consume_batches))

    def create_table[State](self, changelog_topic: str, codec: Codec[State] = BYTES_CODEC) -> StateTable[State]:
        """Return a table that Faust recovers from `changelog_topic`. List it in `Agent.tables` to checkpoint it."""
        topic = self.topic(changelog_topic, schema=_PassthroughSchema(), acks=False, allow_empty=True, internal=True)
        table = _FaustTable(
            self, name=changelog_topic, changelog_topic=topic, recovery_buffer_size=2, beacon=self.tables.beacon
        )
        context = self.worker_context
        table.state_table = StateTable(self._device_index, codec, changelog_topic, context.settings.idle_seconds)
        self.tables.add(table)
        context.metrics.register_table(changelog_topic, table.state_table)
        return table.state_table

    async def run_until_stopped(self, stop_event: asyncio.Event) -> None:
        """Run until `stop_event` is set, then checkpoint and leave the group. Raise the error of a crash."""
        app_task = asyncio.create_task(self._run_services())
        await asyncio.wait([app_task, asyncio.create_task(stop_event.wait())], return_when=asyncio.FIRST_COMPLETED)
        if app_task.done():
            raise app_task.exception() or self.crash_reason or RuntimeError("Faust has stopped")
        leave_task = asyncio.create_task(cast(BatchConsumer, self.consumer).leave_group())
        await asyncio.wait([leave_task], timeout=_SHUTDOWN_TIMEOUT_SECONDS)
        if not leave_task.done():
            raise FewfixError("stopped without a final checkpoint, because Kafka does not respond; no data is lost")
        leave_task.result()

    async def _run_services(self) -> None:
        await self.worker_context.producer.start_client()
        await self.start()
        exit_tasks = [asyncio.create_task(event.wait()) for event in (self._stopped, self._crashed)]
        await asyncio.wait(exit_tasks, return_when=asyncio.FIRST_COMPLETED)

    @override
    def _create_directories(self) -> None:
        """Create nothing in the working directory: the tables are in memory."""

    @override
    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    @override
    async def _on_agent_error(self, agent: Any, exc: BaseException) -> None:
        await self.crash(exc)
