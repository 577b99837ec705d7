"""The radio map: each anchor's detection rate and level at any point, from a path loss trend and kriged residuals.

Points are computed a tile of 16 at a time, in compiled code that does not hold the GIL.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Records, njit_no_alloc
from .fingerprints import Fingerprints
from .kriging import compute_kriging_weights
from .path_loss import fit_path_loss_models, predict_trend
from .simd import (
    VECTOR_FIELD,
    VECTOR_WIDTH,
    Float32x16,
    load_vector,
    reduce_sum,
    store_vector,
    vector_exp,
    vector_max,
    vector_min,
)
from .survey_grid import Points, SurveyGrid

_CELL_FIELDS = (
    "detection_rate",
    "level_db",
    "trend_db",
    "weight_sum",  # the detection rate under the kriging weights of the level
    "neighbor_rate",  # the same under those of the rate, which are smoother
    "residual_sum",  # of the neighbors' levels around the trend, weighted like `neighbor_rate`
    "square_sum",  # of the same residuals
    "nearest_rate",  # of the nearest place; filled by the embedding
    "nearest_level_db",
)
CELL = np.dtype([(name, *VECTOR_FIELD) for name in _CELL_FIELDS])
"""One anchor at the points of a tile. Levels are dB above the noise floor."""

MIN_LEVEL_ABOVE_FLOOR_DB = -5.0
"""Lower levels differ only by noise."""

_NEIGHBOR_COUNT = 24
_SHOT_NUGGET_FRACTION = 0.5  # added to the nugget by a single shot, and divided by the shot count
_RATE_NUGGET_FACTOR = 10.0  # an anchor's detection is this much noisier than its level
_PROTOTYPE_WEIGHT = 0.21  # of a place's unsmoothed prototype, which has detail that its neighbors cannot predict
_MIN_LEVEL_RATE = 0.02  # a detection rate below this is too low to determine a level
_HALF_LEVEL_RATE = 0.062  # the detection rate at which the expected level is halved
_MAX_OVERSHOOT_DB = 5.0  # above an anchor's highest surveyed level
_TREND_RATE_WEIGHT = 0.25  # makes the detection rate decay smoothly around the places that detected an anchor
_TREND_MIDPOINT_DB = 20.0  # the level at which the trend's detection rate is half of its maximum
_TREND_SCALE_DB = 6.0
_MAX_TREND_DEFICIT_DB = 120.0  # below `_TREND_MIDPOINT_DB`, which keeps the detection rate above 0

_POSITIONS = np.dtype([(name, *VECTOR_FIELD) for name in ("x", "y", "floor", "is_place")])


class RadioMap(NamedTuple):
    """Both fields are [points, anchors], as in `Fingerprints`."""

    detection_rate: NDArray[np.floating]
    level_above_floor_db: NDArray[np.floating]

    def compute_expected_levels(self) -> NDArray[np.floating]:
        return compute_expected_level.py_func(self.level_above_floor_db, self.detection_rate)  # pyright: ignore[reportFunctionMemberAccess]


class SparseReadings(NamedTuple):
    """The nonzero entries of `Fingerprints` in CSR layout. Place i has those from `start[i]` to `start[i + 1]`."""

    start: NDArray[np.int64]
    column: NDArray[np.uint64]
    detection_rate: NDArray[np.float32]
    level_db: NDArray[np.float32]

    @classmethod
    def from_fingerprints(cls, fingerprints: Fingerprints) -> Self:
        rows, columns = np.divmod(np.flatnonzero(fingerprints.detection_rate > 0), len(fingerprints.anchors))
        return cls(
            start=rows.searchsorted(np.arange(len(fingerprints.detection_rate) + 1)),
            column=columns.astype(np.uint64),
            detection_rate=fingerprints.detection_rate[rows, columns].astype(np.float32),
            level_db=fingerprints.level_above_floor_db[rows, columns].astype(np.float32),
        )


class KrigingQuery(NamedTuple):
    """Points, padded to whole tiles, with their kriging weights."""

    positions: Records
    """[tiles] of `_POSITIONS`"""
    neighbors: NDArray[np.int64]
    """[points, neighbors] place indices."""
    level_weights: NDArray[np.float64]
    rate_weights: NDArray[np.float64]
    place_rows: NDArray[np.int64]
    """[points] the index of the place that a point coincides with, or -1."""


class RadioMapModel(NamedTuple):
    readings: SparseReadings
    residuals: SparseReadings
    """The readings, with the trend subtracted from their levels."""
    path_loss_models: Records
    max_level_db: NDArray[np.float32]
    """[anchors]"""
    trend_rate_scale: NDArray[np.float32]
    """[anchors] makes the trend's detection rates at the places sum to the measured ones."""

    @classmethod
    def from_fingerprints(cls, grid: SurveyGrid, fingerprints: Fingerprints) -> Self:
        """Fit the model to `fingerprints`, which has the places of `grid`."""
        readings, anchor_count = SparseReadings.from_fingerprints(fingerprints), len(fingerprints.anchors)
        points = grid.points.repeat(np.diff(readings.start), axis=0)
        models = fit_path_loss_models(
            points, readings.column.astype(np.int64), *readings[2:], anchor_count, grid.origin
        )
        residuals, rate_sum = readings._replace(level_db=readings.level_db.copy()), np.zeros(anchor_count, np.float32)
        positions = _create_positions(grid, grid.points, np.arange(len(grid.points)))
        _subtract_trend(models, positions, residuals, np.empty(anchor_count, CELL), rate_sum)
        max_level_db = (fingerprints.level_above_floor_db.max(0) + _MAX_OVERSHOOT_DB).astype(np.float32)
        return cls(readings, residuals, models, max_level_db, fingerprints.detection_rate.sum(0, np.float32) / rate_sum)


