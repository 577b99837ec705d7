"""A site's settings from its held-out shots: the weights of the experts, and conformal calibration of uncertainty.

The radius and the novelty threshold are quantiles of the held-out scores. Those shots are not quite exchangeable with
live frames: they have the survey's device and day, but no taught neighbor as near.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.protocols import get_coordinates
from .cross_validation import Fold
from .site_matcher import SiteMatcher
from .site_settings import SiteSettings

_DEFAULT = SiteSettings()
_WEIGHT_CANDIDATES = [
    _DEFAULT._replace(map_weight=map_weight, embedding_weight=embedding_weight)
    for map_weight, embedding_weight in (_DEFAULT[:2], (0.9, 0.25), (0.4, 0.9), (0.45, 0.4), (0.9, 0.75))
]
_MIN_IMPROVEMENT = 0.04  # of the held-out error, for other weights than the default

_COVERAGE = 0.9
_RADIUS_EXPONENT = 0.65  # errors vary less than the posterior's spread does
_MIN_RADIUS_SCALE = 0.1

_NOVELTY_QUANTILE, _NOVELTY_MARGIN = 0.97, 1.1
_MAX_NOVELTY_THRESHOLD = 4.0

_TEMPERING_CANDIDATES = [_DEFAULT._replace(room_tempering=exponent) for exponent in np.geomspace(0.1, 1, 10).tolist()]


class Trial(NamedTuple):
    """The results for the n held-out shots of a fold. Each array is [candidate settings, n]."""

    is_rooms: bool
    estimates: NDArray[np.void]
    errors: NDArray[np.float64]
    """Meters, or NaN without coordinates."""
    is_correct: NDArray[np.bool_]
    """Whether the estimate has the shot's label."""


def run_trial(matcher: SiteMatcher, fold: Fold) -> Trial:
    is_rooms, (x, y) = fold.places[0].x is None, get_coordinates(fold.places).T
    candidates = _TEMPERING_CANDIDATES if is_rooms else _WEIGHT_CANDIDATES
    estimates = np.array([matcher.estimate_positions(fold.frames, {}, settings) for settings in candidates])
    index_by_place = {place: index for index, place in enumerate(fold.prototypes)}
    is_correct = estimates["place_index"] == [index_by_place.get(place, np.nan) for place in fold.places]
    return Trial(is_rooms, estimates, np.hypot(estimates["x"] - x, estimates["y"] - y), is_correct)


def is_non_inferior(trials: Sequence[Trial], reference_trials: Sequence[Trial]) -> bool:
    """Return whether the errors of `trials` exceed those of the same folds by less than one standard error."""
    differences = np.hstack([a.errors[0] - b.errors[0] for a, b in zip(trials, reference_trials, strict=True)])
    differences = differences[~np.isnan(differences)]
    return len(differences) > 1 and differences.mean() < differences.std(ddof=1) / np.sqrt(len(differences))


def calibrate_settings(trials: Sequence[Trial]) -> SiteSettings:
    settings = _DEFAULT
    if position_trials := [trial for trial in trials if not trial.is_rooms]:
        settings = _calibrate_positions(_join_trials(position_trials))
    if room_trials := [trial for trial in trials if trial.is_rooms]:
        settings = settings._replace(room_tempering=_calibrate_tempering(_join_trials(room_trials)))
    scores = np.hstack([trial.estimates["novelty"][0] for trial in trials])
    if len(scores := scores[np.isfinite(scores)]):
        threshold = _NOVELTY_MARGIN * np.quantile(scores, _NOVELTY_QUANTILE)
        settings = settings._replace(
            novelty_threshold=np.clip(threshold, _DEFAULT.novelty_threshold, _MAX_NOVELTY_THRESHOLD)
        )
    return settings


def _join_trials(trials: Sequence[Trial]) -> Trial:
    is_rooms, *arrays = zip(*trials, strict=True)
    return Trial(is_rooms[0], *map(np.hstack, arrays))


def _calibrate_positions(trial: Trial) -> SiteSettings:
    if not (is_valid := ~np.isnan(trial.errors).any(0)).any():
        return _DEFAULT
    mean_errors = trial.errors[:, is_valid].mean(1)
    mean_errors[0] *= 1 - _MIN_IMPROVEMENT
    best = int(mean_errors.argmin())
    scores = trial.errors[best, is_valid] / trial.estimates["radius"][best, is_valid] ** _RADIUS_EXPONENT
    scale = max(np.quantile(scores, _COVERAGE), _MIN_RADIUS_SCALE)
    return _WEIGHT_CANDIDATES[best]._replace(radius_scale=scale, radius_exponent=_RADIUS_EXPONENT)


def _calibrate_tempering(trial: Trial) -> float:
    """Return the exponent whose confidence has the lowest Brier score (temperature scaling)."""
    brier_scores = ((np.nan_to_num(trial.estimates["confidence"]) - trial.is_correct) ** 2).mean(1)
    return _TEMPERING_CANDIDATES[brier_scores.argmin()].room_tempering
