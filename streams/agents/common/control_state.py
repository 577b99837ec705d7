"""A worker's replica of the control topic: site liveness, recordings and anchor names, which it also publishes."""

import math
import time
from collections.abc import Iterable
from itertools import repeat

from cachetools import FIFOCache

from ....models.core.frame_batch import DeviceKey
from ....schemas.control_messages import (
    AnchorName,
    DeviceAlias,
    DeviceKeyFingerprint,
    Recording,
    SiteLiveness,
    parse_control_message,
)
from ....schemas.identifiers import compute_anchor_id
from ....schemas.settings import Settings
from ...client.control_log import ControlState
from ...kafka.record import Record
from ...runtime.batch import Batch

_MAX_LAG_SECONDS = 5.0
_MAX_ANCHOR_NAMES = 100_000
_LIVENESS_INTERVAL_SECONDS = 0.5
_ANCHOR_NAME_INTERVAL_SECONDS = 24 * 3600.0  # republished well within the topic's retention
_FINGERPRINT_INTERVAL_SECONDS = 600.0  # keeps the newest device key fingerprint near the end of the topic


class WorkerControlState(ControlState):
    def __init__(self, settings: Settings) -> None:
        super().__init__(anchor_names=FIFOCache(_MAX_ANCHOR_NAMES))
        self.recordings_by_device: dict[DeviceKey, list[Recording]] = {}
        """The recent recordings of each device, oldest first."""
        self._topic, self._key_fingerprint = settings.topics.control, settings.device_key_fingerprint
        self._recordings: dict[tuple[str, str, float], Recording] = {}  # by site, device or alias, and start time
        self._name_publish_times = FIFOCache[int, float](_MAX_ANCHOR_NAMES)  # by anchor id
        self._next_liveness_times: dict[str, float] = {}  # by site
        self._next_fingerprint_time, self._lag_expiry_time = time.monotonic() + _FINGERPRINT_INTERVAL_SECONDS, 0.0

    def is_caught_up(self, batch: Batch) -> bool:
        """Return whether `batch` and the filter agents of all workers lag by less than `_MAX_LAG_SECONDS`."""
        return not _is_lagging(batch) and time.monotonic() > self._lag_expiry_time

    def publish_liveness(self, batch: Batch, sites: Iterable[str]) -> None:
        for site in sites:
            if time.monotonic() >= self._next_liveness_times.get(site, 0):
                self._next_liveness_times[site] = time.monotonic() + _LIVENESS_INTERVAL_SECONDS
                liveness = SiteLiveness(
                    site=site, time=batch.now, lagging=_is_lagging(batch), key_check=self._key_fingerprint
                )
                batch.output.add_records(self._topic, 0, [liveness.to_record()])

    def has_unpublished_anchor(self, anchor_ids: Iterable[int]) -> bool:
        oldest_time = min(map(self._name_publish_times.get, anchor_ids, repeat(0.0)), default=math.inf)
        return oldest_time < time.time() - _ANCHOR_NAME_INTERVAL_SECONDS

    def publish_anchor_names(self, batch: Batch, names: Iterable[str]) -> None:
        for name in names:
            if self.has_unpublished_anchor([anchor_id := compute_anchor_id(name)]):
                self.anchor_names[anchor_id], self._name_publish_times[anchor_id] = name, time.time()
                batch.output.add_records(self._topic, 0, [AnchorName(name=name).to_record()])

    def publish_key_fingerprint(self, batch: Batch) -> None:
        if time.monotonic() >= self._next_fingerprint_time:
            self._next_fingerprint_time = time.monotonic() + _FINGERPRINT_INTERVAL_SECONDS
            batch.output.add_records(
                self._topic, 0, [DeviceKeyFingerprint(key_check=self._key_fingerprint).to_record()]
            )

    def apply_record(self, record: Record) -> None:
        """Apply one record of the control topic. Raise `ValueError` if it is malformed."""
        message = None if record.value is None else parse_control_message(record.value)
        self.apply_message(record.key, message)
        match message:
            case SiteLiveness(lagging=True):
                self._lag_expiry_time = time.monotonic() + _MAX_LAG_SECONDS
            case AnchorName():
                self._name_publish_times[compute_anchor_id(message.name)] = record.timestamp / 1000
            case Recording():
                self._recordings[message.site, message.device, message.start] = message
                self._index_recordings()
            case DeviceAlias() | None:
                self._index_recordings()

    def _index_recordings(self) -> None:
        self._recordings = {key: entry for key, entry in self._recordings.items() if entry.is_recent(time.time())}
        device_by_alias = {(entry.site, entry.alias): entry.device for entry in self.aliases.values()}
        self.recordings_by_device = {}
        for recording in sorted(self._recordings.values(), key=lambda recording: recording.start):
            device = device_by_alias.get((recording.site, recording.device), recording.device)
            self.recordings_by_device.setdefault((recording.site, device), []).append(recording)


def _is_lagging(batch: Batch) -> bool:
    return batch.now < time.time() - _MAX_LAG_SECONDS
