"""Predict the old survey's radio map at the places of fresh shots, with error variances and scanner offsets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..encoders.auto.anchor_weights import DEFAULT_NUGGET_METERS
from ..encoders.auto.fingerprints import Fingerprints
from ..encoders.auto.radio_map import RadioMap, interpolate_radio_map
from ..encoders.auto.survey_grid import SurveyGrid
from .neighbors import MAX_NEIGHBOR_METERS

POINT_DEVIATION_DB, ROOM_DEVIATION_DB = 4.0, 6.0
"""Standard deviation of a level between two visits without a change, at a label with and without coordinates."""

_DEVIATION_DB_PER_METER = 0.7  # of distance to the nearest old place
_OWN_SHOTS_FRACTION = 0.5  # weight of a label's own old shots; kriging has the remainder
_HALF_WEIGHT_GRID_STEPS = 2.9  # distance to the nearest old place at which a prediction has half the weight
_CORRELATION_METERS = 3.0
_ENCLOSURE_NEIGHBOR_COUNT = 6
_MAX_ECCENTRICITY = 0.4  # the distance to the neighbors' centroid, divided by the mean distance to them
_PRIOR_OFFSET_READINGS = 3.0  # pseudo-count of readings with a scanner offset of 0
_MIN_OFFSET_DB = 2.0
_MIN_STABLE_RATE = 0.5
_OUTLIER_SIGMAS = 1.6  # median absolute error at which a place has half the weight
_MIN_OUTLIER_ANCHORS = 3


class Prediction(NamedTuple):
    radio_map: RadioMap
    """[fresh places, anchors]"""
    deviation_db: NDArray[np.floating]
    """[fresh places] standard deviation of a predicted level's error."""
    weight: NDArray[np.floating]
    """[fresh places] 0 far from the old survey, and below 1 for adjacent places, whose errors are correlated."""
    is_revisit: NDArray[np.bool_]
    """[fresh places] true if the label has old shots."""
    is_interpolated: NDArray[np.bool_]
    """[fresh places] true if old shots are at or around the label. An extrapolated level is biased."""


def predict_radio_map(grid: SurveyGrid, old: Fingerprints, rows: NDArray[np.int64]) -> Prediction:
    """Predict the radio map at the places with the indices `rows`, from their own old shots and by kriging.

    `old` has a row for every place of `grid`'s site, with a shot count of 0 where the place has no shots yet.
    """
    is_revisit = old.shot_counts[rows] > 0
    radio_map = RadioMap(old.detection_rate[rows], old.level_above_floor_db[rows])
    weight = is_revisit.astype(np.float32)
    deviation_db, is_interpolated = np.full(len(rows), ROOM_DEVIATION_DB, np.float32), is_revisit.copy()
    has_coordinates = grid.has_coordinates(rows)
    old_grid, fresh_grid = grid.select_places(old.shot_counts > 0), grid.select_places(rows)
    if len(old_grid.place_indices) and len(fresh_grid.place_indices):
        points = fresh_grid.points
        kriged_map = interpolate_radio_map(
            old_grid, old.select_places(old_grid.place_indices), points, DEFAULT_NUGGET_METERS
        )
        own_fraction = _OWN_SHOTS_FRACTION * is_revisit[has_coordinates, None].astype(np.float32)
        own_rate = own_fraction * radio_map.detection_rate[has_coordinates]
        kriged_rate = (1 - own_fraction) * kriged_map.detection_rate
        radio_map.detection_rate[has_coordinates] = own_rate + kriged_rate
        level_sum = (
            own_rate * radio_map.level_above_floor_db[has_coordinates] + kriged_rate * kriged_map.level_above_floor_db
        )
        radio_map.level_above_floor_db[has_coordinates] = level_sum / radio_map.detection_rate[has_coordinates].clip(
            1e-6
        )

        meters, nearest_indices = old_grid.query_nearest(points, _ENCLOSURE_NEIGHBOR_COUNT)
        deviation_db[has_coordinates] = POINT_DEVIATION_DB + _DEVIATION_DB_PER_METER * meters[:, 0]
        distance_weight = (meters[:, 0] <= MAX_NEIGHBOR_METERS) / (
            1 + (meters[:, 0] / (_HALF_WEIGHT_GRID_STEPS * old_grid.step_meters)) ** 6
        )
        weight[has_coordinates] = distance_weight / np.sqrt(fresh_grid.count_neighbors(_CORRELATION_METERS))
        eccentricity = np.linalg.norm(old_grid.points[nearest_indices].mean(1) - points, axis=1)
        is_interpolated[has_coordinates] |= (eccentricity <= _MAX_ECCENTRICITY * meters.mean(1)) & (
            distance_weight > 0.5
        )
    radio_map.detection_rate[weight == 0] = 0
    return Prediction(radio_map, deviation_db, weight, is_revisit, is_interpolated)


def discount_outliers(prediction: Prediction, fresh: Fingerprints, is_mapped: NDArray[np.bool_]) -> Prediction:
    """Downweight the places of `fresh` where most anchors disagree with `prediction`: these are mislabeled."""
    is_shared = (fresh.detection_rate > _MIN_STABLE_RATE) & is_mapped
    errors_db = np.ma.masked_array(
        fresh.level_above_floor_db - prediction.radio_map.compute_expected_levels(), ~is_shared
    )
    deviations = (
        np.ma.median(abs(errors_db - np.ma.median(errors_db, axis=1)[:, None]), axis=1) / prediction.deviation_db
    )
    deviations = np.ma.filled(deviations, 0) * (is_shared.sum(1) >= _MIN_OUTLIER_ANCHORS)
    inlier_weight = 1 / (1 + (deviations / _OUTLIER_SIGMAS) ** 8)
    return prediction._replace(
        weight=prediction.weight * inlier_weight, is_interpolated=prediction.is_interpolated & (inlier_weight > 0.5)
    )


def estimate_scanner_offsets(fresh: Fingerprints, prediction: Prediction) -> tuple[NDArray, NDArray]:
    """Return the level offset of `fresh` from `prediction` in dB: a common scalar, and [fresh places] residuals."""
    is_shared = (fresh.detection_rate > _MIN_STABLE_RATE) & (prediction.radio_map.detection_rate > _MIN_STABLE_RATE)
    errors_db = np.ma.masked_array(fresh.level_above_floor_db - prediction.radio_map.level_above_floor_db, ~is_shared)
    common_db = _compute_shrunk_median(errors_db[prediction.is_interpolated].ravel())
    common_db *= abs(common_db) > _MIN_OFFSET_DB
    return common_db, _compute_shrunk_median(errors_db - common_db)


def _compute_shrunk_median(values: np.ma.MaskedArray) -> NDArray[np.float32]:
    """Return the median of `values` along the last axis, shrunk towards 0 if few of them are unmasked."""
    value_count = values.count(-1)
    median = np.ma.filled(np.ma.median(values, axis=-1), 0) if values.size else 0
    return np.asarray(median * value_count / (value_count + _PRIOR_OFFSET_READINGS), np.float32)
