"""The Bayes filter of `auto`. For each frame: predict the track, compute the posterior, update it, estimate the fix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.device_state import BinaryStateStore
from ...core.frame_batch import FrameBatch
from ...core.jit import Records, njit_no_alloc
from . import position_estimate, tracker, uncertainty
from .embedding.scoring import FrameScratch, compute_logits
from .likelihood import (
    CANDIDATE,
    MAPPED_READING,
    FrameStatistics,
    compute_frame_statistics,
    compute_log_likelihoods,
)
from .room_likelihood import compute_room_logits
from .simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_vector,
    reduce_max,
    reduce_sum,
    store_vector,
    vector_exp,
    vector_max,
)
from .site_settings import SiteSettings
from .taught_points import match_taught_point
from .tiled_map import TiledRadioMap

_ESTIMATE_FIELDS = ("place_index", "x", "y", "radius", "confidence", "novelty")
ESTIMATE = np.dtype([(name, "f8") for name in _ESTIMATE_FIELDS])
"""A fix before the site's calibration of `radius` and `novelty`."""

_SHORTLIST_TILE_COUNT = 12
_MIN_TILE_POSTERIOR_RATIO = 1e-5  # to the best tile, for the shortlist
_ROOM_MAP_WEIGHT = 0.35  # of the radio map's likelihood for rooms; their classifier has the rest


class _FrameColumns(NamedTuple):
    """The arrays of a `FrameBatch`, for compiled code."""

    order: NDArray[np.int64]
    """The rows in the order of processing."""
    device_indices: NDArray[np.int64]
    ts: NDArray[np.float64]
    late: NDArray[np.bool_]
    start: NDArray[np.int64]
    readings: NDArray[np.void]


class _Scratch(NamedTuple):
    """The buffers that each frame of a batch reuses."""

    mapped_readings: NDArray[np.void]
    coarse: NDArray[np.void]
    fine: NDArray[np.void]
    """The shortlisted tiles, then the tiles of places without coordinates."""
    region_posteriors: NDArray[np.float64]
    embedding: FrameScratch


def estimate_positions(
    tiled_map: TiledRadioMap, settings: SiteSettings, frames: FrameBatch, tracks: BinaryStateStore
) -> NDArray[np.void]:
    """Return [frames] of `ESTIMATE`, and update `tracks`."""
    (devices, device_indices), estimates = frames.unique_devices, np.empty((len(frames), len(_ESTIMATE_FIELDS)))
    track_pairs, scratch = tracker.load_tracks(tracks, devices), _allocate_scratch(tiled_map, frames)
    order = tracker.compute_locality_keys(track_pairs)[device_indices].argsort(kind="stable")
    columns = _FrameColumns(order, device_indices, frames.ts, frames.late, frames.start, frames.readings)
    _locate_rows(tiled_map, settings, scratch, track_pairs, columns, estimates)
    tracker.store_tracks(tracks, devices, track_pairs)
    return estimates.view(ESTIMATE).ravel()


def _allocate_scratch(tiled_map: TiledRadioMap, frames: FrameBatch) -> _Scratch:
    tiles = np.arange(max(tiled_map.grid_tile_count - _SHORTLIST_TILE_COUNT, 0), len(tiled_map.fine.tiles))
    coarse, fine = np.empty(len(tiled_map.coarse.tiles), CANDIDATE), np.empty(len(tiles), CANDIDATE)
    coarse["tile"], fine["tile"] = np.arange(len(coarse)), tiles
    reading_count = int(frames.reading_counts.max(initial=0))
    mapped_readings, embedding = np.empty(reading_count, MAPPED_READING), FrameScratch.from_reading_count(reading_count)
    return _Scratch(mapped_readings, coarse, fine, np.empty(len(tiled_map.regions.ids)), embedding)


@njit_no_alloc
def _locate_rows(
    tiled_map: TiledRadioMap,
    settings: SiteSettings,
    scratch: _Scratch,
    track_pairs: Records,
    frames: _FrameColumns,
    estimates: NDArray,
) -> None:
    """Fill `estimates` [frames, fields], and update `track_pairs`."""
    for step in range(len(frames.order)):
        i = int(frames.order[step])
        device, readings = frames.device_indices[i], frames.readings[frames.start[i] : frames.start[i + 1]]
        statistics = compute_frame_statistics(readings, tiled_map.anchors, scratch.mapped_readings)
        estimate = -1.0, np.nan, np.nan, np.nan, np.nan, np.inf
        if statistics.reading_count:
            track = tracker.select_track(
                track_pairs, device, frames.ts[i], frames.late[i], statistics.fresh_fraction == 0
            )
            tracker.predict_track(track, frames.ts[i], statistics.fresh_fraction)
            estimate = _locate_frame(tiled_map, settings, scratch, statistics, track)
        for field, value in enumerate(estimate):
            estimates[i, field] = value


