"""Zone hysteresis and away timeouts: turn location events into `enter`, `exit` and `away` events.

Zone hysteresis: each fix outside a device's zone adds to its exit evidence, and a fix inside resets that to 0. At 1,
the device changes zone. A fix far outside adds about 1/3 and a fix on the border almost nothing, so a real transition
is reported within a few scans, and a device on a border does not oscillate. At a site with polygons, these
replace the zones of the labels, and `polygon_hysteresis` applies.

The away timeout scales with the device's scan interval. It runs on a site clock, which advances only while the site
is active, so an outage marks no device away. If a site is inactive for the maximum timeout, all its devices are away.

Delayed frames are evaluated in event time: the timeout applies to the gap between two of them, and to the time since
the last one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from types import MappingProxyType
from typing import Annotated, Any

import msgspec

from ..core.device_state import CLOCK_RESET_SECONDS, StateStore, get_states, is_late_frame, put_states
from ..core.frame_batch import DeviceKey, UniqueDevices
from ..core.frame_delay import MIN_UNIX_TIME, Lateness, update_lateness
from .location_events import Event
from .polygon_hysteresis import find_transitions
from .site_model import SiteModel
from .zone_evidence import (
    INITIAL_FIX_EVIDENCE,
    UNKNOWN_FIX_EVIDENCE,
    compute_confidence_evidence,
    compute_margin_evidence,
)
from .zone_polygons import DEFAULT_RADIUS_METRES, ZoneMatch, ZonePolygons

_FORMAT_VERSION, _POLYGON_FORMAT_VERSION = 1, 2
_FRAME_ID = re.compile(r"(.+)-([0-9]{1,19})-([0-9]{1,19})")
_AWAY_INTERVAL_FACTOR = 3.0  # the away timeout, in scan intervals
_SCAN_INTERVAL_DECAY = 0.98  # per frame
_BACKLOG_PAUSE_SECONDS = 10.0
_MAX_EXPIRY_STEP_SECONDS = 2.0  # a longer step is an outage or lag of the worker, not inactivity of a site
HANDOVER_SECONDS = 30.0  # without RSSI frames, after which a CSI source controls the device's presence

ZoneEventFields = dict[str, Any]
"""The fields of a `ZoneEvent`."""


class PresenceState(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored positionally: never reorder the fields."""

    format: int = _FORMAT_VERSION
    ts: float = -CLOCK_RESET_SECONDS
    """The timestamp of the last frame."""
    frame_id: str = ""
    source: str = "rssi"
    scan_interval_seconds: float = 0.0
    """The exponentially decaying maximum of the gaps between frames."""
    is_present: bool = False
    zone: str | None = None
    entered_ts: float = 0.0
    exit_evidence: float = 0.0
    sequence: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0
    pending_events: tuple[ZoneEventFields, ...] = ()
    polygons: dict[str, float] | None = None
    """Format 2, instead of `zone` and `entered_ts`: the entry time of each polygon zone, smallest zone first."""
    evidence_by_zone: dict[str, float] | None = None

    def get_zones(self) -> dict[str, float]:
        """Return the entry time of each zone that the device is in."""
        if self.polygons is not None:
            return self.polygons
        return {} if self.zone is None else {self.zone: self.entered_ts}


_decode_state = msgspec.msgpack.Decoder(PresenceState).decode


