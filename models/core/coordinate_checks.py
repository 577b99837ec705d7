"""Plausibility checks of survey coordinates: duplicates, outliers, and units other than meters."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import Shot

_MAX_DEGREE_EXTENT = 0.05  # about 5 km if the unit is degrees, and 5 cm if it is meters
_METERS_PER_DEGREE = 111_000
_MIN_OUTLIER_POINTS = 5
_OUTLIER_EXTENT_FACTOR, _MIN_OUTLIER_METERS = 3.0, 30.0  # both bound an outlier's distance from the other labels
_MAX_OUTLIER_FRACTION = 0.05
_MAX_RADIO_EXTENT_METERS = 350.0  # of the places at which the median anchor is detected
_MIN_SUSPECT_SPACING_METERS = 20.0
_SPACING_SAMPLE_COUNT = 32


def find_coordinate_problem(shots: Iterable[Shot]) -> str | None:
    """Return a message with advice if the coordinates of `shots`, all of one site, are implausible."""
    unique_shots = list({(shot.label, shot.x, shot.y): shot for shot in shots if shot.x is not None}.values())
    if len({shot.label for shot in unique_shots}) < 2:
        return None
    xy = np.array([(shot.x, shot.y) for shot in unique_shots], float)
    if (extent := _compute_extent(xy)) == 0:
        if len({shot.floor for shot in unique_shots}) == len(unique_shots):
            return None
        return (
            f"all {len(unique_shots):,} labels are at x {xy[0, 0]:g}, y {xy[0, 1]:g}: give each its position, or none"
        )
    if extent < _MAX_DEGREE_EXTENT:
        if _estimate_radio_extent(unique_shots, xy) * _METERS_PER_DEGREE > _MAX_RADIO_EXTENT_METERS:
            return None  # a stationary scanner
        return f"all labels lie within {extent:.2g} of each other, so x and y look like degrees: convert them to metres"
    if (outlier_index := _find_outlier(xy)) is not None:
        shot = unique_shots[outlier_index]
        return f"label {shot.label!r} at x {shot.x:g}, y {shot.y:g} lies far from all others: check its decimal points"
    is_sparse = _estimate_spacing(xy) > _MIN_SUSPECT_SPACING_METERS
    if is_sparse and (radio_extent := _estimate_radio_extent(unique_shots, xy)) > _MAX_RADIO_EXTENT_METERS:
        return f"a typical anchor is detected across {radio_extent:,.0f} m, so x and y look like centimetres or pixels"
    return None


def _compute_extent(xy: NDArray) -> float:
    return float(np.hypot(*np.ptp(xy, axis=0)))


def _find_outlier(xy: NDArray) -> int | None:
    if len(xy) < _MIN_OUTLIER_POINTS:
        return None
    order = np.hypot(*(xy - np.median(xy, axis=0)).T).argsort()
    inliers = xy[order[: -max(int(_MAX_OUTLIER_FRACTION * len(xy)), 1)]]
    distance = np.hypot(*(inliers - xy[order[-1]]).T).min()
    threshold = max(_OUTLIER_EXTENT_FACTOR * _compute_extent(inliers), _MIN_OUTLIER_METERS)
    return order.item(-1) if distance > threshold else None


def _estimate_spacing(xy: NDArray) -> float:
    """Return the median distance from a label to the nearest other position."""
    distances = (np.hypot(*(xy - point).T) for point in xy[:: len(xy) // _SPACING_SAMPLE_COUNT + 1])
    return float(np.median([row[row > 0].min() for row in distances]))


def _estimate_radio_extent(shots: Sequence[Shot], xy: NDArray) -> float:
    rows_by_anchor = defaultdict[str, list[int]](list)
    for row, shot in enumerate(shots):
        for anchor in shot.rssi:
            rows_by_anchor[anchor].append(row)
    extents = [_compute_extent(xy[rows]) for rows in rows_by_anchor.values() if len(rows) > 1]
    return float(np.median(extents)) if extents else 0.0
