"""Change point detection. An epoch is a sequence of sessions in which the radio environment is constant.

A visit's score is the Euclidean norm, in dB, of its levels' excess over the range of the current epoch's nearby
visits. A session starts a new epoch if its scores exceed the site's baseline. At a new label, a single visit is
tested only on anchors that no earlier visit detected, because its other levels may differ with the position.
"""

from collections.abc import Iterable, Mapping
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import njit_cached
from .neighbors import MAX_NEIGHBOR_METERS, Neighbors
from .visits import MIN_EVIDENCE_SHOTS, Visit, VisitTable, group_into_sessions

MAX_EPOCHS = 8
"""Above this count, the thresholds are raised until only the largest changes remain."""

_TOLERANCE_DB = 7.0  # allowed excess of a level over the range of its neighbors' levels
_TOLERANCE_DB_PER_METER = 1.5  # of distance to the nearest neighbor
_REFERENCE_COUNT = 4  # neighbors that a visit is compared with
_MIN_STABLE_RATE = 0.5
_MIN_SCORE_DB = 3.0
_BASELINE_COUNT = 256  # the baseline is this many of the newest within-epoch scores
_MIN_SAMPLE_COUNT = 8  # of the baseline for new labels, and of a session for the test of its mean
_BASELINE_QUANTILE, _QUANTILE_FACTOR = 0.95, 2.5
_FEW_SHOTS_FACTOR = 3.0  # multiplies the threshold at a new label with fewer than `MIN_EVIDENCE_SHOTS`
_MEAN_FACTOR, _MEAN_STANDARD_ERRORS = 1.3, 4.0
_THRESHOLD_GROWTH_FACTOR = 1.5


class _EpochState(NamedTuple):
    latest_visit_index: NDArray[np.int64]
    """[places] index of the place's latest visit in the current epoch, or -1."""
    was_detected: NDArray[np.bool_]
    """[anchors] true if any earlier visit detected the anchor."""
    miss_counts: NDArray[np.int64]
    """[anchors] count of consecutive shots that missed the anchor where it was expected."""


def split_into_epochs(
    visits: Iterable[Visit], row_by_label: Mapping[str, int], neighbors: Neighbors
) -> list[list[Visit]]:
    """Return the visits of each epoch, oldest first. `row_by_label` indexes `neighbors`."""
    sessions = group_into_sessions(visits)
    if len(sessions) == 1:
        return sessions
    ordered_visits = [visit for session in sessions for visit in session]
    table = VisitTable.from_visits(ordered_visits)
    rows = np.array([row_by_label[visit.label] for visit in ordered_visits])
    session_starts = np.cumsum([0, *map(len, sessions)])
    attempts = (
        _find_epoch_starts(table, rows, session_starts, neighbors, _THRESHOLD_GROWTH_FACTOR**n) for n in count()
    )
    epoch_starts = next(starts for starts in attempts if len(starts) <= MAX_EPOCHS)
    return [ordered_visits[start:end] for start, end in pairwise([*epoch_starts, len(ordered_visits)])]


@njit_cached(nogil=True)
def _find_epoch_starts(
    table: VisitTable, rows: NDArray, session_starts: NDArray, neighbors: Neighbors, threshold_scale: float
) -> list[int]:
    """Return the index of each epoch's first visit. `rows` is [visits], each visit's row in `neighbors`."""
    anchor_count, epoch_starts = len(table.anchors), [0]
    state = _EpochState(
        np.full(len(neighbors.rows), -1), np.zeros(anchor_count, np.bool_), np.zeros(anchor_count, np.int64)
    )
    baseline, baseline_count = np.zeros((len(rows), 2)), 0
    for session_index in range(len(session_starts) - 1):
        start, end = session_starts[session_index], session_starts[session_index + 1]
        scores, factors, score_count = np.zeros((end - start, 2)), np.ones((end - start, 2)), 0
        for visit_index in range(start, end):
            factors[score_count, 0] = factors[score_count, 1] = 1
            if state.latest_visit_index[rows[visit_index]] < 0:
                factors[score_count, 0] = np.inf
                if baseline_count < _MIN_SAMPLE_COUNT:
                    factors[score_count, 1] = np.inf
                elif table.shot_counts[visit_index] < MIN_EVIDENCE_SHOTS:
                    factors[score_count, 1] = _FEW_SHOTS_FACTOR
            score_count += _score_visit(
                table, visit_index, rows[visit_index], neighbors, state, True, scores[score_count]
            )
        recent_baseline = baseline[max(baseline_count - _BASELINE_COUNT, 0) : baseline_count]
        if _is_change_point(scores[:score_count] / threshold_scale, factors, recent_baseline):
            epoch_starts.append(start)
            state.latest_visit_index.fill(-1)
            state.miss_counts.fill(0)
        for visit_index in range(start, end):
            baseline_count += _score_visit(
                table, visit_index, rows[visit_index], neighbors, state, False, baseline[baseline_count]
            )
            state.latest_visit_index[rows[visit_index]] = visit_index
            for entry_index in range(table.entry_offsets[visit_index], table.entry_offsets[visit_index + 1]):
                state.was_detected[table.anchor_columns[entry_index]] = True
                state.miss_counts[table.anchor_columns[entry_index]] = 0
    return epoch_starts


