"""The k-nearest-neighbor table of a site's places."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.protocols import Place
from ..encoders.auto.survey_grid import SurveyGrid

MAX_NEIGHBOR_METERS = 15.0
"""Shots that are further apart, or on different floors, are not compared."""

_NEIGHBOR_COUNT = 16
_ROOM_METERS = 5.0  # assumed distance between two visits to a label without coordinates


class Neighbors(NamedTuple):
    """Both arrays are [places, neighbors], nearest first. Each place is its own neighbor."""

    rows: NDArray[np.int64]
    distance_meters: NDArray[np.float64]
    """Infinite for padding: a place without coordinates has no other neighbor."""

    @classmethod
    def from_places(cls, places: Sequence[Place]) -> Self:
        rows = np.repeat(np.arange(len(places))[:, None], _NEIGHBOR_COUNT, axis=1)
        distance_meters = np.full(rows.shape, np.inf)
        distance_meters[:, 0] = _ROOM_METERS
        if len((grid := SurveyGrid(places)).place_indices):
            nearest_meters, nearest_indices = grid.query_nearest(grid.points, _NEIGHBOR_COUNT)
            columns = slice(nearest_indices.shape[1])
            rows[grid.place_indices, columns] = grid.place_indices[nearest_indices]
            distance_meters[grid.place_indices, columns] = nearest_meters
        return cls(rows, distance_meters)