def create_query(
    grid: SurveyGrid,
    shot_counts: NDArray,
    points: Points,
    nugget_meters: float,
    place_rows: NDArray | None = None,
    skipped_count: int = 0,
) -> KrigingQuery:
    """`shot_counts` is [places of `grid`]. Each of `points` ignores its `skipped_count` nearest places."""
    neighbors = np.ascontiguousarray(grid.query_nearest(points, _NEIGHBOR_COUNT + skipped_count)[1][:, skipped_count:])
    nuggets = nugget_meters * (1 + _SHOT_NUGGET_FRACTION / shot_counts)
    level_weights, rate_weights = compute_kriging_weights(
        grid.points, points, neighbors, np.array([nuggets, _RATE_NUGGET_FACTOR * nuggets], np.float64)
    )
    rate_weights = rate_weights.clip(0) / rate_weights.clip(0).sum(1, keepdims=True)
    place_rows = np.full(len(points), -1) if place_rows is None else place_rows
    return KrigingQuery(_create_positions(grid, points, place_rows), neighbors, level_weights, rate_weights, place_rows)


def extrapolate_radio_map(
    grid: SurveyGrid, fingerprints: Fingerprints, points: Points, nugget_meters: float
) -> RadioMap:
    """Return the radio map at `points` from the path loss trend and kriging."""
    radio_map = RadioMap(*np.empty((2, len(points), len(fingerprints.anchors)), np.float32))
    query = create_query(grid, fingerprints.shot_counts, points, nugget_meters)
    _predict_tables(
        RadioMapModel.from_fingerprints(grid, fingerprints),
        query,
        np.empty(len(fingerprints.anchors), CELL),
        *radio_map,
    )
    return radio_map


def interpolate_radio_map(
    grid: SurveyGrid, fingerprints: Fingerprints, points: Points, nugget_meters: float, skipped_count: int = 0
) -> RadioMap:
    """Return the radio map at `points` from kriging alone, without each point's `skipped_count` nearest places."""
    rates, levels = np.empty((2, len(points), len(fingerprints.anchors)), np.float32)
    query = create_query(grid, fingerprints.shot_counts, points, nugget_meters, skipped_count=skipped_count)
    _krige_tables(
        SparseReadings.from_fingerprints(fingerprints), query, np.empty(len(fingerprints.anchors), CELL), rates, levels
    )
    return RadioMap(
        rates, levels.clip(MIN_LEVEL_ABOVE_FLOOR_DB, fingerprints.level_above_floor_db.max(0) + _MAX_OVERSHOOT_DB)
    )


def predict_leave_one_out(grid: SurveyGrid, fingerprints: Fingerprints, nugget_meters: float) -> RadioMap:
    """Return the radio map at each place of `grid`, kriged from the other places."""
    return interpolate_radio_map(grid, fingerprints, grid.points, nugget_meters, skipped_count=1)


def _create_positions(grid: SurveyGrid, points: Points, place_rows: NDArray) -> Records:
    columns = np.column_stack([points[:, :2] - grid.origin, points[:, 2:].argmax(1), place_rows >= 0])
    padded_columns = np.pad(columns, ((0, -len(points) % VECTOR_WIDTH), (0, 0))).reshape(
        -1, VECTOR_WIDTH, columns.shape[1]
    )
    return np.ascontiguousarray(padded_columns.transpose(0, 2, 1), np.float32).ravel().view(_POSITIONS)


@njit_no_alloc
def compute_expected_level(level_db: Float32x16, detection_rate: Float32x16) -> Float32x16:
    """Shrink `level_db` towards 0: an anchor with a low `detection_rate` is mostly below the noise floor."""
    return level_db * detection_rate * (1 + _HALF_LEVEL_RATE) / (detection_rate + _HALF_LEVEL_RATE)


