"""A spatial index of a site's polygon zones."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
lazy import shapely

from ...schemas.configuration import Zone
from .location_events import Event

DEFAULT_RADIUS_METRES = 3.0
"""The error radius of a fix whose model estimates none."""

_OVERLAP_TOLERANCE = 0.05  # as a fraction of the smaller zone, since hand-drawn neighbors rarely meet exactly


class ZoneMatch(NamedTuple):
    """The zones around one fix, on its floor."""

    containing_zones: list[str]
    border_distances: dict[str, float]
    """Metres by zone. It has at least the borders within half of the fix's radius, beyond which evidence saturates."""


class ZonePolygons:
    def __init__(self, zones: Iterable[Zone]) -> None:
        items = sorted(((zone, zone.to_geometry()) for zone in zones), key=lambda item: (item[1].area, item[0].name))
        self._names = [zone.name for zone, _ in items]
        self.rank_by_name = {name: rank for rank, name in enumerate(self._names)}
        """In ascending order of area."""
        self._floor_by_name = {zone.name: zone.floor for zone, _ in items}
        self._geometry_by_name = {zone.name: geometry for zone, geometry in items}
        self._area_tree = shapely.STRtree([geometry for _, geometry in items])
        self._border_tree = shapely.STRtree([geometry.boundary for _, geometry in items])
        self.get_inradius, self._get_shared_fraction = (
            cache(self._compute_inradius),
            cache(self._compute_shared_fraction),
        )

    def match_events(self, events: Sequence[Event]) -> list[ZoneMatch]:
        """Return the zones around each of `events`, which must have coordinates."""
        rows = np.array([(e.x, e.y, e.radius or DEFAULT_RADIUS_METRES) for e in events], float).reshape(-1, 3)
        points, matches = np.asarray(shapely.points(rows[:, :2])), [ZoneMatch([], {}) for _ in events]
        for row, rank in zip(*self._area_tree.query(points, "intersects").tolist(), strict=True):
            if _is_same_floor(self._floor_by_name[name := self._names[rank]], events[row].floor):
                matches[row].containing_zones.append(name)
        reach = rows[:, 2:] / 2
        pairs = self._border_tree.query(shapely.box(*(rows[:, :2] - reach).T, *(rows[:, :2] + reach).T))
        distances = shapely.distance(points[pairs[0]], self._border_tree.geometries[pairs[1]])
        for row, rank, distance in zip(*pairs.tolist(), distances.tolist(), strict=True):
            if _is_same_floor(self._floor_by_name[name := self._names[rank]], events[row].floor):
                matches[row].border_distances[name] = distance
        return matches

    def are_disjoint(self, name: str, other_name: str) -> bool:
        return self._get_shared_fraction(name, other_name) <= _OVERLAP_TOLERANCE

    def is_within(self, name: str, outer_name: str) -> bool:
        is_smaller = self.rank_by_name[name] < self.rank_by_name[outer_name]
        return is_smaller and self._get_shared_fraction(name, outer_name) >= 1 - _OVERLAP_TOLERANCE

    def _compute_inradius(self, name: str) -> float:
        """Return the radius of the largest circle inside the zone `name`."""
        return shapely.maximum_inscribed_circle(self._geometry_by_name[name]).length

    def _compute_shared_fraction(self, name: str, other_name: str) -> float:
        """Return the area that two zones share, as a fraction of the smaller one."""
        if not _is_same_floor(self._floor_by_name[name], self._floor_by_name[other_name]):
            return 0.0
        geometry, other_geometry = self._geometry_by_name[name], self._geometry_by_name[other_name]
        return geometry.intersection(other_geometry).area / min(geometry.area, other_geometry.area)


def _is_same_floor(floor: str | None, other_floor: str | None) -> bool:
    return floor == other_floor or floor is None or other_floor is None
