"""The occupancy of a zone per time interval, from the visits to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Stay(NamedTuple):
    """A visit, from `start` until before `end`."""

    device_id: int
    start: float
    end: float


class OccupancyCounts(NamedTuple):
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    peak: int
    mean: float


def compute_occupancy(stays: Sequence[Stay], boundaries: Sequence[float]) -> list[OccupancyCounts]:
    """Return the counts between each two consecutive `boundaries`, which ascend."""
    if len(boundaries) < 2:
        return []
    edges = np.array(boundaries, float)
    device_ids, starts, ends = np.array(sorted(stay for stay in stays if stay.start < stay.end), float).reshape(-1, 3).T
    starts, ends = starts.clip(edges[0], edges[-1]), ends.clip(edges[0], edges[-1])

    # The number of devices is constant between two consecutive `times`.
    times = np.unique(np.concatenate([edges, starts, ends]))
    levels = (np.sort(starts).searchsorted(times, "right") - np.sort(ends).searchsorted(times, "right"))[:-1]
    first_segments = times.searchsorted(edges[:-1])
    peaks = np.maximum.reduceat(levels, first_segments)
    means = np.add.reduceat(levels * np.diff(times), first_segments) / np.diff(edges)

    # A stay covers the intervals from `first` until before `last`, less those that the device's previous stay covers.
    first, last = edges.searchsorted(starts, "right") - 1, edges.searchsorted(ends, "left")
    first[1:] = np.where(device_ids[1:] == device_ids[:-1], np.maximum(first[1:], last[:-1]), first[1:])
    is_counted = first < last
    steps = np.bincount(first[is_counted], minlength=len(edges)) - np.bincount(last[is_counted], minlength=len(edges))
    return list(
        map(OccupancyCounts, steps.cumsum()[:-1].tolist(), peaks.tolist(), means.round(3).tolist(), strict=True)
    )
