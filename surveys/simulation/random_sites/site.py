"""A random site's survey, by points or by walks, and later scans of other devices with their true positions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....models.core.frame_batch import FrameBatch
from ....models.core.protocols import Arrays, Place
from ....models.encoders.auto.anchor_positions import create_anchor_prototype
from ....models.encoders.auto.fingerprints import compute_prototype
from ....models.encoders.auto.meta_training.episodes import LabeledSite
from .layout import Layout, Paths, sample_log_uniform
from .propagation import Propagation
from .scanning import Scanning

_WARM_UP_STEPS = 2  # scans that fill a scanner's cache, and are discarded
_WALK_STEPS = 20
_MAX_SPARSE_PLACES = 60
_TRACK_SHAPE = 14, 16  # devices, and scans of each
_SINGLE_SCAN_COUNT = 140
_MAX_POSITIONED_ANCHORS = 50
_ANCHOR_POSITION_FRACTION = (
    0.25  # of the sites with that few anchors, which have the positions of their anchors and few shots or none
)


class _Survey(NamedTuple):
    xy: NDArray[np.float64]
    floors: NDArray[np.int64]
    levels: NDArray[np.float64]
    """[places, shots, anchors]"""
    fading: NDArray[np.float64] | None
    """[places, channels], or None if no device returns to the exact points, as after a walking survey."""


def generate_random_sites(seed: int) -> Iterator[LabeledSite]:
    """Yield sites endlessly."""
    for index in count():
        if (site := _simulate_site(np.random.default_rng([seed, index]))).prototypes:
            yield site


def _simulate_site(random: np.random.Generator) -> LabeledSite:
    layout = Layout(random)
    propagation = Propagation(layout, random)
    scanning = Scanning(layout, propagation, random)
    anchors = np.sort(random.integers(-(2**62), 2**62, len(propagation.channel_by_anchor)))
    has_positions = len(anchors) <= _MAX_POSITIONED_ANCHORS and random.random() < _ANCHOR_POSITION_FRACTION
    is_tiny = has_positions or random.random() < 0.05
    place_count = int(
        sample_log_uniform(random, *((1, 30) if is_tiny else (10, 60) if random.random() < 0.45 else (40, 400)))
    )
    deviation_db = scanning.device_deviation_db * (random.random() < 0.45) + 0.4
    simulate_survey = _simulate_walking_survey if random.random() < 0.35 else _simulate_point_survey
    survey = simulate_survey(layout, scanning, place_count, deviation_db, random)
    prototypes = {} if has_positions and random.random() < 0.5 else _compute_prototypes(survey, anchors)
    if has_positions:
        radios = propagation.radio_by_channel[propagation.channel_by_anchor]
        for anchor, xy, floor in zip(
            anchors.tolist(), propagation.radio_xy[radios], propagation.radio_floors[radios], strict=True
        ):
            if 0 <= floor < layout.floor_count:
                prototypes[Place(str(anchor), "", str(floor), *xy)] = create_anchor_prototype(anchor)
    scanning.age_site()
    return LabeledSite(prototypes, *_simulate_traffic(layout, scanning, survey, anchors, random))


def _simulate_traffic(
    layout: Layout, scanning: Scanning, survey: _Survey, anchors: NDArray[np.int64], random: np.random.Generator
) -> tuple[FrameBatch, NDArray[np.float64], NDArray[np.str_]]:
    """Return frames with their true xy and floors: tracks, single scans anywhere, and single scans at taught points."""
    fleet = scanning.sample_devices(1, 0.8 * scanning.device_deviation_db * (random.random() < 0.7))
    interval_seconds = sample_log_uniform(random, 0.3, 6)
    tracks = layout.sample_paths(*_TRACK_SHAPE, _sample_speeds(random, *_TRACK_SHAPE) * interval_seconds)
    taught_count = 0 if survey.fading is None else int(_SINGLE_SCAN_COUNT * random.uniform(0, 0.35))
    taught_count = min(taught_count, len(survey.xy))  # more would teach that the few places of a tiny survey attract
    step_meters, step_count = random.uniform(0, 2) * (random.random() < 0.4), _WARM_UP_STEPS + 1
    groups: list[tuple[Paths, int, NDArray | None]] = [  # with the first step that counts, and the taught fading
        (tracks, 0, None),
        (layout.sample_paths(_SINGLE_SCAN_COUNT - taught_count, step_count, step_meters), _WARM_UP_STEPS, None),
    ]
    if survey.fading is not None and taught_count:
        rows = random.integers(len(survey.xy), size=taught_count)
        paths = _create_stationary_paths(
            survey.xy[rows], survey.floors[rows], random.uniform(0, 7, (taught_count, step_count))
        )
        groups.append((paths, _WARM_UP_STEPS, survey.fading[rows]))
    batches, xy, floors = [], [], []
    for group_index, (paths, first_step, fading) in enumerate(groups):
        devices = fleet + scanning.sample_devices(len(paths.xy), 0.7 * scanning.device_deviation_db)
        levels = scanning.simulate_scans(paths, devices, fading).levels[:, first_step:]
        path_indices, steps = np.indices(levels.shape[:2]).reshape(2, -1)
        names, frames = (
            [f"{group_index}.{path}" for path in path_indices.tolist()],
            FrameBatch.from_dense(anchors, np.concatenate(levels)),
        )
        batches.append(replace(frames, device=names, ts=steps * interval_seconds))
        xy.append(np.concatenate(paths.xy[:, first_step:]))
        floors.append(paths.floor[path_indices])
    return FrameBatch.from_batches(batches), np.concatenate(xy), np.concatenate(floors).astype(str)


def _sample_speeds(random: np.random.Generator, track_count: int, step_count: int) -> NDArray:
    """Return [tracks, steps] m/s of devices that stand, move, or alternate between the two."""
    shape = track_count, 1
    speeds = np.exp(random.uniform(np.log(0.15), np.log(1.4), shape)) * (random.random(shape) > 0.45)
    is_paused = (np.arange(step_count) // random.integers(5, 20, shape) + random.integers(2, size=shape)) % 2
    return speeds * (1 - is_paused * (random.random(shape) < 0.3))


def _simulate_walking_survey(
    layout: Layout, scanning: Scanning, place_count: int, deviation_db: float, random: np.random.Generator
) -> _Survey:
    is_sparse = place_count <= _MAX_SPARSE_PLACES
    place_count *= 1 if is_sparse else int(random.choice([1, 2, 3]))
    walk_count = max(place_count * (8 if is_sparse else 1) // 16, 3)
    paths = layout.sample_paths(walk_count, _WARM_UP_STEPS + _WALK_STEPS, sample_log_uniform(random, 0.3, 2.5))
    levels = scanning.simulate_scans(paths, scanning.sample_devices(walk_count, deviation_db)).levels[
        :, _WARM_UP_STEPS:
    ]
    label_errors = random.normal(0, random.random() * min(layout.size[0] / 40, 1), (walk_count, 1, 2))
    xy, floors = np.concatenate(paths.xy[:, _WARM_UP_STEPS:] + label_errors), paths.floor.repeat(_WALK_STEPS)
    rows = _select_spread_points(xy, floors, place_count) if is_sparse else random.permutation(len(xy))[:place_count]
    return _Survey(xy[rows], floors[rows], np.concatenate(levels)[rows, None], None)


def _simulate_point_survey(
    layout: Layout, scanning: Scanning, place_count: int, deviation_db: float, random: np.random.Generator
) -> _Survey:
    xy, floors = layout.sample_points(place_count * int(random.choice([1, 4, 8])))
    rows = _select_spread_points(xy, floors, place_count)
    shots = np.arange(-_WARM_UP_STEPS, random.choice([1, 1, 3, 10, 10, 10])).clip(0)
    headings = random.uniform(0, 7, (place_count, 1)) * (random.random() < 0.7)
    paths = _create_stationary_paths(
        xy[rows], floors[rows], headings + shots // random.choice([3, 5, 10]) * 0.9 * np.pi
    )
    paths.is_moving[:] = random.random() < 0.15  # a surveyor who sways, or a beacon that hops channels
    levels, fading = scanning.simulate_scans(paths, scanning.sample_devices(place_count, deviation_db))
    label_errors = random.normal(0, random.random() ** 3 * min(layout.size[0] / 40, 1.5), (place_count, 2))
    return _Survey(xy[rows] + label_errors, floors[rows], levels[:, _WARM_UP_STEPS:], fading)


def _create_stationary_paths(xy: NDArray, floors: NDArray, headings: NDArray) -> Paths:
    return Paths(xy[:, None].repeat(headings.shape[1], 1), floors, headings, np.zeros(headings.shape, np.bool_))


def _select_spread_points(xy: NDArray, floors: NDArray, point_count: int) -> list[int]:
    """Return `point_count` indices by farthest point sampling, with all floors far apart."""
    points, distances, rows = np.column_stack([xy, floors * 1e3]), np.full(len(xy), np.inf), []
    for _ in range(min(point_count, len(xy))):
        rows.append(int(distances.argmax()))
        distances = np.minimum(distances, ((points - points[rows[-1]]) ** 2).sum(1))
    return rows


def _compute_prototypes(survey: _Survey, anchors: NDArray[np.int64]) -> dict[Place, Arrays]:
    return {
        Place(str(row), "", str(survey.floors[row]), *survey.xy[row]): compute_prototype(
            FrameBatch.from_dense(anchors, shots)
        )
        for row, levels in enumerate(survey.levels)
        if len(shots := levels[~np.isnan(levels).all(1)])
    }
