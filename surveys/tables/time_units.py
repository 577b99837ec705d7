"""The unit of numeric timestamps, which their magnitude reveals for Unix time, but not for the time since boot."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise
from statistics import median_low

from ...schemas.frames import MAX_FRAME_SECONDS, parse_unix_seconds
from ..files.read_options import TimeUnit
from ..files.source_file import NoticeHandler

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MIN_UNIX_SECONDS = 9e8  # the year 1998
_MIN_SCAN_INTERVAL_MICROSECONDS, _MAX_SCAN_INTERVAL_MICROSECONDS = 5e5, 1e8
_MIN_MEDIAN_INTERVAL_MICROSECONDS = 1000
_MAX_MEDIAN_INTERVAL_SECONDS = 4000  # between the scans of a device whose clock counts seconds from boot
_MIN_INTERVAL_COUNT_WITHOUT_DEVICE = 5  # fewer may be the days between the sessions of a survey


def convert_ticks(ticks: float, unit: TimeUnit) -> float:
    return parse_unix_seconds(ticks / _TICKS_PER_SECOND[unit]) or 0.0


def infer_time_unit(samples: Iterable[tuple[Hashable, float]], notify: NoticeHandler) -> TimeUnit | None:
    """Return the unit of `samples`, pairs of device and timestamp, or None for Unix time or small numbers of seconds.

    The device is None if it is unknown. Android's microseconds since boot are recognized by their intervals, unless
    they are also a plausible Unix time in ms. Raise ValueError for another clock that cannot be Unix time.
    """
    times_by_device = defaultdict[Hashable, set[float]](set)
    for device, ticks in samples:
        if 0 < ticks < 1e20:
            times_by_device[device].add(ticks)
    all_times = [ticks for times in times_by_device.values() for ticks in times]
    intervals = sorted(b - a for times in times_by_device.values() for a, b in pairwise(sorted(times)))
    if not intervals:
        return None
    ticks, has_devices = median_low(all_times), None not in times_by_device
    is_unix_time = _MIN_UNIX_SECONDS < (parse_unix_seconds(ticks) or 0) < MAX_FRAME_SECONDS
    min_interval_count = 1 if ticks > MAX_FRAME_SECONDS else 2 if has_devices else _MIN_INTERVAL_COUNT_WITHOUT_DEVICE
    scan_interval = intervals[len(intervals) * 9 // 10]  # the shorter ones may be between the readings of one scan
    has_microsecond_intervals = _MIN_SCAN_INTERVAL_MICROSECONDS <= scan_interval < _MAX_SCAN_INTERVAL_MICROSECONDS
    if (
        (not is_unix_time or (has_devices and ticks < MAX_FRAME_SECONDS))  # in seconds, the intervals would be weeks
        and len(intervals) >= min_interval_count
        and median_low(intervals) >= _MIN_MEDIAN_INTERVAL_MICROSECONDS
        and has_microsecond_intervals
    ):
        notify("took the timestamps for microseconds since boot; --time-unit selects another unit")
        return TimeUnit.us
    has_long_intervals = has_devices and len(intervals) > 1 and median_low(intervals) > _MAX_MEDIAN_INTERVAL_SECONDS
    if not is_unix_time and (ticks > MAX_FRAME_SECONDS or has_long_intervals):
        raise ValueError(f"{ticks:.0f} is not Unix time: give its unit with --time-unit s, ms, us or ns")
    if has_devices and MAX_FRAME_SECONDS < ticks < 1000 * MAX_FRAME_SECONDS and has_microsecond_intervals:
        notify("took the timestamps for Unix milliseconds; for microseconds since boot, give --time-unit us")
    return None