class PresenceTracker:
    def __init__(
        self,
        states: StateStore[PresenceState],
        min_timeout_seconds: float,
        max_timeout_seconds: float,
        intern_key: Callable[[DeviceKey], DeviceKey] = lambda key: key,
    ) -> None:
        """`intern_key` returns the equal key that `states` holds, so that a device needs only one."""
        self._intern_key = intern_key
        self._states, self._min_timeout_seconds = states, min_timeout_seconds
        self._max_timeout_seconds = max(min_timeout_seconds, max_timeout_seconds)
        self._clock_by_site: defaultdict[str, float] = defaultdict(float)
        self._last_seen_by_site: dict[str, float] = {}
        self._idle_seconds_by_site: dict[str, float] = {}  # counts only while this worker is running without lag
        self._earliest_deadline_by_site: dict[str, float] = {}  # lower bounds, also of deadlines yet to be set
        self._last_expiry_time: float | None = None
        self._lateness_by_device: dict[DeviceKey, Lateness] = {}
        self.away_deadlines: dict[DeviceKey, float] = {}
        """For each present device, the site clock's value at which it times out."""
        self.pending_events: dict[DeviceKey, tuple[ZoneEventFields, ...]] = {}
        """Zone events, which are also stored in their devices' states until `acknowledge_events` is called."""

    def restore_states(self, states: Iterable[tuple[DeviceKey, PresenceState]]) -> None:
        """Rebuild the deadlines and pending events from `states`. A newly assigned device gets a full timeout."""
        state_by_key = dict(states)
        self.away_deadlines = {
            key: self.away_deadlines.get(key) or self._compute_deadline(key, state)
            for key, state in state_by_key.items()
            if state.is_present
        }
        self.pending_events = {key: state.pending_events for key, state in state_by_key.items() if state.pending_events}

    def process_locations(
        self,
        events: Sequence[Event],
        models: dict[str, SiteModel],
        source: str = "rssi",
        now: float = 0.0,
        polygons_by_site: Mapping[str, ZonePolygons] = MappingProxyType({}),
        devices: UniqueDevices | None = None,
    ) -> None:
        """Apply the `events` of one `source`, ordered per device. `now` is the arrival time of their frames.

        `devices` are those of `events`, if the caller has them.
        """
        event_count, events = len(events), [event for event in events if not event.late and event.model is not None]
        if devices is None or len(events) < event_count:
            devices = UniqueDevices.from_columns([event.site for event in events], [event.device for event in events])
        keys, match_by_id = devices.keys, _match_polygons(events, polygons_by_site)
        states = [state or PresenceState() for state in get_states(self._states, keys)]
        min_ts, lateness_by_device = now - self._min_timeout_seconds, self._lateness_by_device
        for event, index in zip(events, devices.indices.tolist(), strict=True):
            if _is_controlling_event(event, source, state := states[index]):
                key = keys[index]
                if event.ts < min_ts or (lateness_by_device and key in lateness_by_device):
                    self._apply_event_time_timeout(key, state, event.ts, now)
                elapsed_seconds = self._record_frame(state, event)
                if polygons_by_site and (polygons := polygons_by_site.get(key[0])):
                    _apply_polygon_hysteresis(key, state, event, polygons, match_by_id.get(event.id), elapsed_seconds)
                elif event.zone != state.zone or state.exit_evidence or event.status != "located" or state.polygons:
                    _apply_label_hysteresis(key, state, event, models[key[0]], elapsed_seconds)
                if state.source != source:
                    state.source = source
        self._renew_deadlines(keys, states)
        self._store_states(keys, states)

    def advance_site_clock(self, site: str, time: float) -> None:
        """Record that `site` was active at `time`. A gap advances its clock by at most 1/4 of the minimum timeout."""
        self._clock_by_site[site] += min(
            max(time - self._last_seen_by_site.get(site, time), 0), self._min_timeout_seconds / 4
        )
        if time != self._last_seen_by_site.get(site):
            self._idle_seconds_by_site.pop(site, None)
        self._last_seen_by_site[site] = time

    def expire_devices(self, now: float) -> None:
        self._expire_delayed_devices(now)
        self._expire_idle_sites(now)
        clocks = self._clock_by_site
        if any(clock > self._earliest_deadline_by_site.get(site, 0) for site, clock in clocks.items()):
            earliest_deadlines = {site: clock + self._min_timeout_seconds for site, clock in clocks.items()}
            expired_keys = []
            for key, deadline in self.away_deadlines.items():
                if deadline < clocks[site := key[0]]:
                    expired_keys.append(key)
                elif deadline < earliest_deadlines[site]:
                    earliest_deadlines[site] = deadline
            self._earliest_deadline_by_site = earliest_deadlines
            self.mark_devices_away(expired_keys)

    def mark_devices_away(self, devices: Iterable[DeviceKey]) -> None:
        """Emit `away` for those of `devices` that are present."""
        away_states = self._load_states(key for key in devices if key in self.away_deadlines)
        for key, state in away_states.items():
            self._emit_away(key, state)
        self._store_states(list(away_states), away_states.values())

    def forget_devices(self, devices: Collection[DeviceKey]) -> None:
        self.mark_devices_away(devices)
        for key in devices:
            self._lateness_by_device.pop(key, None)

    def acknowledge_events(self) -> None:
        state_by_key = self._load_states(self.pending_events)
        for state in state_by_key.values():
            state.pending_events = ()
        self.pending_events = {}
        self._store_states(list(state_by_key), state_by_key.values())

    def _apply_event_time_timeout(self, key: DeviceKey, state: PresenceState, ts: float, now: float) -> None:
        previous_lateness = self._lateness_by_device.pop(key, None)
        if current_lateness := update_lateness(previous_lateness, ts, now, self._min_timeout_seconds):
            self._lateness_by_device[key] = current_lateness  # reinserted, so the dictionary is ordered by arrival
        is_delayed = any(lateness and lateness.is_delayed for lateness in (previous_lateness, current_lateness))
        if (
            is_delayed
            and state.is_present
            and state.ts >= MIN_UNIX_TIME
            and ts - state.ts > self._compute_timeout(state)
        ):
            self._emit_away(key, state)

    def _expire_delayed_devices(self, now: float) -> None:
        """Time out delayed devices. A backlog spans many batches, so its last frame is known only after a pause."""
        paused_items = list(
            takewhile(
                lambda item: item[1].last_arrival < now - _BACKLOG_PAUSE_SECONDS, self._lateness_by_device.items()
            )
        )
        delayed_states = self._load_states(
            key for key, lateness in paused_items if lateness.is_delayed and key in self.away_deadlines
        )
        self.mark_devices_away(
            [key for key, state in delayed_states.items() if state.ts + self._compute_timeout(state) < now]
        )
        for key, _ in takewhile(lambda item: item[1].last_arrival < now - self._max_timeout_seconds, paused_items):
            del self._lateness_by_device[key]

    def _expire_idle_sites(self, now: float) -> None:
        elapsed_seconds = min(max(now - (self._last_expiry_time or now), 0), _MAX_EXPIRY_STEP_SECONDS)
        self._last_expiry_time = now
        self._idle_seconds_by_site = {
            site: self._idle_seconds_by_site.get(site, 0) + elapsed_seconds for site in self._clock_by_site
        }
        if idle_sites := {
            site for site, seconds in self._idle_seconds_by_site.items() if seconds > self._max_timeout_seconds
        }:
            self.mark_devices_away([key for key in self.away_deadlines if key[0] in idle_sites])
            self._idle_seconds_by_site |= dict.fromkeys(idle_sites, 0.0)

    def _emit_away(self, key: DeviceKey, state: PresenceState) -> None:
        zone = next(iter(state.get_zones()), None)
        _exit_zone(key, state, "-away")
        _emit_event(key, state, "away", zone)
        state.is_present = False
        self.away_deadlines.pop(key, None)

    def _record_frame(self, state: PresenceState, event: Event) -> float:
        """Update the scan interval with `event`, and return the seconds since the previous frame."""
        elapsed_seconds = event.ts - state.ts if state.frame_id else 0.0
        if not 0 <= elapsed_seconds <= self._min_timeout_seconds:
            # A gap between the two fixes of an entry is the scan interval. Any other gap may be an absence.
            is_entering = not state.is_present and state.exit_evidence > 0
            if not (is_entering and 0 < elapsed_seconds <= self._max_timeout_seconds):
                elapsed_seconds = min(max(elapsed_seconds, 0), self._compute_timeout(state))
        elif state.scan_interval_seconds > self._min_timeout_seconds and state.ts in state.get_zones().values():
            state.scan_interval_seconds = self._min_timeout_seconds  # a short gap follows the entry: it was an absence
        state.ts, state.frame_id = event.ts, event.id
        decayed_seconds = _SCAN_INTERVAL_DECAY * state.scan_interval_seconds
        state.scan_interval_seconds = elapsed_seconds if elapsed_seconds > decayed_seconds else decayed_seconds
        return elapsed_seconds

    def _compute_timeout(self, state: PresenceState) -> float:
        timeout_seconds = _AWAY_INTERVAL_FACTOR * state.scan_interval_seconds
        return (
            self._min_timeout_seconds
            if timeout_seconds <= self._min_timeout_seconds
            else min(timeout_seconds, self._max_timeout_seconds)
        )

    def _renew_deadlines(self, keys: Sequence[DeviceKey], states: list[PresenceState]) -> None:
        """Most devices have the minimum timeout, and share their site's deadline."""
        deadlines, max_interval_seconds = self.away_deadlines, self._min_timeout_seconds / _AWAY_INTERVAL_FACTOR
        site, min_deadline = None, 0.0
        for key, state in zip(keys, states, strict=True):
            if state.is_present:
                if key[0] != site:
                    site, min_deadline = key[0], self._clock_by_site[key[0]] + self._min_timeout_seconds
                is_frequent = state.scan_interval_seconds <= max_interval_seconds
                deadline = min_deadline if is_frequent else self._compute_deadline(key, state)
                deadlines[self._intern_key(key) if state.pending_events else key] = deadline

    def _compute_deadline(self, key: DeviceKey, state: PresenceState) -> float:
        return self._clock_by_site[key[0]] + self._compute_timeout(state)

    def _load_states(self, keys: Iterable[DeviceKey]) -> dict[DeviceKey, PresenceState]:
        keys = list(keys)
        return {key: state for key, state in zip(keys, get_states(self._states, keys), strict=True) if state}

    def _store_states(self, keys: Sequence[DeviceKey], states: Collection[PresenceState]) -> None:
        put_states(self._states, keys, states)
        self.pending_events |= {
            key: state.pending_events for key, state in zip(keys, states, strict=True) if state.pending_events
        }


