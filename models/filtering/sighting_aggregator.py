"""Aggregation of single gateways' sightings of a device into complete frames, in tumbling windows of one second."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
import numpy as np

from ...schemas.frames import MAX_ANCHORS
from ..core.device_state import CLOCK_RESET_SECONDS, BinaryStateStore
from ..core.frame_batch import READING, DeviceKey, FrameBatch, compute_offsets

WINDOW_TIMEOUT_SECONDS = 1.25
"""A window that no later sighting closes is flushed this long after its first sighting arrived."""
_HOLD_INTERVALS = 3.0  # an anchor's last level is repeated in later frames for this many of its intervals
_MAX_HOLD_SECONDS = 150.0  # two scan cycles of OpenMQTTGateway, which scans for 10 s and pauses for 56 s
_DEFAULT_INTERVAL_SECONDS = 25.0  # before any anchor's second sighting, which holds a level for one such cycle
_INTERVAL_HALF_LIFE_SECONDS = 12.0  # the sightings of one scan do not erase the pause before it
_FORMAT_VERSION = 1
_LOOKAHEAD_SIGHTINGS = 256  # per device, in a file


class _AggregatedFrame(NamedTuple):
    id: str
    site: str
    device: str
    ts: float
    readings: list[tuple]


class _AnchorState(msgspec.Struct, array_like=True, gc=False):
    """The latest sightings of one device by one anchor. The field order is the stored format."""

    id: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    ts: float
    """On the device's clock."""
    skew: float
    """Seconds to add to the anchor's clock to get the device's."""
    level: float
    sighting_count: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 1
    """The number of sightings since the last frame. `level` is their mean."""
    interval_seconds: float = 0.0
    """The exponentially decaying maximum of the seconds between sightings, or 0 before the second sighting."""


_decode_state = msgspec.msgpack.Decoder(tuple[Literal[1], float, float, str | None, float, list[_AnchorState]]).decode


@dataclass(slots=True)
class _DeviceState:
    ts: float = -math.inf
    """The time of the latest sighting. The first gateway that detects a device defines its clock."""
    arrival_time: float = -math.inf
    """The arrival time of that sighting."""
    frame_id: str | None = None
    """The id of the sighting that opened the current window; None once the window is flushed."""
    deadline: float = 0.0
    anchors: dict[int, _AnchorState] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        header = self.ts, self.arrival_time, self.frame_id, self.deadline
        return msgspec.msgpack.encode((_FORMAT_VERSION, *header, [*self.anchors.values()]))

    @classmethod
    def from_bytes(cls, state: bytes | None) -> Self:
        try:
            _, ts, arrival_time, frame_id, deadline, anchors = _decode_state(state or b"")
        except msgspec.DecodeError, ValueError:
            return cls()
        return cls(ts, arrival_time, frame_id, deadline, {anchor.id: anchor for anchor in anchors})

    def estimate_clock_skew(self, anchor: int, ts: float, now: float) -> float:
        """Return the skew of `anchor`. A new anchor whose `ts` is far off the device's clock is aligned by `now`."""
        if anchor in self.anchors:
            return self.anchors[anchor].skew
        elapsed_seconds = now - self.arrival_time
        skew = self.ts + elapsed_seconds - ts
        return skew if abs(elapsed_seconds) <= _MAX_HOLD_SECONDS and abs(skew) > CLOCK_RESET_SECONDS else 0.0

    def add_sighting(self, anchor: int, level: float, ts: float, skew: float) -> None:
        state = self.anchors.get(anchor)
        if state is None:
            if len(self.anchors) < MAX_ANCHORS:
                self.anchors[anchor] = _AnchorState(anchor, ts, skew, level)
        elif ts > state.ts:  # else it is a duplicate, or late
            gap_seconds = ts - state.ts
            decayed_seconds = state.interval_seconds * 0.5 ** (gap_seconds / _INTERVAL_HALF_LIFE_SECONDS)
            state.interval_seconds = gap_seconds if gap_seconds > decayed_seconds else decayed_seconds
            state.ts, state.sighting_count = ts, state.sighting_count + 1
            state.level += (level - state.level) / state.sighting_count

    def flush_window(self) -> list[tuple]:
        """Close the current window, and return its readings as tuples of `READING`."""
        readings, default_interval_seconds = [], 0.0
        for anchor, state in sorted(self.anchors.items()):
            age_seconds = self.ts - state.ts
            if not (state.sighting_count or state.interval_seconds or default_interval_seconds):
                default_interval_seconds = self._estimate_interval()
            interval_seconds = max(state.interval_seconds or default_interval_seconds, 1.0)
            if state.sighting_count or age_seconds <= min(_HOLD_INTERVALS * interval_seconds, _MAX_HOLD_SECONDS):
                readings.append((anchor, state.level, state.level, math.nan, not state.sighting_count))
            elif age_seconds > _MAX_HOLD_SECONDS:
                del self.anchors[anchor]
            state.sighting_count = 0
        self.frame_id = None
        return readings

    def _estimate_interval(self) -> float:
        """Return the interval of an anchor that has had one sighting: the longest of the other anchors."""
        return max(state.interval_seconds for state in self.anchors.values()) or _DEFAULT_INTERVAL_SECONDS