@njit_no_alloc
def predict_tile(model: RadioMapModel, query: KrigingQuery, tile: int, cells: Records) -> None:
    """Fill `cells`, [anchors] of `CELL`, for one `tile` of `query`."""
    _krige_tile(model.residuals, query, tile, cells)
    position, readings = query.positions[tile], model.readings
    x, y, floor = load_vector(position.x), load_vector(position.y), load_vector(position.floor)
    smoothed_weight = 1 - _PROTOTYPE_WEIGHT * load_vector(position.is_place)
    for anchor, cell in enumerate(cells):
        trend = predict_trend(model.path_loss_models[anchor], x, y, floor)
        trend_rate = vector_min(_compute_trend_rate(trend) * model.trend_rate_scale[anchor], 1)
        rate, level_db = load_vector(cell.detection_rate), trend + load_vector(cell.level_db)
        store_vector(cell.trend_db, trend)
        store_vector(cell.neighbor_rate, rate)
        store_vector(cell.detection_rate, smoothed_weight * (rate + _TREND_RATE_WEIGHT * (trend_rate - rate)))
        store_vector(
            cell.level_db, vector_min(vector_max(level_db, MIN_LEVEL_ABOVE_FLOOR_DB), model.max_level_db[anchor])
        )
    for lane, row in enumerate(query.place_rows[tile * VECTOR_WIDTH : (tile + 1) * VECTOR_WIDTH]):
        if row >= 0:
            for entry in range(readings.start[row], readings.start[row + 1]):
                cell, weight = cells[readings.column[entry]], _PROTOTYPE_WEIGHT * readings.detection_rate[entry]
                cell.detection_rate[lane] += weight
                cell.level_db[lane] += weight * (readings.level_db[entry] - cell.level_db[lane])


@njit_no_alloc
def clear_cells(cells: Records) -> None:
    cells.view(np.uint8).fill(0)


@njit_no_alloc
def _krige_tile(readings: SparseReadings, query: KrigingQuery, tile: int, cells: Records) -> None:
    """Fill `cells` with the kriged `readings`. A neighbor's level is also weighted by its detection rate."""
    clear_cells(cells)
    for point in range(tile * VECTOR_WIDTH, min((tile + 1) * VECTOR_WIDTH, len(query.neighbors))):
        lane = np.uint64(point % VECTOR_WIDTH)
        for rank, row in enumerate(query.neighbors[point]):
            level_weight = np.float32(query.level_weights[point, rank])
            rate_weight = np.float32(query.rate_weights[point, rank])
            for entry in range(readings.start[row], readings.start[row + 1]):
                cell, rate = cells[readings.column[entry]], readings.detection_rate[entry]
                level_db = readings.level_db[entry]
                cell.detection_rate[lane] += rate_weight * rate
                cell.residual_sum[lane] += rate_weight * rate * level_db
                cell.square_sum[lane] += rate_weight * rate * level_db * level_db
                cell.weight_sum[lane] += level_weight * rate
                cell.level_db[lane] += level_weight * rate * level_db
    for cell in cells:
        normalizer = vector_max(load_vector(cell.weight_sum), 0) + _MIN_LEVEL_RATE
        store_vector(cell.level_db, load_vector(cell.level_db) * (1 + _MIN_LEVEL_RATE) / normalizer)


@njit_no_alloc
def _compute_trend_rate(trend: Float32x16) -> Float32x16:
    """Return the unscaled detection rate, a logistic function of `trend` in dB."""
    logit = vector_max(trend - _TREND_MIDPOINT_DB, -_MAX_TREND_DEFICIT_DB) / _TREND_SCALE_DB
    odds = vector_exp(vector_min(logit, 0 - logit))
    return vector_max(odds, logit > 0) / (1 + odds)


@njit_no_alloc
def _subtract_trend(
    path_loss_models: Records, positions: Records, readings: SparseReadings, cells: Records, rate_sum: NDArray
) -> None:
    """Subtract the trend at `positions`, the places, from `readings`, and add its detection rates to `rate_sum`."""
    for tile, position in enumerate(positions):
        for anchor, model in enumerate(path_loss_models):
            trend = predict_trend(model, load_vector(position.x), load_vector(position.y), load_vector(position.floor))
            store_vector(cells[anchor].level_db, trend)
            rate_sum[anchor] += reduce_sum(_compute_trend_rate(trend) * load_vector(position.is_place))
        for row in range(tile * VECTOR_WIDTH, min((tile + 1) * VECTOR_WIDTH, len(readings.start) - 1)):
            for entry in range(readings.start[row], readings.start[row + 1]):
                readings.level_db[entry] -= cells[readings.column[entry]].level_db[row % VECTOR_WIDTH]


@njit_no_alloc
def _predict_tables(model: RadioMapModel, query: KrigingQuery, cells: Records, rates: NDArray, levels: NDArray) -> None:
    for tile in range(len(query.positions)):
        predict_tile(model, query, tile, cells)
        _copy_cells(cells, tile, rates, levels)


@njit_no_alloc
def _krige_tables(
    readings: SparseReadings, query: KrigingQuery, cells: Records, rates: NDArray, levels: NDArray
) -> None:
    for tile in range(len(query.positions)):
        _krige_tile(readings, query, tile, cells)
        _copy_cells(cells, tile, rates, levels)


@njit_no_alloc
def _copy_cells(cells: Records, tile: int, rates: NDArray, levels: NDArray) -> None:
    for point in range(tile * VECTOR_WIDTH, min((tile + 1) * VECTOR_WIDTH, len(rates))):
        for anchor, cell in enumerate(cells):
            rates[point, anchor] = cell.detection_rate[point % VECTOR_WIDTH]
            levels[point, anchor] = cell.level_db[point % VECTOR_WIDTH]
