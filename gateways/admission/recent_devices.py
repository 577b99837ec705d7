"""Bounded in-memory table of recently observed devices and their RSSI."""

import time
from collections import OrderedDict
from collections.abc import Callable
from threading import Lock

from pydantic import BaseModel

from ...schemas.frames import Frame, is_valid_level

_RETENTION_SECONDS = 120.0
"""Twice the longest scan interval of the supported gateways."""
_MAX_LINKS = 50_000

type _Link = tuple[str, str, str | None]
"""Site, device and anchor."""
type _Reading = tuple[float | None, float, bool]
"""RSSI in dBm, Unix seconds, and whether the device is tracked."""


class DeviceObservation(BaseModel):
    site: str
    device: str
    rssi: float | None
    """The latest level at `anchor`, in dBm. None if the device's frames had no valid level."""
    anchor: str | None
    """The anchor with the highest RSSI."""
    last_heard: float
    """Unix seconds."""
    tracked: bool
    """False if the allow-list excludes the device."""


class RecentDevices:
    """Thread-safe table of the latest reading per device and anchor. The least recently updated is evicted first."""

    def __init__(self) -> None:
        self._reading_by_link = OrderedDict[_Link, _Reading]()  # updated per frame, where a TTLCache is 9 times slower
        self._lock = Lock()

    def record_frame(self, frame: Frame, is_tracked: bool) -> None:
        """Store the strongest valid reading of `frame`."""
        strongest_anchor, max_level = None, None
        for anchor, level in frame.rssi.items():
            if level is not None and is_valid_level(level) and (max_level is None or level > max_level):
                strongest_anchor, max_level = anchor, level
        self._store_reading((frame.site, frame.device, strongest_anchor), (max_level, time.time(), is_tracked))

    def add_observation(self, observation: DeviceObservation) -> None:
        self._store_reading(
            (observation.site, observation.device, observation.anchor),
            (observation.rssi, observation.last_heard, observation.tracked),
        )

    def evict_expired(self) -> None:
        min_timestamp = time.time() - _RETENTION_SECONDS
        with self._lock:
            while self._reading_by_link and next(iter(self._reading_by_link.values()))[1] < min_timestamp:
                self._reading_by_link.popitem(last=False)

    def erase_devices(self, predicate: Callable[[str, str], bool]) -> None:
        """Delete the readings for which `predicate(site, device)` is true."""
        with self._lock:
            for link in [link for link in self._reading_by_link if predicate(*link[:2])]:
                del self._reading_by_link[link]

    def list_by_rssi(self) -> list[DeviceObservation]:
        """Return one observation per device, at its strongest anchor, in descending order of RSSI."""
        with self._lock:
            readings = list(self._reading_by_link.items())
        observation_by_device: dict[tuple[str, str], DeviceObservation] = {}
        for (site, device, anchor), (rssi, timestamp, is_tracked) in readings:
            observation = DeviceObservation(
                site=site, device=device, rssi=rssi, anchor=anchor, last_heard=timestamp, tracked=is_tracked
            )
            previous = observation_by_device.get((site, device), observation)
            strongest = observation_by_device[site, device] = max(previous, observation, key=_get_rssi_sort_key)
            strongest.last_heard = max(timestamp, previous.last_heard)
            strongest.tracked = is_tracked or previous.tracked
        return sorted(observation_by_device.values(), key=_get_rssi_sort_key, reverse=True)

    def _store_reading(self, link: _Link, reading: _Reading) -> None:
        with self._lock:
            self._reading_by_link[link] = reading
            self._reading_by_link.move_to_end(link)
            if len(self._reading_by_link) > _MAX_LINKS:
                self._reading_by_link.popitem(last=False)


def _get_rssi_sort_key(observation: DeviceObservation) -> float:
    return -1000.0 if observation.rssi is None else observation.rssi
