"""Measurement of the throughput, CPU time and memory of programs that consume a backlog of frames."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from typing import NamedTuple

import psutil
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from fewfix.models.filtering.kalman import DEFAULT_WINDOW_SCANS
from fewfix.schemas.settings import Settings
from fewfix.streams.local_broker.child_process import run_child_process

from . import job

MIN_MEASUREMENT_SECONDS = 9
WORKER_COMMAND = ("fewfix.cli.main", "worker")


class Cost(NamedTuple):
    frames_per_second: float
    cpu_seconds: float
    """Per frame, summed over all processes and their children."""
    memory_bytes: float
    """The resident set size at the end."""
    cpu_shares: tuple[float, ...]
    """Each process's fraction of the CPU time."""


class _Sample(NamedTuple):
    event_count: int
    time: float
    cpu_seconds: list[float]
    memory_bytes: int


class ProgressReader:
    def __init__(self, settings: Settings, source_topic: str) -> None:
        self._consumer = Consumer({"bootstrap.servers": settings.brokers, "group.id": settings.group})
        self._settings, self._source_topic = settings, source_topic
        self.close = self._consumer.close

    def read_committed_offsets(self) -> list[int]:
        return [
            max(partition.offset, 0)
            for partition in self._consumer.committed(self._list_partitions(self._source_topic), 30)
        ]

    def count_events(self) -> int:
        return sum(
            partition.offset
            for partition in self._consumer.offsets_for_times(
                self._list_partitions(self._settings.topics.locations), 30
            )
        )

    def _list_partitions(self, topic: str) -> list[TopicPartition]:
        return [TopicPartition(topic, index, OFFSET_END) for index in range(self._settings.partitions)]


@contextmanager
def run_programs(
    settings: Settings, commands: Sequence[Sequence[str | Path]], interpreter: str | Path = sys.executable
) -> Iterator[list[psutil.Process]]:
    """Run each of `commands`, a Python module and its arguments, with `interpreter`."""
    options = {"env": os.environ | settings.to_environment() | {"OMP_NUM_THREADS": "1"}, "stdout": DEVNULL}
    with ExitStack() as stack:
        yield [
            psutil.Process(stack.enter_context(run_child_process([interpreter, "-m", *command], **options)).pid)
            for command in commands
        ]


def measure_steady_state(
    settings: Settings, source_topic: str, processes: list[psutil.Process], warmup_count: int, frame_count: int
) -> Cost:
    """Measure between two offset commits after the first `warmup_count` frames, to cover whole checkpoint intervals."""
    samples: list[_Sample] = []
    with closing(ProgressReader(settings, source_topic)) as progress:
        last_offset = 0
        while not samples or samples[-1].time - samples[0].time < MIN_MEASUREMENT_SECONDS:
            time.sleep(0.05)
            _check_running(processes)
            if (offset := progress.read_committed_offsets()[0]) != last_offset:
                last_offset, sample = offset, _take_sample(progress, processes)
                if sample.event_count > 0.95 * frame_count:  # some partition may be drained
                    break
                samples += [sample] if sample.event_count >= warmup_count else []
    if len(samples) < 2:
        sys.exit(f"a backlog of {frame_count:,} frames is too short for this machine")
    return _compute_cost(samples[0], samples[-1])


def measure_whole_run(settings: Settings, source_topic: str, processes: list[psutil.Process], frame_count: int) -> Cost:
    """Measure from the first location event to the last."""
    samples: list[_Sample] = []
    with closing(ProgressReader(settings, source_topic)) as progress:
        while not samples or samples[-1].event_count < frame_count:
            time.sleep(0.1)
            _check_running(processes)
            samples += [sample] if (sample := _take_sample(progress, processes)).event_count else []
    return _compute_cost(samples[0], samples[-1])


def measure_workers(
    base_settings: Settings, site: job.SimulatedSite, device_count: int, frame_count: int, worker_count: int = 1
) -> Cost:
    """Measure fewfix workers after a warm-up that fills the Kalman windows and lets the consumer group stabilize."""
    warmup_count = max(DEFAULT_WINDOW_SCANS * device_count, 100_000 * worker_count)
    with job.create_temporary_topics(base_settings) as settings:
        site.deploy_model(settings)
        job.produce_records(settings, site.generate_records(device_count, frame_count))
        with run_programs(settings, [WORKER_COMMAND] * worker_count) as processes:
            return measure_steady_state(settings, settings.topics.scans, processes, warmup_count, frame_count)


def measure_written_bytes(settings: Settings, kafka_directory: Path) -> float:
    """Return the bytes per location event in all topics that the stopped workers have written."""
    excluded_topics = settings.topics.scans, settings.topics.shots, settings.topics.models
    segments = kafka_directory.glob(f"**/{settings.topic_prefix}*/*.log")
    byte_count = sum(path.stat().st_size for path in segments if not path.parent.name.startswith(excluded_topics))
    with closing(ProgressReader(settings, settings.topics.scans)) as progress:
        return byte_count / progress.count_events()


def compute_median_cost(costs: list[Cost]) -> Cost:
    rates, cpu_seconds, memory_bytes, shares = zip(*costs, strict=True)
    median_shares = tuple(map(median, zip(*map(sorted, shares), strict=True)))
    return Cost(median(rates), median(cpu_seconds), median(memory_bytes), median_shares)


def format_costs(name: str, costs: list[Cost]) -> str:
    cost, runs = compute_median_cost(costs), ", ".join(f"{run.cpu_seconds * 1e6:.1f}" for run in costs)
    return f"  {name:<34}{cost.frames_per_second:9,.0f} frames/s{cost.cpu_seconds * 1e6:8.1f} µs CPU a frame  ({runs})"


def _check_running(processes: list[psutil.Process]) -> None:
    if any(process.status() == psutil.STATUS_ZOMBIE for process in processes):
        sys.exit("a program exited before the end of the measurement")


def _take_sample(progress: ProgressReader, processes: list[psutil.Process]) -> _Sample:
    process_trees = [(process, *process.children(recursive=True)) for process in processes]
    cpu_seconds = [sum(sum(process.cpu_times()[:4]) for process in tree) for tree in process_trees]
    return _Sample(
        progress.count_events(),
        time.perf_counter(),
        cpu_seconds,
        sum(process.memory_info().rss for process in processes),
    )


def _compute_cost(first: _Sample, last: _Sample) -> Cost:
    event_count = last.event_count - first.event_count
    cpu_seconds = [end - start for start, end in zip(first.cpu_seconds, last.cpu_seconds, strict=True)]
    return Cost(
        frames_per_second=event_count / (last.time - first.time),
        cpu_seconds=sum(cpu_seconds) / event_count,
        memory_bytes=last.memory_bytes,
        cpu_shares=tuple(seconds / sum(cpu_seconds) for seconds in cpu_seconds),
    )
