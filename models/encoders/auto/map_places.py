"""The places from which a radio map is built: the taught ones, and those derived from other evidence."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.protocols import Arrays, Place
from .anchor_positions import create_virtual_prototypes
from .fingerprints import select_taught_prototypes
from .survey_grid import find_nearest_on_floor


class MapPlaces(NamedTuple):
    """Each field has one entry per place."""

    places: list[Place]
    prototypes: list[Arrays]
    site_indices: NDArray[np.int64]
    """The index of the site's place that gives the label: itself if taught, else the nearest on its floor."""
    is_taught: NDArray[np.bool_]

    @classmethod
    def from_prototypes(cls, prototypes: Mapping[Place, Arrays], traffic: Mapping[Place, Arrays]) -> Self:
        """Replace the anchors' positions among `prototypes` by virtual places, and add those of unlabeled `traffic`."""
        taught, derived = select_taught_prototypes(prototypes), {**create_virtual_prototypes(prototypes), **traffic}
        taught_indices = np.flatnonzero([place in taught for place in prototypes])
        taught_floors = {place.floor for place in taught if place.x is not None}
        labeling_places = [  # an anchor gives labels only on a floor without shots
            place if place in taught or place.floor not in taught_floors else place._replace(x=None, y=None)
            for place in prototypes
        ]
        return cls(
            places=[*taught, *derived],
            prototypes=[*taught.values(), *derived.values()],
            site_indices=np.append(taught_indices, find_nearest_on_floor(labeling_places, list(derived))),
            is_taught=np.arange(len(taught) + len(derived)) < len(taught),
        )

    def select_rows(self, rows: NDArray[np.int64]) -> MapPlaces:
        places, prototypes = [self.places[row] for row in rows], [self.prototypes[row] for row in rows]
        return MapPlaces(places, prototypes, self.site_indices[rows], self.is_taught[rows])
