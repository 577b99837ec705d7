"""Position estimation from a posterior over places: weighted geometric median and 90% radius."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...core.protocols import Fixes, Place, get_coordinates

RADIUS_COVERAGE = 0.9

_WEISZFELD_ITERATIONS = 30
_MIN_DISTANCE_METERS = 1e-3


def compute_half_spacing(xy: NDArray[np.float64]) -> float:
    """Return half the median nearest-neighbor distance in `xy`, the survey's resolution. NaN for a single place."""
    points = np.unique(xy[~np.isnan(xy[:, 0])], axis=0)
    return float(np.median(KDTree(points).query(points, k=2)[0], axis=0)[1]) / 2 if len(points) > 1 else np.nan


class PositionEstimator:
    def __init__(self, places: Sequence[Place]) -> None:
        xy = get_coordinates(places)
        self._has_coordinates, self._xy = ~np.isnan(xy[:, 0]), np.nan_to_num(xy)
        self._min_radius = compute_half_spacing(xy)
        self._floor_indices = np.unique([place.floor or "" for place in places], return_inverse=True)[1]

    def estimate_fixes(self, posterior: NDArray[np.float64], in_distribution: NDArray[np.bool_]) -> Fixes:
        """Return the fixes for `posterior` [n, places]. A position is on the floor of the most probable place."""
        place_index = posterior.argmax(1)
        weights = (
            np.where(
                self._has_coordinates & (self._floor_indices == self._floor_indices[place_index, None]), posterior, 0
            )
            + 1e-300
        )
        weights /= weights.sum(1, keepdims=True)
        xy = self._compute_geometric_median(weights)
        x, y, radius = np.where(self._has_coordinates[place_index], [*xy.T, self._compute_radius(weights, xy)], np.nan)
        return Fixes(place_index, x, y, radius, posterior.max(1), in_distribution, posterior)

    def _compute_geometric_median(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return [n, 2] the positions with the minimum expected error, by Weiszfeld's iteration."""
        xy = weights @ self._xy
        for _ in range(_WEISZFELD_ITERATIONS):
            step_weights = weights / self._compute_distances(xy).clip(_MIN_DISTANCE_METERS)
            xy = step_weights @ self._xy / step_weights.sum(1, keepdims=True)
        return xy

    def _compute_radius(self, weights: NDArray[np.float64], xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return [n] the meters around `xy` that contain `RADIUS_COVERAGE` of `weights`."""
        distances = self._compute_distances(xy)
        order = distances.argsort(1)
        inside_count = (np.take_along_axis(weights, order, 1).cumsum(1) < RADIUS_COVERAGE).sum(1)
        return np.take_along_axis(distances, order, 1)[np.arange(len(xy)), inside_count].clip(self._min_radius)

    def _compute_distances(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return [n, places] the meters from `xy` to each place."""
        return np.sqrt((xy[:, :1] - self._xy[:, 0]) ** 2 + (xy[:, 1:] - self._xy[:, 1]) ** 2)
