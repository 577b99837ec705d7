"""A naive Bayes classifier for rooms, the places without coordinates, which have no radio map to embed.

    logit = Σ detected anchors [log rate + log t(level - room's level - offset)] + Σ other anchors log(1 - rate)

t is Student's t density, whose heavy tails cover the corners of a room. The offset is the scan's own, fitted by ridge
regression. Unlike in `likelihood`, every missed anchor counts, which separates rooms well when anchors are few.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Records, njit_no_alloc
from .fingerprints import Fingerprints
from .simd import VECTOR, VECTOR_WIDTH, allocate_aligned, broadcast_scalar, load_vector, store_vector, vector_log

_DEGREES_OF_FREEDOM = 4.0
_SCALE_DB = 4.0
_OFFSET_RIDGE = 5.0  # in anchors
_PRIOR_COUNT = 0.5  # of detections at the noise floor, and of misses, added to a room's shots
_MAX_SHOT_COUNT = 30.0  # more shots do not make a detection or a miss more certain
_INDEPENDENT_ANCHOR_COUNT = 6.0  # more anchors are correlated, and their evidence grows with the square root


class RoomModel(NamedTuple):
    level_db: Records
    """[tiles, anchors] vectors"""
    log_odds: Records
    """[tiles, anchors] vectors: what a detection adds to `log_silence`."""
    log_silence: Records
    """[tiles] vectors: the log probability that no anchor is detected."""

    @classmethod
    def from_fingerprints(cls, fingerprints: Fingerprints, lane_rows: NDArray[np.int64], miss_weights: NDArray) -> Self:
        """`lane_rows` [tiles, lanes] has the rooms' rows in `fingerprints`, and `miss_weights` is [anchors]."""
        rooms = fingerprints.select_places(lane_rows.ravel())
        shot_count = min(float(np.median(fingerprints.shot_counts)), _MAX_SHOT_COUNT)  # common, to favor no room
        counts = rooms.detection_rate * shot_count
        rates = (counts + _PRIOR_COUNT) / (shot_count + 2 * _PRIOR_COUNT)
        log_misses = miss_weights * np.log1p(-rates)
        level_db = rooms.level_above_floor_db * (counts / (counts + _PRIOR_COUNT * (1 - rooms.detection_rate)))
        tables = level_db, rooms.weight * np.log(rates) - log_misses, log_misses.sum(1)
        return cls(*map(_to_tiles, tables))


def _to_tiles(table: NDArray) -> Records:
    """Convert `table` [rooms, ...] to [tiles, ...] vectors."""
    tiles = allocate_aligned((len(table) // VECTOR_WIDTH, *table.shape[1:]), VECTOR)
    tiles["lanes"] = np.moveaxis(table.reshape(len(tiles), VECTOR_WIDTH, *table.shape[1:]), 1, -1)
    return tiles


@njit_no_alloc
def compute_room_logits(model: RoomModel, mapped_readings: Records, anchor_weight: float, candidates: Records) -> None:
    """Fill the `logit` of `candidates`, the tiles of `model`. `anchor_weight` sums the weights of `mapped_readings`."""
    for tile, candidate in enumerate(candidates):
        offset, logit = broadcast_scalar(0), load_vector(model.log_silence[tile].lanes)
        for reading in mapped_readings:
            offset += reading.weight * (reading.level - load_vector(model.level_db[tile, reading.column].lanes))
        offset /= anchor_weight + _OFFSET_RIDGE
        for reading in mapped_readings:
            z = (reading.level - load_vector(model.level_db[tile, reading.column].lanes) - offset) / _SCALE_DB
            logit += load_vector(model.log_odds[tile, reading.column].lanes)
            logit -= reading.weight * (_DEGREES_OF_FREEDOM + 1) / 2 * vector_log(1 + z * z / _DEGREES_OF_FREEDOM)
        store_vector(candidate.logit, logit * min(np.sqrt(_INDEPENDENT_ANCHOR_COUNT / anchor_weight), 1))
