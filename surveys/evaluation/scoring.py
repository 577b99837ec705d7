"""Accuracy metrics of a model and the weighted kNN baseline: errors, learning curve, and confusions.

The field names of these pydantic models are the keys of `report.json`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import product
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ...models.calibration.survey import Survey
from ...models.core.protocols import Encoder, Place, ProgressCallback, get_coordinates
from ...models.encoders.knn import KnnEncoder
from ...schemas.frames import Shot
from .cross_validation import Fold, SplitMethod, split_folds
from .trials import TrialResult, run_trials, select_training_places

_SHOT_COUNTS = (1, 3, 10, 30, 100)
_MAX_LISTED_COUNT = 10


class Scores(BaseModel):
    """Errors and radii are in metres; the other metrics are fractions. A metric that does not apply is None."""

    mean: float | None
    median: float | None
    p90: float | None
    floor_hit: float | None
    label_hit: float | None
    zone_hit: float | None
    in_radius: float | None
    mean_radius: float | None
    unknown: float | None
    percentiles: list[float]
    """Percentiles 0 to 100 of the error, which define its CDF."""


class LearningCurvePoint(BaseModel):
    shots: int
    """The maximum number of training shots per label."""
    model: Scores
    knn: Scores


class PlaceScore(BaseModel):
    """Metrics of the test scans at a surveyed place, or nearest to it."""

    label: str
    floor: str | None
    x: float | None
    y: float | None
    shots: int
    scans: int
    mean_error: float | None
    label_hit: float | None


class Confusion(BaseModel):
    label: str
    taken_for: str
    scans: int
    metres_apart: float | None
    other_floor: bool


class Evaluation(BaseModel):
    format: Literal[1] = 1
    site: str
    model_name: str
    method: SplitMethod
    shots: int
    labels: int
    scans: int
    model: Scores
    knn: Scores
    by_shots: list[LearningCurvePoint]
    confused: list[Confusion]
    more_shots_at: list[PlaceScore]
    places: list[PlaceScore]


def evaluate_encoder(
    encoder_type: type[Encoder], shots: Sequence[Shot], test_shots: Sequence[Shot] | None, on_progress: ProgressCallback
) -> Evaluation:
    """Train on `shots` and score on `test_shots`. Without `test_shots`, cross-validate, retraining for each fold."""
    method, folds = ("test file", [Fold(shots, test_shots)]) if test_shots else split_folds(shots)
    max_shot_count = max(max(Counter(shot.label for shot in fold.train_shots).values()) for fold in folds)
    shot_counts = [count for count in _SHOT_COUNTS if count < 0.8 * max_shot_count] + [max_shot_count]
    model_results_by_count, knn_results_by_count = (defaultdict[int, list[TrialResult]](list) for _ in range(2))
    for completed_count, (shot_count, fold) in enumerate(product(shot_counts, folds), 1):
        training_places = select_training_places(fold, shot_count)
        model_results_by_count[shot_count] += run_trials(encoder_type, training_places, fold.test_shots)
        knn_results_by_count[shot_count] += run_trials(KnnEncoder, training_places, fold.test_shots)
        on_progress(completed_count / len(shot_counts) / len(folds))
    shot_count_by_place = {place: len(frames) for place, frames in Survey(shots).get_shots_by_place().items()}
    has_multiple_floors = len({place.floor for place in shot_count_by_place}) > 1
    learning_curve = [
        LearningCurvePoint(
            shots=shot_count,
            model=_compute_scores(model_results_by_count[shot_count], has_multiple_floors),
            knn=_compute_scores(knn_results_by_count[shot_count], has_multiple_floors),
        )
        for shot_count in shot_counts
    ]
    results = model_results_by_count[max_shot_count]
    place_scores = _compute_place_scores(results, shot_count_by_place)
    return Evaluation(
        site=shots[0].site,
        model_name=encoder_type.name,
        method=method,
        shots=len(shots),
        labels=len(shot_count_by_place),
        scans=len(results),
        model=learning_curve[-1].model,
        knn=learning_curve[-1].knn,
        by_shots=learning_curve,
        confused=_rank_confusions(results, shot_count_by_place),
        more_shots_at=_rank_least_accurate_places(place_scores, learning_curve[-1].model),
        places=place_scores,
    )


def _compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    numbers = [value for value in values if value is not None]
    return round(fmean(numbers), 4) if numbers else None


def _compute_label_accuracy(results: list[TrialResult]) -> float | None:
    return _compute_mean(place is not None and fix.label == place.label for _, fix, place, _ in results)


def _compute_scores(results: list[TrialResult], has_multiple_floors: bool) -> Scores:
    errors = [result.error_metres for result in results if result.error_metres is not None]
    percentiles = np.percentile(errors, range(101)).round(3).tolist() if errors else []
    mean_radius = _compute_mean(result.fix.radius for result in results)
    return Scores(
        mean=_compute_mean(errors),
        median=percentiles[50] if errors else None,
        p90=percentiles[90] if errors else None,
        floor_hit=_compute_mean(
            fix.floor == truth.floor for truth, fix, _, _ in results if has_multiple_floors and truth.floor
        ),
        label_hit=_compute_label_accuracy(results),
        zone_hit=_compute_mean(fix.zone == truth.zone for truth, fix, _, _ in results if truth.zone),
        in_radius=_compute_mean(
            error <= (fix.radius or 0) for _, fix, _, error in results if mean_radius and error is not None
        ),
        mean_radius=mean_radius,
        unknown=_compute_mean(result.fix.status != "located" for result in results),
        percentiles=percentiles,
    )


def _compute_place_scores(results: list[TrialResult], shot_count_by_place: dict[Place, int]) -> list[PlaceScore]:
    surveyed_labels, results_by_label = {place.label for place in shot_count_by_place}, defaultdict(list)
    for result in results:
        place = result.truth if result.truth.label in surveyed_labels else result.expected_place
        results_by_label[place and place.label].append(result)
    return [
        PlaceScore(
            **place._asdict(),
            shots=shot_count,
            scans=len(results_by_label[place.label]),
            mean_error=_compute_mean(result.error_metres for result in results_by_label[place.label]),
            label_hit=_compute_label_accuracy(results_by_label[place.label]),
        )
        for place, shot_count in shot_count_by_place.items()
    ]


def _rank_least_accurate_places(place_scores: list[PlaceScore], site_scores: Scores) -> list[PlaceScore]:
    """Return the places that score below `site_scores`: by mean error, or without coordinates by label accuracy."""

    def compute_deficit(place: PlaceScore) -> float:
        if site_scores.mean is not None:
            return (place.mean_error or 0) - site_scores.mean
        return 0 if place.label_hit is None else (site_scores.label_hit or 0) - place.label_hit

    return nlargest(_MAX_LISTED_COUNT, (place for place in place_scores if compute_deficit(place) > 0), compute_deficit)


def _rank_confusions(results: list[TrialResult], places: Iterable[Place]) -> list[Confusion]:
    """Return the label confusions with the highest scan count times distance. A floor change adds 10 m."""
    place_by_label = {place.label: place for place in places}
    scan_count_by_pair = Counter(
        (place.label, fix.label) for _, fix, place, _ in results if place and fix.label and place.label != fix.label
    )
    confusions = []
    for (true_label, predicted_label), scan_count in scan_count_by_pair.items():
        true_place, predicted_place = place_by_label[true_label], place_by_label[predicted_label]
        distance_metres = float(np.linalg.norm(np.subtract(*get_coordinates([true_place, predicted_place]))))
        confusions.append(
            Confusion(
                label=true_label,
                taken_for=predicted_label,
                scans=scan_count,
                metres_apart=None if np.isnan(distance_metres) else round(distance_metres, 1),
                other_floor=true_place.floor != predicted_place.floor,
            )
        )
    return nlargest(
        _MAX_LISTED_COUNT, confusions, lambda pair: pair.scans * ((pair.metres_apart or 1) + 10 * pair.other_floor)
    )
