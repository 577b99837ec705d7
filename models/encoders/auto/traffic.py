"""Semi-supervised learning from unlabeled scans (self-training): their fixes become weak places of the radio map.

The result is stored with the encoder's weights, under these keys, so that it is promoted and rolled back with them:

    traffic.xy       [places, 2]  meters
    traffic.floor    [places]     CRC-32 of the floor's name
    traffic.start    [places + 1] each place's offset into the next three
    traffic.anchors, traffic.rate, traffic.level   as in a prototype
"""

from collections.abc import Mapping
from itertools import pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ....schemas.frames import MAX_LEVEL_DBM, MIN_LEVEL_DBM
from ...core.frame_batch import FrameBatch, compute_offsets
from ...core.protocols import Arrays, Matcher, Place
from .fingerprints import compute_prototype, create_prototype, estimate_noise_floor
from .survey_grid import SurveyGrid

MAX_SCAN_COUNT = 2000
"""More scans are sampled evenly."""

_MIN_VISIT_COUNT, _MIN_VISITS_PER_LABEL = 100, 1.5
_MIN_DETECTION_COUNT = 3  # of an anchor that the survey does not have, which excludes passing hotspots
_MAX_NEW_ANCHOR_COUNT = 1000
_CELL_STEPS = 0.5  # the size of the cell whose scans form one place, in steps of the survey's grid
_SHOT_COUNT = 0.3  # the weight of such a place, relative to one shot
_NEIGHBOR_COUNT = 8
_NEIGHBOR_WEIGHT = 0.3  # of the most similar scans' mean position, in each round of label propagation
_PROPAGATION_ROUND_COUNT = 3
_PREFIX = "traffic."
_READING_ARRAYS: tuple[str, ...] = ("anchors", "rate", "level")


def compute_min_visit_count(label_count: int) -> int:
    """Return how many distinct pairs of device and label the scans must have to improve a map.

    Fewer would teach the fading at the few positions where devices stand still.
    """
    return max(_MIN_VISIT_COUNT, round(_MIN_VISITS_PER_LABEL * label_count))


class UnlabeledScans:
    def __init__(self, frames: FrameBatch) -> None:
        """`frames` are filtered, and in order for each device."""
        self._frames, self._rows = frames, frames.list_even_rows(MAX_SCAN_COUNT)
        self._sample = frames.select_rows(self._rows).select_measured_readings()
        self._neighbors = _find_similar_scans(self._sample)

    def count_visits(self, matcher: Matcher[FrameBatch]) -> int:
        place_indices = matcher.locate_frames(self._frames, {}).place_index
        pairs = np.column_stack([self._frames.unique_devices[1], place_indices])[place_indices >= 0]
        return len(np.unique(pairs, axis=0))

    def learn_places(self, matcher: Matcher[FrameBatch], prototypes: Mapping[Place, Arrays]) -> Arrays:
        """Return the stored arrays, or none. `matcher` was created from `prototypes`."""
        fixes, places = matcher.locate_frames(self._frames, {}), list(prototypes)
        xy = np.column_stack([fixes.x, fixes.y])[self._rows]
        floors = np.array([_hash_floor(place.floor) for place in places])[fixes.place_index[self._rows]]
        if not len(rows := np.flatnonzero(~np.isnan(xy[:, 0]))):
            return {}
        xy, scans = self._propagate_positions(xy, floors)[rows], self._sample.select_rows(rows)
        cells = np.column_stack([np.floor(xy / (_CELL_STEPS * SurveyGrid(places).step_meters)), floors[rows]])
        cell_indices = np.unique(cells, axis=0, return_inverse=True)[1]
        groups = np.split(cell_indices.argsort(kind="stable"), np.bincount(cell_indices).cumsum()[:-1])
        entries = [compute_prototype(scans.select_rows(group)) for group in groups]
        arrays = {name: np.concatenate([entry[name] for entry in entries]) for name in _READING_ARRAYS}
        is_selected = np.isin(arrays["anchors"], _select_anchors(scans, prototypes))
        arrays = {name: array[is_selected] for name, array in arrays.items()} | {
            "start": compute_offsets(is_selected)[
                compute_offsets(np.array([len(entry["anchors"]) for entry in entries]))
            ],
            "xy": np.array([xy[group].mean(0) for group in groups]),
            "floor": floors[rows][[group[0] for group in groups]],
        }
        return {_PREFIX + name: array for name, array in arrays.items()}

    def _propagate_positions(self, xy: NDArray[np.float64], floors: NDArray[np.int64]) -> NDArray[np.float64]:
        """Move each of `xy` towards the fixes of the most similar scans on its floor, whose errors are independent."""
        weights = (floors[self._neighbors] == floors[:, None]) & ~np.isnan(xy[self._neighbors, 0])
        weights, positions = _NEIGHBOR_WEIGHT * weights / self._neighbors.shape[1], xy
        for _ in range(_PROPAGATION_ROUND_COUNT):
            positions = xy + np.einsum("sn,snd->sd", weights, np.nan_to_num(positions[self._neighbors] - xy[:, None]))
        return positions


