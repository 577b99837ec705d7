"""The tracker: the motion model, and the predict and update steps of a device's track.

A track is a probability for each of a few regions, and a Gaussian over position and velocity. The velocity is an
Ornstein-Uhlenbeck process whose noise grows with the speed, so that a stationary device is averaged over many frames
and a moving one over few. The prior that a track gives to the grid points is heavy-tailed, which lets a device jump.

The tracker's equations are in the docstrings of `predict_track`, `compute_prior_probability` and `update_track`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.device_state import BinaryStateStore, get_states, is_late_frame, put_states
from ...core.frame_batch import DeviceKey
from ...core.jit import Records, njit_no_alloc
from .simd import Float32x16, broadcast_scalar, load_vector, vector_max
from .tiled_map import Regions

_FORMAT_VERSION = 1
_REGION_COUNT = 4
_TRACK = np.dtype(
    [
        ("format", "<i8"),  # 0 for an empty track
        ("ts", "<f8"),
        ("x", "<f8"),
        ("y", "<f8"),
        ("vx", "<f4"),
        ("vy", "<f4"),
        ("p_xx", "<f4"),  # variance of the position along each axis; 0 without a position
        ("p_xv", "<f4"),  # covariance of position and velocity
        ("p_vv", "<f4"),  # variance of the velocity
        ("region_ids", "<u4", _REGION_COUNT),  # the most probable regions
        ("region_probabilities", "<f4", _REGION_COUNT),
    ]
)
_EMPTY_PAIR = bytes(2 * _TRACK.itemsize)
_LOCALITY_METERS = 8.0

# Speeds are m/s.
_VELOCITY_DECAY_SECONDS = 10.0
_MIN_VELOCITY_STD = 1.4  # of a device whose estimated speed is 0
_VELOCITY_STD_PER_SPEED = 0.96
_MAX_VELOCITY_STD = 2.0
_INITIAL_VELOCITY_STD = 0.23
_STALE_INFLATION_EXPONENT = 2.5  # cached readings describe an earlier position, and must count only once
_FLOOR_DWELL_SECONDS = 1000.0  # the mean time until a device jumps to an unrelated position
_ROOM_DWELL_SECONDS = 30.0  # the same for a place without coordinates, which has no neighbors
_FLOOR_CHANGE_PROBABILITY = 0.05  # of the same position on another floor
_STUDENT_T_SCALE = 0.85  # in position variances
_MAX_STEP_VARIANCES = 25.0  # a longer squared step is a jump, and resets the velocity


class TrackPrior(NamedTuple):
    """The predicted track, in the coordinates and region indices of the current radio map."""

    x: float
    y: float
    position_variance: float
    region_indices: tuple[int, ...]
    """-1 for a region that this version of the model does not have."""
    region_probabilities: tuple[float, ...]
    floor_change_probability: float
    """Of the same position on any floor."""
    jump_probability: float
    """Of a position that is independent of the track."""


def load_tracks(store: BinaryStateStore, devices: Sequence[DeviceKey]) -> NDArray[np.void]:
    """Return [devices + 1, 2] each device's track after and before its last frame. The last pair is scratch space."""
    states = [
        state if state and len(state) == len(_EMPTY_PAIR) else _EMPTY_PAIR for state in get_states(store, devices)
    ]
    return np.frombuffer(bytearray().join([*states, _EMPTY_PAIR]), _TRACK).reshape(-1, 2)


def store_tracks(store: BinaryStateStore, devices: Sequence[DeviceKey], track_pairs: NDArray[np.void]) -> None:
    put_states(store, devices, track_pairs[:-1].view(f"V{len(_EMPTY_PAIR)}").ravel().tolist())


def compute_locality_keys(track_pairs: NDArray[np.void]) -> NDArray[np.uint16]:
    """Return for each track a key that is equal for nearby ones. Located in turn, they share tiles in the CPU cache."""
    keys = np.empty(len(track_pairs), np.uint16)
    _hash_grid_cells(track_pairs, keys)
    return keys


@njit_no_alloc
def _hash_grid_cells(track_pairs: Records, keys: NDArray) -> None:
    for device in range(len(keys)):
        track = track_pairs[device, 0]
        keys[device] = track.region_ids[0] + int(track.x / _LOCALITY_METERS) + (int(track.y / _LOCALITY_METERS) << 8)


@njit_no_alloc
def select_track(track_pairs: Records, device: int, ts: float, is_late: bool, is_cached: bool) -> np.record:
    """Return the track that a frame of `device` at `ts` continues.

    A cached or repeated frame replaces the last one, so that it counts once. A late frame gets an empty scratch track.
    """
    has_track, elapsed_seconds = track_pairs[device, 0].format == _FORMAT_VERSION, ts - track_pairs[device, 0].ts
    is_late = is_late or (has_track and is_late_frame(elapsed_seconds))
    pair = track_pairs[-1] if is_late else track_pairs[device]
    if is_late or not has_track or elapsed_seconds < 0:
        pair.view(np.uint8).fill(0)
    elif elapsed_seconds == 0 or is_cached:
        pair[0] = pair[1]
    else:
        pair[1] = pair[0]
    return pair[0]


