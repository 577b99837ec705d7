"""Point estimates from the posterior over grid points: mode, mean and variance, geometric median, nearest place."""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Records, njit_no_alloc
from .simd import (
    VECTOR_WIDTH,
    Float32x16,
    broadcast_scalar,
    load_vector,
    reduce_max,
    reduce_min,
    reduce_sum,
    vector_max,
    vector_min,
    vector_sqrt,
)

_WEISZFELD_ITERATIONS = 4
_SMOOTHING_FACTOR = 11.0  # position variances, within which the median acts as a mean, which is smoother
_MASKED_DISTANCE = 1e30


@njit_no_alloc
def find_max_posterior(candidates: Records) -> tuple[int, int]:
    """Return the index into `candidates` and the lane with the highest posterior."""
    max_posterior, index = broadcast_scalar(-np.inf), broadcast_scalar(0)
    for n, candidate in enumerate(candidates):
        posterior = load_vector(candidate.posterior)
        max_posterior, index = vector_max(max_posterior, posterior), vector_max(index, (posterior > max_posterior) * n)
    n = int(reduce_max(index * (max_posterior == reduce_max(max_posterior))))
    return n, _find_lane(candidates[n].posterior, reduce_max(max_posterior))


@njit_no_alloc
def _find_lane(field: NDArray, value: float) -> int:
    lane = 0
    for i in range(VECTOR_WIDTH):
        lane = max(lane, i * (field[i] == value))
    return lane


@njit_no_alloc
def sum_region_posteriors(tiles: Records, candidates: Records, region_posteriors: NDArray) -> None:
    """Fill `region_posteriors` [regions] with the sum of the posterior over each region."""
    region_posteriors.fill(0)
    for candidate in candidates:
        tile = tiles[candidate.tile]
        if tile.area[0] > 0:
            region_posteriors[int(tile.region[0])] += reduce_sum(load_vector(candidate.posterior))
        else:
            for lane in range(VECTOR_WIDTH):
                region_posteriors[int(tile.region[lane])] += candidate.posterior[lane]


@njit_no_alloc
def compute_squared_distance(tile: np.record, x: float, y: float) -> Float32x16:
    dx, dy = load_vector(tile.x) - x, load_vector(tile.y) - y
    return dx * dx + dy * dy


@njit_no_alloc
def compute_moments(tiles: Records, candidates: Records, floor: int) -> tuple[float, float, float]:
    """Return the posterior mean (x, y) on `floor`, and the variance along each axis in m²."""
    x_sum = y_sum = variance_sum = weight_sum = broadcast_scalar(0)
    for candidate in candidates:
        tile = tiles[candidate.tile]
        if tile.region[0] == floor:
            weight = load_vector(candidate.posterior)
            x_sum += weight * load_vector(tile.x)
            y_sum += weight * load_vector(tile.y)
            weight_sum += weight
    x, y = reduce_sum(x_sum) / reduce_sum(weight_sum), reduce_sum(y_sum) / reduce_sum(weight_sum)
    for candidate in candidates:
        tile = tiles[candidate.tile]
        if tile.region[0] == floor:
            variance_sum += load_vector(candidate.posterior) * (
                load_vector(tile.position_variance) + compute_squared_distance(tile, x, y) / 2
            )
    return x, y, reduce_sum(variance_sum) / reduce_sum(weight_sum)


@njit_no_alloc
def compute_geometric_median(
    tiles: Records, candidates: Records, floor: int, x: float, y: float
) -> tuple[float, float]:
    """Return the position on `floor` with the minimum expected error, by Weiszfeld's iteration from (`x`, `y`)."""
    for _ in range(_WEISZFELD_ITERATIONS):
        dx = dy = weight_sum = broadcast_scalar(0)
        for candidate in candidates:
            tile = tiles[candidate.tile]
            if tile.region[0] == floor:
                weight = load_vector(candidate.posterior) / vector_sqrt(
                    compute_squared_distance(tile, x, y) + _SMOOTHING_FACTOR * load_vector(tile.position_variance)
                )
                dx, dy = dx + weight * (load_vector(tile.x) - x), dy + weight * (load_vector(tile.y) - y)
                weight_sum += weight
        x, y = x + reduce_sum(dx) / reduce_sum(weight_sum), y + reduce_sum(dy) / reduce_sum(weight_sum)
    return x, y


@njit_no_alloc
def find_nearest_place(tiles: Records, candidates: Records, region: int, x: float, y: float) -> int:
    min_distance, place_index = broadcast_scalar(_MASKED_DISTANCE), broadcast_scalar(0)
    for candidate in candidates:
        tile = tiles[candidate.tile]
        distance = compute_squared_distance(tile, x, y) + _MASKED_DISTANCE * (1 - (load_vector(tile.region) == region))
        place_index += (min_distance > distance) * (load_vector(tile.place_index) - place_index)
        min_distance = vector_min(min_distance, distance)
    return int(reduce_max(place_index * (min_distance == reduce_min(min_distance))))
