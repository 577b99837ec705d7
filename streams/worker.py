"""The worker process: wires the filter, locate, trainer and alert agents to Faust. Workers share the partitions."""

import asyncio
import signal
import sys
from collections.abc import Callable

import structlog

from ..models.core.json_frames import precompile_decoding_kernels
from ..models.inference.offline_pipeline import precompile_kernels
from ..schemas.settings import Settings
from .agents.alert_agent import AlertAgent
from .agents.common.control_state import WorkerControlState
from .agents.common.frame_cache import FrameCache
from .agents.common.model_cache import ModelCache
from .agents.filter_agent import WINDOW_CODEC, FilterAgent, FilterTables
from .agents.locate_agent import PRESENCE_CODEC, LocateAgent, LocateTables
from .agents.trainer_agent import TrainerAgent
from .faust_adapter import App, WorkerContext
from .kafka.admin import prepare_topics
from .kafka.async_reader import AsyncTopicReader
from .monitoring.probes import serve_probes
from .runtime.memory_tuning import tune_memory
from .runtime.record_encoding import precompile_encoding_kernels
from .runtime.worker_metrics import WorkerMetrics
from .startup import announce_worker

log = structlog.get_logger("fewfix.worker")

_LOG_INTERVAL_SECONDS = 60
_SWITCH_INTERVAL_SECONDS = 0.0005


async def run_worker(settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
    """Run until SIGINT or SIGTERM. The process must exit afterwards, also after an exception."""
    with serve_probes(settings) as probes:
        partition_count = prepare_topics(settings)
        announce_worker(settings)
        precompile_kernels()
        precompile_decoding_kernels()
        precompile_encoding_kernels()
        model_cache, control_state = ModelCache(), WorkerControlState(settings)
        metrics = WorkerMetrics(settings, probes, model_cache.get_site_versions)
        app = App(settings, partition_count, metrics)
        _add_agents(app, model_cache, control_state)
        model_reader = AsyncTopicReader(settings, settings.topics.models, model_cache.apply_record)
        control_reader = AsyncTopicReader(settings, settings.topics.control, control_state.apply_record)
        await asyncio.gather(model_reader.read_to_end(), control_reader.read_to_end())
        await model_cache.build_queued_models()

        tune_memory(gc_threshold=200_000)
        # A frame acquires the GIL dozens of times, and would wait 5 ms each time while a model is being built.
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)

        stop_event = asyncio.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        probes.get_unready_reason = lambda: (
            "stopping" if stop_event.is_set() else _get_unready_reason(app.worker_context)
        )
        coroutines = (
            app.run_until_stopped(stop_event),
            model_cache.follow_topic(model_reader),
            control_reader.read_forever(),
            _log_throughput(app.worker_context, on_ready),
        )
        done_tasks, _ = await asyncio.wait(map(asyncio.create_task, coroutines), return_when=asyncio.FIRST_COMPLETED)
        done_tasks.pop().result()
        log.info("worker stopped", **+metrics.counters)


def _add_agents(app: App, model_cache: ModelCache, control_state: WorkerControlState) -> None:
    context = app.worker_context
    settings, topics, counters = context.settings, context.settings.topics, context.metrics.counters
    filter_tables = FilterTables(
        kalman_windows=app.create_table(topics.windows_changelog, WINDOW_CODEC),
        sightings=app.create_table(topics.sightings_changelog),
        csi_packets=app.create_table(topics.packets_changelog),
    )
    locate_tables = LocateTables(
        tracks=app.create_table(topics.tracks_changelog),
        presence=app.create_table(topics.presence_changelog, PRESENCE_CODEC),
    )
    collaborators = model_cache, control_state, counters, FrameCache()
    app.add_agent(FilterAgent(settings, context.partition_count, filter_tables, *collaborators))
    app.add_agent(LocateAgent(settings, context.partition_count, locate_tables, *collaborators))
    app.add_agent(TrainerAgent(settings, model_cache))
    app.add_agent(AlertAgent(settings, model_cache, control_state))


def _get_unready_reason(context: WorkerContext) -> str | None:
    if not context.lease.is_valid:
        return "not in the group"
    return None if context.ready_event.is_set() else "rebalancing, or recovering its tables"


async def _log_throughput(context: WorkerContext, on_ready: Callable[[], None]) -> None:
    await context.ready_event.wait()
    log.info("worker ready", brokers=context.settings.brokers)
    on_ready()
    while True:
        previous_counters = context.metrics.counters.copy()
        await asyncio.sleep(_LOG_INTERVAL_SECONDS)
        if increments := context.metrics.counters - previous_counters:
            log.info("in the last minute", **increments)
