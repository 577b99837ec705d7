"""The inputs of the embedding's networks, computed by the same code for meta-training and for inference.

Each feature is shifted and scaled to about [-1, 1]. Those that grow with a site's size are clipped to the range of the
simulated sites. Changing a feature invalidates the shipped weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.jit import Records, njit_no_alloc
from ....filtering.kalman import MEASUREMENT_VARIANCE
from ..anchor_weights import AnchorWeights
from ..fingerprints import Fingerprints
from ..radio_map import KrigingQuery, SparseReadings
from ..simd import (
    VECTOR,
    VECTOR_WIDTH,
    Float32x16,
    broadcast_scalar,
    load_vector,
    reduce_max,
    store_vector,
    vector_log,
    vector_max,
    vector_min,
    vector_sqrt,
)
from ..survey_grid import Points, SurveyGrid

_SITE_FEATURE_COUNT = 2
_ANCHOR_FEATURE_COUNT = 5 + _SITE_FEATURE_COUNT
_GEOMETRY_FEATURE_COUNT = 6
_OWN_FEATURE_COUNT = 11  # of a cell or a reading, before those of its anchor

POINT_FEATURE_COUNT = _GEOMETRY_FEATURE_COUNT + 3
FRAME_FEATURE_COUNT = 3 + _SITE_FEATURE_COUNT
READING_INPUT_COUNT = _OWN_FEATURE_COUNT + _ANCHOR_FEATURE_COUNT
CELL_INPUT_COUNT = READING_INPUT_COUNT + POINT_FEATURE_COUNT

CELL_BLOCK = np.dtype(
    [
        ("inputs", VECTOR, CELL_INPUT_COUNT),
        ("gate", VECTOR),  # multiplies the embedding, and is 0 where the anchor is not detected
        ("share", VECTOR),  # of the anchor in the point's expected detections
        ("column", "i8"),
    ]
)
"""One anchor at the 16 points of a tile."""
READING_BLOCK = np.dtype([("inputs", VECTOR, READING_INPUT_COUNT), ("share", VECTOR)])
"""16 readings of a frame. `share` is a reading's weight in the frame's averages, and 0 for padding."""

_MIN_RATE, _GATE_RATE = 0.01, 0.04  # the gate is (rate - min rate) / (rate + gate rate)
_MIN_COUNT = 0.1  # added to a weighted count of anchors


class AnchorFeatures(NamedTuple):
    table: NDArray[np.float32]
    """[anchors, features] The last features describe the site, and are equal in all rows."""
    mean_level_db: NDArray[np.float32]
    max_level_db: NDArray[np.float32]
    log_count: float
    """The log of the weighted number of anchors that a shot detects."""


def describe_anchors(fingerprints: Fingerprints, weights: AnchorWeights) -> AnchorFeatures:
    """Features that tell a site's size or noise are omitted: the networks overfit to them, and fail on real sites."""
    rate, level_db = fingerprints.detection_rate, fingerprints.level_above_floor_db
    place_counts, weighted_levels = rate.sum(0).clip(1e-3), rate * level_db
    mean_db, max_db = weighted_levels.sum(0) / place_counts, level_db.max(0)
    squared_deviations = np.einsum("pa,pa->a", weighted_levels, level_db) - place_counts * mean_db**2
    log_count = float(np.log(place_counts @ weights.weight / len(rate) + _MIN_COUNT))
    anchor_features = [
        max_db / 20 - 1.5,
        mean_db / 15 - 1,
        np.sqrt((squared_deviations + 25) / (place_counts + 1)) / 5 - 1.3,
        np.einsum("pa,pa->a", rate, rate) / place_counts * 3 - 2.4,
        weights.detection_reliability * 3 - 2,
    ]
    site_features = [
        np.log(np.median(fingerprints.shot_counts)) / 1.5 - 0.6,
        log_count - 2.3,
    ]
    table = np.column_stack(np.broadcast_arrays(*np.clip(anchor_features, -2.5, 2), *np.clip(site_features, -2, 1.5)))
    return AnchorFeatures(table.astype(np.float32), mean_db.astype(np.float32), max_db.astype(np.float32), log_count)