@njit_no_alloc
def predict_track(track: np.record, ts: float, fresh_fraction: float) -> None:
    """Advance `track` by dt seconds to `ts`: the predict step, the same for both axes.

    With τ the velocity decay time, σ² the velocity noise, a = exp(-dt / τ) and b = τ·(1 - a):

        x    ← x + b·v
        v    ← a·v
        Pxx  ← Pxx + 2b·Pxv + b²·Pvv + σ²·(2τ·(dt - b) - b²)
        Pxv  ← a·(Pxv + b·Pvv) + σ²·b·(1 - a)
        Pvv  ← a²·Pvv + σ²·(1 - a²)

    Pxx is then inflated if `fresh_fraction` is below 1, and the region probabilities decay with their dwell time.
    """
    dt = ts - track.ts
    if track.p_xx > 0:
        a = np.exp(-dt / _VELOCITY_DECAY_SECONDS)
        b = _VELOCITY_DECAY_SECONDS * (1 - a)
        noise = min(_MIN_VELOCITY_STD + _VELOCITY_STD_PER_SPEED * np.hypot(track.vx, track.vy), _MAX_VELOCITY_STD) ** 2
        position_noise = noise * (2 * _VELOCITY_DECAY_SECONDS * (dt - b) - b**2)
        p_xx = track.p_xx + 2 * b * track.p_xv + b**2 * track.p_vv + position_noise
        track.p_xx = p_xx / max(fresh_fraction, 0.1) ** _STALE_INFLATION_EXPONENT
        track.p_xv = a * (track.p_xv + b * track.p_vv) + noise * b * (1 - a)
        track.p_vv = a**2 * track.p_vv + noise * (1 - a**2)
        track.x, track.y = track.x + b * track.vx, track.y + b * track.vy
        track.vx, track.vy = a * track.vx, a * track.vy
    stay_probability = np.exp(-dt / (_FLOOR_DWELL_SECONDS if track.p_xx > 0 else _ROOM_DWELL_SECONDS))
    for slot in range(_REGION_COUNT):
        track.region_probabilities[slot] *= stay_probability
    track.format, track.ts = _FORMAT_VERSION, ts


@njit_no_alloc
def create_prior(track: np.record, regions: Regions, origin: tuple[float, float]) -> TrackPrior:
    ids, probabilities, jump_probability, floor_probability = track.region_ids, track.region_probabilities, 1.0, 0.0
    indices = (
        _find_region_index(regions, ids[0]),
        _find_region_index(regions, ids[1]),
        _find_region_index(regions, ids[2]),
        _find_region_index(regions, ids[3]),
    )
    for slot in range(_REGION_COUNT):
        jump_probability -= probabilities[slot]
        floor_probability += probabilities[slot] * (0 <= indices[slot] < regions.floor_count)
    return TrackPrior(
        x=track.x - origin[0],
        y=track.y - origin[1],
        position_variance=track.p_xx,
        region_indices=indices,
        region_probabilities=(probabilities[0], probabilities[1], probabilities[2], probabilities[3]),
        floor_change_probability=_FLOOR_CHANGE_PROBABILITY * floor_probability,
        jump_probability=max(jump_probability, 1e-6),
    )


@njit_no_alloc
def _find_region_index(regions: Regions, region_id: int) -> int:
    for index, candidate_id in enumerate(regions.ids):
        if candidate_id == region_id:
            return index
    return -1


@njit_no_alloc
def compute_prior_probability(prior: TrackPrior, tile: np.record) -> Float32x16:
    """Return the probability of each grid point of `tile` before the frame is observed.

        P(point) = max(P(region), P(floor change))·area·t(point - predicted position) + P(jump)·P(point without a track)

    t is Student's t density with 8 degrees of freedom. For a place without coordinates, the first term is P(region).
    """
    probability, base_probability = broadcast_scalar(0), load_vector(tile.prior_probability)
    for slot in range(_REGION_COUNT):
        probability += prior.region_probabilities[slot] * (load_vector(tile.region) == prior.region_indices[slot])
    if tile.area[0] > 0:
        dx, dy = load_vector(tile.x) - prior.x, load_vector(tile.y) - prior.y
        precision = 1 / (_STUDENT_T_SCALE * (prior.position_variance + load_vector(tile.position_variance)))
        t = 1 / (1 + (dx * dx + dy * dy) * precision / 8)
        density = precision / (2 * np.pi) * (t * t) * (t * t) * t * (prior.position_variance > 0)
        probability = vector_max(probability, prior.floor_change_probability) * load_vector(tile.area) * density
    return probability * (base_probability > 0) + prior.jump_probability * base_probability


@njit_no_alloc
def update_track(
    track: np.record, regions: Regions, region_posteriors: NDArray, x: float, y: float, variance: float
) -> None:
    """Set `track` to a frame's posterior: the update step. `region_posteriors` [regions] is overwritten.

    (`x`, `y`) and `variance` are the posterior's mean x' and variance P' in the most probable region, or 0 if that is
    not a floor. The velocity is regressed on the position, with the gain G = Pxv / Pxx:

        v    ← v + G·(x' - x)
        Pvv  ← Pvv - G·Pxv + G²·P'
        Pxv  ← G·P'
        x    ← x',   Pxx ← P'
    """
    squared_step = (x - track.x) ** 2 + (y - track.y) ** 2
    if variance > 0 and squared_step < _MAX_STEP_VARIANCES * track.p_xx:
        gain = track.p_xv / track.p_xx
        track.vx, track.vy = track.vx + gain * (x - track.x), track.vy + gain * (y - track.y)
        track.p_vv, track.p_xv = max(track.p_vv - gain * track.p_xv, 0) + gain**2 * variance, gain * variance
    else:
        track.vx, track.vy, track.p_xv, track.p_vv = 0, 0, 0, _INITIAL_VELOCITY_STD**2
    track.x, track.y, track.p_xx = x, y, variance
    for slot in range(_REGION_COUNT):
        region = region_posteriors.argmax()
        track.region_ids[slot], track.region_probabilities[slot] = regions.ids[region], region_posteriors[region]
        region_posteriors[region] = 0
