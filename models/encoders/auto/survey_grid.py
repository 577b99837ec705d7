"""The geometry of a survey: a KD-tree of its places, and the grid of candidate positions around them."""

from collections.abc import Sequence
from copy import copy
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...core.protocols import Place, get_coordinates

Points = NDArray[np.float64]
"""[n, 2 + floors] meters: x, y, and a scaled one-hot floor, which makes all floors equidistant."""

_FLOOR_DISTANCE_METERS = 20.0  # the horizontal distance that changes the levels as much as another floor does
_SEPARATE_FLOORS_FACTOR = 1e6
_STEP_FACTOR = 0.7  # the grid step, relative to the spacing of the places
_MIN_STEP_METERS = 1.0
_RADIUS_STEPS = 0.95  # of the grid around a place


class SurveyGrid:
    """The places that have coordinates. `place_indices` has their indices among all `places`."""

    def __init__(self, places: Sequence[Place]) -> None:
        xy = get_coordinates(places)
        self.place_indices: NDArray[np.int64] = np.flatnonzero(~np.isnan(xy[:, 0]))
        self.floor_names, self.floor_indices = np.unique(
            [places[i].floor or "" for i in self.place_indices], return_inverse=True
        )
        self.points = self._to_points(xy[self.place_indices], self.floor_indices)
        self.origin = np.median(self.points[:, :2], axis=0) if len(self.place_indices) else np.zeros(2)
        """Subtracted for compiled code, whose float32 cannot resolve positions that are far from zero."""
        self._tree = KDTree(self.points)

    @property
    def step_meters(self) -> float:
        return max(_STEP_FACTOR * self._estimate_spacing(), _MIN_STEP_METERS)

    def has_coordinates(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """`rows` are indices into the `places` that the grid was constructed from."""
        return np.isin(rows, self.place_indices)

    def select_places(self, selection: NDArray) -> Self:
        """Return the grid of a subset, in the same coordinate system. `selection` is a mask or indices like `rows`."""
        is_selected = np.isin(
            self.place_indices, np.flatnonzero(selection) if selection.dtype == np.bool_ else selection
        )
        subgrid = copy(self)
        subgrid.place_indices = self.place_indices[is_selected]
        subgrid.floor_indices = self.floor_indices[is_selected]
        subgrid.points = self.points[is_selected]
        subgrid._tree = KDTree(subgrid.points)
        return subgrid

    def create_grid_points(self) -> tuple[Points, NDArray[np.int64]]:
        """Return the places followed by the grid points around them, and the index of the nearest place to each."""
        origin, step = self.points[0, :2], self.step_meters
        xy = (self.points[:, None, :2] - origin) / step
        cells = xy.round() + np.array(list(product((-1, 0, 1), repeat=2)))
        rows, columns = np.nonzero(np.linalg.norm(cells - xy, axis=2) <= _RADIUS_STEPS)
        unique_cells = np.unique(np.column_stack([cells[rows, columns], self.floor_indices[rows]]), axis=0)
        grid_points = self._to_points(origin + unique_cells[:, :2] * step, unique_cells[:, 2].astype(int))
        return np.vstack([self.points, grid_points]), np.append(
            np.arange(len(self.points)), self.query_nearest(grid_points, 1)[1]
        )

    def query_nearest(self, points: Points, count: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return the distances in meters and the indices of the nearest places, nearest first: [points, ≤ `count`]."""
        distances, indices = self._tree.query(points, min(count, len(self.points)))
        return np.reshape(distances, (len(points), -1)), np.reshape(indices, (len(points), -1))

    def count_neighbors(self, radius_meters: float) -> NDArray[np.int64]:
        """Return for each place the number of places within `radius_meters`, including itself."""
        return np.asarray(self._tree.query_ball_point(self.points, radius_meters, return_length=True))

    def _to_points(self, xy: NDArray[np.float64], floor: NDArray[np.int64]) -> Points:
        return np.hstack([xy, np.eye(len(self.floor_names))[floor] * _FLOOR_DISTANCE_METERS / np.sqrt(2)])

    def _estimate_spacing(self) -> float:
        """Return the median distance in meters from a place to its fourth-nearest neighbor."""
        if len(self.points) < 2:
            return _FLOOR_DISTANCE_METERS
        distances = np.linalg.norm(self.points[self.query_nearest(self.points, 5)[1][:, -1]] - self.points, axis=1)
        return float(np.median(distances.clip(_MIN_STEP_METERS, _FLOOR_DISTANCE_METERS)))


def find_nearest_on_floor(places: Sequence[Place], queries: Sequence[Place]) -> NDArray[np.int64]:
    """Return for each of `queries` the index of the nearest of `places` with coordinates, preferably on its floor."""
    if not queries:
        return np.zeros(0, np.int64)
    grid = SurveyGrid([*queries, *places])
    points = grid.points * np.where(np.arange(grid.points.shape[1]) < 2, 1, _SEPARATE_FLOORS_FACTOR)
    return grid.place_indices[len(queries) + KDTree(points[len(queries) :]).query(points[: len(queries)])[1]] - len(
        queries
    )


def split_into_tiles(xy: NDArray[np.float64], indices: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    """Split `xy[indices]` into compact index groups of `size`, bisecting the longer side. The last may be smaller."""
    order, ranges = indices.copy(), [(0, len(indices))]
    x, y = np.ascontiguousarray(xy.T)
    for start, end in ranges:
        if end - start > size:
            segment = order[start:end]
            coordinates = max(x[segment], y[segment], key=lambda values: values.max() - values.min())
            segment[:] = segment[coordinates.argsort(kind="stable")]
            middle = start + (end - start + size) // (2 * size) * size
            ranges += [(start, middle), (middle, end)]
    return [order[start : start + size] for start in range(0, len(indices), size)]