class WindowAggregator:
    """The state store, and the flush deadline of each open window, which the RSSI and CSI aggregators share."""

    def __init__(self, states: BinaryStateStore) -> None:
        self._states = states
        self._deadlines: dict[DeviceKey, float] = {}

    def discard_deadlines(self, devices: Iterable[DeviceKey]) -> None:
        for key in devices:
            self._deadlines.pop(key, None)


class SightingAggregator(WindowAggregator):
    def restore_deadlines(self, states: Iterable[tuple[DeviceKey, bytes]]) -> None:
        """Replace all deadlines with those of the open windows in `states`, which another aggregator has stored."""
        devices = ((key, _DeviceState.from_bytes(state)) for key, state in states)
        self._deadlines = {key: device.deadline for key, device in devices if device.frame_id is not None}

    def aggregate_frames(self, frames: FrameBatch, now: float | None) -> FrameBatch:
        """Return the complete `frames`, then a frame for each window of sightings that has closed by `now`.

        `now` is the arrival time of `frames`. With None they are a whole file, and their `ts` gives the arrival times.
        """
        if not (self._deadlines or frames.partial.any()):
            return frames
        device_by_key: dict[DeviceKey, _DeviceState] = {}
        aggregated_frames: list[_AggregatedFrame] = []

        def load_device(key: DeviceKey) -> _DeviceState:
            if key not in device_by_key:
                device_by_key[key] = _DeviceState.from_bytes(self._states.get(key))
            return device_by_key[key]

        def close_window(key: DeviceKey, device: _DeviceState) -> None:
            self._deadlines.pop(key, None)
            if device.frame_id is not None:
                aggregated_frames.append(
                    _AggregatedFrame(device.frame_id, key[0], key[1], device.ts, device.flush_window())
                )

        rows = np.flatnonzero(frames.partial).tolist()
        arrival_by_row = _infer_arrival_times(frames, rows) if now is None else dict.fromkeys(rows, now)
        sightings = frames.select_rows(frames.partial)
        readings = zip(sightings.readings["anchor"].tolist(), sightings.readings["level"].tolist(), strict=True)
        for row, key, gateway_ts, reading_count in zip(
            rows, sightings.device_keys, sightings.ts.tolist(), sightings.reading_counts.tolist(), strict=True
        ):
            device, arrival_time = device_by_key.get(key) or load_device(key), arrival_by_row[row]
            for anchor, level in islice(readings, reading_count):
                skew = device.estimate_clock_skew(anchor, gateway_ts, arrival_time)
                ts = gateway_ts + skew
                is_clock_reset = not -CLOCK_RESET_SECONDS <= ts - device.ts <= _MAX_HOLD_SECONDS
                if is_clock_reset or ts // 1 > device.ts // 1:
                    close_window(key, device)
                    if is_clock_reset:
                        device.anchors.clear()
                        ts, skew = gateway_ts, 0.0
                    device.ts, device.frame_id = ts, frames.id[row]
                    self._deadlines[key] = device.deadline = arrival_time + WINDOW_TIMEOUT_SECONDS
                device.add_sighting(anchor, level, ts, skew)
                device.ts, device.arrival_time = max(device.ts, ts), arrival_time
        for key in [key for key, deadline in self._deadlines.items() if now is None or deadline <= now]:
            close_window(key, load_device(key))
        self._states.update((key, device.to_bytes()) for key, device in device_by_key.items())
        return FrameBatch.from_batches([frames.select_rows(~frames.partial), _to_frame_batch(aggregated_frames)])


def _infer_arrival_times(frames: FrameBatch, rows: list[int]) -> dict[int, float]:
    """Return the arrival time of each of the `rows` of a file: its `ts`, unless its gateway has another clock.

    A jump in `ts` is attributed to another clock if the device's sightings soon return to the earlier time.
    """
    rows_by_device: dict[DeviceKey, list[int]] = {}
    for row in rows:
        rows_by_device.setdefault((frames.site[row], frames.device[row]), []).append(row)
    arrival_by_row = {}
    for device_rows in rows_by_device.values():
        times = frames.ts[device_rows]
        clock_ts = float(times[0])
        for index, (row, ts) in enumerate(zip(device_rows, times.tolist(), strict=True)):
            is_near = abs(ts - clock_ts) <= CLOCK_RESET_SECONDS
            if (
                is_near
                or not (abs(times[index : index + _LOOKAHEAD_SIGHTINGS] - clock_ts) <= CLOCK_RESET_SECONDS).any()
            ):
                clock_ts = ts
            arrival_by_row[row] = clock_ts
    return arrival_by_row


def _to_frame_batch(aggregated_frames: list[_AggregatedFrame]) -> FrameBatch:
    flags = np.zeros(len(aggregated_frames), np.bool_)
    return FrameBatch(
        id=[frame.id for frame in aggregated_frames],
        site=[frame.site for frame in aggregated_frames],
        device=[frame.device for frame in aggregated_frames],
        ts=np.array([frame.ts for frame in aggregated_frames], float),
        partial=flags,
        late=flags,
        start=compute_offsets(np.array([len(frame.readings) for frame in aggregated_frames], np.int64)),
        readings=np.array([reading for frame in aggregated_frames for reading in frame.readings], READING),
    )
