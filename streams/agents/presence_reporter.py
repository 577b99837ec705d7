"""Reporting of presence to the alert agent, through the transitions topic, for the sites that have had rules."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter

from ...models.core.frame_batch import DeviceKey
from ...models.inference.presence import PresenceState, ZoneEventFields
from ...models.inference.presence_reports import PresenceSnapshot, Transition, encode_presence_report
from ...models.inference.site_layout import SiteLayout
from ...schemas.registry import encode_device_key
from ..runtime.batch import Batch
from ..runtime.state_tables import StateTable

_REFRESH_INTERVAL_SECONDS = 1800.0  # shorter than the topic's minimum retention


class PresenceReporter:
    """Sends each zone event, and a snapshot of a device when it changes or its stay exceeds a rule's threshold."""

    def __init__(self, topic: str, states: StateTable[PresenceState]) -> None:
        self._topic, self._states = topic, states
        self._all_layouts: Mapping[str, SiteLayout] = {}
        self.layouts: dict[str, SiteLayout] = {}
        """Those of the reported sites."""
        self._due_ts_by_key: dict[DeviceKey, float] = {}  # of present devices: the `ts` after which a snapshot is due
        self._next_refresh_time = 0.0

    def set_layouts(self, layouts: Mapping[str, SiteLayout]) -> None:
        if layouts is not self._all_layouts:
            self._all_layouts, previous_layouts = layouts, self.layouts
            self.layouts = {site: layout for site, layout in layouts.items() if layout.configuration.has_had_rules}
            if self.layouts != previous_layouts:
                self.schedule_refresh()

    def schedule_refresh(self) -> None:
        """Make the next report include a snapshot of every present device."""
        self._due_ts_by_key, self._next_refresh_time = {}, 0.0

    def report_presence(
        self,
        batch: Batch,
        located_keys: Iterable[DeviceKey],
        events_by_key: Mapping[DeviceKey, Iterable[ZoneEventFields]],
        erased_keys: Collection[DeviceKey],
    ) -> None:
        """Add the reports to the output. For an erased device, a tombstone replaces the events of its erasure."""
        erased_keys = {key for key in erased_keys if key[0] in self.layouts}
        event_keys = [key for key in events_by_key if key[0] in self.layouts and key not in erased_keys]
        if batch.now >= self._next_refresh_time:
            self._due_ts_by_key, self._next_refresh_time = {}, batch.now + _REFRESH_INTERVAL_SECONDS
            located_keys = [key for key, _ in self._states.items()]
        due_keys = [key for key in located_keys if key[0] in self.layouts and self._is_snapshot_due(key)]
        # A count rule depends on the order across devices.
        events = heapq.merge(*(events_by_key[key] for key in event_keys), key=itemgetter("ts"))
        records: list[tuple[bytes, bytes | None]] = [_encode_transition(event) for event in events]
        for key in {*event_keys, *due_keys} - erased_keys:
            if state := self._states.get(key):
                records.append((encode_device_key(*key), encode_presence_report(self._take_snapshot(key, state))))
        for key in erased_keys:
            self._due_ts_by_key.pop(key, None)
            records.append((encode_device_key(*key), None))
        batch.output.add_records(self._topic, 0, records)

    def _is_snapshot_due(self, key: DeviceKey) -> bool:
        state = self._states.get(key)
        return state is not None and state.is_present and state.ts > self._due_ts_by_key.get(key, -math.inf)

    def _take_snapshot(self, key: DeviceKey, state: PresenceState) -> PresenceSnapshot:
        entered_ts_by_zone, seconds_by_zone = state.get_zones(), self.layouts[key[0]].stay_seconds_by_zone
        due_times = (
            ts + seconds for zone, ts in entered_ts_by_zone.items() for seconds in seconds_by_zone.get(zone, ())
        )
        self._due_ts_by_key[key] = min((ts for ts in due_times if ts >= state.ts), default=math.inf)
        if not state.is_present:
            del self._due_ts_by_key[key]
        return PresenceSnapshot(state.ts, state.is_present, entered_ts_by_zone)


def _encode_transition(event: ZoneEventFields) -> tuple[bytes, bytes]:
    transition = Transition(event["id"], event["ts"], event["event"], event["zone"], event["dwell"])
    return encode_device_key(event["site"], event["device"]), encode_presence_report(transition)
