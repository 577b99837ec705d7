"""The state that all routes share: the Kafka producer, and the views that are materialized from the output topics."""

import asyncio
import heapq
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cachetools import TTLCache
from confluent_kafka import Message

from ...gateways.admission.allow_list import AllowList
from ...schemas.events import Alert, Location, Reject, ZoneEvent
from ...schemas.reports import Receipt
from ...schemas.serialization.encoding import decode_record, encode_msgpack
from ...schemas.settings import Settings
from ...streams.client.control_log import ControlLog, DeviceKeyCheck
from ...streams.client.device_registry import RegistryReader
from ...streams.client.erasure_notices import ErasureIndex, ErasureNotice
from ...streams.client.site_queries import Sites
from ...streams.kafka.reader import Subscription
from ...streams.monitoring.probes import KafkaMonitor
from ..auth import Authenticator
from ..responses import RejectEntry, Truth
from ..settings import WebSettings
from .alert_view import AlertView
from .device_view import DeviceView
from .find3_sites import Find3Sites
from .frame_ingest import FrameIngest
from .history_service import HistoryService
from .lag_monitor import LagMonitor
from .locator import Locator
from .producer import ApiProducer
from .reject_advice import get_reject_advice
from .view_recovery import recover_present_devices

MAX_REJECTS = 1000

_MAINTENANCE_INTERVAL_SECONDS = 1.0
_TRUTH_TTL_SECONDS, _MAX_TRUTH_SITES = 10.0, 16


class AppState:
    """The constructor blocks until the views have caught up. After that, only the event loop accesses them."""

    def __init__(
        self, settings: Settings, web_settings: WebSettings, allow_list: AllowList, kafka_monitor: KafkaMonitor
    ) -> None:
        self.settings, self.web_settings, self.authenticator = settings, web_settings, Authenticator(web_settings)
        self.producer = ApiProducer(settings)
        self.kafka_monitor, self.lag_monitor = kafka_monitor, LagMonitor(settings, kafka_monitor)
        self._key_check = DeviceKeyCheck(settings)
        self._key_check.require_same_key()
        self.registry = RegistryReader(settings)
        self.frame_ingest = FrameIngest(
            settings, self.lag_monitor.partition_count, allow_list, self.registry.is_enrolled
        )
        self.control_log = ControlLog(settings)
        self.sites = Sites(settings, self.control_log)
        """Its methods block: call them with `asyncio.to_thread`."""
        self.find3_sites = Find3Sites(self.sites)
        self.history, self.locator = HistoryService(settings, self.sites), Locator(settings)
        self.device_view = DeviceView(settings.away_min_seconds, web_settings.http_devices)
        self.alert_view = AlertView()
        self.rejects: deque[RejectEntry] = deque(maxlen=MAX_REJECTS)
        self.true_positions_by_site = TTLCache[str, list[Truth]](_MAX_TRUTH_SITES, _TRUTH_TTL_SECONDS)
        self.subscriber_count = 0
        """The number of open event streams."""
        self.is_stopping = False
        self.last_poll_time = time.monotonic()
        self._topics = topics = settings.topics
        output_topics = [topics.locations, topics.zones, topics.alerts, topics.rejects, topics.receipts]
        self._subscription = Subscription(settings, output_topics, bytes, from_start=False)
        self._erasure_index = ErasureIndex(settings)
        self._replay_topics()

    async def run_readers(self) -> None:
        """Keep the views up to date until this coroutine is cancelled or a reader fails."""
        # Routes may saturate the default executor, so polling has its own thread.
        loop, executor = asyncio.get_running_loop(), ThreadPoolExecutor(1)

        async def consume_records() -> None:
            while True:
                self._apply_records(await loop.run_in_executor(executor, self._subscription.poll_records, 0.2))
                self.last_poll_time = time.monotonic()

        async def maintain_views() -> None:
            while True:
                self._key_check.require_any_key()
                self.registry.poll_changes()
                for notice in self._erasure_index.poll_notices():
                    self._erase_device(notice)
                self.device_view.mark_stale_devices(time.time())
                await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)

        try:
            await asyncio.gather(consume_records(), maintain_views())
        finally:
            executor.shutdown(wait=False)

    def _erase_device(self, notice: ErasureNotice) -> None:
        self.device_view.erase_devices(notice.matches_device)
        self.alert_view.erase_devices(notice.matches_device)
        self._erase_rejects([notice.device])
        for site in list(self.true_positions_by_site):
            positions = self.true_positions_by_site.get(site, [])  # The entry may have expired in the meantime.
            positions[:] = [position for position in positions if not notice.matches_device(site, position.device)]

    def _erase_rejects(self, devices: Collection[str]) -> None:
        self.rejects = deque(
            (reject for reject in self.rejects if not any(_mentions_device(reject, device) for device in devices)),
            maxlen=MAX_REJECTS,
        )

    def _replay_topics(self) -> None:
        """Build the views from the newest records."""
        topics, partition_count = self._topics, self.lag_monitor.partition_count
        replay_count = self.web_settings.http_replay // partition_count
        self._subscription.seek_backward(
            {
                topics.locations: replay_count,
                topics.zones: replay_count,
                topics.alerts: self.web_settings.http_replay,
                topics.rejects: MAX_REJECTS,
            }
        )
        self._apply_records(self._read_backlog())
        recover_present_devices(self.settings, self.device_view, partition_count)
        self._apply_records(self._read_backlog())
        self._erase_rejects({notice.device for notice in self._erasure_index.list_notices()})

    def _read_backlog(self) -> Iterator[Message]:
        """Yield the unread records except receipts, for which no request is waiting yet.

        Kafka returns one partition after another, so the zone events are merged by their timestamps.
        """
        zone_records_by_partition = defaultdict[int | None, list[Message]](list)
        for record in self._subscription.read_to_end():
            if record.topic() == self._topics.zones:
                zone_records_by_partition[record.partition()].append(record)
            elif record.topic() != self._topics.receipts:
                yield record
        yield from heapq.merge(*zone_records_by_partition.values(), key=lambda record: record.timestamp()[1])

    def _apply_records(self, records: Iterable[Message]) -> None:
        topics, now, is_erased = self._topics, time.time(), self._erasure_index.is_erased
        for record in records:
            topic, value, record_time = record.topic(), record.value() or b"", record.timestamp()[1] / 1000
            with suppress(ValueError):  # Another program may have written to the topic.
                if topic == topics.locations:
                    if not is_erased(fix := Location.model_validate(decode_record(value)), record.offset() or 0):
                        self.device_view.apply_location(fix, value, record_time, now)
                elif topic == topics.zones:
                    if not is_erased(event := ZoneEvent.model_validate(decode_record(value)), record.offset() or 0):
                        self.device_view.apply_zone_event(event, record_time, now)
                elif topic == topics.alerts:
                    if not is_erased(alert := Alert.model_validate(decode_record(value)), record.offset() or 0):
                        self.alert_view.apply_alert(alert)
                elif topic == topics.rejects:
                    advice = get_reject_advice(reject := Reject.model_validate_json(value), topics)
                    self.rejects.append(RejectEntry(**dict(reject), ts=record_time, advice=advice))
                else:
                    self.producer.resolve_receipt(receipt := Receipt.model_validate_json(value))
                    self.locator.pending_versions |= receipt.versions


def _mentions_device(reject: Reject, device: str) -> bool:
    return (
        f'"{device}"'.encode() in reject.original
        or encode_msgpack(device) in reject.original
        or device in reject.topic.split("/")
    )
