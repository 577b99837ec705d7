"""The worker's Prometheus metrics. They are updated per batch, never per frame."""

import collections
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from time import monotonic, time
from typing import get_args, override

from aiokafka import TopicPartition
from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...schemas.errors import ErrorCode
from ...schemas.settings import Settings
from ..monitoring.probes import Probes
from .batch import Batch

_COUNTER_DESCRIPTIONS = {
    "frames": "RSSI frames consumed",
    "csi_frames": "CSI frames consumed",
    "dropped_readings": "Readings dropped for a level outside the valid range",
    "events": "Location events produced",
}
_LATENCY_BUCKETS_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class WorkerMetrics(Collector):
    def __init__(self, settings: Settings, probes: Probes, get_site_versions: Callable[[], Mapping[str, int]]) -> None:
        self.counters = collections.Counter[str]()
        """Incremented by the agents."""
        self._topic_prefix, self._probes, self._get_site_versions = settings.topic_prefix, probes, get_site_versions
        self.clear_assignment()
        options = {"namespace": "fewfix", "registry": probes.registry}
        self.assignments = Counter("assignments", "Partition assignments received from the consumer group", **options)
        self.leases_lost = Counter("leases_lost", "Expulsions of this worker from the consumer group", **options)
        self._rejects = Counter("rejects", "Rejected records and items", ["topic", "reason"], **options)
        self._devices = Gauge("devices", "Devices with state in a table", ["table"], **options)
        self._latency = Histogram(
            "latency_seconds",
            "Time from the log append of a batch's oldest frame to the delivery of its events",
            buckets=_LATENCY_BUCKETS_SECONDS,
            **options,
        )
        for topic in (settings.topics.scans, settings.topics.shots):
            for reason in get_args(ErrorCode):  # a series must start at zero for its first increase to be visible
                self._rejects.labels(self._strip_prefix(topic), reason)
        probes.registry.register(self)

    def register_table(self, changelog_topic: str, states: Sized) -> None:
        self._devices.labels(self._strip_prefix(changelog_topic).removesuffix("-changelog")).set_function(
            states.__len__
        )

    def record_batch(self, agent_name: str, batch: Batch) -> None:
        self._stream_times[agent_name] = batch.now
        if agent_name == "locate" and batch.output.origin_ms is not None:
            self._latency.observe(max(time() - batch.output.origin_ms / 1000, 0))
        for (topic, code), count in batch.reject_counts.items():
            self._rejects.labels(self._strip_prefix(topic), code).inc(count)

    def record_fetch(
        self,
        assignment: Collection[TopicPartition],
        lags: Mapping[TopicPartition, int],
        stalled_partitions: Iterable[TopicPartition],
    ) -> None:
        """Record a processed fetch. It had no records of `stalled_partitions`, whose lag is positive or unknown."""
        self._assignment, self._lags, now = assignment, lags, monotonic()
        self._stall_start_times = {tp: self._stall_start_times.get(tp, now) for tp in stalled_partitions}
        self._probes.record_progress(min(self._stall_start_times.values(), default=now))

    def clear_assignment(self) -> None:
        self._assignment: Collection[TopicPartition] = ()
        self._lags: Mapping[TopicPartition, int] = {}
        self._stall_start_times: dict[TopicPartition, float] = {}
        self._stream_times: dict[str, float] = {}  # by agent name

    @override
    def collect(self) -> Iterator[Metric]:
        """Yield the current values. This runs in the HTTP server's thread, so it copies what the worker mutates."""
        for name, description in _COUNTER_DESCRIPTIONS.items():
            yield CounterMetricFamily(f"fewfix_{name}", description, self.counters[name])
        partition_counts = collections.Counter(self._strip_prefix(tp.topic) for tp in self._assignment)
        lag_by_topic, now = collections.Counter[str](), time()
        for tp, lag in self._lags.items():
            lag_by_topic[self._strip_prefix(tp.topic)] += lag
        lag_by_agent = {name: max(now - stream_time, 0) for name, stream_time in self._stream_times.copy().items()}
        yield _create_gauge_family("partitions", "Partitions assigned to this worker", "topic", partition_counts)
        yield _create_gauge_family("lag_records", "Consumer lag in records", "topic", lag_by_topic)
        yield _create_gauge_family("lag_seconds", "Wall clock minus the agent's stream time", "agent", lag_by_agent)
        yield _create_gauge_family("model_version", "Version of the site's model", "site", self._get_site_versions())

    def _strip_prefix(self, topic: str) -> str:
        return topic.removeprefix(self._topic_prefix)


def _create_gauge_family(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"fewfix_{name}", description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
