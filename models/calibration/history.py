"""The prototype update across epochs: merge fresh shots into the fingerprints of one scanner type."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.reports import ChangeKind
from ..core.protocols import Arrays, Place
from ..encoders.auto.anchor_weights import DEFAULT_NUGGET_METERS
from ..encoders.auto.fingerprints import OUTLIER_SHOT_DB, RELIABLE_WEIGHT, Fingerprints, create_prototype
from ..encoders.auto.radio_map import RadioMap, extrapolate_radio_map
from ..encoders.auto.survey_grid import SurveyGrid
from .association import NO_MATCH, Association, associate_anchors
from .prediction import (
    POINT_DEVIATION_DB,
    ROOM_DEVIATION_DB,
    discount_outliers,
    estimate_scanner_offsets,
    predict_radio_map,
)
from .visits import MIN_EVIDENCE_SHOTS

_CONTRADICTION_SIGMAS = 2.5  # difference from the fresh level at which an old reading has half the weight
_MAX_OLD_SHOTS = 10.0  # the shots of one visit share their fading, so more add no evidence
_FRESH_SHOT_WEIGHT = 0.5  # relative to an old shot that agrees; it carries the error of its estimated scanner offset
_COVERAGE_METERS = 3.0  # distance to the nearest measured place at which an estimate counts as half measured
_COVERAGE_EXPONENT = 4.0  # the weight of an estimated map is its measured fraction to this power
_MAP_SIMILARITY_SIGMA_DB = 5.0
_MIN_WEIGHT = 0.01
_UNMAPPED_WEIGHT = 1e-4  # of an anchor with too little coverage for an estimate; it counts if no other is detected
_MIN_CONTRADICTED_WEIGHT = 0.4  # of a map that is retained although fresh shots contradict it
_SATURATION_PROBABILITY = 0.9  # a higher probability is rounded to 1, so that most prototypes stay unchanged
_MIN_RATE = 0.05  # a lower estimated detection rate is rounded to 0


class AnchorFinding(NamedTuple):
    """An `AnchorChange` with anchor ids instead of names."""

    kind: ChangeKind
    anchor: int
    previous_anchor: int | None = None
    offset_db: float = 0.0


class SiteHistory:
    def __init__(self, places: Sequence[Place], rows: NDArray[np.int64], first_epoch: Fingerprints) -> None:
        """`first_epoch` was taught at the `rows` of `places`, and has a column for every anchor of all epochs."""
        self.findings: dict[int, AnchorFinding] = {}
        """The newest finding by anchor id."""
        self.is_modified = np.zeros(len(places), np.bool_)
        """[places] false where the first epoch's prototype is still valid."""
        self._grid = SurveyGrid(places)
        rate, level_db = np.zeros((2, len(places), len(first_epoch.anchors)), np.float32)
        shot_counts, shot_variance = np.zeros((2, len(places)), np.float32)
        rate[rows], level_db[rows] = first_epoch.detection_rate, first_epoch.level_above_floor_db
        shot_counts[rows], shot_variance[rows] = first_epoch.shot_counts, first_epoch.shot_variance
        self._fingerprints = first_epoch._replace(
            detection_rate=rate,
            level_above_floor_db=level_db,
            shot_counts=shot_counts,
            shot_variance=shot_variance,
            weight=first_epoch.weight.copy(),
            retired=first_epoch.retired.copy(),
        )
        self._is_estimated = np.zeros(rate.shape, np.bool_)  # [places, anchors] true where the shots predate the anchor

    def add_epoch(self, rows: NDArray[np.int64], fresh: Fingerprints) -> None:
        """Merge the next epoch, `fresh`, which was taught at the places with the ascending indices `rows`."""
        fingerprints = self._fingerprints
        has_map, is_detected = fingerprints.detection_rate.any(0), fresh.detection_rate.any(0)
        is_mapped = has_map & ((fingerprints.weight >= RELIABLE_WEIGHT) | ~self._is_estimated.any(0))
        prediction = discount_outliers(predict_radio_map(self._grid, fingerprints, rows), fresh, is_mapped)
        common_db, place_db = estimate_scanner_offsets(fresh, prediction)
        association = associate_anchors(_subtract_offsets(fresh, common_db + place_db), prediction, is_mapped)
        self._record_findings(association, has_map, is_detected)
        self._transfer_maps(association)
        self._update_weights(association, is_mapped, is_detected)
        self._is_estimated[:, association.source == NO_MATCH] = (fingerprints.shot_counts > 0)[:, None]
        fresh = _subtract_offsets(fresh, common_db + place_db * (prediction.is_revisit & prediction.is_interpolated))
        self._update_prototypes(rows, self._fill_retired_anchors(rows, fresh, prediction.radio_map))
        self._estimate_maps(np.flatnonzero(is_detected & self._is_estimated.any(0)))

    def get_prototype(self, row: int) -> Arrays:
        fingerprints, columns = self._fingerprints, np.flatnonzero(self._fingerprints.detection_rate[row])
        rate = fingerprints.detection_rate[row, columns]
        level = fingerprints.level_above_floor_db[row, columns] + fingerprints.noise_floor_dbm
        shot_counts, shot_variance = fingerprints.shot_counts[row, None], fingerprints.shot_variance.item(row)
        prototype = create_prototype(fingerprints.anchors[columns], rate, level, shot_counts, shot_variance)
        return prototype | {"weight": fingerprints.weight[columns], "retired": fingerprints.retired[columns]}

    def _record_findings(self, association: Association, has_map: NDArray, is_detected: NDArray) -> None:
        anchors, is_retired = self._fingerprints.anchors.tolist(), self._fingerprints.retired
        for column in np.flatnonzero(is_retired & is_detected).tolist():
            self.findings.pop(anchors[column], None)
        for column in np.flatnonzero(association.is_gone & ~is_retired).tolist():
            self.findings[anchors[column]] = AnchorFinding("gone", anchors[column])
        for column in np.flatnonzero(association.has_changed).tolist():
            anchor, source, offset_db = anchors[column], association.source[column], association.offset_db.item(column)
            if source == column:
                self.findings[anchor] = AnchorFinding(
                    "stronger" if offset_db > 0 else "weaker", anchor, None, offset_db
                )
            elif source == NO_MATCH:
                self.findings.setdefault(anchor, AnchorFinding("moved" if has_map[column] else "new", anchor))
            elif has_map[column] and not self._is_estimated[:, column].any():
                self.findings[anchor] = AnchorFinding("moved", anchor, anchors[source], offset_db)
            else:
                self.findings[anchor] = AnchorFinding("replaced", anchor, anchors[source], offset_db)
                if association.is_gone[source]:
                    self.findings.pop(anchors[source], None)

    def _transfer_maps(self, association: Association) -> None:
        """Copy to each reassigned address the old radio map of its source, shifted by its offset."""
        columns = np.flatnonzero(association.has_changed & (association.source != NO_MATCH))
        sources = association.source[columns]
        weights = {
            column: self._compute_match_weight(association.source.item(column), probabilities)
            for column, probabilities in association.source_probabilities.items()
        }
        rate = self._fingerprints.detection_rate[:, sources]
        level_db = self._fingerprints.level_above_floor_db[:, sources]
        self._write_columns(
            columns, RadioMap(rate, (level_db + association.offset_db[columns]).clip(level_db.clip(max=0)))
        )
        self._is_estimated[:, columns] = self._is_estimated[:, sources]
        self._fingerprints.weight[list(weights)] = list(weights.values())

    def _compute_match_weight(self, source: int, probabilities: NDArray) -> float:
        """Return the probability that the true source's map resembles that of `source`, as one radio's BSSIDs do."""
        candidates = np.append(source, np.flatnonzero(probabilities > _MIN_WEIGHT))
        rate = self._fingerprints.detection_rate[:, candidates]
        maps = rate * self._fingerprints.level_above_floor_db[:, candidates].clip(0)
        mean_square = ((maps - maps[:, :1]) ** 2).sum(0) / np.maximum(rate, rate[:, :1]).sum(0)
        probability = float(
            probabilities[candidates[1:]] @ np.exp(-mean_square[1:] / (2 * _MAP_SIMILARITY_SIGMA_DB**2))
        )
        return 1.0 if probability > _SATURATION_PROBABILITY else max(probability, _MIN_WEIGHT)

    def _update_weights(self, association: Association, is_mapped: NDArray, is_detected: NDArray) -> None:
        """Set the weight of each anchor that retains its radio map to the probability that the map is valid."""
        fingerprints, probability = self._fingerprints, association.unmoved_probability
        weight = np.where(probability > _SATURATION_PROBABILITY, 1, probability.clip(_MIN_CONTRADICTED_WEIGHT))
        weight = np.where(is_detected, weight, np.minimum(weight, fingerprints.weight))
        weight = np.where(is_mapped & (association.source == np.arange(len(weight))), weight, fingerprints.weight)
        weight = np.where(association.source == NO_MATCH, 1, weight)
        is_retired = (fingerprints.retired & ~is_detected) | association.is_gone
        self.is_modified |= fingerprints.detection_rate[
            :, (weight != fingerprints.weight) | (is_retired != fingerprints.retired)
        ].any(1)
        fingerprints.weight[:], fingerprints.retired[:] = weight, is_retired

    def _fill_retired_anchors(self, rows: NDArray, fresh: Fingerprints, predicted_map: RadioMap) -> Fingerprints:
        """Return `fresh` with the old radio maps of the retired anchors, which another scanner may still detect."""
        fingerprints, is_revisit = self._fingerprints, self._fingerprints.shot_counts[rows, None] > 0
        rate = np.where(
            is_revisit,
            fingerprints.detection_rate[rows],
            predicted_map.detection_rate * (predicted_map.detection_rate > _MIN_RATE),
        )
        level_db = np.where(
            is_revisit, fingerprints.level_above_floor_db[rows], predicted_map.level_above_floor_db.clip(0)
        )
        return fresh._replace(
            detection_rate=np.where(fingerprints.retired, rate, fresh.detection_rate),
            level_above_floor_db=np.where(fingerprints.retired, level_db, fresh.level_above_floor_db),
        )

    def _update_prototypes(self, rows: NDArray, fresh: Fingerprints) -> None:
        """Prototype update: blend the old and fresh detection rate r and level L, with the old shots' fraction a.

        r = a·r_old + (1 - a)·r_fresh
        L = (a·r_old·L_old + (1 - a)·r_fresh·L_fresh) / r
        """
        fingerprints, old_fraction = self._fingerprints, self._compute_old_fraction(rows, fresh)
        old_rate = old_fraction * fingerprints.detection_rate[rows]
        fresh_rate = (1 - old_fraction) * fresh.detection_rate
        old_rate *= (old_rate > _MIN_RATE) | (fresh_rate > 0)
        level_sum = old_rate * fingerprints.level_above_floor_db[rows] + fresh_rate * fresh.level_above_floor_db
        fingerprints.detection_rate[rows] = old_rate + fresh_rate
        fingerprints.level_above_floor_db[rows] = level_sum / (old_rate + fresh_rate).clip(1e-6)
        fingerprints.shot_counts[rows] += fresh.shot_counts
        fingerprints.shot_variance[rows] = np.where(
            fresh.shot_variance > 0, fresh.shot_variance, fingerprints.shot_variance[rows]
        )
        self._is_estimated[rows], self.is_modified[rows] = False, True

    def _compute_old_fraction(self, rows: NDArray, fresh: Fingerprints) -> NDArray:
        """Return [rows, anchors] the old shots' fraction of the weight, which decreases where `fresh` contradicts them.

        Too few fresh shots are no evidence: they are downweighted instead, like outliers within a visit.
        """
        old_fingerprints = self._fingerprints.select_places(rows)
        difference_db = np.subtract(
            *(
                (2 * part.detection_rate).clip(max=1) * part.level_above_floor_db.clip(0)
                for part in (fresh, old_fingerprints)
            )
        )
        deviation_db = np.where(self._grid.has_coordinates(rows), POINT_DEVIATION_DB, ROOM_DEVIATION_DB)[:, None]
        agreement = 1 / (1 + (difference_db / (_CONTRADICTION_SIGMAS * deviation_db)) ** 6)
        old_counts = old_fingerprints.shot_counts[:, None].clip(max=_MAX_OLD_SHOTS)
        fresh_counts = fresh.shot_counts[:, None]
        is_evidence = fresh_counts.round() >= np.minimum(MIN_EVIDENCE_SHOTS, old_counts.round() + 1)
        mean_square = (difference_db**2).sum(1, keepdims=True) / (fresh.detection_rate > 0).sum(1, keepdims=True)
        old_weight = old_counts * np.where(is_evidence, agreement, 1) * ~self._is_estimated[rows]
        fresh_weight = (
            _FRESH_SHOT_WEIGHT * fresh_counts / np.where(is_evidence, 1, 1 + mean_square / OUTLIER_SHOT_DB**2)
        )
        return old_weight / (old_weight + fresh_weight)

    def _estimate_maps(self, columns: NDArray) -> None:
        """Estimate the new and moved anchors in `columns` at the places whose shots predate them."""
        groups = defaultdict[bytes, list[int]](list)
        for column in columns.tolist():
            groups[self._is_estimated[:, column].tobytes()].append(column)
        for is_estimated, group in groups.items():
            self._estimate_columns(np.array(group), np.frombuffer(is_estimated, np.bool_))

    def _estimate_columns(self, columns: NDArray, is_estimated: NDArray) -> None:
        """Extrapolate the anchors in `columns` to the places where `is_estimated`, which is [places].

        Places with coordinates get a path loss fit and kriging. The others get the mean, which favors no place.
        """
        fingerprints = self._fingerprints.select_anchors(columns)
        is_measured = (self._fingerprints.shot_counts > 0) & ~is_estimated
        rate, level_db = fingerprints.detection_rate, fingerprints.level_above_floor_db
        coverage = is_measured.astype(np.float32)
        mean_level_db = coverage @ (rate * level_db) / (coverage @ rate).clip(1e-6)
        rate[is_estimated], level_db[is_estimated] = rate[is_measured].mean(0), mean_level_db
        measured_grid, estimated_grid = self._grid.select_places(is_measured), self._grid.select_places(is_estimated)
        if len(measured_grid.place_indices) and len(estimated_grid.place_indices):
            radio_map = extrapolate_radio_map(
                measured_grid,
                fingerprints.select_places(measured_grid.place_indices),
                estimated_grid.points,
                DEFAULT_NUGGET_METERS,
            )
            rate[estimated_grid.place_indices], level_db[estimated_grid.place_indices] = radio_map
            distance_meters = measured_grid.query_nearest(estimated_grid.points, 1)[0][:, 0]
            coverage[estimated_grid.place_indices] = 1 / (1 + (distance_meters / _COVERAGE_METERS) ** 2)
        rate[is_estimated] *= rate[is_estimated] > _MIN_RATE
        level_db[is_estimated] = level_db[is_estimated].clip(0)
        weight = (coverage @ rate / rate.sum(0).clip(1e-6)).clip(max=1) ** _COVERAGE_EXPONENT
        is_usable = weight >= _MIN_WEIGHT
        rate[is_estimated] *= is_usable
        self._write_columns(columns, RadioMap(rate, level_db))
        self._fingerprints.weight[columns] = np.where(is_usable, weight, _UNMAPPED_WEIGHT)

    def _write_columns(self, columns: NDArray, radio_map: RadioMap) -> None:
        self.is_modified |= self._fingerprints.detection_rate[:, columns].any(1) | radio_map.detection_rate.any(1)
        self._fingerprints.detection_rate[:, columns] = radio_map.detection_rate
        self._fingerprints.level_above_floor_db[:, columns] = radio_map.level_above_floor_db * (
            radio_map.detection_rate > 0
        )


def _subtract_offsets(fingerprints: Fingerprints, offsets_db: NDArray) -> Fingerprints:
    return fingerprints._replace(
        level_above_floor_db=fingerprints.level_above_floor_db - offsets_db[:, None] * (fingerprints.detection_rate > 0)
    )
