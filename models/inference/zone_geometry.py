"""Distances from a position to a site's zones, each represented by the coordinates of its places."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.jit import njit_no_alloc
from ..core.protocols import Place


class ZoneGeometry:
    def __init__(self, places: Sequence[Place]) -> None:
        self.names = {place.zone for place in places}
        self._location_by_label = {
            p.label: (p.floor, complex(p.x, p.y)) for p in places if p.x is not None and p.y is not None
        }
        points = defaultdict(list)
        for place in places:
            if place.label in self._location_by_label:
                points[place.zone, place.floor].append(self._location_by_label[place.label][1])
        self._points_by_zone_and_floor = {key: np.array(zone_points) for key, zone_points in points.items()}

    def compute_margin(self, zone: str, label: str, position: complex) -> float:
        """Return the distance from `position` (x + iy) to the nearest place of `zone`, minus that to `label`.

        The result is in meters, and infinite if `zone` has no coordinates on the floor of `label`.
        """
        floor, point = self._location_by_label[label]
        if (points := self._points_by_zone_and_floor.get((zone, floor))) is None:
            return math.inf
        return _compute_min_distance(points, position) - abs(point - position)


@njit_no_alloc
def _compute_min_distance(points: NDArray, position: complex) -> float:
    min_square = np.inf
    for point in points:
        min_square = min(min_square, (point.real - position.real) ** 2 + (point.imag - position.imag) ** 2)
    return np.sqrt(min_square)
