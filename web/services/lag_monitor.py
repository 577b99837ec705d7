"""Kafka availability, and the consumer lag of the workers' group."""

import time
from threading import Lock

from cachetools.func import ttl_cache

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from ...streams.kafka.admin import CONNECT_TIMEOUT_SECONDS
from ...streams.kafka.group_offsets import GroupOffsets
from ...streams.kafka.reader import Offsets, Subscription, create_timeout_error
from ...streams.monitoring.probes import KafkaMonitor
from ..responses import Lag

_LAG_CACHE_SECONDS = 1.0


class LagMonitor:
    def __init__(self, settings: Settings, kafka_monitor: KafkaMonitor) -> None:
        self._settings, self._kafka_monitor, self._group_offsets = settings, kafka_monitor, GroupOffsets(settings)
        input_topics = [settings.topics.scans, settings.topics.forwarded, settings.topics.filtered]
        self._subscription = Subscription(settings, input_topics, bytes, from_start=False)
        self._subscription.assign_offsets({})
        self.partition_count = self._group_offsets.partition_count
        self._lock, self._get_cached_lag = Lock(), ttl_cache(ttl=_LAG_CACHE_SECONDS)(self._measure_lag)

    def require_kafka(self) -> None:
        """Fail fast while Kafka is down: nothing can be stored, and the device view is out of date."""
        if not self._kafka_monitor.is_up:
            raise FewfixError("; ".join(["Kafka does not respond: try again", *self._kafka_monitor.list_problems()]))

    def get_lag(self) -> Lag:
        """Return the cached lag, or measure it with blocking calls to Kafka."""
        self.require_kafka()
        if not self._lock.acquire(timeout=CONNECT_TIMEOUT_SECONDS):  # Otherwise the callers' timeouts would add up.
            raise create_timeout_error(self._settings)
        try:
            self.require_kafka()
            return self._get_cached_lag()
        finally:
            self._lock.release()

    def _measure_lag(self) -> Lag:
        end_offsets = self._group_offsets.query_end_offsets(self._subscription.partitions)
        start_offsets = self._group_offsets.query_uncommitted(end_offsets)
        lag_seconds = time.time() - self._read_oldest_timestamp(start_offsets) - self._settings.checkpoint_seconds
        record_count = sum(end_offsets[partition] - offset for partition, offset in start_offsets.items())
        return Lag(records=record_count, seconds=round(max(lag_seconds, 0), 1))

    def _read_oldest_timestamp(self, start_offsets: Offsets) -> float:
        """Return the earliest timestamp of the records at `start_offsets`, or the current time if there are none."""
        self._subscription.assign_offsets(start_offsets)
        try:
            end_offsets = {partition: offset + 1 for partition, offset in start_offsets.items()}
            records = self._subscription.read_to_end(end_offsets) if end_offsets else ()
            return min((record.timestamp()[1] / 1000 for record in records), default=time.time())
        finally:
            self._subscription.assign_offsets({})
