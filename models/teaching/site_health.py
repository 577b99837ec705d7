"""Compare a site's survey with sampled live frames to find silent, new and replaced anchors, and drifted labels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.control_messages import HealthSample
from ...schemas.reports import Health
from ...schemas.sources import RSSI
from ..calibration.suggestions import compute_diversity, compute_observability, suggest_labels
from ..core.coordinate_checks import find_coordinate_problem
from ..core.drift import has_signal_changed
from ..core.frame_batch import READING, FrameBatch, compute_offsets
from ..core.protocols import Place
from ..encoders.auto.fingerprints import CalibratedShots, Fingerprints, split_by_scanner
from .confusable_labels import find_confusable_labels
from .site_state import SiteState

_MIN_FRAME_COUNT = 8  # as evidence for a silent anchor, a new anchor or a drifted label
_MIN_DETECTABLE_DB = 8.0  # level above the noise floor at which a working anchor is detected
# A weaker anchor is still expected at a place that has detected it consistently.
_MIN_STABLE_RATE, _MIN_STABLE_SHOTS, _MIN_STABLE_DBM = 0.9, 2.5, -88.0
_MAX_REPLACEMENT_ERROR_DB = 5.0  # median level difference between an anchor and its replacement
_POINT_TOLERANCE_DB, _ROOM_TOLERANCE_DB = 4.0, 6.0  # drift thresholds at a label with and without coordinates


class _Findings(NamedTuple):
    """The findings for one scanner type. Anchors are ids."""

    silent_anchors: list[int]
    new_anchors: list[int]
    replacements: list[tuple[int, int]]
    drifted_labels: list[str]
    benefit: NDArray
    """[places, unknowns] for `suggest_labels`."""


def add_health_findings(
    health: Health, site_state: SiteState, samples: Iterable[HealthSample], anchor_names: Mapping[int, str]
) -> Health:
    """Return `health` with the findings from `samples`. `anchor_names` maps the ids in live frames to names."""
    survey = site_state.surveys[RSSI]
    health = health.model_copy(update={"problems": health.problems + list_coordinate_problems(site_state)})
    if not (shots := (calibration := survey.get_calibration()).shots_by_place):
        return health
    places, row_by_label = list(shots), {place.label: row for row, place in enumerate(shots)}
    recent_samples = sorted(
        (
            sample
            for sample in samples
            if sample.label in row_by_label
            and sample.ts
            > max(site_state.last_shot_time_by_label.get(sample.label, 0), site_state.last_correction.time)
        ),
        key=lambda sample: sample.ts,
    )
    live_frames = _to_frame_batch(recent_samples)
    rows = np.array([row_by_label[sample.label] for sample in recent_samples], np.int64)
    anchor_names = {**anchor_names} | survey.get_anchor_names()
    diversity = compute_diversity(places, [place for place in places if place.label in calibration.fresh_labels])
    prototypes = [place_shots.prototype for place_shots in shots.values()]
    surveyed_anchors = np.concatenate([prototype["anchors"] for prototype in prototypes])
    new_anchors = np.setdiff1d(np.fromiter(anchor_names, np.int64), surveyed_anchors)
    results, benefits = list[_Findings](), []
    for scanner_rows, fingerprints in split_by_scanner(prototypes):
        is_scanner_frame = _has_any_anchor(live_frames, fingerprints.anchors) & np.isin(rows, scanner_rows)
        scanner_shots = {places[row]: shots[places[row]] for row in scanner_rows}
        results.append(
            _compare_with_live_frames(
                scanner_shots,
                fingerprints,
                live_frames.select_rows(is_scanner_frame),
                scanner_rows.searchsorted(rows[is_scanner_frame]),
                new_anchors,
            )
        )
        uncertain_maps = fingerprints.select_anchors(np.flatnonzero((fingerprints.weight < 1) & ~fingerprints.retired))
        map_benefit = compute_observability(uncertain_maps.detection_rate, uncertain_maps.level_above_floor_db) * (
            1 - uncertain_maps.weight
        )
        scanner_benefit = np.hstack([results[-1].benefit, map_benefit * diversity[scanner_rows, None]])
        benefits.append(np.zeros((len(places), scanner_benefit.shape[1])))
        benefits[-1][scanner_rows] = scanner_benefit
    findings = {
        "frames": len(recent_samples),
        "silent_anchors": sorted(anchor_names[anchor] for result in results for anchor in result.silent_anchors),
        "new_anchors": sorted({anchor_names[anchor] for result in results for anchor in result.new_anchors}),
        "replacements": {
            anchor_names[old_anchor]: anchor_names[new_anchor]
            for result in results
            for old_anchor, new_anchor in result.replacements
        },
        "drifted_labels": sorted({label for result in results for label in result.drifted_labels}),
        "confusable": find_confusable_labels(shots, row_by_label),
        "anchor_changes": survey.list_anchor_changes(),
        "suggested_labels": suggest_labels(places, np.hstack(benefits)),
    }
    return health.model_copy(update=findings)


def list_coordinate_problems(site_state: SiteState) -> list[str]:
    first_shots = (shots[0] for survey in site_state.surveys.values() for shots in survey.shots_by_label.values())
    return [problem] if (problem := find_coordinate_problem(first_shots)) else []


def _compare_with_live_frames(
    shots: Mapping[Place, CalibratedShots],
    fingerprints: Fingerprints,
    live_frames: FrameBatch,
    rows: NDArray,
    unsurveyed_anchors: NDArray,
) -> _Findings:
    """Compare `live_frames` with the `shots` and `fingerprints` of one scanner type.

    `rows` is [frames], each frame's index in `shots`. `unsurveyed_anchors` are the ids that occur in no shot.
    """
    anchors, reading_counts = np.unique(live_frames.readings["anchor"], return_counts=True)
    silent_anchors = _find_silent_anchors(fingerprints, rows, live_frames)
    new_anchors = np.intersect1d(anchors[reading_counts >= _MIN_FRAME_COUNT], unsurveyed_anchors)
    places, frame_counts = list(shots), np.bincount(rows, minlength=len(shots))
    drifted_rows = []
    for row in np.flatnonzero(frame_counts >= _MIN_FRAME_COUNT).tolist():
        tolerance_db = _ROOM_TOLERANCE_DB if places[row].x is None else _POINT_TOLERANCE_DB
        place_shots = shots[places[row]].rewrite_shots()
        scanner_shots = place_shots.select_rows(_has_any_anchor(place_shots, fingerprints.anchors))
        ignored_anchors = {*silent_anchors, *new_anchors, *fingerprints.anchors[fingerprints.weight < 1]}
        if scanner_shots and has_signal_changed(
            scanner_shots, live_frames.select_rows(rows == row), tolerance_db, ignored_anchors
        ):
            drifted_rows.append(row)
    silent_maps = fingerprints.select_anchors(fingerprints.anchors.searchsorted(silent_anchors))
    new_benefit, drift_benefit = np.zeros((len(places), len(new_anchors))), np.zeros((len(places), len(drifted_rows)))
    if len(new_anchors):
        observability = compute_observability(
            np.ones(1),
            live_frames.to_dense(new_anchors, fingerprints.noise_floor_dbm, "level") - fingerprints.noise_floor_dbm,
        )
        np.add.at(new_benefit, rows, observability / frame_counts[rows, None])
    drift_benefit[drifted_rows, range(len(drifted_rows))] = 1
    benefit = np.hstack(
        [
            compute_observability(silent_maps.detection_rate, silent_maps.level_above_floor_db),
            new_benefit,
            drift_benefit,
        ]
    )
    replacements = _match_replacements(fingerprints, rows, live_frames, silent_anchors, new_anchors)
    return _Findings(
        silent_anchors.tolist(),
        new_anchors.tolist(),
        replacements,
        [places[row].label for row in drifted_rows],
        benefit,
    )


def _has_any_anchor(frames: FrameBatch, anchors: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.bincount(frames.reading_rows, np.isin(frames.readings["anchor"], anchors), len(frames)) > 0


def _to_frame_batch(samples: list[HealthSample]) -> FrameBatch:
    start = compute_offsets(np.array([len(sample.anchors) for sample in samples], np.int64))
    readings = np.zeros(start[-1], READING)
    readings["anchor"] = [anchor for sample in samples for anchor in sample.anchors]
    readings["level"] = [level for sample in samples for level in sample.levels]
    return replace(FrameBatch.from_levels([{}] * len(samples)), start=start, readings=readings)


def _find_silent_anchors(fingerprints: Fingerprints, rows: NDArray, live_frames: FrameBatch) -> NDArray[np.int64]:
    """Return the ids of the anchors with at least `_MIN_FRAME_COUNT` expected detections since their last one."""
    is_detected = ~np.isnan(live_frames.to_dense(fingerprints.anchors, np.nan, "level"))
    is_after_last_detection = is_detected[::-1].cumsum(0)[::-1] == 0
    is_strong = (fingerprints.detection_rate > 0.6) & (fingerprints.level_above_floor_db > _MIN_DETECTABLE_DB)
    is_stable = (fingerprints.detection_rate > _MIN_STABLE_RATE) & (
        fingerprints.shot_counts[:, None] > _MIN_STABLE_SHOTS
    )
    is_stable &= fingerprints.level_above_floor_db + fingerprints.noise_floor_dbm > _MIN_STABLE_DBM
    expected_rate = fingerprints.detection_rate * (is_strong | is_stable) * ~fingerprints.retired
    return fingerprints.anchors[(expected_rate[rows] * is_after_last_detection).sum(0) >= _MIN_FRAME_COUNT]


def _match_replacements(
    fingerprints: Fingerprints, rows: NDArray, live_frames: FrameBatch, silent_anchors: NDArray, new_anchors: NDArray
) -> list[tuple]:
    """Return (silent anchor, new anchor) pairs with matching levels across the places, the best match first."""
    if not len(new_anchors):
        return []
    candidates, levels = [], live_frames.to_dense(new_anchors, np.nan, "level").T - fingerprints.noise_floor_dbm
    for old_anchor in silent_anchors:
        expected_db = fingerprints.level_above_floor_db[rows, np.searchsorted(fingerprints.anchors, old_anchor)].clip(0)
        for new_anchor, measured_db in zip(new_anchors, levels, strict=True):
            active_rows = slice(np.flatnonzero(~np.isnan(measured_db))[0], None)
            old_db, new_db = expected_db[active_rows], np.nan_to_num(measured_db[active_rows]).clip(0)
            difference_db = (new_db - old_db)[np.maximum(old_db, new_db) > _MIN_DETECTABLE_DB]
            if len(difference_db) < _MIN_FRAME_COUNT:
                continue
            error_db = np.median(np.abs(difference_db - np.median(difference_db) / 2))  # the transmit power may differ
            if error_db < _MAX_REPLACEMENT_ERROR_DB:
                candidates.append((error_db, old_anchor, new_anchor))
    replacement_by_anchor: dict[int, int] = {}
    for _, old_anchor, new_anchor in sorted(candidates):
        if old_anchor not in replacement_by_anchor and new_anchor not in replacement_by_anchor.values():
            replacement_by_anchor[old_anchor] = new_anchor
    return list(replacement_by_anchor.items())
