"""The matcher of `auto`: routes each frame to the radio map of its scanner type, and applies the site's settings."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ....schemas.frames import MIN_LEVEL_DBM
from ...core.device_state import BinaryStateStore
from ...core.frame_batch import FrameBatch
from ...core.protocols import Fixes
from .anchor_weights import MIN_TRAINING_PLACES, AutoWeights
from .fingerprints import split_by_scanner
from .map_places import MapPlaces
from .matcher import ESTIMATE, estimate_positions
from .site_settings import SiteSettings
from .tiled_map import build_tiled_map

_VIRTUAL_MAP_WEIGHT = 0.6  # a predicted map has larger errors than the likelihood assumes


class SiteMatcher:
    def __init__(self, places: MapPlaces, auto_weights: AutoWeights) -> None:
        self._settings = auto_weights.settings
        is_mapped = np.array([place.x is not None for place in places.places])
        if (is_mapped & places.is_taught).sum() < MIN_TRAINING_PLACES:
            # Around so few shots, the embedding relies on the simulator's layouts, and does harm on real sites.
            map_weight = 1.0 if places.is_taught.all() else _VIRTUAL_MAP_WEIGHT
            self._settings = self._settings._replace(map_weight=map_weight, embedding_weight=0.0)
        self._tiled_maps = [
            build_tiled_map(places.select_rows(rows), fingerprints, auto_weights)
            for rows, fingerprints in split_by_scanner(places.prototypes)
        ]

    def locate_frames(self, frames: FrameBatch, tracks: BinaryStateStore) -> Fixes:
        estimates = self.estimate_positions(frames, tracks, self._settings)
        return Fixes(
            place_index=estimates["place_index"].astype(np.int64),
            x=estimates["x"],
            y=estimates["y"],
            radius=self._settings.radius_scale * estimates["radius"] ** self._settings.radius_exponent,
            confidence=estimates["confidence"],
            in_distribution=estimates["novelty"] < self._settings.novelty_threshold,
        )

    def estimate_positions(
        self, frames: FrameBatch, tracks: BinaryStateStore, settings: SiteSettings
    ) -> NDArray[np.void]:
        """Return [frames] of `ESTIMATE`, and update `tracks`."""
        if len(self._tiled_maps) == 1:
            return estimate_positions(self._tiled_maps[0], settings, frames, tracks)
        estimates, scanners = np.empty(len(frames), ESTIMATE), self._select_scanners(frames)
        group_keys = _count_scanner_switches(frames.unique_devices[1], scanners) * len(self._tiled_maps) + scanners
        order = group_keys.argsort(kind="stable")
        for start, end in pairwise([*np.flatnonzero(np.diff(group_keys[order], prepend=-1)), len(frames)]):
            rows = order[start:end]
            estimates[rows] = estimate_positions(
                self._tiled_maps[scanners[rows[0]]], settings, frames.select_rows(rows), tracks
            )
        return estimates

    def _select_scanners(self, frames: FrameBatch) -> NDArray[np.int64]:
        """Return for each of `frames` the scanner type whose anchors have the highest summed level in it."""
        level_db, anchor_ids = np.nan_to_num(frames.readings["level"] - MIN_LEVEL_DBM), frames.readings["anchor"]
        level_sums = [
            np.bincount(frames.reading_rows, level_db * np.isin(anchor_ids, tiled_map.anchors.ids), len(frames))
            for tiled_map in self._tiled_maps
        ]
        return np.argmax(level_sums, axis=0)


def _count_scanner_switches(devices: NDArray, scanners: NDArray) -> NDArray[np.int64]:
    """Return for each frame how often its device has switched scanners. Sorting by it preserves track order."""
    order = devices.argsort(kind="stable")
    switches = np.cumsum(np.diff(scanners[order], prepend=0) != 0)
    counts = np.empty_like(switches)
    counts[order] = switches - switches[devices[order].searchsorted(devices[order])]
    return counts
