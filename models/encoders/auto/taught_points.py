"""A hypothesis test of whether a device is exactly at a taught point.

The radio map smooths away multipath fading, which is correct between the points. At a taught point, however, a scan
repeats the fading of that point's shots. This hypothesis is tested against the unsmoothed prototypes:

    odds = prior odds · √posterior of the point · N(scan; prototype, shot variance) / N(scan; radio map, map noise)
"""

from typing import NamedTuple

import numpy as np

from ...core.jit import Records, njit_no_alloc
from ...filtering.kalman import MEASUREMENT_VARIANCE
from .likelihood import MAP_NOISE_DB, FrameStatistics
from .simd import VECTOR_WIDTH, broadcast_scalar, load_vector, reduce_max, reduce_sum, vector_sqrt
from .tiled_map import LEVEL_STEPS_PER_DB, TaughtPoints

_LOG_PRIOR_ODDS = 1.5
_MIN_VARIANCE = 0.5  # dB², from rounding
_OFFSET_VARIANCE = 2.0  # dB², among devices
_OUTLIER_DEVIATIONS = 10.0
_STATIONARY_VARIANCE_RATIO = 2.0  # the maximum ratio of Kalman innovations to shot variance for a stationary device
_MIN_POSTERIOR = 1e-4
_MAX_LOG_ODDS = 600.0  # e to this power fits a float64


class PointMatch(NamedTuple):
    """The most probable taught point. Odds are against a position between the points."""

    place_index: int
    odds: float
    total_odds: float
    """The sum over all taught points."""


@njit_no_alloc
def match_taught_point(
    points: TaughtPoints,
    tiles: Records,
    candidates: Records,
    region: int,
    statistics: FrameStatistics,
    mapped_readings: Records,
) -> PointMatch:
    is_stationary = _is_stationary(mapped_readings, points.shot_variance)
    place_index, best_odds, total_odds, normalizer = -1, 0.0, 0.0, broadcast_scalar(0)
    for candidate in candidates:
        normalizer += vector_sqrt(load_vector(candidate.posterior))
    log_prior_odds = _LOG_PRIOR_ODDS - np.log(reduce_sum(normalizer))
    for candidate in candidates:
        tile = tiles[candidate.tile]
        if (
            tile.region[0] != region
            or reduce_max(load_vector(candidate.posterior) * load_vector(tile.is_taught)) < _MIN_POSTERIOR
        ):
            continue
        for lane in range(VECTOR_WIDTH):
            if candidate.posterior[lane] * tile.is_taught[lane] >= _MIN_POSTERIOR:
                index = int(tile.place_index[lane])
                log_odds = log_prior_odds + np.log(candidate.posterior[lane]) / 2
                log_odds += candidate.residual_cost[lane] + _compute_log_likelihood(
                    points, points.rows[index], statistics, mapped_readings, is_stationary
                )
                odds = np.exp(min(log_odds, _MAX_LOG_ODDS))
                total_odds += odds
                if odds > best_odds:
                    place_index, best_odds = index, odds
    return PointMatch(place_index, best_odds, total_odds)


@njit_no_alloc
def _is_stationary(mapped_readings: Records, shot_variance: float) -> bool:
    """Return whether the Kalman estimates describe the current position, and so are more accurate than the levels."""
    squared_innovation = 0.0
    for reading in mapped_readings:
        squared_innovation += (reading.level - reading.estimate) ** 2
    return squared_innovation <= _STATIONARY_VARIANCE_RATIO * shot_variance * len(mapped_readings)


@njit_no_alloc
def _compute_log_likelihood(
    points: TaughtPoints, row: int, statistics: FrameStatistics, mapped_readings: Records, is_stationary: bool
) -> float:
    """Return the log density of the scan under the prototype of place `row`, relative to the map's peak density."""
    scan_variance_ratio = mapped_readings[0].variance / MEASUREMENT_VARIANCE if is_stationary else 1.0
    variance = points.shot_variance * (scan_variance_ratio + 1 / points.shot_counts[row]) + _MIN_VARIANCE
    max_error, prototype_levels = np.float32(_OUTLIER_DEVIATIONS * np.sqrt(variance)), points.quantized_levels[row]
    error_sum = squared_sum = np.float32(0)
    for reading in mapped_readings:
        level_db = reading.estimate if is_stationary else reading.level
        error = min(
            max(level_db - prototype_levels[reading.column] * np.float32(1 / LEVEL_STEPS_PER_DB), -max_error), max_error
        )
        error_sum, squared_sum = error_sum + reading.weight * error, squared_sum + reading.weight * error * error
    offset_gain = statistics.anchor_weight + variance / _OFFSET_VARIANCE
    return (
        statistics.anchor_weight * np.log(MAP_NOISE_DB**2 / variance)
        - (squared_sum - error_sum**2 / offset_gain) / variance
    ) / 2
