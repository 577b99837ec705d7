"""Grouped k-fold cross-validation of a survey.

Scans taken seconds apart share their fading, their obstructions and often their cached readings. A split between
such scans leaks training data into the test set and underestimates the error, so only whole visits to a place,
or whole places, are held out.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Sequence
from random import Random
from typing import Literal, NamedTuple

from ...models.calibration.visits import find_visit_starts
from ...schemas.errors import FewfixError
from ...schemas.frames import Shot

_MAX_FOLD_COUNT = 10
_GROUP_WINDOW_SECONDS = 30.0
"""Points surveyed within one such window, as on a walk, are held out together."""
_MIN_POINT_COUNT = 4

type SplitMethod = Literal["test file", "batches", "points"]


class Fold(NamedTuple):
    train_shots: Sequence[Shot]
    test_shots: Sequence[Shot]


def split_folds(shots: Sequence[Shot]) -> tuple[SplitMethod, list[Fold]]:
    """Hold out whole visits if over half of the labels have several, and otherwise whole points."""
    shots_by_label = defaultdict[str, list[Shot]](list)
    for shot in shots:
        shots_by_label[shot.label].append(shot)
    visit_indices_by_label = {label: _assign_visit_indices(members) for label, members in shots_by_label.items()}
    revisited_labels = {label for label, indices in visit_indices_by_label.items() if max(indices) > 0}
    if 2 * len(revisited_labels) > len(shots_by_label):
        visit_index_by_shot_id = {
            id(shot): visit_index
            for label in revisited_labels
            for shot, visit_index in zip(shots_by_label[label], visit_indices_by_label[label], strict=True)
        }
        return "batches", _build_folds(shots, [visit_index_by_shot_id.get(id(shot)) for shot in shots])
    point_by_label = {
        label: next(((shot.floor, shot.x, shot.y) for shot in members if shot.x is not None), None)
        for label, members in shots_by_label.items()
    }
    first_ts_by_point = {point: shot.ts for shot in reversed(shots) if (point := point_by_label[shot.label])}
    if len(first_ts_by_point) < _MIN_POINT_COUNT:
        raise FewfixError(
            f"cross-validation needs repeated visits, or at least {_MIN_POINT_COUNT} places with coordinates "
            f"(found {len(first_ts_by_point)}): visit each place again, as another batch, "
            "or give labelled scans with --test"
        )
    group_keys: list[Hashable] = [(ts or 0) // _GROUP_WINDOW_SECONDS for ts in first_ts_by_point.values()]
    if len(set(group_keys)) < _MAX_FOLD_COUNT:
        group_keys = [*first_ts_by_point]
    group_index_by_point = dict(zip(first_ts_by_point, _factorize_keys(group_keys), strict=True))
    permutation = list(range(max(group_index_by_point.values()) + 1))
    Random(0).shuffle(permutation)  # otherwise a fold could be one entire row of a grid
    return "points", _build_folds(
        shots,
        [permutation[group_index_by_point[point]] if (point := point_by_label[shot.label]) else None for shot in shots],
    )


def _assign_visit_indices(shots: list[Shot]) -> list[int]:
    """Return the visit index of each of one label's `shots`: by time gaps if all have a `ts`, otherwise by batch."""
    timestamps = sorted(shot.ts for shot in shots if shot.ts)
    if len(timestamps) < len(shots):
        return _factorize_keys([shot.batch for shot in shots])
    visit_start_times = [timestamps[index] for index in find_visit_starts(timestamps)[1:]]
    return [bisect(visit_start_times, shot.ts or 0.0) for shot in shots]


def _factorize_keys(keys: Sequence[Hashable]) -> list[int]:
    """Replace each of `keys` with its index among the distinct keys, in order of first occurrence."""
    index_by_key: dict[Hashable, int] = {}
    return [index_by_key.setdefault(key, len(index_by_key)) for key in keys]


def _build_folds(shots: Sequence[Shot], group_indices: list[int | None]) -> list[Fold]:
    """Test each shot in the fold of its group index modulo the fold count. A shot with None is never tested."""
    fold_indices = [None if index is None else index % _MAX_FOLD_COUNT for index in group_indices]
    return [
        Fold(
            train_shots=[shot for shot, index in zip(shots, fold_indices, strict=True) if index != test_index],
            test_shots=[shot for shot, index in zip(shots, fold_indices, strict=True) if index == test_index],
        )
        for test_index in sorted({index for index in fold_indices if index is not None})
    ]
