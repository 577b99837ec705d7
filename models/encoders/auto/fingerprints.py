"""Prototype computation for `auto`: the detection rate and mean level of each anchor at a place.

A prototype has these arrays, whose keys are the stored format:

    anchors  [n]  anchor ids
    rate     [n]  the fraction of shots that detected the anchor
    level    [n]  its mean level in dBm
    scanner  [n]  the index of the scanner type that detects it
    weight   [n]  from 0 to 1; below 1 if its radio map is estimated from few shots
    retired  [n]  whether the newest shots show that it was removed
    shots    [1]  the effective shot count; 0 if the place is the position of an anchor
    scatter  [1]  the variance of a level among the shots, in dB²; 0 with a single shot

`scanner`, `weight` and `retired` describe the anchor, and are equal in all prototypes of a site.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.frame_batch import FrameBatch
from ...core.protocols import Arrays, Place

OUTLIER_SHOT_DB = 10.0
"""The RMS difference from the other shots of its place at which a shot has half the weight."""

RELIABLE_WEIGHT = 0.5
"""The minimum `weight` at which an anchor's radio map counts as measured."""

VIRTUAL_SHOT_COUNT = 0.15
"""The weight, relative to one shot, of a place whose levels are predicted from the positions of anchors."""

_VIRTUAL_MARGIN_DB = 16.0  # real levels may be this far below such a prediction
_PLACE_ARRAYS = ("shots", "scatter")
_ROW_FIELDS = ("detection_rate", "level_above_floor_db", "shot_counts", "shot_variance")
_COLUMN_FIELDS = ("anchors", "detection_rate", "level_above_floor_db", "weight", "retired")
_NOISE_FLOOR_PERCENTILE = 2.0
_MAX_NOISE_FLOOR_DBM = -80.0  # a small site may detect all of its anchors everywhere


@dataclass(frozen=True, eq=False)
class CalibratedShots(FrameBatch):
    """The shots of one place as measured, with their recalibrated prototype."""

    prototype: Arrays
    rewrite_shots: Callable[[], FrameBatch]


def get_current_shots(shots: FrameBatch) -> FrameBatch:
    """Return one place's `shots` with recalibration applied, for the encoders that use individual shots."""
    return shots.rewrite_shots() if isinstance(shots, CalibratedShots) else shots


def compute_prototype(shots: FrameBatch) -> Arrays:
    """Return the prototype of one place: a robust weighted mean of its `shots`.

        shot weight      wᵢ = 1 / (1 + eᵢ / OUTLIER_SHOT_DB²)
        detection rate   Σ wᵢ·[shot i detects the anchor] / Σ wᵢ
        level            Σ wᵢ·zᵢ / Σ wᵢ, over the shots that detect the anchor

    eᵢ is the mean squared deviation of the levels zᵢ of shot i from the unweighted means. The prototype update after
    a new shot recomputes this from all shots of the place.
    """
    if isinstance(shots, CalibratedShots):
        return shots.prototype
    anchors, columns = np.unique(shots.readings["anchor"], return_inverse=True)
    levels, rows = shots.readings["level"], shots.reading_rows
    squared_errors = (levels - (np.bincount(columns, levels) / np.bincount(columns))[columns]) ** 2
    shot_errors = np.bincount(rows, squared_errors, len(shots)) / shots.reading_counts.clip(1)
    shot_weights = 1 / (1 + shot_errors / OUTLIER_SHOT_DB**2)
    detection_weights = np.bincount(columns, shot_weights[rows])
    return create_prototype(
        anchors,
        detection_rate=detection_weights / shot_weights.sum(),
        level_dbm=np.bincount(columns, shot_weights[rows] * levels) / detection_weights,
        shot_count=shot_weights.sum(keepdims=True),
        shot_variance=squared_errors.sum() / max(len(levels) - len(anchors), 1),
    )


def create_prototype(
    anchors: NDArray,
    detection_rate: NDArray,
    level_dbm: NDArray,
    shot_count: NDArray,
    shot_variance: float = 0.0,
    scanner: int = 0,
) -> Arrays:
    """Return a prototype whose anchors have no history: they have weight 1, and are not retired."""
    return {
        "anchors": anchors,
        "rate": detection_rate.astype(np.float32),
        "level": level_dbm.astype(np.float32),
        "scanner": np.full(len(anchors), scanner, np.uint8),
        "weight": np.ones(len(anchors), np.float32),
        "retired": np.zeros(len(anchors), np.bool_),
        "shots": shot_count.astype(np.float32),
        "scatter": np.array([shot_variance], np.float32),
    }


