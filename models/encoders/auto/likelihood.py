"""The observation model of `auto`: the log likelihood of a frame at each grid point.

It has two terms. Detection: the frame's anchors are those that are usually detected at the point. Levels: they lie on
a line z = gain·m + offset through the point's levels m, where gain and offset belong to the device and are fitted by
ridge regression at each point. An undetected anchor affects only the detection term, so dead anchors do little harm.
"""

from typing import NamedTuple

import numpy as np

from ...core.jit import Records, njit_no_alloc
from .radio_map import MIN_LEVEL_ABOVE_FLOOR_DB
from .simd import (
    VECTOR_FIELD,
    Float32x16,
    broadcast_scalar,
    load_vector,
    reduce_min,
    store_vector,
    vector_max,
    vector_min,
)
from .tiled_map import AnchorIndex, DevicePrior, TileLayer, find_anchor_column

MAP_NOISE_DB = 5.2
"""The standard deviation of a level around the radio map."""

_NEGATIVE_RESIDUAL_WEIGHT = 0.52  # of a level below the map relative to one above it, as bodies only attenuate
_HUBER_THRESHOLD = 2.2  # standard deviations, beyond which the cost of a level grows linearly
_FADE_COMPENSATION = 0.4  # the fraction by which a level below its Kalman estimate is raised towards it
_ATYPICAL_OFFSET_STD_DB = 12.0
_ATYPICAL_DEVICE_COST = 2.1  # twice the log odds against an atypical device
_PSEUDO_DETECTION_COUNT = 1.9  # added to the detected anchors, so that missed anchors count in a sparse frame too
_DETECTION_WEIGHT = 0.78  # relative to the level term
_MISS_WEIGHT = 0.65  # of the expected detections relative to the actual ones
_EXPECTED_COST_PER_ANCHOR = 0.25
_LIKELIHOOD_WEIGHT = 1.2  # of a frame relative to the track's prior
# Anchors are correlated, so with n of them a weight is scaled by (n / reference count)^-exponent.
_REFERENCE_ANCHOR_COUNT = 9.0
_DETECTION_EXPONENT = 0.6
_LIKELIHOOD_EXPONENT = 0.27

MAPPED_READING = np.dtype(
    [
        ("column", "u8"),
        ("compensated_level", "f4"),  # dB above the noise floor, after `_FADE_COMPENSATION`
        ("precision", "f4"),
        ("weight", "f4"),
        ("level", "f4"),  # dB above the noise floor, as measured
        ("estimate", "f4"),  # the same after the Kalman filter
        ("variance", "f4"),  # of the estimate
        ("is_copy", "f4"),  # 1 if the reading may be cached
    ]
)
"""A reading whose anchor is in the radio map."""

CANDIDATE = np.dtype(
    [
        ("log_likelihood", *VECTOR_FIELD),
        ("residual_cost", *VECTOR_FIELD),  # the Huber cost of the levels
        ("detection_log_odds", *VECTOR_FIELD),  # summed over the detected anchors
        ("logit", *VECTOR_FIELD),  # of the embedding
        ("posterior", *VECTOR_FIELD),
        ("tile", "u8"),
    ]
)
"""The index of a tile, and one frame's scores at its grid points."""


class FrameStatistics(NamedTuple):
    """Sums over those readings of one frame whose anchors are in the radio map."""

    reading_count: int
    anchor_weight: float
    """The sum of the anchors' weights."""
    reliable_anchor_weight: float
    """The same, with each weight times its anchor's detection reliability."""
    precision: float
    mean_level_db: float
    """The precision-weighted mean level above the noise floor."""
    level_deviation_db: float
    """The standard deviation of the levels."""
    fresh_fraction: float
    """The fraction of all measured readings, mapped or not, that are not cached copies."""


@njit_no_alloc
def compute_frame_statistics(readings: Records, anchors: AnchorIndex, mapped_readings: Records) -> FrameStatistics:
    """Summarize one frame's `readings`, and fill the start of `mapped_readings`, an array of `MAPPED_READING`."""
    mapped_count = measured_count = fresh_count = 0
    weight_sum = reliable_weight_sum = precision_sum = weighted_level_sum = level_sum = square_sum = 0.0
    for reading in readings:
        if np.isnan(reading.level):
            continue
        measured_count, fresh_count = measured_count + 1, fresh_count + (not reading["copy"])
        column = find_anchor_column(reading.anchor, anchors)
        if column >= 0:
            weight, noise_scale = anchors.weights.weight[column], anchors.weights.noise_scale[column]
            level_dbm = reading.level + _FADE_COMPENSATION * max(reading.estimate - reading.level, 0)
            level_db = max(level_dbm - anchors.noise_floor_dbm, MIN_LEVEL_ABOVE_FLOOR_DB)
            entry, precision = mapped_readings[mapped_count], weight / (noise_scale * noise_scale)
            entry.column, entry.compensated_level, entry.precision, entry.weight = column, level_db, precision, weight
            entry.level, entry.variance = max(reading.level - anchors.noise_floor_dbm, 0), reading.variance
            entry.estimate = max(reading.estimate - anchors.noise_floor_dbm, 0)
            entry.is_copy = reading["copy"]
            mapped_count, weight_sum = mapped_count + 1, weight_sum + weight
            reliable_weight_sum += weight * anchors.weights.detection_reliability[column]
            precision_sum, weighted_level_sum = precision_sum + precision, weighted_level_sum + precision * level_db
            level_sum, square_sum = level_sum + level_db, square_sum + level_db**2
    return FrameStatistics(
        reading_count=mapped_count,
        anchor_weight=weight_sum,
        reliable_anchor_weight=reliable_weight_sum,
        precision=precision_sum,
        mean_level_db=weighted_level_sum / precision_sum,
        level_deviation_db=np.sqrt(max(square_sum / mapped_count - (level_sum / mapped_count) ** 2, 0)),
        fresh_fraction=fresh_count / max(measured_count, 1),
    )