@njit_cached(nogil=True)
def _is_change_point(scores: NDArray, factors: NDArray, baseline: NDArray) -> bool:
    """Test a session's `scores` against thresholds from `baseline`, which `factors` multiply.

    All arrays are [visits, 2]: column 0 is for all anchors, and column 1 for those never detected before.
    """
    has_baseline = len(baseline) >= _MIN_SAMPLE_COUNT
    for column in range(2):
        baseline_scores = baseline[:, column]
        for index in range(len(scores)):
            score = scores[index, column] / factors[index, column]
            if score > _MIN_SCORE_DB:
                quantile = (
                    np.sort(baseline_scores)[int(_BASELINE_QUANTILE * len(baseline_scores))] if has_baseline else 0.0
                )
                if score > _MIN_SCORE_DB + _QUANTILE_FACTOR * quantile:
                    return True
        if has_baseline and len(scores) >= _MIN_SAMPLE_COUNT:
            threshold = _MEAN_FACTOR * baseline_scores.mean() + _MEAN_STANDARD_ERRORS * baseline_scores.std() / np.sqrt(
                len(scores)
            )
            if scores[:, column].mean() > _MIN_SCORE_DB / 2 + threshold:
                return True
    return False


@njit_cached(nogil=True)
def _score_visit(
    table: VisitTable,
    visit_index: int,
    row: int,
    neighbors: Neighbors,
    state: _EpochState,
    should_count_misses: bool,
    scores: NDArray,
) -> bool:
    """Write the two `scores` of a visit to place `row`. Return False if there are too few shots to compare."""
    candidates, distances = state.latest_visit_index[neighbors.rows[row]], neighbors.distance_meters[row]
    usable_indices = np.flatnonzero((candidates >= 0) & (distances <= MAX_NEIGHBOR_METERS))
    own_visit_index = state.latest_visit_index[row]
    has_own_reference = own_visit_index >= 0 and table.shot_counts[own_visit_index] >= MIN_EVIDENCE_SHOTS
    references = np.full(1, own_visit_index) if has_own_reference else candidates[usable_indices[:_REFERENCE_COUNT]]
    if (
        len(usable_indices) == 0
        or max(table.shot_counts[references].sum(), table.shot_counts[visit_index]) < MIN_EVIDENCE_SHOTS
    ):
        return False
    tolerance_db = _TOLERANCE_DB + _TOLERANCE_DB_PER_METER * distances[usable_indices[0]]
    new_tolerance_db = _TOLERANCE_DB if own_visit_index >= 0 else tolerance_db
    squared_db = new_squared_db = 0.0
    for entry_index in range(table.entry_offsets[visit_index], table.entry_offsets[visit_index + 1]):
        if table.detection_rate[entry_index] >= _MIN_STABLE_RATE:
            level_db = table.level_above_floor_db[entry_index]
            min_db, max_db = _get_level_range(table, references, table.anchor_columns[entry_index])
            squared_db += max(max(min_db - level_db, level_db - max_db) - tolerance_db, 0.0) ** 2
            if not state.was_detected[table.anchor_columns[entry_index]]:
                new_squared_db += max(level_db - new_tolerance_db, 0.0) ** 2
    for column in table.anchor_columns[table.entry_offsets[references[0]] : table.entry_offsets[references[0] + 1]]:
        if _find_entry(table, visit_index, column) < 0:
            excess_db = max(_get_level_range(table, references, column)[0] - tolerance_db, 0.0)
            miss_count = state.miss_counts[column] + table.shot_counts[visit_index]
            squared_db += excess_db**2 * (miss_count >= MIN_EVIDENCE_SHOTS)
            if should_count_misses and excess_db > 0:
                state.miss_counts[column] = miss_count
    scores[0], scores[1] = np.sqrt(squared_db), np.sqrt(new_squared_db)
    return True


@njit_cached(nogil=True)
def _get_level_range(table: VisitTable, visits: NDArray, column: int) -> tuple[float, float]:
    """Return the minimum and maximum level of anchor `column` in `visits`, in dB above the noise floor.

    The minimum is 0 unless every visit has a detection rate of at least `_MIN_STABLE_RATE`.
    """
    min_db, max_db = np.inf, 0.0
    for visit_index in visits:
        entry_index = _find_entry(table, visit_index, column)
        level_db = table.level_above_floor_db[entry_index] if entry_index >= 0 else 0.0
        min_db = min(min_db, level_db * (table.detection_rate[entry_index] >= _MIN_STABLE_RATE))
        max_db = max(max_db, level_db)
    return min_db, max_db


@njit_cached(nogil=True)
def _find_entry(table: VisitTable, visit_index: int, column: int) -> int:
    """Return the index in `table` of the entry at (`visit_index`, `column`), or -1."""
    start, end = table.entry_offsets[visit_index], table.entry_offsets[visit_index + 1]
    entry_index = start + int(np.searchsorted(table.anchor_columns[start:end], column))
    return entry_index if entry_index < end and table.anchor_columns[entry_index] == column else -1
