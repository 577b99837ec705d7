"""A scalar Kalman filter for each device and anchor, over a sliding window of the device's last scans.

An anchor's level x is a random walk, and a scan measures it with noise. `_run_kalman_filter` has the equations.

The filter is rerun over the whole window for every frame, so a scan that has left the window has no influence, and an
anchor that no scan in the window detected is dropped.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.device_state import BinaryStateStore, gather_states, is_late_frame, scatter_states
from ..core.frame_batch import READING, DeviceKey, FrameBatch
from ..core.jit import Records, njit_inline, njit_no_alloc

DEFAULT_WINDOW_SCANS = 10
WINDOW_SECONDS = 60.0
"""Older scans leave the window, regardless of its scan count."""
MEASUREMENT_VARIANCE = 16.0
"""R in dB²: scans at one position have a standard deviation of about 4 dB."""
PROCESS_VARIANCE_RATE = 1.0
"""q in dB² per second."""

_INITIAL_VARIANCE = 1e12  # P before an anchor's first reading, which makes that reading's Kalman gain 1
_MAX_ANCHORS = 4096  # a window with more is reset, so that a device's state always fits in a Kafka record
_FORMAT_VERSION = 2
_HEADER_BYTES = 16
_STEPS_PER_DB, _UNDETECTED = 256, 0  # the fixed-point levels of a window, which is most of a device's memory


class _Window(NamedTuple):
    """A view of a device's state: a header with format version, scan count and anchor count as int32, then these."""

    times: NDArray[np.float64]
    """[scans] ascending"""
    anchors: NDArray[np.int64]
    """[anchors] ascending"""
    levels: NDArray[np.int16]
    """[scans · anchors] dBm times `_STEPS_PER_DB`, or `_UNDETECTED`, in row-major order"""


class _Workspace(NamedTuple):
    """The buffers for one batch. Each frame's window and readings are appended after those of the frames before."""

    states: NDArray[np.uint8]
    spans: NDArray[np.int64]
    """[devices + 1, 2] the start and end of each device's state in `states`. The last span is the free space."""
    readings: NDArray[np.void]
    start: NDArray[np.int64]
    late: NDArray[np.bool_]
    columns: NDArray[np.int64]
    """[2, anchors] scratch space for `_merge_anchors`"""
    filters: NDArray[np.float64]
    """[2, anchors] scratch space for x and P"""


def filter_frames(frames: FrameBatch, windows: BinaryStateStore, max_scans: int = DEFAULT_WINDOW_SCANS) -> FrameBatch:
    """Filter complete `frames`, which are in order for each device, and update `windows` of up to `max_scans` scans.

    A returned frame has a reading for every anchor in its window. A late frame is filtered alone.
    """
    if not frames:
        return frames
    (devices, device_indices), n = frames.unique_devices, len(frames)
    capacity = 2 * len(frames.readings)  # most windows have fewer than twice the anchors of a scan
    free_bytes = _compute_state_bytes(max_scans, capacity) + n * _compute_state_bytes(max_scans, 0)
    max_width = _MAX_ANCHORS + frames.reading_counts.max()
    workspace = _Workspace(
        *gather_states(windows, devices, free_bytes),
        readings=np.empty(capacity, READING),
        start=np.zeros(n + 1, np.int64),
        late=np.empty(n, np.bool_),
        columns=np.empty((2, max_width), np.int64),
        filters=np.empty((2, max_width)),
    )
    row = 0
    while (
        row := _filter_rows(workspace, row, device_indices, frames.ts, frames.start, frames.readings, max_scans)
    ) < n:
        workspace = workspace._replace(states=_grow_buffer(workspace.states), readings=_grow_buffer(workspace.readings))
    scatter_states(windows, devices, workspace.states, workspace.spans[:-1])
    return replace(
        frames, late=workspace.late, start=workspace.start, readings=workspace.readings[: workspace.start[-1]]
    )


def find_single_scan_devices(windows: Iterable[tuple[DeviceKey, bytes]]) -> Iterator[tuple[DeviceKey, float]]:
    """Yield each device whose window has exactly one scan, with the `ts` of that scan."""
    for device, state in windows:
        if len(state) >= _HEADER_BYTES + 8:
            version, scan_count, ts = struct.unpack_from("=ii8xd", state)
            if version == _FORMAT_VERSION and scan_count == 1:
                yield device, ts


