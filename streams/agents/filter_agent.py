"""The filter agent: turns the scans topic into Kalman-filtered frames and preprocessed CSI samples."""

from collections import Counter
from itertools import compress
from typing import NamedTuple, override

import numpy as np

from ...models.core.frame_batch import DeviceKey
from ...models.filtering import kalman
from ...models.filtering.csi_aggregator import CsiAggregator
from ...models.filtering.device_admission import DeviceAdmission
from ...models.filtering.sighting_aggregator import SightingAggregator
from ...schemas.errors import InputError
from ...schemas.settings import Settings
from ..runtime.agent import Agent
from ..runtime.batch import Batch
from ..runtime.state_tables import Codec, StateTable
from .common.control_state import WorkerControlState
from .common.frame_cache import FrameCache
from .common.internal_records import send_erasures, send_scans
from .common.model_cache import ModelCache
from .scan_router import LocalScans, ScanRouter
from .shot_recorder import ShotRecorder

WINDOW_CODEC = Codec[bytes](bytes, kalman.migrate_window)


class FilterTables(NamedTuple):
    kalman_windows: StateTable[bytes]
    sightings: StateTable[bytes]
    csi_packets: StateTable[bytes]


class FilterAgent(Agent):
    name = "filter"

    def __init__(
        self,
        settings: Settings,
        partition_count: int,
        tables: FilterTables,
        model_cache: ModelCache,
        control_state: WorkerControlState,
        counters: Counter[str],
        frame_cache: FrameCache,
    ) -> None:
        self._settings, self._topics, self._partition_count = settings, settings.topics, partition_count
        self.input_topics, self._counters = (self._topics.scans, self._topics.forwarded), counters
        self.tables = self._tables = windows, sightings, csi_packets = tables
        self._recorder, self._frame_cache = ShotRecorder(self._topics.shots, control_state), frame_cache
        self._router = ScanRouter(settings, partition_count, model_cache, control_state, self._recorder, counters)
        self._sighting_aggregator, self._csi_aggregator = SightingAggregator(sightings), CsiAggregator(csi_packets)
        self._admission = admission = DeviceAdmission(
            settings.max_devices, lambda key: bool(windows.get(key) or sightings.get(key) or csi_packets.get(key))
        )
        windows.on_recovered = lambda states: admission.restore_transient_devices(
            kalman.find_single_scan_devices(states)
        )
        sightings.on_recovered = self._sighting_aggregator.restore_deadlines
        csi_packets.on_recovered = self._csi_aggregator.restore_deadlines

    @override
    async def process_batch(self, batch: Batch) -> None:
        frames, packets, erased_keys = self._admit_devices(batch, self._router.route_batch(batch))
        frames = self._sighting_aggregator.aggregate_frames(frames, batch.now)
        filtered_frames = kalman.filter_frames(frames, self._tables.kalman_windows, self._settings.window)
        for scans in (filtered_frames, *self._csi_aggregator.aggregate_frames(packets, batch.now)):
            send_scans(batch, self._topics.filtered, scans, self._partition_count, self._frame_cache)
            self._recorder.record_shots(batch, scans)
        if erased_keys:
            self._erase_devices(batch, set(erased_keys))
        self._counters.update(rejects=batch.reject_counts.total())

    def _admit_devices(self, batch: Batch, scans: LocalScans) -> LocalScans:
        """Enforce `max_devices`: reject the frames of excess devices, and add evicted devices to `erased_keys`."""
        (frames, packets, erased_keys), (windows, sightings, csi_packets) = scans, self._tables
        keys, key_indices = frames.unique_devices
        rows = np.flatnonzero((~windows.contains_keys(keys) | self._admission.find_transient_keys(keys))[key_indices])
        keys_and_times = [  # the other frames are of established devices, and admitting them changes nothing
            *zip(map(keys.__getitem__, key_indices[rows].tolist()), frames.ts[rows].tolist(), strict=True),
            *((frame.device_key, frame.ts) for frame in packets),
        ]
        device_count = max(len(windows), len(sightings)) + len(csi_packets)
        rejected_indices, evicted_keys = self._admission.admit_devices(keys_and_times, device_count)
        if rejected_indices:
            rejected_indices = np.append(rows, len(frames) + np.arange(len(packets)))[rejected_indices].tolist()
            frame_ids, limit = frames.id + [frame.id for frame in packets], self._settings.max_devices
            reason = f"the limit of {limit:,} devices per worker is reached: add a worker, or raise FEWFIX_MAX_DEVICES"
            self._router.reject_frames(
                batch, [frame_ids[index] for index in rejected_indices], InputError(reason, "too_large")
            )
            is_admitted = np.isin(range(len(frame_ids)), rejected_indices, invert=True)
            packets = list(compress(packets, is_admitted[len(frames) :]))
            frames = frames.select_rows(is_admitted[: len(frames)])
        return LocalScans(frames, packets, erased_keys + evicted_keys)

    def _erase_devices(self, batch: Batch, keys: set[DeviceKey]) -> None:
        """Delete the state of `keys`, here and in the locate agent. A key with a receiver selects one CSI link."""
        device_keys = [key for key in keys if len(key) == 2]
        link_keys = [key for key, _ in self._tables.csi_packets.items() if key in keys or key[:2] in keys]
        self._sighting_aggregator.discard_deadlines(device_keys)
        self._csi_aggregator.discard_deadlines(link_keys)
        for table, table_keys in zip(self._tables, (device_keys, device_keys, link_keys), strict=True):
            table.delete_keys(table_keys)
        send_erasures(batch, self._topics.filtered, device_keys, self._partition_count)
