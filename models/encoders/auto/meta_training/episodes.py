"""The training data of the embedding: the network inputs of a site's radio map, and of frames with known positions."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.frame_batch import FrameBatch
from ....core.protocols import Arrays, Place
from ....filtering.kalman import filter_frames
from ..anchor_weights import AutoWeights, learn_weights
from ..embedding import features
from ..fingerprints import Fingerprints, select_taught_prototypes
from ..likelihood import MAPPED_READING, compute_frame_statistics
from ..map_places import MapPlaces
from ..radio_map import CELL, RadioMapModel, create_query, predict_tile
from ..simd import VECTOR, VECTOR_WIDTH
from ..survey_grid import Points, SurveyGrid
from ..tiled_map import AnchorIndex, create_anchor_index

_MAX_POINT_COUNT = 8 * VECTOR_WIDTH  # a larger grid is sampled
_FEATURE_JITTER = 0.2  # shifts the features of all anchors of a site, so that they cannot identify it
_UNTRAINED_FRACTION = 0.15  # of the sites, which have default weights like a site that is being taught


class LabeledSite(NamedTuple):
    prototypes: Mapping[Place, Arrays]
    frames: FrameBatch
    xy: NDArray[np.float64]
    """[frames, 2] meters: the true positions."""
    floors: NDArray[np.str_]


class SparseInputs(NamedTuple):
    """The inputs of the cells or the readings of a site. Each field has one entry for each."""

    row: NDArray[np.int64]
    """The index of the grid point or the frame, ascending for frames."""
    column: NDArray[np.int64]
    inputs: NDArray[np.float16]
    gate: NDArray[np.float32]
    share: NDArray[np.float32]


class SiteInputs(NamedTuple):
    anchor_count: int
    step_meters: float
    points: NDArray[np.float32]
    """[points, 3] x, y and the floor's index."""
    point_features: NDArray[np.float32]
    cells: SparseInputs
    truth: NDArray[np.float32]
    """[frames, 3] like `points`, for the frames on a surveyed floor that have a surveyed anchor."""
    frame_features: NDArray[np.float32]
    readings: SparseInputs


def compute_site_inputs(site: LabeledSite, random: np.random.Generator) -> SiteInputs | None:
    """Return None if no frame of `site` can be located."""
    is_trained = random.random() > _UNTRAINED_FRACTION
    weights = AutoWeights.from_arrays(learn_weights(select_taught_prototypes(site.prototypes)) if is_trained else {})
    places, prototypes, *_ = MapPlaces.from_prototypes(site.prototypes, traffic={})
    grid, fingerprints = SurveyGrid(places), Fingerprints.from_prototypes(prototypes)
    anchor_index = create_anchor_index(fingerprints, weights)
    anchors = features.describe_anchors(fingerprints, anchor_index.weights)
    anchors.table[:] += random.normal(0, _FEATURE_JITTER, anchors.table.shape[1])
    points, _ = grid.create_grid_points()
    indices = random.permutation(len(points))[:_MAX_POINT_COUNT]
    frames = filter_frames(site.frames, {})
    is_mapped = np.isin(frames.readings["anchor"], anchor_index.ids) & ~np.isnan(frames.readings["level"])
    rows = np.intersect1d(frames.reading_rows[is_mapped], np.flatnonzero(np.isin(site.floors, grid.floor_names)))
    if not len(rows):
        return None
    return SiteInputs(
        len(anchor_index.ids),
        grid.step_meters,
        np.column_stack([points[indices, :2], points[indices, 2:].argmax(1)]).astype(np.float32),
        *_compute_cell_inputs(grid, fingerprints, weights, anchors, points, indices),
        np.column_stack([site.xy[rows], grid.floor_names.searchsorted(site.floors[rows])]).astype(np.float32),
        *_compute_reading_inputs(frames.select_rows(rows), anchor_index, anchors),
    )


def _compute_cell_inputs(
    grid: SurveyGrid,
    fingerprints: Fingerprints,
    weights: AutoWeights,
    anchors: features.AnchorFeatures,
    points: Points,
    indices: NDArray[np.int64],
) -> tuple[NDArray[np.float32], SparseInputs]:
    """Return the features and the cells of `points[indices]`, where `points` are those of `grid`."""
    padded_indices = np.resize(indices, len(indices) + -len(indices) % VECTOR_WIDTH)
    points, place_rows = points[padded_indices], np.where(padded_indices < len(grid.points), padded_indices, -1)
    query = create_query(grid, fingerprints.shot_counts, points, weights.nugget_meters, place_rows)
    geometry = features.describe_geometry(grid, fingerprints.shot_counts, points, query)
    point_features = np.zeros((len(geometry), features.POINT_FEATURE_COUNT), VECTOR)
    point_features["lanes"][:, : geometry.shape[1]] = geometry
    model, miss_weights = (
        RadioMapModel.from_fingerprints(grid, fingerprints),
        weights.get_anchor_weights(fingerprints.anchors).weight,
    )
    cells, blocks, parts = np.empty(len(miss_weights), CELL), np.empty(len(miss_weights), features.CELL_BLOCK), []
    for tile, rows in enumerate(np.arange(len(points)).reshape(-1, VECTOR_WIDTH)):
        predict_tile(model, query, tile, cells)
        count = features.compute_cell_inputs(
            anchors, miss_weights, model.readings, query.neighbors[rows, 0], cells, point_features[tile], blocks
        )
        block, lane = np.nonzero((blocks[:count]["gate"]["lanes"] > 0) & (rows < len(indices)))
        inputs, gate, share = (blocks[name]["lanes"][block, ..., lane] for name in ("inputs", "gate", "share"))
        parts.append((rows[lane], blocks["column"][block], inputs.astype(np.float16), gate, share))
    return np.concatenate(point_features["lanes"].swapaxes(1, 2))[: len(indices)], _join_inputs(parts)


def _compute_reading_inputs(
    frames: FrameBatch, anchor_index: AnchorIndex, anchors: features.AnchorFeatures
) -> tuple[NDArray[np.float32], SparseInputs]:
    """Return the features and the readings of the filtered `frames`, each of which has a surveyed anchor."""
    readings, blocks = (
        np.empty(len(anchor_index.ids), MAPPED_READING),
        np.empty(len(anchor_index.ids), features.READING_BLOCK),
    )
    frame_features, parts = np.zeros((len(frames), features.FRAME_FEATURE_COUNT), VECTOR), []
    for row, (start, end) in enumerate(pairwise(frames.start)):
        count = compute_frame_statistics(frames.readings[start:end], anchor_index, readings).reading_count
        features.compute_reading_inputs(anchors, readings[:count], frame_features[row], blocks)
        block, lane = np.divmod(np.arange(count), VECTOR_WIDTH)
        inputs, share = (blocks[name]["lanes"][block, ..., lane] for name in ("inputs", "share"))
        parts.append(
            (np.full(count, row), readings["column"][:count].astype(int), inputs.astype(np.float16), share, share)
        )
    return frame_features["lanes"][..., 0].copy(), _join_inputs(parts)


def _join_inputs(parts: list[tuple[NDArray, ...]]) -> SparseInputs:
    return SparseInputs(*map(np.concatenate, zip(*parts, strict=True)))
