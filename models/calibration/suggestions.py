"""Select the labels to teach again: a greedy cover of the anchors whose radio maps are uncertain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.protocols import Place, get_coordinates

MAX_SUGGESTIONS = 5

_MIN_BENEFIT = 0.3  # of a suggestion; 1 corresponds to one unmapped anchor with a strong signal at the label
_STRONG_SIGNAL_DB = 30.0  # above the noise floor
_RESOLVED_FRACTION = 0.3  # of an anchor's uncertainty, by one label at which its signal is strong
_HALF_BENEFIT_METERS = 6.0  # distance to a label with fresh shots at which another label has half its benefit


def compute_observability(detection_rate: NDArray, level_above_floor_db: NDArray) -> NDArray:
    """Return how informative a shot is about an anchor, elementwise from 0 to 1."""
    return detection_rate * (level_above_floor_db / _STRONG_SIGNAL_DB).clip(0, 1)


def compute_diversity(places: Sequence[Place], taught_places: Sequence[Place]) -> NDArray[np.float64]:
    """Return [places] a factor from 0 to 1 that increases with the distance to the nearest of `taught_places`."""
    positions, floors = get_coordinates(places), np.array([place.floor or "" for place in places])
    distance_meters = np.full(len(places), np.inf)
    for place, point in zip(taught_places, get_coordinates(taught_places), strict=True):
        distance_meters = np.fmin(
            distance_meters, np.where(floors == (place.floor or ""), np.hypot(*(positions - point).T), np.inf)
        )
    taught_labels = {place.label for place in taught_places}
    distance_meters[[place.label in taught_labels for place in places]] = 0
    return 1 - 1 / (1 + (distance_meters / _HALF_BENEFIT_METERS) ** 2)


def suggest_labels(places: Sequence[Place], benefit: NDArray) -> list[str]:
    """Return up to `MAX_SUGGESTIONS` labels, the most useful first.

    `benefit` is [places, unknowns], from 0 to 1: how informative fresh shots of a place are about an uncertain
    anchor or a drifted label.
    """
    uncertainty, selected_places = np.ones(benefit.shape[1]), list[Place]()
    while len(selected_places) < MAX_SUGGESTIONS:
        scores = benefit @ uncertainty * compute_diversity(places, selected_places)
        if scores[best_index := int(scores.argmax())] < _MIN_BENEFIT:
            break
        selected_places.append(places[best_index])
        uncertainty *= 1 - _RESOLVED_FRACTION * benefit[best_index]
    return [place.label for place in selected_places]
