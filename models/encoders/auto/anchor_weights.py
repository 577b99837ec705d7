"""The learned parameters of `auto`: the weight, detection reliability and noise of each anchor, and the nugget.

Training predicts every place from the others (leave-one-out cross-validation), and analyzes the residuals.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.protocols import Arrays, Place
from .fingerprints import RELIABLE_WEIGHT, Fingerprints, split_by_scanner
from .radio_map import RadioMap, predict_leave_one_out
from .site_settings import SiteSettings
from .survey_grid import SurveyGrid

MIN_TRAINING_PLACES = 12
"""The minimum number of places with coordinates."""
DEFAULT_NUGGET_METERS = 3.5

_NUGGET_CANDIDATES = 2.0 ** np.arange(-2, 5)
_REDUNDANCY_EXPONENT = 0.47  # m anchors with identical residuals, such as the networks of one radio, weigh m^-this
_DEFAULT_RELIABILITY = 0.7
_MIN_RELIABILITY = 0.16
_DEFAULT_NOISE_DB = 4.5
_PRIOR_PLACE_COUNT = 10.0  # the site's noise is the prior for an anchor's, with the weight of this many places
# Shrinkage: the ratio of each estimate to its default is raised to this power.
_NUGGET_EXPONENT = 0.33
_SITE_NOISE_EXPONENT = 0.65
_ANCHOR_NOISE_EXPONENT = 0.29  # the default is the site's noise


class AnchorWeights(NamedTuple):
    """Each field is [anchors]. The field order is that of the stored array `traits`."""

    weight: NDArray[np.floating]
    """Below 1 if the anchor is redundant with others."""
    detection_reliability: NDArray[np.floating]
    """How well the position predicts whether the anchor is detected, from 0 to about 1."""
    noise_scale: NDArray[np.floating]
    """The standard deviation of the anchor's level, relative to the default."""


class AutoWeights(NamedTuple):
    anchors: NDArray[np.int64]
    """The ids of the anchors in the training data, ascending."""
    anchor_weights: AnchorWeights
    nugget_meters: float
    settings: SiteSettings

    @classmethod
    def from_arrays(cls, weights: Arrays) -> Self:
        """Validate the stored `weights`. If there are none, all anchors have the defaults."""
        settings = (
            SiteSettings(*weights["settings"].astype(float).tolist()) if "settings" in weights else SiteSettings()
        )
        if not all(1e-6 < value < 1e6 for value in settings):
            raise ValueError("the settings of auto have out-of-range values")
        if not weights.keys() & {"anchors", "traits", "nugget"}:
            defaults = AnchorWeights(*np.array([[1], [_DEFAULT_RELIABILITY], [1]], np.float32))
            return cls(np.zeros(1, np.int64), defaults, DEFAULT_NUGGET_METERS, settings)
        anchors, table, nugget = weights["anchors"], weights["traits"], weights["nugget"].item()
        values = np.append(table, nugget)
        if table.shape != (3, *anchors.shape) or not anchors.size or not ((values > 1e-6) & (values < 1e6)).all():
            raise ValueError("the weights of auto have an invalid shape or out-of-range values")
        return cls(anchors, AnchorWeights(*table.astype(np.float32)), nugget, settings)

    def get_anchor_weights(self, anchors: NDArray[np.int64]) -> AnchorWeights:
        """Return the weights of `anchors`. An anchor that was not in the training data gets the medians."""
        indices = np.searchsorted(self.anchors, anchors).clip(max=len(self.anchors) - 1)
        return AnchorWeights(
            *(np.where(self.anchors[indices] == anchors, row[indices], np.median(row)) for row in self.anchor_weights)
        )


def learn_weights(prototypes: Mapping[Place, Arrays]) -> Arrays:
    """Return the arrays of `AutoWeights`, or none if no scanner type has enough places with coordinates."""
    if len(places := list(prototypes)) < MIN_TRAINING_PLACES:
        return {}
    results = [
        weights
        for rows, fingerprints in split_by_scanner(prototypes.values())
        if (weights := _learn_scanner_weights([places[row] for row in rows], fingerprints))
    ]
    if not results:
        return {}
    anchors, table, nuggets = (np.hstack([weights[name] for weights in results]) for name in results[0])
    order = anchors.argsort()
    return {"anchors": anchors[order], "traits": table[:, order], "nugget": nuggets.mean(keepdims=True)}


def _learn_scanner_weights(places: Sequence[Place], fingerprints: Fingerprints) -> Arrays:
    grid = SurveyGrid(places)
    if len(grid.place_indices) < MIN_TRAINING_PLACES or fingerprints.weight.max() < RELIABLE_WEIGHT:
        return {}
    fingerprints = fingerprints.select_places(grid.place_indices).select_anchors(
        np.flatnonzero((fingerprints.weight >= RELIABLE_WEIGHT) | fingerprints.retired)
    )
    best_nugget = min(
        _NUGGET_CANDIDATES,
        key=lambda nugget: _compute_squared_errors(
            fingerprints, predict_leave_one_out(grid, fingerprints, nugget)
        ).sum(),
    )
    nugget = DEFAULT_NUGGET_METERS * (best_nugget / 2) ** _NUGGET_EXPONENT
    prediction = predict_leave_one_out(grid, fingerprints, nugget)
    residuals = _standardize_columns(
        fingerprints.detection_rate * fingerprints.level_above_floor_db
        - prediction.detection_rate * prediction.level_above_floor_db
    )
    redundancy = ((residuals.T @ residuals).clip(0) ** 3 @ (fingerprints.weight * ~fingerprints.retired)).clip(1)
    rate_products = _standardize_columns(fingerprints.detection_rate) * _standardize_columns(prediction.detection_rate)
    anchor_weights = AnchorWeights(
        weight=redundancy**-_REDUNDANCY_EXPONENT,
        detection_reliability=np.hypot(rate_products.sum(0).clip(0), _MIN_RELIABILITY),
        noise_scale=_estimate_noise_scale(fingerprints, prediction),
    )
    return {
        "anchors": fingerprints.anchors,
        "traits": np.array(anchor_weights, np.float32),
        "nugget": np.array([nugget]),
    }


def _estimate_noise_scale(fingerprints: Fingerprints, prediction: RadioMap) -> NDArray[np.floating]:
    squared_errors = _compute_squared_errors(fingerprints, prediction).sum(0)
    detection_counts = fingerprints.detection_rate.sum(0)
    site_variance = max(squared_errors.sum() / detection_counts.sum(), 1.0)
    anchor_variance = (squared_errors + _PRIOR_PLACE_COUNT * site_variance) / (detection_counts + _PRIOR_PLACE_COUNT)
    return np.sqrt(
        (site_variance / _DEFAULT_NOISE_DB**2) ** _SITE_NOISE_EXPONENT
        * (anchor_variance / site_variance) ** _ANCHOR_NOISE_EXPONENT
    )


def _compute_squared_errors(fingerprints: Fingerprints, prediction: RadioMap) -> NDArray[np.floating]:
    return fingerprints.detection_rate * (fingerprints.level_above_floor_db - prediction.compute_expected_levels()) ** 2


def _standardize_columns(columns: NDArray[np.floating]) -> NDArray[np.floating]:
    """Center and scale `columns`, so that the dot product of two is their correlation."""
    deviations = columns - columns.mean(0)
    return deviations / np.linalg.norm(deviations, axis=0).clip(1e-3)