@njit_no_alloc
def _locate_frame(
    tiled_map: TiledRadioMap, settings: SiteSettings, scratch: _Scratch, statistics: FrameStatistics, track: np.record
) -> tuple[float, ...]:
    """Return the fields of `ESTIMATE` for one frame, and update the predicted `track` with its posterior."""
    prior, (x0, y0) = tracker.create_prior(track, tiled_map.regions, tiled_map.origin), tiled_map.origin
    mapped_readings = scratch.mapped_readings[: statistics.reading_count]
    tiles, candidates, grid_count = tiled_map.fine.tiles, scratch.fine, tiled_map.grid_tile_count
    if tiled_map.grid_tile_count > _SHORTLIST_TILE_COUNT:
        compute_log_likelihoods(statistics, mapped_readings, tiled_map.coarse, scratch.coarse)
        _compute_posterior(tiled_map.coarse.tiles, scratch.coarse, prior)
        grid_count = _shortlist_tiles(scratch.coarse, tiled_map.grid_tile_count, candidates)
        candidates = candidates[_SHORTLIST_TILE_COUNT - grid_count :]
    min_cost = compute_log_likelihoods(statistics, mapped_readings, tiled_map.fine, candidates)
    grid_candidates, room_candidates = candidates[:grid_count], candidates[grid_count:]
    if len(grid_candidates):
        compute_logits(tiled_map.embedding, mapped_readings, grid_candidates, scratch.embedding)
        _combine_experts(grid_candidates, settings.map_weight, settings.embedding_weight)
    if len(room_candidates):
        compute_room_logits(tiled_map.rooms, mapped_readings, statistics.anchor_weight, room_candidates)
        _combine_experts(room_candidates, _ROOM_MAP_WEIGHT, 1 - _ROOM_MAP_WEIGHT)
    _compute_posterior(tiles, candidates, prior)
    position_estimate.sum_region_posteriors(tiles, candidates, scratch.region_posteriors)
    region, novelty = int(scratch.region_posteriors.argmax()), uncertainty.compute_novelty(statistics, candidates)
    if region >= tiled_map.regions.floor_count:  # a room
        confidence = uncertainty.compute_room_confidence(
            scratch.region_posteriors, settings.room_tempering, prior.jump_probability
        )
        tracker.update_track(track, tiled_map.regions, scratch.region_posteriors, 0.0, 0.0, 0.0)
        place_index = position_estimate.find_nearest_place(tiles, candidates, region, 0.0, 0.0)
        return 1.0 * place_index, np.nan, np.nan, np.nan, confidence, novelty
    x, y, variance = position_estimate.compute_moments(tiles, candidates, region)
    tracker.update_track(track, tiled_map.regions, scratch.region_posteriors, x0 + x, y0 + y, variance)
    x, y = position_estimate.compute_geometric_median(tiles, candidates, region, x, y)
    match = match_taught_point(tiled_map.taught_points, tiles, candidates, region, statistics, mapped_readings)
    place_index = (
        match.place_index
        if match.total_odds > 1
        else position_estimate.find_nearest_place(tiles, candidates, region, x, y)
    )
    odds = uncertainty.compute_confidence(tiles, candidates, place_index) + match.odds * (
        place_index == match.place_index
    )
    speed = np.hypot(track.vx, track.vy)
    radius = uncertainty.compute_radius(tiles, candidates, x, y, speed, statistics.fresh_fraction, min_cost)
    return 1.0 * place_index, x0 + x, y0 + y, radius, odds / (1 + match.total_odds), novelty


@njit_no_alloc
def _shortlist_tiles(coarse: Records, tile_count: int, candidates: Records) -> int:
    """Put the tiles with the highest posterior in `coarse` before the rooms in `candidates`. Return their number."""
    for padding in range(tile_count, len(coarse) * VECTOR_WIDTH):
        coarse[-1].posterior[padding % VECTOR_WIDTH] = -1
    min_posterior = 0.0
    for rank in range(_SHORTLIST_TILE_COUNT):
        candidate_index, lane = position_estimate.find_max_posterior(coarse)
        posterior = coarse[candidate_index].posterior[lane]
        if posterior < min_posterior:
            return rank
        min_posterior = max(min_posterior, _MIN_TILE_POSTERIOR_RATIO * posterior)
        candidates[_SHORTLIST_TILE_COUNT - 1 - rank].tile = candidate_index * VECTOR_WIDTH + lane
        coarse[candidate_index].posterior[lane] = -1
    return _SHORTLIST_TILE_COUNT


@njit_no_alloc
def _combine_experts(candidates: Records, map_weight: float, logit_weight: float) -> None:
    """Replace the log likelihoods of `candidates` by their weighted sum with the logits: a product of experts.

    The maximum is retained, because only the radio map's likelihood is comparable between grid points and rooms.
    """
    old_maxima = new_maxima = broadcast_scalar(-np.inf)
    for candidate in candidates:
        log_likelihood = load_vector(candidate.log_likelihood)
        combined = map_weight * log_likelihood + logit_weight * load_vector(candidate.logit)
        old_maxima, new_maxima = vector_max(old_maxima, log_likelihood), vector_max(new_maxima, combined)
        store_vector(candidate.log_likelihood, combined)
    shift = reduce_max(old_maxima) - reduce_max(new_maxima)
    for candidate in candidates:
        store_vector(candidate.log_likelihood, load_vector(candidate.log_likelihood) + shift)


@njit_no_alloc
def _compute_posterior(tiles: Records, candidates: Records, prior: tracker.TrackPrior) -> None:
    """Fill `candidates` with the normalized posterior ∝ prior · likelihood."""
    maxima, weight_sum = broadcast_scalar(-np.inf), broadcast_scalar(0)
    for candidate in candidates:
        maxima = vector_max(maxima, load_vector(candidate.log_likelihood))
    max_log_likelihood = reduce_max(maxima)
    for candidate in candidates:
        weight = tracker.compute_prior_probability(prior, tiles[candidate.tile]) * vector_exp(
            load_vector(candidate.log_likelihood) - max_log_likelihood
        )
        weight_sum += weight
        store_vector(candidate.posterior, weight)
    for candidate in candidates:
        store_vector(candidate.posterior, load_vector(candidate.posterior) * (1 / reduce_sum(weight_sum)))
