"""Ordinary kriging (Gaussian process regression) with a linear variogram.

A point's value is a weighted sum over the nearest places. With h the distances among them, d their distances to the
point and ν the noise of each (the nugget), the error of the sum has the variance wᵀKw, where

    Kᵢⱼ = dᵢ + dⱼ - hᵢⱼ + νᵢ·[i = j]

It is minimal for w ∝ K⁻¹·1. So a place's own noisy shots are smoothed too, and a cluster of places has little more
weight than a single one.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import njit_cached

_BLOCK_SIZE = 32  # systems solved in parallel, which is several times as fast as LAPACK at this size


@njit_cached(nogil=True, fastmath=True, error_model="numpy")
def compute_kriging_weights(places: NDArray, points: NDArray, neighbors: NDArray, nuggets: NDArray) -> NDArray:
    """Return the weights [sets, points, neighbors], for each set of `nuggets` [sets, places].

    `neighbors` [points, neighbors] has indices into `places`. `places` and `points` are [n, dimensions] meters.
    """
    (point_count, k), dimension_count = neighbors.shape, places.shape[1]
    weights = np.empty((len(nuggets), point_count, k))
    offsets = np.zeros((k + 1, dimension_count, _BLOCK_SIZE))  # offset k is the point's
    covariance = np.zeros((k, k, _BLOCK_SIZE))
    for block_start in range(0, point_count, _BLOCK_SIZE):
        lane_count = min(_BLOCK_SIZE, point_count - block_start)
        for lane in range(lane_count):
            for i in range(k):
                for axis in range(dimension_count):
                    offsets[i, axis, lane] = (
                        places[neighbors[block_start + lane, i], axis] - points[block_start + lane, axis]
                    )
        _fill_covariance(offsets, covariance)
        for row, nugget in enumerate(nuggets):
            system = covariance.copy()
            for i in range(k):
                for lane in range(_BLOCK_SIZE):
                    system[i, i, lane] += nugget[neighbors[min(block_start + lane, point_count - 1), i]]
            solution = _solve_for_ones(system)
            for lane in range(lane_count):
                weight_sum = solution[:, lane].sum()
                for i in range(k):
                    weights[row, block_start + lane, i] = solution[i, lane] / weight_sum
    return weights


@njit_cached(fastmath=True)
def _fill_covariance(offsets: NDArray, covariance: NDArray) -> None:
    """Fill the lower triangle of `covariance` with K, without the nuggets."""
    k, lane_count = len(covariance), covariance.shape[2]
    distances = np.zeros((k + 1, k + 1, lane_count))
    for i in range(k + 1):
        for j in range(i):
            for axis in range(offsets.shape[1]):
                for lane in range(lane_count):
                    distances[i, j, lane] += (offsets[i, axis, lane] - offsets[j, axis, lane]) ** 2
            for lane in range(lane_count):
                distances[i, j, lane] = np.sqrt(distances[i, j, lane])
    for i in range(k):
        for j in range(i + 1):
            for lane in range(lane_count):
                covariance[i, j, lane] = distances[k, i, lane] + distances[k, j, lane] - distances[i, j, lane]


@njit_cached(fastmath=True, error_model="numpy")
def _solve_for_ones(lower: NDArray) -> NDArray:
    """Return K⁻¹·1 by Gaussian elimination in `lower`. K is positive definite, so no pivoting is needed."""
    k, _, lane_count = lower.shape
    x, factor = np.ones((k, lane_count)), np.empty(lane_count)
    for pivot in range(k):
        for i in range(pivot + 1, k):
            for lane in range(lane_count):
                factor[lane] = lower[i, pivot, lane] / lower[pivot, pivot, lane]
                x[i, lane] -= factor[lane] * x[pivot, lane]
            for j in range(pivot + 1, i + 1):
                row, pivot_column = lower[i, j], lower[j, pivot]
                for lane in range(lane_count):
                    row[lane] -= factor[lane] * pivot_column[lane]
    for i in range(k - 1, -1, -1):
        for j in range(i + 1, k):
            for lane in range(lane_count):
                x[i, lane] -= lower[j, i, lane] * x[j, lane]
        for lane in range(lane_count):
            x[i, lane] /= lower[i, i, lane]
    return x
