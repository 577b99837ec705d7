"""`knn`: the weighted k-nearest-neighbors baseline, with k = 3, Euclidean distance and inverse-distance weights.

It locates each scan independently, from its unfiltered levels, and gives no radius.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from ..core.device_state import BinaryStateStore
from ..core.frame_batch import FrameBatch
from ..core.protocols import Arrays, Fixes, Place, TrainingFreeEncoder, get_coordinates
from .auto.fingerprints import get_current_shots

_NEIGHBOR_COUNT = 3
_MISSING_LEVEL_DBM = -105.0


class KnnEncoder(TrainingFreeEncoder):
    name: ClassVar[str] = "knn"

    def compute_prototype(self, shots: FrameBatch) -> Arrays:
        shots = get_current_shots(shots)
        return {"counts": shots.reading_counts, "anchor": shots.readings["anchor"], "level": shots.readings["level"]}

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> _KnnMatcher:
        return _KnnMatcher(prototypes)


class _KnnMatcher:
    def __init__(self, prototypes: Mapping[Place, Arrays]) -> None:
        counts, anchors, levels = (
            np.concatenate([arrays[name] for arrays in prototypes.values()]) for name in ("counts", "anchor", "level")
        )
        self._anchors, columns = np.unique(anchors, return_inverse=True)
        self._shots = np.zeros((len(counts), len(self._anchors)))  # dB above `_MISSING_LEVEL_DBM`
        self._shots[np.repeat(np.arange(len(counts)), counts), columns] = levels - _MISSING_LEVEL_DBM
        self._place_indices = np.repeat(
            np.arange(len(prototypes)), [len(arrays["counts"]) for arrays in prototypes.values()]
        )
        self._xy = get_coordinates(prototypes)

    def locate_frames(self, frames: FrameBatch, tracks: BinaryStateStore) -> Fixes:
        scans = (
            frames.select_measured_readings().to_dense(self._anchors, _MISSING_LEVEL_DBM, "level").astype(float)
            - _MISSING_LEVEL_DBM
        )
        squared_distances = (scans**2).sum(1)[:, None] - 2 * scans @ self._shots.T + (self._shots**2).sum(1)
        k = min(_NEIGHBOR_COUNT, len(self._shots))
        neighbors = np.argpartition(squared_distances, range(k), axis=1)[:, :k]
        weights = 1 / np.sqrt(np.take_along_axis(squared_distances, neighbors, 1).clip(1e-6))
        weights /= weights.sum(1, keepdims=True)
        places, has_known_anchor = self._place_indices[neighbors], np.count_nonzero(scans, axis=1) > 0
        x, y = np.where(has_known_anchor, (weights[..., None] * self._xy[places]).sum(1).T, np.nan)
        confidence = np.where(has_known_anchor, (weights * (places == places[:, :1])).sum(1), np.nan)
        return Fixes(
            np.where(has_known_anchor, places[:, 0], -1),
            x,
            y,
            np.full(len(frames), np.nan),
            confidence,
            has_known_anchor,
        )