@njit_no_alloc
def normalize_residual(statistics: FrameStatistics, residual_cost: float) -> float:
    """Return `residual_cost` divided by the cost expected for `statistics.precision`; about 1 for a typical frame."""
    return (residual_cost + 1) / (_EXPECTED_COST_PER_ANCHOR * statistics.precision + 1)


@njit_no_alloc
def compute_log_likelihoods(
    statistics: FrameStatistics, mapped_readings: Records, layer: TileLayer, candidates: Records
) -> float:
    """Fill the log likelihood of `candidates` and its two terms. Return their minimum residual cost."""
    min_cost = broadcast_scalar(np.inf)
    for candidate in candidates:
        cost, log_odds = _score_tile(
            statistics, mapped_readings, layer.anchor_maps[:, candidate.tile], layer.device_prior
        )
        cost *= load_vector(layer.tiles[candidate.tile].residual_scale)
        min_cost = vector_min(min_cost, cost)
        store_vector(candidate.residual_cost, cost)
        store_vector(candidate.detection_log_odds, log_odds)
    count_ratio = statistics.anchor_weight / _REFERENCE_ANCHOR_COUNT
    detection_weight = _DETECTION_WEIGHT * count_ratio**-_DETECTION_EXPONENT
    scale = (
        _LIKELIHOOD_WEIGHT * count_ratio**-_LIKELIHOOD_EXPONENT / normalize_residual(statistics, reduce_min(min_cost))
    )
    miss_weight = _MISS_WEIGHT * (statistics.reliable_anchor_weight + _PSEUDO_DETECTION_COUNT)
    for candidate in candidates:
        miss_cost = miss_weight * load_vector(layer.tiles[candidate.tile].log_detection_count)
        log_likelihood = scale * (
            detection_weight * (load_vector(candidate.detection_log_odds) - miss_cost)
            - load_vector(candidate.residual_cost)
        )
        store_vector(candidate.log_likelihood, log_likelihood)
    return reduce_min(min_cost)


@njit_no_alloc
def _score_tile(
    statistics: FrameStatistics, mapped_readings: Records, anchor_maps: Records, device: DevicePrior
) -> tuple[Float32x16, Float32x16]:
    """Return the residual cost and the detection log odds of one tile, from its `anchor_maps` [anchors]."""
    map_mean = square_sum = product_sum = log_odds = broadcast_scalar(0)
    frame_mean = np.float32(statistics.mean_level_db)
    for reading in mapped_readings:
        m = load_vector(anchor_maps[reading.column].level_db)
        weighted_m = reading.precision * m
        map_mean += weighted_m
        square_sum += weighted_m * m
        product_sum += weighted_m * (reading.compensated_level - frame_mean)
        log_odds += load_vector(anchor_maps[reading.column].log_odds)
    ridge, mean_variance = (MAP_NOISE_DB / device.gain_std) ** 2, MAP_NOISE_DB**2 / statistics.precision
    map_mean *= 1 / statistics.precision
    gain = (product_sum + ridge) / (square_sum - statistics.precision * map_mean * map_mean + ridge)
    squared_offset, gain_z_score = (frame_mean - map_mean) * (frame_mean - map_mean), (gain - 1) / device.gain_std
    offset_cost = vector_min(
        squared_offset * (1 / (device.offset_std_db**2 + mean_variance)),
        _ATYPICAL_DEVICE_COST + squared_offset * (1 / (_ATYPICAL_OFFSET_STD_DB**2 + mean_variance)),
    )
    cost, offset = (offset_cost + gain_z_score * gain_z_score) / 2, frame_mean - gain * map_mean
    for reading in mapped_readings:
        m = load_vector(anchor_maps[reading.column].level_db)
        residual = (reading.compensated_level - offset - gain * m) / MAP_NOISE_DB
        residual = vector_max(residual, residual * -_NEGATIVE_RESIDUAL_WEIGHT)
        clipped_residual = vector_min(residual, _HUBER_THRESHOLD)
        cost += reading.precision * clipped_residual * (residual - clipped_residual / 2)
    return cost, log_odds
