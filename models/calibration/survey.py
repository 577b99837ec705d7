"""The shots of one site and source by label, with their places and the cached recalibration."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import get_args

import numpy as np

from ...schemas.csi import check_shape
from ...schemas.errors import InputError
from ...schemas.frames import LabeledPosition, Shot
from ...schemas.identifiers import compute_anchor_id
from ...schemas.reports import AnchorChange, ChangeKind
from ..core.csi_batch import CsiBatch
from ..core.csi_preprocessing import to_decibels
from ..core.protocols import Place, SignalBatch
from .calibrator import Calibration, Calibrator
from .visits import Visit, split_into_visits

_TIME_STEP_SECONDS = 1e-6  # between shots without a `ts`, which preserves their order

MAX_LABEL_SPREAD_METERS = 10.0
"""Shots that are further apart cannot have the same label."""


class Survey:
    def __init__(self, shots: Iterable[Shot] = ()) -> None:
        self.shots_by_label: dict[str, list[Shot]] = {}
        self._shot_ids: set[str] = set()
        self._anchor_name_counts = Counter[str]()
        self._latest_default_time = 0.0
        self._calibrator, self._calibration = Calibrator(), None
        self._visits_by_label: dict[str, tuple[Place, list[Visit]]] = {}  # cached until the label's shots change
        self._samples_by_label: dict[str, tuple[Place, CsiBatch]] = {}  # the same cache for CSI
        now = time.time()
        for shot in shots:
            self.add_shot(shot, now)

    def __iter__(self) -> Iterator[Shot]:
        return (shot for shots in self.shots_by_label.values() for shot in shots)

    def add_shot(self, shot: Shot, now: float) -> bool:
        """Add `shot`, with `now` as its default `ts`. Deduplication is by id: return False for a duplicate.

        Raise ValueError as `check_signal` does.
        """
        self.check_signal(shot)
        if self.has_shot(shot):
            return False
        if shot.id is not None:
            self._shot_ids.add(shot.id)
        if shot.ts is None:
            self._latest_default_time = max(now, self._latest_default_time + _TIME_STEP_SECONDS)
            shot = shot.model_copy(update={"ts": self._latest_default_time})
        self.shots_by_label.setdefault(shot.label, []).append(shot)
        self._anchor_name_counts.update(shot.rssi.keys())
        self._invalidate_label(shot.label)
        return True

    def has_shot(self, shot: Shot) -> bool:
        return shot.id in self._shot_ids

    def check_signal(self, shot: Shot) -> None:
        """Raise ValueError if `shot` has another source or CSI shape than the first shot."""
        first_shot = next(iter(self), shot)
        if shot.source != first_shot.source:
            raise InputError(t"a shot of {shot.source} does not belong in a survey of {first_shot.source}")
        if shot.csi and first_shot.csi:
            check_shape(shot.csi.shape, first_shot.csi.shape, f"the survey of site {first_shot.site!r}")

    def check_place(self, position: LabeledPosition) -> None:
        """Raise ValueError if the label of `position` already has another floor or distant coordinates."""
        shots = self.shots_by_label.get(position.label, ())
        advice = "correct the value, move the label, or give each point a label of its own and the room as their zone"
        if (
            position.floor
            and (floor := next((shot.floor for shot in shots if shot.floor), position.floor)) != position.floor
        ):
            raise InputError(t"label {position.label!r} is on floor {floor!r}, not {position.floor!r}: {advice}")
        if position.x is None:
            return
        label_xy = next(((shot.x, shot.y or 0.0) for shot in shots if shot.x is not None), None)
        if label_xy and math.dist(label_xy, (position.x, position.y or 0.0)) > MAX_LABEL_SPREAD_METERS:
            label_text, position_text = ("x {:g}, y {:g}".format(*xy) for xy in (label_xy, (position.x, position.y)))
            raise InputError(
                t"label {position.label!r} is at {label_text}, "
                t"over {MAX_LABEL_SPREAD_METERS:g} m from {position_text}: {advice}"
            )

    def remove_shots(self, predicate: Callable[[Shot], bool]) -> list[Shot]:
        """Remove and return the shots that match `predicate`. Their ids can then be added again."""
        removed_shots = list(filter(predicate, self))
        self._shot_ids.difference_update(shot.id for shot in removed_shots)
        self._anchor_name_counts -= Counter(name for shot in removed_shots for name in shot.rssi)
        for label in {shot.label for shot in removed_shots}:
            self._invalidate_label(label)
            self.shots_by_label[label] = [shot for shot in self.shots_by_label[label] if not predicate(shot)]
            if not self.shots_by_label[label]:
                del self.shots_by_label[label]
        return removed_shots

    def compute_place(self, label: str) -> Place:
        """Return the place of `label`: the mean of its shots' coordinates, and the latest zone and floor."""
        shots = self.shots_by_label[label]
        xs = [shot.x for shot in shots if shot.x is not None]
        ys = [shot.y for shot in shots if shot.y is not None]
        return Place(
            label=label,
            zone=next((shot.zone for shot in reversed(shots) if shot.zone), label),
            floor=next((shot.floor for shot in reversed(shots) if shot.floor), None),
            x=fmean(xs) if xs else None,
            y=fmean(ys) if ys else None,
        )

    def get_shots_by_place(self) -> dict[Place, SignalBatch]:
        """Return each place's shots as a batch, sorted by label.

        A place whose shots have not changed since the last call has the identical batch object.
        """
        if not self._has_csi_shots():
            return dict(self.get_calibration().shots_by_place)
        for label in self.shots_by_label.keys() - self._samples_by_label.keys():
            self._samples_by_label[label] = self.compute_place(label), _create_csi_batch(self.shots_by_label[label])
        return dict(self._samples_by_label[label] for label in sorted(self.shots_by_label))

    def get_calibration(self) -> Calibration:
        """Return the recalibration of an RSSI survey, which is computed on first use after a change."""
        if self._calibration is None:
            for label in self.shots_by_label.keys() - self._visits_by_label.keys():
                self._visits_by_label[label] = self.compute_place(label), split_into_visits(self.shots_by_label[label])
            self._calibration = self._calibrator.calibrate_visits(
                dict(self._visits_by_label[label] for label in sorted(self.shots_by_label))
            )
        return self._calibration

    def list_anchor_changes(self) -> list[AnchorChange]:
        """Return the anchor changes that recalibration has detected, replacements first."""
        if self._has_csi_shots() or not (findings := self.get_calibration().findings):
            return []
        name_by_id: dict[int | None, str] = {**self.get_anchor_names()}
        changes = [
            AnchorChange(
                anchor=name_by_id[anchor],
                change=kind,
                previous=name_by_id.get(previous),
                offset_db=round(offset_db, 1) or 0.0,
            )
            for kind, anchor, previous, offset_db in findings
        ]
        return sorted(changes, key=lambda change: (get_args(ChangeKind).index(change.change), change.anchor))

    def get_anchor_names(self) -> dict[int, str]:
        """Return one spelling of each anchor's name, by its id."""
        return {compute_anchor_id(name): name for name in sorted(self._anchor_name_counts)}

    def _has_csi_shots(self) -> bool:
        return (first_shot := next(iter(self), None)) is not None and first_shot.csi is not None

    def _invalidate_label(self, label: str) -> None:
        self._calibration = None
        self._visits_by_label.pop(label, None)
        self._samples_by_label.pop(label, None)


def _create_csi_batch(shots: list[Shot]) -> CsiBatch:
    sequences = [to_decibels(shot.csi.array, shot.csi.unit) for shot in shots if shot.csi]
    return replace(
        CsiBatch.from_packet_sequences(sequences, shots[0].source.receiver), ts=np.array([shot.ts for shot in shots])
    )
