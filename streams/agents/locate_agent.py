"""The locate agent: turns filtered frames and CSI samples into location events, and those into zone events."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, override

from ...models.core.frame_batch import DeviceKey, FrameBatch
from ...models.core.protocols import SignalBatch
from ...models.inference.location_events import Event, add_degrees, compute_location_events
from ...models.inference.presence import (
    PresenceState,
    PresenceTracker,
    ZoneEventFields,
    decode_presence_state,
    encode_presence_state,
)
from ...models.inference.receiver_fusion import ReceiverFusion
from ...models.inference.site_layout import SiteLayout
from ...models.inference.site_model import SiteModel
from ...models.inference.zone_polygons import ZonePolygons
from ...schemas.serialization.encoding import encode_values
from ...schemas.settings import Settings
from ...schemas.topics import group_by_partition
from ..runtime.agent import Agent
from ..runtime.batch import Batch
from ..runtime.state_tables import Codec, StateTable
from .anchor_monitor import AnchorMonitor
from .common.control_state import WorkerControlState
from .common.frame_cache import FrameCache
from .common.internal_records import receive_erasures, receive_filtered
from .common.model_cache import ModelCache
from .frame_sampler import FrameSampler
from .presence_reporter import PresenceReporter

PRESENCE_CODEC = Codec(encode_presence_state, decode_presence_state)

_EXPIRY_INTERVAL_SECONDS = 0.5  # between two checks of the away timeouts
_PRESENCE_IDLE_FACTOR = 5  # the maximum lifetime of idle presence state, in units of `idle_seconds`


class LocateTables(NamedTuple):
    tracks: StateTable[bytes]
    presence: StateTable[PresenceState]


class LocateAgent(Agent):
    name = "locate"

    def __init__(
        self,
        settings: Settings,
        partition_count: int,
        tables: LocateTables,
        model_cache: ModelCache,
        control_state: WorkerControlState,
        counters: Counter[str],
        frame_cache: FrameCache,
    ) -> None:
        self._topics, self._partition_count, self._counters = settings.topics, partition_count, counters
        self.input_topics, self.tables, self._tables = (self._topics.filtered,), tables, tables
        self._model_cache, self._control_state, self._next_expiry_time = model_cache, control_state, 0.0
        self._settings, self._frame_cache = settings, frame_cache
        self._frame_sampler, self._fusion = FrameSampler(self._topics.samples), ReceiverFusion()
        self._presence = PresenceTracker(
            tables.presence, settings.away_min_seconds, settings.away_max_seconds, tables.presence.intern_key
        )
        self._anchor_monitor = AnchorMonitor(self._topics.control, control_state)
        self._reporter = PresenceReporter(self._topics.transitions, tables.presence)
        tables.presence.is_pinned = lambda key: key in self._presence.away_deadlines
        tables.presence.idle_seconds = self._compute_presence_idle_seconds()
        tables.presence.on_recovered = self._presence.restore_states

    @override
    def on_partitions_assigned(self) -> None:
        self._reporter.schedule_refresh()

    @override
    async def process_batch(self, batch: Batch) -> None:
        if is_expiry_due := batch.now >= self._next_expiry_time and self._control_state.is_caught_up(batch):
            for site, last_seen_time in self._control_state.last_seen_by_site.items():
                self._presence.advance_site_clock(site, last_seen_time)
        layouts, located_keys = self._model_cache.layouts, set[DeviceKey]()
        self._reporter.set_layouts(layouts)
        filtered_batches = receive_filtered(batch, self._topics.filtered, self._frame_cache)
        async for scans, models, events in self._locate_scans(filtered_batches):
            self._process_events(batch, scans, models, events, layouts)
            if self._reporter.layouts:
                located_keys.update(zip(scans.site, scans.device, strict=True))
        self._anchor_monitor.publish_activity(batch, layouts)
        if is_expiry_due:
            self._presence.expire_devices(batch.now)
            self._next_expiry_time = batch.now + _EXPIRY_INTERVAL_SECONDS
        self._presence.forget_devices(erased_keys := receive_erasures(batch, self._topics.filtered))
        if self._presence.pending_events:
            await self._publish_zone_events(batch, located_keys, erased_keys)
        elif self._reporter.layouts:
            self._reporter.report_presence(batch, located_keys, {}, erased_keys)
        for table in self._tables:
            table.delete_keys(erased_keys)
        self._tables.presence.idle_seconds = self._compute_presence_idle_seconds()

    def _compute_presence_idle_seconds(self) -> float:
        """Retain a fix until the next of a throttled scanner, unless the table has over `max_devices` states."""
        idle_seconds = self._settings.idle_seconds
        if len(self._tables.presence) > self._settings.max_devices:
            return idle_seconds
        return min(max(self._settings.away_max_seconds, idle_seconds), _PRESENCE_IDLE_FACTOR * idle_seconds)

    async def _locate_scans(
        self, batches: Iterable[SignalBatch]
    ) -> AsyncIterator[tuple[SignalBatch, dict[str, SiteModel], list[Event]]]:
        """Yield each of `batches` with its models and events. Those of CSI come last, since they are fused."""
        get_models, csi_batches = cache(self._model_cache.get_models), []
        for scans in batches:
            if isinstance(scans, FrameBatch):
                models = get_models(scans.source)
                yield scans, models, compute_location_events(scans, models, self._tables.tracks)
            else:
                csi_batches.append(scans)
        if csi_batches:
            events_by_batch = await asyncio.to_thread(self._fusion.compute_events, csi_batches, get_models)
            for samples, events in zip(csi_batches, events_by_batch, strict=True):
                yield samples, get_models(samples.source), events

    def _process_events(
        self,
        batch: Batch,
        scans: SignalBatch,
        models: dict[str, SiteModel],
        events: list[Event],
        all_layouts: Mapping[str, SiteLayout],
    ) -> None:
        layouts = {site: all_layouts[site] for site in all_layouts.keys() & scans.site} if all_layouts else {}
        polygons_by_site: dict[str, ZonePolygons] = {}
        for site, layout in layouts.items():
            if layout.georeference:
                add_degrees(events, site, layout.georeference)
            if layout.polygons:
                polygons_by_site[site] = layout.polygons
        self._emit_events(batch, self._topics.locations, scans.device, events)
        devices = scans.unique_devices if isinstance(scans, FrameBatch) else None
        self._presence.process_locations(events, models, str(scans.source), batch.now, polygons_by_site, devices)
        self._anchor_monitor.record_scans(scans, layouts, batch.now)
        if isinstance(scans, FrameBatch):
            self._frame_sampler.sample_frames(batch, scans, events)
        self._counters.update(events=len(events))

    async def _publish_zone_events(
        self, batch: Batch, located_keys: set[DeviceKey], erased_keys: list[DeviceKey]
    ) -> None:
        """Write the pending zone events to the changelog before sending them (a write-ahead log).

        After a crash, the next owner of the partition thus resends the same events, and never different ones.
        """
        self._tables.presence.write_states(batch.output, self._presence.pending_events)
        await batch.output.deliver_records()
        events = [event for device_events in self._presence.pending_events.values() for event in device_events]
        self._emit_events(batch, self._topics.zones, [event["device"] for event in events], events)
        if self._reporter.layouts:
            self._reporter.report_presence(batch, located_keys, self._presence.pending_events, erased_keys)
        await batch.output.deliver_records()
        self._presence.acknowledge_events()

    def _emit_events(
        self, batch: Batch, topic: str, devices: list[str], events: Sequence[Event | ZoneEventFields]
    ) -> None:
        """Add `events` to the output, keyed and partitioned by the corresponding entries of `devices`."""
        records = zip(map(str.encode, devices), encode_values(events, self._settings.event_encoding), strict=True)
        for partition, partition_records in group_by_partition(devices, records, self._partition_count).items():
            batch.output.add_records(topic, partition, partition_records)
