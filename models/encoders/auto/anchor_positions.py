"""Positioning without a survey: virtual places whose prototypes are predicted from the positions of the anchors.

    level = power + offset of the anchor - slope·ln(distance) - floor loss·floors between

The parameters have priors, and are fitted to the taught places by ridge regression. Virtual places fill the area of the
anchors wherever no taught place is near, so each shot replaces a prediction with a measurement.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ...core.protocols import Arrays, Place, get_coordinates
from .anchor_weights import DEFAULT_NUGGET_METERS
from .fingerprints import VIRTUAL_SHOT_COUNT, Fingerprints, create_prototype, select_taught_prototypes
from .radio_map import extrapolate_radio_map
from .survey_grid import SurveyGrid

_PLACES_PER_ANCHOR = 8
_MAX_CELL_COUNT = 2_000_000  # virtual places times anchors
_MIN_SPACING_METERS = 1.0
_MARGIN_METERS = 0.25  # around the anchors of a floor; the grid reaches about one step further
_MIN_TAUGHT_DISTANCE_METERS = 2.0  # from a virtual place
_HEIGHT_METERS, _FLOOR_HEIGHT_METERS = 1.5, 3.5
_NOISE_STD_DB = 5.0
# The prior mean and standard deviation, in dB, of power at 1 m, slope and floor loss.
_PRIOR_MEANS, _PRIOR_STDS = (-55.0, 9.0, 10.0), (15.0, 1.0, 4.0)
_OFFSET_STD_DB = 1.5
_SENSITIVITY_DBM, _SENSITIVITY_SCALE_DB = -92.0, 4.0
_MAX_DETECTION_RATE, _MIN_DETECTION_RATE = 0.95, 0.02


def create_anchor_prototype(anchor: int) -> Arrays:
    """Return the prototype that marks a place as the position of `anchor`: it has no shots."""
    return create_prototype(np.array([anchor]), np.ones(1), np.array(_PRIOR_MEANS[:1]), shot_count=np.zeros(1))


def create_virtual_prototypes(prototypes: Mapping[Place, Arrays]) -> dict[Place, Arrays]:
    """Return the virtual places of a site, which are none unless `prototypes` has the positions of anchors."""
    taught = select_taught_prototypes(prototypes)
    position_by_id = {int(arrays["anchors"][0]): place for place, arrays in prototypes.items() if place not in taught}
    if not position_by_id:
        return {}
    anchor_ids = np.array(sorted(position_by_id))
    anchors, scanner = [position_by_id[anchor] for anchor in anchor_ids.tolist()], _select_scanner(taught, anchor_ids)
    scanner_places = [place for place, arrays in taught.items() if scanner in arrays["scanner"]]
    mapped = {place: taught[place] for place in scanner_places if place.x is not None}
    if len(scanner_places) > 1 and not mapped:  # a site of rooms, whose labels the virtual places would displace
        return {}
    places, fingerprints = _create_virtual_places(anchors), None
    other_ids, other_rates, other_levels = anchor_ids[:0], *np.zeros((2, len(places), 0))
    is_needed = np.ones(len(places), np.bool_)
    if mapped:  # the anchors without a position are extrapolated from the taught places
        grid, fingerprints = SurveyGrid([*mapped, *places]), Fingerprints.from_prototypes(mapped.values(), scanner)
        taught_grid, points = grid.select_places(np.arange(len(mapped))), grid.points[len(mapped) :]
        is_needed = taught_grid.query_nearest(points, 1)[0][:, 0] > _MIN_TAUGHT_DISTANCE_METERS
        radio_map = extrapolate_radio_map(taught_grid, fingerprints, points, DEFAULT_NUGGET_METERS)
        columns = np.flatnonzero(~np.isin(fingerprints.anchors, anchor_ids) & ~fingerprints.retired)
        other_ids, other_rates = fingerprints.anchors[columns], radio_map.detection_rate[:, columns]
        other_levels = radio_map.level_above_floor_db[:, columns] + fingerprints.noise_floor_dbm
    levels = _predict_levels(anchors, anchor_ids, places, list(mapped), fingerprints)
    rates = _MAX_DETECTION_RATE * expit((levels - _SENSITIVITY_DBM) / _SENSITIVITY_SCALE_DB)
    ids, rates, levels = (
        np.append(anchor_ids, other_ids),
        np.hstack([rates, other_rates]),
        np.hstack([levels, other_levels]),
    )
    return {
        places[row]: create_prototype(
            ids[mask], rates[row, mask], levels[row, mask], np.array([VIRTUAL_SHOT_COUNT]), scanner=scanner
        )
        for row, mask in enumerate(rates >= rates.max(1, keepdims=True).clip(max=_MIN_DETECTION_RATE))
        if is_needed[row]
    }


def _select_scanner(taught: Mapping[Place, Arrays], anchor_ids: NDArray[np.int64]) -> int:
    """Return the index of the scanner type that detects most of `anchor_ids`, or an unused one."""
    counts = Counter[int]()
    for arrays in taught.values():
        counts.update(arrays["scanner"][np.isin(arrays["anchors"], anchor_ids)].tolist())
    unused_index = max((int(arrays["scanner"].max(initial=0)) + 1 for arrays in taught.values()), default=0)
    return max(counts, key=counts.__getitem__, default=unused_index)


def _create_virtual_places(anchors: list[Place]) -> list[Place]:
    """Return a grid over the bounding box of each floor's `anchors`."""
    places, places_per_anchor = [], min(_PLACES_PER_ANCHOR, _MAX_CELL_COUNT / len(anchors) ** 2)
    for floor in sorted({anchor.floor for anchor in anchors}, key=str):
        xy = get_coordinates(anchor for anchor in anchors if anchor.floor == floor)
        size, center, count = (
            np.ptp(xy, axis=0) + 2 * _MARGIN_METERS,
            (xy.min(0) + xy.max(0)) / 2,
            places_per_anchor * len(xy),
        )
        spacing = max(np.sqrt(size.prod() / count), size.max() / count, _MIN_SPACING_METERS)
        counts = np.maximum(np.round(size / spacing), 1)
        xs, ys = (center[axis] + size[axis] * ((np.arange(counts[axis]) + 0.5) / counts[axis] - 0.5) for axis in (0, 1))
        places += [Place("", "", floor, x, y) for x, y in product(xs.tolist(), ys.tolist())]
    return places