def describe_geometry(grid: SurveyGrid, shot_counts: NDArray, points: Points, query: KrigingQuery) -> NDArray:
    """Return [tiles, features, lanes]: how the places of `grid` surround each of `points`, which fill whole tiles."""
    offsets, weights, step = grid.points[query.neighbors] - points[:, None], query.rate_weights, grid.step_meters
    distances = np.sqrt(np.einsum("pnd,pnd->pn", offsets, offsets))
    features = [
        distances[:, 0] / step * 2 - 1,
        np.log(np.einsum("pn,pn->p", weights, distances) + 0.5) - 1.5,
        np.log(np.einsum("pn,pn->p", query.level_weights, query.level_weights)) / 1.5 + 1,
        np.log(distances[:, :5].max(1) / step + 0.2) * 2 - 0.5,
        np.linalg.norm(np.einsum("pn,pnd->pd", weights, offsets), axis=1) / step * 2 - 1,  # large at the survey's edge
        np.einsum("pn,pn->p", weights, np.log(shot_counts.clip(max=10))[query.neighbors]) / 1.5 - 0.6,
    ]
    return np.clip(features, -2.5, 2.5).reshape(_GEOMETRY_FEATURE_COUNT, -1, VECTOR_WIDTH).swapaxes(0, 1)


@njit_no_alloc
def compute_cell_inputs(
    anchors: AnchorFeatures,
    miss_weights: NDArray,
    readings: SparseReadings,
    nearest_rows: NDArray,
    cells: Records,
    point_features: Records,
    blocks: Records,
) -> int:
    """Fill a `CELL_BLOCK` for each anchor that is detected in the tile of `cells`, and return their number.

    `nearest_rows` [lanes] has each point's nearest place in `readings`. `point_features` starts with the tile's
    geometry, and is completed.
    """
    for lane, row in enumerate(nearest_rows):
        for entry in range(readings.start[row], readings.start[row + 1]):
            cell = cells[readings.column[entry]]
            cell.nearest_rate[lane] = readings.detection_rate[entry]
            cell.nearest_level_db[lane] = readings.level_db[entry]
    count, level_sum, deviation_sum = broadcast_scalar(_MIN_COUNT), broadcast_scalar(0), broadcast_scalar(0)
    for column, cell in enumerate(cells):
        weight, level_db = miss_weights[column] * load_vector(cell.detection_rate), load_vector(cell.level_db)
        count, level_sum = count + weight, level_sum + weight * level_db
        deviation_sum += weight * (level_db - anchors.mean_level_db[column])
    _store_features(
        point_features[_GEOMETRY_FEATURE_COUNT:],
        (vector_log(count) - anchors.log_count, level_sum / count / 10 - 2, deviation_sum / count / 4),
    )
    block_count = 0
    for column, cell in enumerate(cells):
        rate = load_vector(cell.detection_rate)
        if reduce_max(rate) > _MIN_RATE:
            block, block_count = blocks[block_count], block_count + 1
            block.column = column
            store_vector(block.gate.lanes, vector_max(rate - _MIN_RATE, 0) / (rate + _GATE_RATE))
            store_vector(block.share.lanes, miss_weights[column] * rate * (rate > _MIN_RATE) / count)
            _store_features(
                block.inputs, _describe_cell(cell, anchors.mean_level_db[column], anchors.max_level_db[column])
            )
            for index, value in enumerate(anchors.table[column]):
                store_vector(block.inputs[_OWN_FEATURE_COUNT + index].lanes, broadcast_scalar(value))
            for index in range(POINT_FEATURE_COUNT):
                store_vector(block.inputs[READING_INPUT_COUNT + index].lanes, load_vector(point_features[index].lanes))
    return block_count