def encode_presence_state(state: PresenceState) -> bytes:
    return msgspec.msgpack.encode(state)


def decode_presence_state(data: bytes | None) -> PresenceState:
    """Return the state in `data`, or an initial state if `data` is missing, invalid or in another format."""
    try:
        state = _decode_state(data) if data else PresenceState()
        return state if state.format in (_FORMAT_VERSION, _POLYGON_FORMAT_VERSION) else PresenceState()
    except msgspec.DecodeError, ValueError:
        return PresenceState()


def _is_controlling_event(event: Event, source: str, state: PresenceState) -> bool:
    """Return whether `event` may update `state`. RSSI has priority over CSI, and redelivered frames are ignored."""
    elapsed_seconds = event.ts - state.ts
    if source != state.source:
        return source == "rssi" or abs(elapsed_seconds) > HANDOVER_SECONDS
    if elapsed_seconds < 0:  # after a crash, a backlog is redelivered from much earlier than a late frame can be
        return not is_late_frame(elapsed_seconds) and not _is_earlier_in_partition(event.id, state.frame_id)
    return event.id != state.frame_id


def _is_earlier_in_partition(frame_id: str, other_id: str) -> bool:
    """Compare two ids of the form `TOPIC-PARTITION-OFFSET-INDEX`. Return False if their partitions differ."""
    match, other_match = _FRAME_ID.fullmatch(frame_id), _FRAME_ID.fullmatch(other_id)
    if not (match and other_match) or match[1] != other_match[1]:
        return False
    return (int(match[2]), int(match[3])) < (int(other_match[2]), int(other_match[3]))


