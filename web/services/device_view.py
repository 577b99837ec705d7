"""A materialized view of each device's state, built from location and zone events. It does no I/O and reads no clock.

Every change gets a sequence number. A subscriber of the event stream stores only the last number that it was sent, so a
slow subscriber needs no queue. All times are Unix seconds.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from pydantic_core import to_json

from ...models.core.device_state import is_late_frame
from ...models.core.frame_delay import Lateness, update_lateness
from ...models.inference.presence import HANDOVER_SECONDS
from ...schemas.events import Location, ZoneEvent
from ...schemas.serialization.encoding import decode_record
from ..responses import DeviceState, Whereabouts

MAX_ZONE_EVENTS = 10_000
"""The number of zone events that are retained, for all sites together."""

type DeviceKey = tuple[str, str]
"""Site and device."""


@dataclass(slots=True)
class DeviceEntry:
    site: str
    device: str
    state: DeviceState = "stale"
    sequence: int = 0
    zones: Sequence[str] = ()
    last_zone: str | None = None
    last_heard_time: float | None = None
    fix_record_time: float = 0.0
    """The Kafka timestamp of the last fix. For a delayed frame, `last_heard_time` is earlier."""
    lateness: Lateness | None = None
    away_times: tuple[float, float] | None = None
    """The Kafka timestamp and the `ts` of the `away` event."""
    encoded_fix: bytes | None = None
    """The record value, which needs a quarter of the memory of a `Location`."""
    fix_id: str = ""
    fix_ts: float = 0.0
    signal: str = ""
    cached_json: bytes | None = None

    @property
    def zone(self) -> str | None:
        return self.zones[0] if self.zones else None

    def to_json(self) -> bytes:
        """Serialize the entry as `Whereabouts`, once for all clients."""
        self.cached_json = self.cached_json or to_json(
            Whereabouts(
                site=self.site,
                device=self.device,
                state=self.state,
                zone=self.zone,
                zones=list(self.zones),
                last_zone=self.last_zone,
                last_heard=self.last_heard_time,
                fix=Location.model_validate(decode_record(self.encoded_fix)) if self.encoded_fix else None,
            )
        )
        return self.cached_json


class DeviceView:
    """As in the workers, a device that has entered a zone is retained until it is away.

    Away devices and transient devices (those that never entered a zone) are in two separate LRU sets of at most
    `max_evictable_count` entries, so transient devices evict only each other.
    """

    def __init__(self, stale_seconds: float, max_evictable_count: int) -> None:
        self._stale_seconds, self._max_evictable_count = stale_seconds, max_evictable_count
        self._entries: OrderedDict[DeviceKey, DeviceEntry] = OrderedDict()  # ordered by sequence number
        self._transient_keys: OrderedDict[DeviceKey, None] = OrderedDict()
        self._away_keys: OrderedDict[DeviceKey, None] = OrderedDict()
        self._zone_events: OrderedDict[str, tuple[int, ZoneEvent]] = OrderedDict()  # by event id, with sequence number
        self.sequence = 0
        self.erasure_count = 0
        """When it increases, each subscriber is sent a new snapshot."""
        self.last_evicted_sequence = 0
        """The sequence number of the newest evicted zone event."""

    def get_entry(self, site: str, device: str) -> DeviceEntry | None:
        return self._entries.get((site, device))

    def iter_entries(self, site: str | None = None, after_sequence: int = 0) -> Iterator[DeviceEntry]:
        """Yield the entries of `site`, or of all sites, that changed after `after_sequence`, newest first."""
        entries = takewhile(lambda entry: entry.sequence > after_sequence, reversed(self._entries.values()))
        return (entry for entry in entries if site is None or entry.site == site)

    def iter_zone_events(self, site: str, device: str | None, after_sequence: int = 0) -> Iterator[ZoneEvent]:
        """Yield the zone events of `device`, or of all devices of `site`, after `after_sequence`, newest first."""
        pairs = takewhile(lambda pair: pair[0] > after_sequence, reversed(self._zone_events.values()))
        return (event for _, event in pairs if event.site == site and device in (None, event.device))

    def apply_location(self, event: Location, record_value: bytes, record_time: float, now: float) -> None:
        """Apply `event`, unless it is late, is repeated after a worker crash, or is CSI shortly after an RSSI fix."""
        if event.late:
            return
        entry = self._get_or_create_entry(event.site, event.device)
        if event.signal == entry.signal:
            if event.id == entry.fix_id or is_late_frame(event.ts - entry.fix_ts):
                return
        elif entry.signal == "rssi" and record_time < entry.fix_record_time + HANDOVER_SECONDS:
            return
        entry.encoded_fix, entry.fix_id, entry.fix_ts = record_value, event.id, event.ts
        entry.signal, entry.fix_record_time = event.signal, record_time
        entry.lateness = update_lateness(entry.lateness, event.ts, record_time, self._stale_seconds)
        entry.last_heard_time = event.ts if entry.lateness and entry.lateness.is_delayed else record_time
        self._record_change(entry, now)

    def apply_zone_event(self, event: ZoneEvent, record_time: float, now: float) -> None:
        if event.id in self._zone_events:
            return
        entry, key = self._get_or_create_entry(event.site, event.device), (event.site, event.device)
        entry.zones, entry.last_zone = event.current_zones, event.zone or entry.last_zone
        entry.away_times = (record_time, event.ts) if event.event == "away" else None
        self._record_change(entry, now)
        self._zone_events[event.id] = self.sequence, event
        if len(self._zone_events) > MAX_ZONE_EVENTS:
            self.last_evicted_sequence = self._zone_events.popitem(last=False)[1][0]
        self._remove_evictable_key(key)
        if entry.away_times:
            self._add_evictable_key(self._away_keys, key)

    def restore_device(self, key: DeviceKey, zones: Sequence[str], checkpoint_time: float, now: float) -> DeviceEntry:
        """Add a device that is present according to a worker's checkpoint."""
        entry = self._get_or_create_entry(*key)
        entry.zones, entry.away_times = zones, None
        entry.last_zone = entry.zone or entry.last_zone
        entry.last_heard_time = entry.last_heard_time or checkpoint_time
        self._remove_evictable_key(key)
        self._record_change(entry, now)
        return entry

    def erase_devices(self, is_erased: Callable[[str, str], bool]) -> None:
        """Delete the entries and zone events for which `is_erased(site, device)` is true."""
        self.erasure_count += 1
        for key in [key for key in self._entries if is_erased(*key)]:
            del self._entries[key]
            self._remove_evictable_key(key)
        for event in [event for _, event in self._zone_events.values() if is_erased(event.site, event.device)]:
            del self._zone_events[event.id]

    def mark_stale_devices(self, now: float) -> None:
        cutoff_time = now - self._stale_seconds
        present_entries = (entry for entry in self._entries.values() if entry.state == "present")
        for entry in [entry for entry in present_entries if (entry.last_heard_time or 0) < cutoff_time]:
            self._record_change(entry, now)

    def _get_or_create_entry(self, site: str, device: str) -> DeviceEntry:
        if (entry := self._entries.get(key := (site, device))) is None:
            entry = self._entries[key] = DeviceEntry(site, device)
            self._add_evictable_key(self._transient_keys, key)
        elif key in self._transient_keys:
            self._transient_keys.move_to_end(key)
        return entry

    def _add_evictable_key(self, lru_keys: OrderedDict[DeviceKey, None], key: DeviceKey) -> None:
        lru_keys[key] = None
        if len(lru_keys) > self._max_evictable_count:
            del self._entries[lru_keys.popitem(last=False)[0]]

    def _remove_evictable_key(self, key: DeviceKey) -> None:
        self._transient_keys.pop(key, None)
        self._away_keys.pop(key, None)

    def _record_change(self, entry: DeviceEntry, now: float) -> None:
        """Give `entry` the next sequence number, and recompute its state."""
        self.sequence += 1
        entry.sequence, entry.cached_json = self.sequence, None
        self._entries.move_to_end((entry.site, entry.device))
        if entry.away_times and not _has_returned(entry, *entry.away_times):
            entry.state = "away"
        else:
            entry.state = "present" if (entry.last_heard_time or 0) >= now - self._stale_seconds else "stale"


def _has_returned(entry: DeviceEntry, away_record_time: float, away_ts: float) -> bool:
    """Return whether the last fix is newer than the `away` event. The two topics have no common order."""
    is_repeated_fix = is_late_frame(entry.fix_ts - away_ts, is_duplicate=True)
    return entry.encoded_fix is not None and entry.fix_record_time > away_record_time and not is_repeated_fix