def migrate_window(state: bytes) -> bytes:
    """Convert a `state` of format 1, whose levels are float32 with NaN, to the current format. Return others as is."""
    if len(state) < _HEADER_BYTES or state[0] == _FORMAT_VERSION:
        return state
    version, scan_count, anchor_count = struct.unpack_from("=iii", state)
    levels_offset = _HEADER_BYTES + 8 * (scan_count + anchor_count)
    if version != 1 or min(scan_count, anchor_count) < 0 or len(state) != levels_offset + 4 * scan_count * anchor_count:
        return state
    levels = np.frombuffer(state, np.float32, offset=levels_offset)
    steps = np.where(levels < 0, np.rint(levels.clip(-128, 0) * _STEPS_PER_DB).clip(max=-1), _UNDETECTED).astype(
        np.int16
    )
    return struct.pack("=i", _FORMAT_VERSION) + state[4:levels_offset] + steps.tobytes()


def _grow_buffer(array: NDArray) -> NDArray:
    return np.pad(array.view(np.uint8), (0, (len(array) + _MAX_ANCHORS) * array.itemsize)).view(array.dtype)


@njit_no_alloc
def _filter_rows(
    workspace: _Workspace,
    first_row: int,
    device_indices: NDArray,
    ts: NDArray,
    start: NDArray,
    readings: Records,
    max_scans: int,
) -> int:
    """Filter the frames from `first_row` on. Return the first row that does not fit `workspace`, or the row count."""
    free_span = workspace.spans[-1]
    for i in range(first_row, len(ts)):
        scan, span = readings[start[i] : start[i + 1]], workspace.spans[device_indices[i]]
        window = _Window(*_view_state_arrays(workspace.states[span[0] : span[1]]))
        scan_count = len(window.times)
        elapsed_seconds = ts[i] - window.times[-1] if scan_count else np.inf
        is_duplicate = scan_count > 0 and _is_duplicate_scan(window, scan)
        workspace.late[i] = is_late = is_late_frame(elapsed_seconds, is_duplicate)
        is_reset = elapsed_seconds < 0 or is_late or len(window.anchors) + len(scan) > _MAX_ANCHORS
        first_scan = scan_count if is_reset else max(scan_count - max_scans + 1, 0)
        while first_scan < scan_count and window.times[first_scan] < ts[i] - WINDOW_SECONDS:
            first_scan += 1
        anchor_count = _merge_anchors(window, first_scan, scan, workspace.columns)
        state_end = free_span[0] + _compute_state_bytes(scan_count - first_scan + 1, anchor_count)
        workspace.start[i + 1] = output_end = workspace.start[i] + anchor_count
        if state_end > len(workspace.states) or output_end > len(workspace.readings):
            return i
        state, output = workspace.states[free_span[0] : state_end], workspace.readings[workspace.start[i] : output_end]
        header = state[:_HEADER_BYTES].view(np.int32)
        header[0], header[1], header[2], header[3] = _FORMAT_VERSION, scan_count - first_scan + 1, anchor_count, 0
        new_window = _Window(*_view_state_arrays(state))
        _copy_retained_scans(window, first_scan, workspace.columns[0], new_window)
        is_cached = is_duplicate and not is_reset and elapsed_seconds <= WINDOW_SECONDS
        _append_scan(new_window, ts[i], scan, is_cached, workspace.columns[1], output)
        _run_kalman_filter(new_window, workspace.filters[0], workspace.filters[1], output)
        if not is_late:
            span[0], span[1], free_span[0] = free_span[0], state_end, state_end
    return len(ts)


@njit_no_alloc
def _compute_state_bytes(scan_count: int, anchor_count: int) -> int:
    return _HEADER_BYTES + 8 * (scan_count + anchor_count) + 2 * scan_count * anchor_count


@njit_no_alloc
def _quantize_level(level_dbm: float) -> int:
    return max(min(int(np.rint(level_dbm * _STEPS_PER_DB)), -1), -0x8000) if level_dbm < 0 else _UNDETECTED