def _apply_label_hysteresis(
    key: DeviceKey, state: PresenceState, event: Event, model: SiteModel, elapsed_seconds: float
) -> None:
    """Update the exit evidence with `event`, and change zone if it reaches 1."""
    if state.polygons is not None:  # the site's polygons were removed
        _exit_zone(key, state)
    zone = event.zone if event.status == "located" else None
    state.exit_evidence = (
        0
        if zone == state.zone
        else state.exit_evidence + _compute_exit_evidence(event, state.zone, model, elapsed_seconds)
    )
    if state.exit_evidence >= 1:
        _exit_zone(key, state)
        if zone is not None:
            state.is_present, state.zone, state.entered_ts = True, zone, state.ts
            _emit_event(key, state, "enter", zone)


def _compute_exit_evidence(event: Event, zone: str | None, model: SiteModel, elapsed_seconds: float) -> float:
    """Return the evidence in `event` that the device has left `zone`, `elapsed_seconds` after its previous frame."""
    if zone is None:
        return INITIAL_FIX_EVIDENCE
    if zone not in model.zones.names:  # the zone was renamed or deleted
        return 1.0
    if event.status != "located":
        return UNKNOWN_FIX_EVIDENCE
    if event.radius and event.label and event.x is not None and event.y is not None:
        margin_metres = model.zones.compute_margin(zone, event.label, complex(event.x, event.y))
        return compute_margin_evidence(margin_metres / event.radius, elapsed_seconds)
    return compute_confidence_evidence(event.confidence or 0, elapsed_seconds)


