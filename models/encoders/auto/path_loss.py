"""The log-distance path loss model of each anchor, fitted together with the anchor's position.

    level = power - slope·ln(distance) - loss·[on another floor]

It is the trend of the radio map. Interpolation alone flattens the peak below an anchor, where there are few places.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Records, njit_cached, njit_no_alloc
from .simd import Float32x16, vector_log
from .survey_grid import Points

_HEIGHT_METERS = 3.1  # of an anchor above the device
_PRIOR_SLOPE_DB = 10.0  # a path loss exponent of 2.3
_SLOPE_STD_DB = 3.0
_PRIOR_FLOOR_LOSS_DB = 8.0
_FLOOR_LOSS_STD_DB = 6.0
_NOISE_STD_DB = 5.0  # of a level around the model
_POSITION_STD_METERS = 10.0  # of an anchor's position around the initial estimate
_CENTROID_DECAY_DB = 3.0  # a place this far below the maximum level has the weight 1/e in the initial estimate
_SEARCH_STEPS_METERS = (3.0, 0.75)  # the spacing of the 9 × 9 candidate positions in each round of the grid search

_PATH_LOSS_MODEL = np.dtype([(name, "f4") for name in ("x", "y", "floor", "power", "slope", "loss")])


def fit_path_loss_models(
    points: Points, columns: NDArray, detection_rate: NDArray, level_db: NDArray, anchor_count: int, origin: NDArray
) -> Records:
    """Return each anchor's path loss model, with its position relative to `origin`.

    Each reading has a position in `points`, its anchor's index in `columns`, a `detection_rate` and a `level_db`.
    """
    order = columns.argsort(kind="stable")
    readings = np.column_stack([points[:, :2], points[:, 2:].argmax(1), detection_rate, level_db])[order]
    offsets = columns[order].searchsorted(np.arange(anchor_count + 1)).tolist()
    models = np.array([_fit_anchor_model(readings[start:end].tobytes()) for start, end in pairwise(offsets)])
    models[:, :2] -= origin
    return models.astype(np.float32).view(_PATH_LOSS_MODEL).ravel()


@njit_no_alloc
def predict_trend(model: np.record, x: Float32x16, y: Float32x16, floor: Float32x16) -> Float32x16:
    """Return the level in dB above the noise floor that one anchor's `model` predicts at these positions."""
    dx, dy = x - model.x, y - model.y
    return (
        model.power
        - model.slope / 2 * vector_log(dx * dx + dy * dy + _HEIGHT_METERS**2)
        - model.loss * (1 - (floor == model.floor))
    )


@lru_cache(maxsize=4096)  # a new shot changes the readings of few anchors
def _fit_anchor_model(readings: bytes) -> tuple[float, ...]:
    """Return the fields of `_PATH_LOSS_MODEL`. `readings` is [n, 5] float64: x, y, floor, detection rate, level."""
    table = np.frombuffer(readings).reshape(-1, 5)
    if not len(table):
        return (0.0,) * 6
    return _search_anchor_position(
        table[:, :2].copy(), table[:, 2].astype(np.int64), table[:, 3].copy(), table[:, 4].copy()
    )


@njit_cached(nogil=True, error_model="numpy")
def _search_anchor_position(xy: NDArray, floors: NDArray, weight: NDArray, level_db: NDArray) -> tuple[float, ...]:
    """Search a grid around the level-weighted centroid for the anchor position with the lowest regression cost."""
    centroid_weight = weight * np.exp((level_db - level_db.max()) / _CENTROID_DECAY_DB)
    floor = int(np.bincount(floors, centroid_weight).argmax())
    centroid_weight *= floors == floor
    x0 = (xy[:, 0] * centroid_weight).sum() / centroid_weight.sum()
    y0 = (xy[:, 1] * centroid_weight).sum() / centroid_weight.sum()
    min_cost, model = np.inf, (x0, y0, 0.0, 0.0, 0.0, 0.0)
    for step in _SEARCH_STEPS_METERS:
        cx, cy = model[:2]
        for x in cx + step * np.arange(-4, 5):
            for y in cy + step * np.arange(-4, 5):
                cost, power, slope, loss = _fit_ridge_regression(xy, floors, weight, level_db, x, y, floor)
                cost += ((x - x0) ** 2 + (y - y0) ** 2) * (_NOISE_STD_DB / _POSITION_STD_METERS) ** 2
                if cost < min_cost:
                    min_cost, model = cost, (x, y, float(floor), power, slope, loss)
    return model


@njit_cached(fastmath=True, error_model="numpy")
def _fit_ridge_regression(
    xy: NDArray, floors: NDArray, weight: NDArray, level_db: NDArray, x: float, y: float, floor: int
) -> tuple[float, float, float, float]:
    """Return cost, power, slope and loss for an anchor at (`x`, `y`, `floor`), by weighted ridge regression.

    The residual of the prior model (r) is regressed on ln(distance) (d) and the indicator of another floor (f).
    """
    n = sd = sf = sr = dd = df = dr = fr = rr = 0.0
    for i, w in enumerate(weight):
        d, f = np.log((xy[i, 0] - x) ** 2 + (xy[i, 1] - y) ** 2 + _HEIGHT_METERS**2) / 2, floors[i] != floor
        r = level_db[i] + _PRIOR_SLOPE_DB * d + _PRIOR_FLOOR_LOSS_DB * f
        n, sd, sf, sr = n + w, sd + w * d, sf + w * f, sr + w * r
        dd, df, dr, fr, rr = dd + w * d * d, df + w * d * f, dr + w * d * r, fr + w * f * r, rr + w * r * r
    dd = dd - sd * sd / n + (_NOISE_STD_DB / _SLOPE_STD_DB) ** 2
    ff = sf - sf * sf / n + (_NOISE_STD_DB / _FLOOR_LOSS_STD_DB) ** 2
    df, dr, fr, rr = df - sd * sf / n, dr - sd * sr / n, fr - sf * sr / n, rr - sr * sr / n
    slope_decrease, loss_decrease = (dr * ff - fr * df) / (dd * ff - df**2), (fr * dd - dr * df) / (dd * ff - df**2)
    power = (sr - slope_decrease * sd - loss_decrease * sf) / n
    return (
        rr - slope_decrease * dr - loss_decrease * fr,
        power,
        _PRIOR_SLOPE_DB - slope_decrease,
        _PRIOR_FLOOR_LOSS_DB - loss_decrease,
    )
