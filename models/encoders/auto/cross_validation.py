"""The folds of the cross-validation on which a site's settings are calibrated.

In a walking survey, which has one shot per label, consecutive labels share their errors and are held out together.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.frame_batch import FrameBatch
from ...core.protocols import Arrays, Place
from ...filtering.kalman import filter_frames
from .anchor_weights import MIN_TRAINING_PLACES
from .fingerprints import compute_prototype, get_current_shots

_FOLD_COUNT = 12
_MAX_RUN_LENGTH = 16  # consecutive labels
_TARGET_LABEL_COUNT = 300  # no further fold is evaluated once this many labels have been held out
_SHOTS_PER_LABEL = 3
_ROOM_FOLD_COUNT = 4
_MAX_ROOM_FOLD_SHOTS = 500


class Fold(NamedTuple):
    prototypes: dict[Place, Arrays]
    """Without the held-out shots."""
    frames: FrameBatch
    """The held-out shots, filtered, each as the first frame of a device."""
    places: list[Place]
    """[frames] where each was taken."""


def split_by_label(survey: Mapping[Place, FrameBatch], prototypes: Mapping[Place, Arrays]) -> Iterator[Fold]:
    """Yield folds that hold out places with coordinates, if there are `MIN_TRAINING_PLACES`."""
    places = [place for place, shots in survey.items() if shots and place.x is not None]
    places.sort(key=lambda place: survey[place].ts.min())
    is_walk = 2 * sum(len(survey[place]) == 1 for place in places) > len(places)
    run_length = np.clip(len(places) // (4 * _FOLD_COUNT), 1, _MAX_RUN_LENGTH if is_walk else 1)
    fold_indices = np.arange(len(places)) // run_length % _FOLD_COUNT
    for fold_index in range(_FOLD_COUNT if len(places) >= MIN_TRAINING_PLACES else 0):
        if (fold_indices < fold_index).sum() < _TARGET_LABEL_COUNT:
            shots = {
                places[row]: get_current_shots(survey[places[row]])
                for row in np.flatnonzero(fold_indices == fold_index)
            }
            yield _create_fold(
                {place: prototypes[place] for place in prototypes if place not in shots}, shots, _SHOTS_PER_LABEL
            )


def split_room_shots(survey: Mapping[Place, FrameBatch], prototypes: Mapping[Place, Arrays]) -> Iterator[Fold]:
    """Yield folds that each hold out consecutive shots of every room, since no other label can stand in for a room."""
    rooms = {
        place: get_current_shots(shots)
        for place, shots in survey.items()
        if place.x is None and len(shots) >= _ROOM_FOLD_COUNT and np.ptp(prototypes[place]["scanner"]) == 0
    }
    for fold_index in range(_ROOM_FOLD_COUNT if len(rooms) > 1 else 0):
        fold_prototypes, held_out_shots = dict(prototypes), {}
        for place, shots in rooms.items():
            is_held_out = np.arange(len(shots)) * _ROOM_FOLD_COUNT // len(shots) == fold_index
            held_out_shots[place], prototype = (
                shots.select_rows(is_held_out),
                compute_prototype(shots.select_rows(~is_held_out)),
            )
            fold_prototypes[place] = prototype | {"scanner": prototype["scanner"] + prototypes[place]["scanner"][0]}
        yield _create_fold(fold_prototypes, held_out_shots, max(_MAX_ROOM_FOLD_SHOTS // len(rooms), 1))


def _create_fold(prototypes: dict[Place, Arrays], held_out: Mapping[Place, FrameBatch], max_shot_count: int) -> Fold:
    batches = [shots.select_rows(shots.list_even_rows(max_shot_count)) for shots in held_out.values()]
    frames = FrameBatch.from_batches(batches)
    frames = filter_frames(replace(frames, device=list(map(str, range(len(frames))))), {})
    return Fold(prototypes, frames, [place for place, batch in zip(held_out, batches, strict=True) for _ in batch.id])