def _match_polygons(events: Sequence[Event], polygons_by_site: Mapping[str, ZonePolygons]) -> dict[str, ZoneMatch]:
    """Return by event id the zones around each located event of a site with polygons."""
    match_by_id: dict[str, ZoneMatch] = {}
    for site in polygons_by_site.keys() & {event.site for event in events} if polygons_by_site else ():
        located_events = [e for e in events if e.site == site and e.status == "located" and e.x is not None]
        matches = polygons_by_site[site].match_events(located_events)
        match_by_id.update(zip([event.id for event in located_events], matches, strict=True))
    return match_by_id


def _apply_polygon_hysteresis(
    key: DeviceKey,
    state: PresenceState,
    event: Event,
    polygons: ZonePolygons,
    match: ZoneMatch | None,
    elapsed_seconds: float,
) -> None:
    if state.polygons is None or state.evidence_by_zone is None:  # the device is new, or the polygons are
        state.exit_evidence = 0.0 if match is None else state.exit_evidence + INITIAL_FIX_EVIDENCE
        if state.exit_evidence < 1 and state.zone is None:
            return
        _exit_zone(key, state)
        state.format, state.is_present, state.polygons, state.evidence_by_zone = _POLYGON_FORMAT_VERSION, True, {}, {}
        exited_zones, entered_zones = [], match.containing_zones if match else []
    elif not state.evidence_by_zone and match and state.polygons.keys() == {*match.containing_zones}:
        return
    else:
        radius = event.radius or DEFAULT_RADIUS_METRES
        exited_zones, entered_zones = find_transitions(
            polygons, state.polygons, state.evidence_by_zone, match, radius, elapsed_seconds
        )
    for zone in exited_zones:
        _exit_polygon(key, state, zone)
    for zone in sorted(entered_zones, key=polygons.rank_by_name.__getitem__, reverse=True):
        entered_ts_by_zone = state.get_zones() | {zone: state.ts}
        state.polygons = dict(sorted(entered_ts_by_zone.items(), key=lambda item: polygons.rank_by_name[item[0]]))
        _emit_polygon_event(key, state, "enter", zone)


def _exit_polygon(key: DeviceKey, state: PresenceState, zone: str, id_suffix: str = "") -> None:
    dwell_seconds = round(max(state.ts - state.get_zones().pop(zone), 0), 3)
    _emit_polygon_event(key, state, "exit", zone, id_suffix, dwell_seconds)


def _emit_polygon_event(
    key: DeviceKey,
    state: PresenceState,
    event_type: str,
    zone: str,
    id_suffix: str = "",
    dwell_seconds: float | None = None,
) -> None:
    """One frame may cause events of the same type in several zones, so the id includes the sequence number."""
    _emit_event(key, state, event_type, zone, f"{id_suffix}-{state.sequence + 1}", dwell_seconds)
    state.pending_events[-1]["zones"] = list(state.get_zones())


def _exit_zone(key: DeviceKey, state: PresenceState, id_suffix: str = "") -> None:
    """Exit the zone of the labels, or all polygons."""
    for zone in list(state.polygons or ()):
        _exit_polygon(key, state, zone, id_suffix)
    state.format, state.polygons, state.evidence_by_zone = _FORMAT_VERSION, None, None
    if state.zone is not None:
        _emit_event(key, state, "exit", state.zone, id_suffix, round(max(state.ts - state.entered_ts, 0), 3))
    state.zone, state.exit_evidence = None, 0.0


def _emit_event(
    key: DeviceKey,
    state: PresenceState,
    event_type: str,
    zone: str | None,
    id_suffix: str = "",
    dwell_seconds: float | None = None,
) -> None:
    state.sequence += 1
    state.pending_events += (
        {
            "id": f"{state.frame_id}{id_suffix}-{event_type}",
            "site": key[0],
            "device": key[1],
            "ts": state.ts,
            "event": event_type,
            "zone": zone,
            "dwell": dwell_seconds,
            "sequence": state.sequence,
        },
    )