def select_taught_prototypes(prototypes: Mapping[Place, Arrays]) -> dict[Place, Arrays]:
    """Return `prototypes` without the positions of anchors, which have no shots."""
    return {place: arrays for place, arrays in prototypes.items() if arrays["shots"].any()}


def join_prototypes(prototypes: Sequence[Arrays]) -> Arrays:
    """Concatenate the `prototypes` of different scanner types at the same place."""
    arrays = {name: np.concatenate([prototype[name] for prototype in prototypes]) for name in prototypes[0]}
    return arrays | {name: arrays[name].mean(keepdims=True) for name in _PLACE_ARRAYS}


def estimate_noise_floor(levels: NDArray[np.floating]) -> float:
    """Return the level in dBm below which the scanner that measured `levels` detects almost nothing."""
    return min(float(np.percentile(levels, _NOISE_FLOOR_PERCENTILE).round()), _MAX_NOISE_FLOOR_DBM)


class Fingerprints(NamedTuple):
    """The prototypes of a site as dense tables."""

    anchors: NDArray[np.int64]
    """Ascending."""
    detection_rate: NDArray[np.floating]
    """[places, anchors] the fraction of shots that detected the anchor."""
    level_above_floor_db: NDArray[np.floating]
    """[places, anchors] the mean level above `noise_floor_dbm`, or 0 if the anchor was not detected."""
    shot_counts: NDArray[np.floating]
    """[places]"""
    shot_variance: NDArray[np.floating]
    """[places] dB²"""
    weight: NDArray[np.floating]
    """[anchors]"""
    retired: NDArray[np.bool_]
    """[anchors]"""
    noise_floor_dbm: float

    @classmethod
    def from_prototypes(cls, prototypes: Collection[Arrays], scanner: int | None = None) -> Self:
        """With `scanner`, the tables have only the anchors of that scanner type."""
        table = {name: np.concatenate([arrays[name] for arrays in prototypes]) for name in next(iter(prototypes))}
        shot_counts, shot_variance = (table.pop(name) for name in _PLACE_ARRAYS)
        table["row"] = np.repeat(np.arange(len(prototypes)), [len(arrays["anchors"]) for arrays in prototypes])
        if scanner is not None:
            table = {name: array[table["scanner"] == scanner] for name, array in table.items()}
        anchors, first_indices, columns = np.unique(table["anchors"], return_index=True, return_inverse=True)
        is_virtual = shot_counts == np.float32(VIRTUAL_SHOT_COUNT)
        noise_floor_dbm = estimate_noise_floor(table["level"] - _VIRTUAL_MARGIN_DB * is_virtual[table["row"]])
        rates, levels = np.zeros((2, len(prototypes), len(anchors)), np.float32)
        rates[table["row"], columns], levels[table["row"], columns] = table["rate"], table["level"] - noise_floor_dbm
        weight, retired = table["weight"][first_indices], table["retired"][first_indices]
        return cls(anchors, rates, levels, shot_counts, shot_variance, weight, retired, noise_floor_dbm)

    def select_places(self, rows: NDArray[np.int64]) -> Self:
        if np.array_equal(rows, np.arange(len(self.shot_counts))):
            return self
        return self._replace(**{name: getattr(self, name)[rows] for name in _ROW_FIELDS})

    def select_anchors(self, columns: NDArray[np.int64]) -> Self:
        return self._replace(**{name: getattr(self, name).take(columns, axis=-1) for name in _COLUMN_FIELDS})


def split_by_scanner(prototypes: Collection[Arrays]) -> list[tuple[NDArray[np.int64], Fingerprints]]:
    """Return, for each scanner type, the indices of the `prototypes` that have its anchors, and their tables."""
    scanners = np.concatenate([arrays["scanner"] for arrays in prototypes])
    if not len(scanners):
        raise ValueError("no prototype has an anchor")
    rows = np.repeat(np.arange(len(prototypes)), [len(arrays["scanner"]) for arrays in prototypes])
    return [
        (scanner_rows, Fingerprints.from_prototypes(prototypes, scanner).select_places(scanner_rows))
        for scanner in np.unique(scanners).tolist()
        for scanner_rows in [np.unique(rows[scanners == scanner])]
    ]
