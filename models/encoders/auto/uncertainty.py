"""The uncertainty of a fix: label confidence, 90% radius, and novelty (out-of-distribution) detection.

The posterior treats the errors of anchors and of successive frames as independent, which they are not. It finds the
best position, but is overconfident. Tempering it with a square root calibrates it approximately. The constants were
fitted on public surveys, and `conformal` then calibrates the results for each site.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Records, njit_no_alloc
from .likelihood import FrameStatistics, normalize_residual
from .position_estimate import compute_squared_distance, find_max_posterior
from .simd import broadcast_scalar, load_vector, reduce_sum, vector_sqrt

_TRACK_DISCOUNT = 0.4

_RADIUS_FACTOR = 1.3  # times the mean distance
_RADIUS_STALE_COEFFICIENT = 0.12  # the increase of the log radius when all readings may be cached
_RADIUS_SPEED_COEFFICIENT = 0.57  # its decrease per m/s: only a stationary device repeats the same error
_RADIUS_COST_SCALE = 10.0  # the residual cost above which the radius grows
_RADIUS_COST_EXPONENT = 0.94

_MAX_NORMALIZED_RESIDUAL = 0.087
_THRESHOLD_DETECTION_COEFFICIENT = 0.63
_THRESHOLD_DEVIATION_COEFFICIENT = 0.66
_MIN_LEVEL_DEVIATION_DB = 2.0


@njit_no_alloc
def compute_confidence(tiles: Records, candidates: Records, place_index: int) -> float:
    """Return the probability that `place_index`, a place with coordinates, is the nearest to the device."""
    place_weight = weight_sum = broadcast_scalar(0)
    for candidate in candidates:
        weight = vector_sqrt(load_vector(candidate.posterior))
        place_weight += weight * (load_vector(tiles[candidate.tile].place_index) == place_index)
        weight_sum += weight
    return reduce_sum(place_weight) / reduce_sum(weight_sum)


@njit_no_alloc
def compute_room_confidence(region_posteriors: NDArray, exponent: float, jump_probability: float) -> float:
    """Return the probability of the most probable region, after tempering `region_posteriors` with `exponent`.

    The exponent is lower the more the track counts, with `jump_probability` below 1, since a track repeats its errors.
    """
    exponent, weight_sum = exponent * (1 - _TRACK_DISCOUNT * (1 - jump_probability)), 0.0
    for posterior in region_posteriors:
        weight_sum += posterior**exponent
    return region_posteriors[region_posteriors.argmax()] ** exponent / weight_sum


@njit_no_alloc
def compute_radius(
    tiles: Records, candidates: Records, x: float, y: float, speed: float, fresh_fraction: float, min_cost: float
) -> float:
    """Return the meters around (`x`, `y`) that contain the device with 90% probability.

    `speed` is m/s, and `min_cost` is the lowest residual cost of any grid point.
    """
    distance_sum = weight_sum = broadcast_scalar(0)
    for candidate in candidates:
        tile = tiles[candidate.tile]
        if tile.area[0] > 0:
            weight = vector_sqrt(load_vector(candidate.posterior))
            distance_sum += weight * vector_sqrt(
                compute_squared_distance(tile, x, y) + 2 * load_vector(tile.position_variance)
            )
            weight_sum += weight
    scale = np.exp(_RADIUS_STALE_COEFFICIENT * (1 - fresh_fraction) - _RADIUS_SPEED_COEFFICIENT * min(speed, 1))
    scale *= (1 + min_cost / _RADIUS_COST_SCALE) ** _RADIUS_COST_EXPONENT
    return _RADIUS_FACTOR * scale * reduce_sum(distance_sum) / reduce_sum(weight_sum)


@njit_no_alloc
def compute_novelty(statistics: FrameStatistics, candidates: Records) -> float:
    """Return the residual cost at the most probable grid point, relative to a threshold that few frames exceed.

    The threshold is higher if the frame's anchors are those expected there, and if its levels vary widely.
    """
    index, lane = find_max_posterior(candidates)
    threshold_scale = np.exp(
        _THRESHOLD_DETECTION_COEFFICIENT
        * candidates[index].detection_log_odds[lane]
        / statistics.reliable_anchor_weight
    )
    threshold_scale *= (statistics.level_deviation_db + _MIN_LEVEL_DEVIATION_DB) ** _THRESHOLD_DEVIATION_COEFFICIENT
    residual = normalize_residual(statistics, candidates[index].residual_cost[lane])
    return residual / (_MAX_NORMALIZED_RESIDUAL * threshold_scale)