@njit_inline
def _view_state_arrays(state: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the arrays of a `_Window` as views of `state`. They are empty if `state` is malformed."""
    scan_count = anchor_count = 0
    if len(state) >= _HEADER_BYTES:
        header = state[:_HEADER_BYTES].view(np.int32)
        is_in_range = 0 <= header[1] <= len(state) and 0 <= header[2] <= len(state)
        if header[0] == _FORMAT_VERSION and is_in_range and len(state) == _compute_state_bytes(header[1], header[2]):
            scan_count, anchor_count = header[1], header[2]
    body, levels_offset = state[_HEADER_BYTES:], 8 * (scan_count + anchor_count)
    return (
        body[: 8 * scan_count].view(np.float64),
        body[8 * scan_count : levels_offset].view(np.int64),
        body[levels_offset : levels_offset + 2 * scan_count * anchor_count].view(np.int16),
    )


@njit_no_alloc
def _is_duplicate_scan(window: _Window, scan: Records) -> bool:
    """Return whether `scan` equals the last scan of `window`, as a driver's cached result does."""
    match_count, last_levels = 0, window.levels[len(window.levels) - len(window.anchors) :]
    for column, level in enumerate(last_levels):
        if level != _UNDETECTED:
            if (
                match_count == len(scan)
                or scan[match_count].anchor != window.anchors[column]
                or _quantize_level(scan[match_count].level) != level
            ):
                return False
            match_count += 1
    return match_count == len(scan)


@njit_no_alloc
def _merge_anchors(window: _Window, first_scan: int, scan: Records, columns: NDArray) -> int:
    """Return the number of anchors in `scan` or in the scans of `window` from `first_scan` on.

    Fill `columns` [2, anchors] with each anchor's index in `window` and in `scan`, or -1.
    """
    width, old_index, new_index, anchor_count = len(window.anchors), 0, 0, 0
    while old_index < width or new_index < len(scan):
        old_anchor = window.anchors[old_index] if old_index < width else scan[new_index].anchor
        new_anchor = scan[new_index].anchor if new_index < len(scan) else old_anchor
        is_old = (old_index < width) & (old_anchor <= new_anchor)
        is_new = (new_index < len(scan)) & (new_anchor <= old_anchor)
        is_detected = is_new
        for row in range(first_scan, first_scan if is_new else len(window.times)):
            is_detected |= window.levels[row * width + old_index] != _UNDETECTED
        columns[0, anchor_count], columns[1, anchor_count] = old_index if is_old else -1, new_index if is_new else -1
        old_index, new_index, anchor_count = old_index + is_old, new_index + is_new, anchor_count + is_detected
    return anchor_count


@njit_no_alloc
def _copy_retained_scans(window: _Window, first_scan: int, columns: NDArray, new_window: _Window) -> None:
    """Copy the scans of `window` from `first_scan` on to `new_window`. `columns` has each anchor's old index."""
    old_width, width = len(window.anchors), len(new_window.anchors)
    for column in range(width):
        if columns[column] >= 0:
            new_window.anchors[column] = window.anchors[columns[column]]
    for row in range(len(new_window.times) - 1):
        new_window.times[row] = window.times[first_scan + row]
        old_levels, new_levels = window.levels[(first_scan + row) * old_width :], new_window.levels[row * width :]
        for column in range(width):
            new_levels[column] = old_levels[np.uint64(columns[column])] if columns[column] >= 0 else _UNDETECTED


@njit_no_alloc
def _append_scan(
    window: _Window, ts: float, scan: Records, is_cached: bool, columns: NDArray, readings: Records
) -> None:
    """Store `scan` as the last scan of `window`, and flag the `readings` whose levels may be copies."""
    width, row_start = len(window.anchors), len(window.levels) - len(window.anchors)
    window.times[-1] = ts
    for column in range(width):
        level, steps, is_possible_copy = np.float32(np.nan), _UNDETECTED, False
        if columns[column] >= 0:
            reading = scan[columns[column]]
            window.anchors[column], level, is_known_copy = reading.anchor, reading.level, is_cached or reading["copy"]
            steps = _quantize_level(level)
            is_unchanged = row_start > 0 and window.levels[row_start - width + column] == steps
            is_possible_copy = is_known_copy | is_unchanged
            if is_known_copy & is_unchanged:  # a copy replaces its original, so that it counts once
                window.levels[row_start - width + column] = _UNDETECTED
        window.levels[row_start + column], readings[column]["level"] = steps, level
        readings[column]["anchor"], readings[column]["copy"] = window.anchors[column], is_possible_copy


@njit_no_alloc
def _run_kalman_filter(window: _Window, x: NDArray, p: NDArray, readings: Records) -> None:
    """Run the Kalman filter over `window`, for all anchors at once, and store the final x and P in `readings`.

        predict step over dt seconds   P ← P + q·dt
        Kalman gain                    K = P / (P + R)
        update step with level z       x ← x + K·(z - x),   P ← (1 - K)·P = K·R

    A scan that did not detect an anchor has no update step for it. `x` and `p` are scratch space.
    """
    width = len(window.anchors)
    for column in range(width):
        x[column], p[column] = 0, _INITIAL_VARIANCE
    for row, time in enumerate(window.times):
        dt, z = time - window.times[max(row - 1, 0)], window.levels[row * width :]
        for column in range(width):
            p_predicted, is_detected = p[column] + PROCESS_VARIANCE_RATE * dt, z[column] != _UNDETECTED
            kalman_gain = p_predicted / (p_predicted + MEASUREMENT_VARIANCE)
            x[column] += kalman_gain * (z[column] / _STEPS_PER_DB - x[column]) if is_detected else 0
            p[column] = kalman_gain * MEASUREMENT_VARIANCE if is_detected else p_predicted
    for column in range(width):
        readings[column].estimate, readings[column].variance = x[column], p[column]