@njit_no_alloc
def _describe_cell(cell: np.record, mean_level_db: float, max_level_db: float) -> tuple[Float32x16, ...]:
    rate, level_db, trend_db = load_vector(cell.detection_rate), load_vector(cell.level_db), load_vector(cell.trend_db)
    neighbor_rate, nearest_rate = load_vector(cell.neighbor_rate), load_vector(cell.nearest_rate)
    residual = vector_max(vector_min(level_db - trend_db, 20), -20)
    residual_sum, square_sum = load_vector(cell.residual_sum), load_vector(cell.square_sum)
    squared_error = vector_max(square_sum - residual * (2 * residual_sum - neighbor_rate * residual), 0)
    return (
        rate * 2 - 1,
        vector_log(rate + 0.02) / 2 + 0.7,
        level_db / 15 - 1,
        residual / 5,
        (level_db - max_level_db) / 15 + 1,
        rate * (level_db - mean_level_db) / 8,
        (load_vector(cell.weight_sum) - rate) * 3,
        (residual_sum - neighbor_rate * residual) / (neighbor_rate + 0.05) / 3,
        vector_sqrt((squared_error + 1.5) / (neighbor_rate + 0.05)) / 3 - 1.7,
        nearest_rate - rate,
        nearest_rate * (load_vector(cell.nearest_level_db) - level_db) / 4,
    )


@njit_no_alloc
def _store_features(vectors: Records, features: tuple[Float32x16, ...]) -> None:
    for index, feature in enumerate(features):
        store_vector(vectors[index].lanes, feature)


@njit_no_alloc
def compute_reading_inputs(
    anchors: AnchorFeatures, mapped_readings: Records, frame_features: Records, blocks: Records
) -> int:
    """Fill `frame_features` and the `READING_BLOCK`s of one frame's `mapped_readings`, and return their number."""
    count, max_level_db = _MIN_COUNT, 0.0
    deviation_sum = innovation_sum = copy_sum = variance_sum = 0.0
    for reading in mapped_readings:
        count, max_level_db = count + reading.weight, max(max_level_db, reading.level)
        deviation_sum += reading.weight * (reading.level - anchors.mean_level_db[reading.column])
        innovation_sum += reading.weight * (reading.estimate - reading.level) ** 2
        copy_sum, variance_sum = (
            copy_sum + reading.weight * reading.is_copy,
            variance_sum + reading.weight * reading.variance,
        )
    log_count, log_innovation = np.log(count) - anchors.log_count, np.log(innovation_sum / count + 0.3) / 2
    for index, value in enumerate((log_count, log_innovation, variance_sum / count * 2 / MEASUREMENT_VARIANCE - 1)):
        store_vector(frame_features[index].lanes, broadcast_scalar(value))
    for index in range(_SITE_FEATURE_COUNT):
        store_vector(frame_features[3 + index].lanes, broadcast_scalar(anchors.table[0, index - _SITE_FEATURE_COUNT]))
    block_count = -(-len(mapped_readings) // VECTOR_WIDTH)
    blocks[block_count - 1 : block_count].view(np.uint8).fill(0)
    for row, reading in enumerate(mapped_readings):
        block, lane = blocks[row // VECTOR_WIDTH], np.uint64(row % VECTOR_WIDTH)
        deviation_db = reading.level - anchors.mean_level_db[reading.column]
        features = (
            reading.level / 15 - 1,
            (reading.estimate - reading.level) / 4,
            reading.variance * (2 / MEASUREMENT_VARIANCE) - 1,
            1.0 * reading.is_copy,
            (reading.level - max_level_db) / 15 + 1,
            (reading.level - anchors.max_level_db[reading.column]) / 15 + 1,
            deviation_db / 8,
            (deviation_db - deviation_sum / count) / 8,
            log_count,
            log_innovation,
            copy_sum / count * 2 - 0.5,
        )
        for index, value in enumerate(features):
            block.inputs[index].lanes[lane] = value
        for index in range(_ANCHOR_FEATURE_COUNT):
            block.inputs[_OWN_FEATURE_COUNT + index].lanes[lane] = anchors.table[reading.column, index]
        block.share.lanes[lane] = reading.weight / count
    return block_count