def _predict_levels(
    anchors: list[Place],
    anchor_ids: NDArray[np.int64],
    places: list[Place],
    taught_places: list[Place],
    fingerprints: Fingerprints | None,
) -> NDArray[np.float64]:
    """Return [places, anchors] dBm. `fingerprints` has the levels at `taught_places`, if there are any."""
    parameters, offsets = np.array(_PRIOR_MEANS), np.zeros(len(anchors))
    if fingerprints is not None:
        _, columns, taught_columns = np.intersect1d(anchor_ids, fingerprints.anchors, return_indices=True)
        design, weights = (
            _build_design([anchors[column] for column in columns], taught_places),
            fingerprints.detection_rate[:, taught_columns],
        )
        levels = fingerprints.level_above_floor_db[:, taught_columns] + fingerprints.noise_floor_dbm
        ridge = np.diag((_NOISE_STD_DB / np.array(_PRIOR_STDS)) ** 2)
        parameters += np.linalg.solve(
            np.einsum("pa,pai,paj->ij", weights, design, design) + ridge,
            np.einsum("pa,pai,pa->i", weights, design, levels - design @ parameters),
        )
        residual_sums = (weights * (levels - design @ parameters)).sum(0)
        offsets[columns] = residual_sums / (weights.sum(0) + (_NOISE_STD_DB / _OFFSET_STD_DB) ** 2)
    return _build_design(anchors, places) @ parameters + offsets


def _build_design(anchors: list[Place], places: list[Place]) -> NDArray[np.float64]:
    """Return [places, anchors, 3] the factors of power, slope and floor loss."""
    floor_counts = np.array([place.floor for place in places], object)[:, None] != [anchor.floor for anchor in anchors]
    squared_distances = ((get_coordinates(places)[:, None] - get_coordinates(anchors)) ** 2).sum(2)
    squared_distances += (_HEIGHT_METERS + _FLOOR_HEIGHT_METERS * floor_counts) ** 2
    return np.stack([np.ones(floor_counts.shape), -np.log(squared_distances) / 2, -1.0 * floor_counts], axis=2)