def _find_similar_scans(scans: FrameBatch) -> NDArray[np.int64]:
    """Return [scans, neighbors] the rows with the most similar levels, preferably of other devices."""
    anchors, devices = _list_frequent_anchors(scans, np.zeros(0, np.int64)), scans.unique_devices[1]
    if not len(anchors):
        return np.arange(len(scans))[:, None]
    floor_dbm = estimate_noise_floor(scans.readings["level"]) - 5
    levels = (scans.to_dense(anchors, floor_dbm, "level") - floor_dbm).clip(0) ** 1.5  # strong anchors tell most
    norms = np.einsum("sa,sa->s", levels, levels)
    distances = 1 - 2 * levels @ levels.T / (norms[:, None] + norms + 1) + (devices[:, None] == devices)
    return distances.argpartition(count := min(_NEIGHBOR_COUNT, len(scans) - 1))[:, : max(count, 1)]


def _select_anchors(scans: FrameBatch, prototypes: Mapping[Place, Arrays]) -> NDArray[np.int64]:
    surveyed_anchors = np.unique(np.concatenate([arrays["anchors"] for arrays in prototypes.values()]))
    return np.append(surveyed_anchors, _list_frequent_anchors(scans, surveyed_anchors))


def _list_frequent_anchors(scans: FrameBatch, excluded_anchors: NDArray[np.int64]) -> NDArray[np.int64]:
    anchors, counts = np.unique(scans.readings["anchor"], return_counts=True)
    counts[np.isin(anchors, excluded_anchors)] = 0
    order = np.argsort(-counts, kind="stable")[:_MAX_NEW_ANCHOR_COUNT]
    return np.sort(anchors[order[counts[order] >= _MIN_DETECTION_COUNT]])


def select_traffic_arrays(weights: Arrays) -> Arrays:
    """Return those of `weights` that `learn_places` produced. Raise ValueError or KeyError if they are corrupt."""
    if arrays := {name.removeprefix(_PREFIX): array for name, array in weights.items() if name.startswith(_PREFIX)}:
        start, rate, level = arrays["start"], arrays["rate"], arrays["level"]
        if not (
            arrays["anchors"].dtype == start.dtype == np.int64
            and arrays["xy"].shape == (*arrays["floor"].shape, 2) == (start.size - 1, 2)
            and arrays["anchors"].shape == rate.shape == level.shape == (start[-1],)
            and len(start) <= MAX_SCAN_COUNT + 1
            and (np.diff(start, prepend=0) >= 0).all()
            and (np.abs(arrays["xy"]) < 1e9).all()
            and ((rate > 0) & (rate <= 1.001) & (level > MIN_LEVEL_DBM) & (level < MAX_LEVEL_DBM)).all()
        ):
            raise ValueError("the places learned from unlabeled scans have an invalid shape or out-of-range values")
    return arrays


def create_traffic_prototypes(arrays: Arrays, prototypes: Mapping[Place, Arrays]) -> dict[Place, Arrays]:
    """Return the places in `arrays` that are on a floor of `prototypes`, each with its most frequent scanner type."""
    if not arrays:
        return {}
    floor_by_hash = {_hash_floor(place.floor): place.floor for place in prototypes if place.x is not None}
    anchors, scanners = (
        np.concatenate([entry[name] for entry in prototypes.values()]) for name in ("anchors", "scanner")
    )
    anchors, first_indices = np.unique(anchors, return_index=True)
    columns = anchors.searchsorted(arrays["anchors"]).clip(max=len(anchors) - 1)
    scanners = np.where(anchors[columns] == arrays["anchors"], scanners[first_indices][columns].astype(int), -1)
    traffic = {}
    for (x, y), floor, (start, end) in zip(
        arrays["xy"].tolist(), arrays["floor"].tolist(), pairwise(arrays["start"]), strict=True
    ):
        if floor in floor_by_hash and (counts := np.bincount(scanners[start:end] + 1)[1:]).any():
            rows = start + np.flatnonzero((scanners[start:end] == counts.argmax()) | (scanners[start:end] < 0))
            columns = (arrays[name][rows] for name in _READING_ARRAYS)
            traffic[Place("", "", floor_by_hash[floor], x, y)] = create_prototype(
                *columns, shot_count=np.array([_SHOT_COUNT]), scanner=int(counts.argmax())
            )
    return traffic


def _hash_floor(floor: str | None) -> int:
    return crc32((floor or "").encode())
