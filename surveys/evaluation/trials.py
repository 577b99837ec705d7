"""Trains a model on one fold, locates its test shots, and pairs each fix with its ground truth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import dist
from typing import NamedTuple

import numpy as np

from ...models.calibration.survey import Survey
from ...models.core.frame_batch import FrameBatch
from ...models.core.protocols import Encoder, Place, SignalBatch, get_coordinates
from ...models.inference.offline_pipeline import locate_rssi_frames
from ...models.inference.site_model import SiteModel
from ...schemas.events import Location
from ...schemas.frames import DEFAULT_SITE, Shot
from .cross_validation import Fold


class TrialResult(NamedTuple):
    truth: Shot
    fix: Location
    expected_place: Place | None
    """The training place with the true label, or else the nearest one on the true floor."""
    error_metres: float | None
    """Horizontal. A fix without a position is scored at the centroid of the training places."""


def select_training_places(fold: Fold, max_shot_count: int) -> dict[Place, SignalBatch]:
    """Return the places of a survey of the first `max_shot_count` shots of each label."""
    count_by_label = Counter[str]()
    return Survey(
        shot
        for shot in fold.train_shots
        if count_by_label.update([shot.label]) or count_by_label[shot.label] <= max_shot_count
    ).get_shots_by_place()


def run_trials(
    encoder_type: type[Encoder], training_places: dict[Place, SignalBatch], test_shots: Sequence[Shot]
) -> list[TrialResult]:
    model = SiteModel.from_survey(
        DEFAULT_SITE, 1, encoder_type.train_on_survey(training_places, lambda _: None), training_places
    )
    fixes = map(Location.model_validate, locate_rssi_frames(model, _build_frame_batch(test_shots)))
    positioned_places = [place for place in model.places if place.x is not None]
    xy, floors = get_coordinates(positioned_places), np.array([place.floor for place in positioned_places], object)
    place_by_label = {place.label: place for place in model.places}

    @cache
    def find_nearest_place(x: float, y: float, floor: str | None) -> Place:
        return positioned_places[(np.hypot(*(xy - (x, y)).T) + 1e9 * (floors != floor)).argmin()]

    def score_fix(truth: Shot, fix: Location) -> TrialResult:
        if truth.x is None or truth.y is None or not positioned_places:
            return TrialResult(truth, fix, place_by_label.get(truth.label), None)
        expected_place = place_by_label.get(truth.label) or find_nearest_place(truth.x, truth.y, truth.floor)
        fix_position = xy.mean(0) if fix.x is None or fix.y is None else (fix.x, fix.y)
        return TrialResult(truth, fix, expected_place, dist(fix_position, (truth.x, truth.y)))

    return [score_fix(truth, fix) for truth, fix in zip(test_shots, fixes, strict=True)]


def _build_frame_batch(scans: Sequence[Shot]) -> FrameBatch:
    """Give `scans` that have a device and a timestamp one track per device, as in the stream, and others one each."""
    devices = [getattr(scan, "device", None) for scan in scans]
    has_timestamps = any(scan.ts for scan in scans)
    return replace(
        FrameBatch.from_levels([scan.rssi for scan in scans]),
        device=[
            f"device {device}" if device and has_timestamps else f"row {row_index}"
            for row_index, device in enumerate(devices)
        ],
        ts=np.array([scan.ts or 0.0 for scan in scans]),
    )
