"""Compute the recalibrated shots and prototype of each place from a site's visits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..core.frame_batch import READING, FrameBatch, compute_offsets
from ..core.protocols import Arrays, Place
from ..encoders.auto.fingerprints import CalibratedShots, Fingerprints, compute_prototype, join_prototypes
from .epochs import split_into_epochs
from .history import AnchorFinding, SiteHistory
from .neighbors import Neighbors
from .scanners import group_by_scanner
from .visits import Visit

_REWRITE_TOLERANCE_DB, _REWRITE_RATE_TOLERANCE = 1.0, 0.1  # a reading that differs more from the prototype is replaced
_FRAME_FIELDS = [field.name for field in fields(FrameBatch)]
_MIN_RATE_AND_WEIGHT = 0.5  # of an anchor in a rewritten shot


class Calibration(NamedTuple):
    shots_by_place: dict[Place, CalibratedShots]
    findings: list[AnchorFinding]
    fresh_labels: set[str]
    """The labels taught since the last change point."""


class _ScannerVisits(NamedTuple):
    """The visits of one scanner type to one place."""

    visits: tuple[Visit, ...]
    scanner_index: int
    prototype: Arrays | None
    """None if recalibration leaves the pooled shots unchanged."""

    def get_prototype(self) -> Arrays:
        prototype = self.prototype or _pool_visits(self.visits)
        return prototype | {"scanner": np.full(len(prototype["anchors"]), self.scanner_index, np.uint8)}

    def is_equal(self, other: _ScannerVisits) -> bool:
        if self[:2] != other[:2] or self.prototype is None or other.prototype is None:
            return self[:2] == other[:2] and self.prototype is other.prototype
        return all(array.tobytes() == other.prototype[name].tobytes() for name, array in self.prototype.items())


class Calibrator:
    """A cached pure function of the visits: a place whose result is unchanged gets the same object as before."""

    def __init__(self) -> None:
        self._results_by_label: dict[str, tuple[list[_ScannerVisits], CalibratedShots]] = {}
        self._neighbor_cache: tuple[list[Place], Neighbors] | None = None

    def calibrate_visits(self, visits: Mapping[Place, Sequence[Visit]]) -> Calibration:
        if not visits:
            return Calibration({}, [], set())
        place_by_label = {place.label: place for place in visits}
        row_by_label = {label: row for row, label in enumerate(place_by_label)}
        neighbors = self._get_neighbors(list(visits))
        parts_by_label, findings, fresh_labels = defaultdict[str, list[_ScannerVisits]](list), [], set()
        all_visits = [visit for visit_group in visits.values() for visit in visit_group]
        for scanner_index, visit_group in enumerate(group_by_scanner(all_visits, row_by_label, neighbors)):
            epochs = [_group_by_label(epoch) for epoch in split_into_epochs(visit_group, row_by_label, neighbors)]
            prototypes, scanner_findings = _replay_epochs(epochs, place_by_label) if len(epochs) > 1 else ({}, [])
            findings += scanner_findings
            fresh_labels.update(epochs[-1] if len(epochs) > 1 else ())
            for label, label_visits in _group_by_label(visit_group).items():
                parts_by_label[label].append(_ScannerVisits(label_visits, scanner_index, prototypes.get(label)))
        self._results_by_label = {label: self._get_result(label, parts_by_label[label]) for label in place_by_label}
        return Calibration({place: self._results_by_label[place.label][1] for place in visits}, findings, fresh_labels)

    def _get_neighbors(self, places: list[Place]) -> Neighbors:
        if self._neighbor_cache is None or self._neighbor_cache[0] != places:
            self._neighbor_cache = places, Neighbors.from_places(places)
        return self._neighbor_cache[1]

    def _get_result(self, label: str, parts: list[_ScannerVisits]) -> tuple[list[_ScannerVisits], CalibratedShots]:
        cached_result = self._results_by_label.get(label)
        if (
            cached_result
            and len(cached_result[0]) == len(parts)
            and all(map(_ScannerVisits.is_equal, cached_result[0], parts, strict=True))
        ):
            return cached_result
        shots = FrameBatch.from_batches([visit.shots for part in parts for visit in part.visits])
        prototypes = [part.get_prototype() for part in parts]
        prototype = prototypes[0] if len(parts) == 1 else join_prototypes(prototypes)
        columns = [getattr(shots, name) for name in _FRAME_FIELDS]
        return parts, CalibratedShots(*columns, prototype=prototype, rewrite_shots=partial(_rewrite_parts, parts))


def _group_by_label(visits: Sequence[Visit]) -> dict[str, tuple[Visit, ...]]:
    groups: dict[str, tuple[Visit, ...]] = {}
    for visit in visits:
        groups[visit.label] = (*groups.get(visit.label, ()), visit)
    return groups


def _pool_visits(visits: Sequence[Visit]) -> Arrays:
    if len(visits) == 1:
        return visits[0].prototype
    return compute_prototype(FrameBatch.from_batches([visit.shots for visit in visits]))


def _replay_epochs(
    epochs: list[dict[str, tuple[Visit, ...]]], place_by_label: Mapping[str, Place]
) -> tuple[dict[str, Arrays], list[AnchorFinding]]:
    """Return the prototypes that recalibration modifies, by label, and its findings about anchors."""
    labels = sorted({label for epoch in epochs for label in epoch})
    row_by_label = {label: row for row, label in enumerate(labels)}
    fingerprints = Fingerprints.from_prototypes(
        [_pool_visits(epoch[label]) for epoch in epochs for label in sorted(epoch)]
    )
    rows = [np.array(sorted(row_by_label[label] for label in epoch)) for epoch in epochs]
    epoch_tables = [
        fingerprints.select_places(np.arange(*span)) for span in pairwise(np.cumsum([0, *map(len, epochs)]))
    ]
    history = SiteHistory([place_by_label[label] for label in labels], rows[0], epoch_tables[0])
    for epoch_rows, table in zip(rows[1:], epoch_tables[1:], strict=True):
        history.add_epoch(epoch_rows, table)
    prototypes = {labels[row]: history.get_prototype(row) for row in np.flatnonzero(history.is_modified).tolist()}
    return prototypes, list(history.findings.values())


def _rewrite_parts(parts: list[_ScannerVisits]) -> FrameBatch:
    return FrameBatch.from_batches([_rewrite_shots(part) for part in parts])


def _rewrite_shots(part: _ScannerVisits) -> FrameBatch:
    """Return the shots of `part`, with the readings that differ from its prototype replaced by the prototype's."""
    shots, prototype = FrameBatch.from_batches([visit.shots for visit in part.visits]), part.prototype
    if prototype is None:
        return shots
    pooled_prototype = _pool_visits(part.visits)
    indices = (
        pooled_prototype["anchors"].searchsorted(prototype["anchors"]).clip(max=len(pooled_prototype["anchors"]) - 1)
    )
    is_usable = ~prototype["retired"] & (prototype["weight"] >= _MIN_RATE_AND_WEIGHT)
    is_unchanged = pooled_prototype["anchors"][indices] == prototype["anchors"]
    is_unchanged &= np.abs(pooled_prototype["level"][indices] - prototype["level"]) <= _REWRITE_TOLERANCE_DB
    is_unchanged &= np.abs(pooled_prototype["rate"][indices] - prototype["rate"]) <= _REWRITE_RATE_TOLERANCE
    levels = shots.to_dense(prototype["anchors"], np.nan, "level")
    levels = np.where(
        is_unchanged, levels, np.where(prototype["rate"] >= _MIN_RATE_AND_WEIGHT, prototype["level"], np.nan)
    )
    rows, columns = np.nonzero(~np.isnan(levels) & is_usable)
    readings = np.zeros(len(rows), READING)
    readings["anchor"], readings["variance"] = prototype["anchors"][columns], np.nan
    readings["level"] = readings["estimate"] = levels[rows, columns]
    return replace(shots, start=compute_offsets(np.bincount(rows, minlength=len(shots))), readings=readings)
