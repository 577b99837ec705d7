"""Find distant labels whose RSSI fingerprints are similar."""

from collections.abc import Iterable, Mapping
from itertools import batched

import numpy as np
from scipy.sparse import csr_array

from ..core.frame_batch import FrameBatch, compute_offsets
from ..core.protocols import Place, SignalBatch, get_coordinates
from ..encoders.auto.fingerprints import compute_prototype, estimate_noise_floor

_MAX_SIMILAR_RMS_DB = 3.0  # over the anchors that either label detects
_NEIGHBOR_METERS = 5.0  # places within this distance are expected to be similar
_MIN_DETECTION_RATE = 0.3
_MAX_MATCHES_PER_LABEL = 3
_LABELS_PER_CHUNK = 256


def find_confusable_labels(survey: Mapping[Place, SignalBatch], labels: Iterable[str]) -> dict[str, list[str]]:
    """Map each of `labels` to the labels of `survey` that are confusable with it, if any, the most similar first."""
    prototypes = {place: compute_prototype(shots) for place, shots in survey.items() if isinstance(shots, FrameBatch)}
    places, row_by_label = list(prototypes), {place.label: row for row, place in enumerate(prototypes)}
    if not (query_labels := sorted(row_by_label.keys() & labels)):
        return {}
    arrays = {
        name: np.concatenate([prototype[name] for prototype in prototypes.values()])
        for name in ("anchors", "rate", "level", "retired")
    }
    csr_indices = (
        np.unique(arrays["anchors"], return_inverse=True)[1],
        compute_offsets(np.array([len(prototype["rate"]) for prototype in prototypes.values()])),
    )
    is_detected = ((arrays["rate"] > _MIN_DETECTION_RATE) & ~arrays["retired"]).astype(np.float32)
    level_db = (arrays["level"] - estimate_noise_floor(arrays["level"])).clip(0)
    levels, detections = csr_array((level_db * is_detected, *csr_indices)), csr_array((is_detected, *csr_indices))
    squared_norms, anchor_counts, positions = levels.power(2).sum(1), detections.sum(1), get_coordinates(places)
    zones, floors = (np.array([getattr(place, name) or "" for place in places]) for name in ("zone", "floor"))
    matches_by_label = {}
    for chunk in batched(query_labels, _LABELS_PER_CHUNK, strict=False):
        rows = [row_by_label[label] for label in chunk]
        union_counts = (anchor_counts + anchor_counts[rows, None] - (detections @ detections[rows].toarray().T).T).clip(
            1
        )
        mean_squares = (
            squared_norms + squared_norms[rows, None] - 2 * (levels @ levels[rows].toarray().T).T
        ) / union_counts
        for row, mean_square in zip(rows, mean_squares, strict=True):
            similar_rows = np.flatnonzero(mean_square < _MAX_SIMILAR_RMS_DB**2)
            is_neighbor = (floors[similar_rows] == floors[row]) & (
                np.linalg.norm(positions[similar_rows] - positions[row], axis=1) <= _NEIGHBOR_METERS
            )
            if len(similar_rows := similar_rows[~is_neighbor & (zones[similar_rows] != zones[row])]):
                matches_by_label[places[row].label] = [
                    places[other_row].label
                    for other_row in similar_rows[mean_square[similar_rows].argsort()][:_MAX_MATCHES_PER_LABEL]
                ]
    return matches_by_label
