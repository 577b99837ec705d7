"""Ray-traced multipath simulation of WiFi CSI in rectangular rooms, with known ground truth.

A device transmits, and each antenna of one receiver forms a link. At frequency f, the channel of a link is

    H(f) = Σ a·exp(-2πj·f·d / c) / d

over rays of length d and gain a: the direct path, one or two wall reflections (image method), and scatterers.

| Time scale | Variation |
| --- | --- |
| packet | noise; occasional receiver gain steps, and spikes on a few subcarriers |
| sample | position jitter of millimetres, moving people, and gain drift per link |
| day | some scatterers move, and all ray gains change slightly |

Room size, clutter, bandwidth and the magnitude of these variations are sampled per room.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from ...models.core.csi_preprocessing import PACKETS_PER_SAMPLE
from ...schemas.csi import Csi
from ...schemas.frames import DEFAULT_SITE, Shot

_SPEED_OF_LIGHT, _CARRIERS_HZ, _BANDWIDTHS_HZ = 299_792_458.0, (2.437e9, 5.32e9), (17.5e6, 36e6)
_SCATTERER_COUNT, _PERSON_COUNT, _DAILY_MOVE_PROBABILITY = 16, 2, 0.15
_SPIKE_RATE, _SPIKE_DB, _JUMP_RATE, _JUMP_DB = 0.03, 12.0, 0.04, 3.0  # rates are per packet
_TRAINING_POINT_COUNT, _SHOTS_PER_VISIT = 24, 7  # in a training room
_RECEIVER_HEIGHT_METRES = 1.0  # of the receiver, above the devices and scatterers

type Positions = NDArray[np.float64]
"""[..., 2]: x and y in metres."""


class Room:
    def __init__(self, link_count: int = 3, subcarrier_count: int = 30, seed: int = 0) -> None:
        self._seed = seed
        self.random = random = np.random.default_rng(seed)
        self.size = random.uniform((4.0, 6.0), (8.0, 14.0))
        carrier = random.choice(_CARRIERS_HZ)
        self._frequencies = carrier + random.choice(_BANDWIDTHS_HZ) * np.linspace(-0.5, 0.5, subcarrier_count)
        antenna_offsets = np.arange(link_count)[:, None] * _SPEED_OF_LIGHT / carrier / 2
        self._antennas = self._sample_positions(random) + antenna_offsets * [0.8, 0.6]
        self._link_gains = 10 ** (random.normal(0, 3.0, (link_count, 1)) / 20)
        self._scatterers = self._sample_positions(random, _SCATTERER_COUNT)
        # Per axis: lower wall, no reflection, upper wall.
        self._image_indices = np.array(list(product((-1, 0, 1), repeat=2)))
        reflection_gains = random.uniform(0.3, 0.8) ** np.abs(self._image_indices).sum(1)
        self._ray_gains = np.concatenate(
            [reflection_gains, random.rayleigh(random.uniform(0.1, 0.4), _SCATTERER_COUNT)]
        )
        self._jitter_std_metres = self._sample_log_uniform(0.0003, 0.004)
        self._people_gain = self._sample_log_uniform(0.02, 0.3)
        self._drift_std_db = self._sample_log_uniform(0.1, 1.5)
        self._noise_std = self._sample_log_uniform(0.002, 0.03)  # relative to a direct ray of gain 1 at 1 m

    def create_grid(self, point_count: int, spacing: float = 0.6) -> Positions:
        """Return a grid [point_count, 2] centred in the room. `spacing`, in metres, shrinks if it would not fit."""
        column_count = int(np.ceil(np.sqrt(point_count * self.size[0] / self.size[1])))
        cells = np.stack(np.divmod(np.arange(point_count), column_count)[::-1], axis=1)
        spacing = min(spacing, *(self.size / (cells.max(0) + 1)))
        return (self.size / 2 + (cells - cells.max(0) / 2) * spacing).round(3)

    def simulate_samples(self, positions: Positions, day: int = 0) -> NDArray[np.float32]:
        """Return amplitudes [n, packets, links, subcarriers] in dB, one sample per row of `positions` [n, 2]."""
        random, n = self.random, len(positions)
        channel = self._compute_channel(positions + random.normal(0, self._jitter_std_metres, (n, 2)), day)[
            :, None
        ].astype(np.complex64)
        noise = random.standard_normal((n, PACKETS_PER_SAMPLE, *channel.shape[2:], 2), np.float32).view(np.complex64)[
            ..., 0
        ]
        amplitude = 20 * np.log10(np.abs(channel + self._noise_std * noise)) + 40
        amplitude += random.normal(0, self._drift_std_db, (n, 1, len(self._antennas), 1))
        return (amplitude + self._sample_gain_steps(n) + self._sample_spikes(amplitude.shape)).astype(np.float32)

    def simulate_survey(self, points: Positions, shots_per_point: int, site: str = DEFAULT_SITE) -> list[Shot]:
        """Return `shots_per_point` shots at each of `points` [n, 2], on day 0."""
        return [
            Shot(site=site, label=f"point-{index:03}", x=x, y=y, csi=Csi.of(amplitude, "db"))
            for index, (x, y) in enumerate(points.tolist())
            for amplitude in self.simulate_samples(np.tile([x, y], (shots_per_point, 1)))
        ]

    def _compute_channel(self, positions: Positions, day: int) -> NDArray[np.complex128]:
        """Return the complex channel H [n, links, subcarriers] at `positions` [n, 2]."""
        n, (scatterers, gains) = len(positions), self._sample_daily_environment(day)
        images = np.where(
            self._image_indices, (self._image_indices + 1) * self.size - positions[:, None], positions[:, None]
        )
        obstacles = np.concatenate(
            [np.tile(scatterers, (n, 1, 1)), self._sample_positions(self.random, n, _PERSON_COUNT)], axis=1
        )
        obstacle_distances = np.linalg.norm(obstacles - positions[:, None], axis=-1, keepdims=True)
        ray_lengths = np.concatenate(
            [self._compute_antenna_distances(images), obstacle_distances + self._compute_antenna_distances(obstacles)],
            axis=1,
        )
        # [n, rays, links]
        ray_amplitudes = np.append(gains, [self._people_gain] * _PERSON_COUNT)[:, None] / ray_lengths
        phases = np.exp(-2j * np.pi / _SPEED_OF_LIGHT * ray_lengths[..., None] * self._frequencies)
        return self._link_gains * np.einsum("nrl,nrls->nls", ray_amplitudes, phases)

    def _sample_daily_environment(self, day: int) -> tuple[Positions, NDArray[np.float64]]:
        """Return the scatterer positions, and the gains of the wall and scatterer rays, on `day`."""
        random = np.random.default_rng([self._seed, day, 1])
        is_moved = random.random((_SCATTERER_COUNT, 1)) < _DAILY_MOVE_PROBABILITY
        scatterers = np.where(is_moved, self._sample_positions(random, _SCATTERER_COUNT), self._scatterers)
        return scatterers, self._ray_gains * random.normal(1, 0.05, len(self._ray_gains))

    def _compute_antenna_distances(self, points: Positions) -> NDArray[np.float64]:
        """Return the distances [..., links] in metres from `points` [..., 2] to the antennas."""
        return np.hypot(np.linalg.norm(points[..., None, :] - self._antennas, axis=-1), _RECEIVER_HEIGHT_METRES)

    def _sample_gain_steps(self, n: int) -> NDArray[np.float64]:
        """Return gain offsets [n, packets, 1, 1] in dB. A step persists until the end of its sample."""
        shape = (n, PACKETS_PER_SAMPLE, 1, 1)
        return np.cumsum((self.random.random(shape) < _JUMP_RATE) * self.random.normal(0, _JUMP_DB, shape), axis=1)

    def _sample_spikes(self, shape: tuple[int, ...]) -> NDArray[np.float64]:
        """Return offsets of `shape` in dB: in a few packets, a spike on three adjacent subcarriers of a link."""
        link_shape = (*shape[:-1], 1)
        is_adjacent = np.abs(np.arange(shape[-1]) - self.random.integers(shape[-1], size=link_shape)) <= 1
        return (
            is_adjacent * (self.random.random(link_shape) < _SPIKE_RATE) * self.random.normal(0, _SPIKE_DB, link_shape)
        )

    def _sample_positions(self, random: np.random.Generator, *shape: int) -> Positions:
        return random.uniform(0.03, 0.97, (*shape, 2)) * self.size

    def _sample_log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.random.random())


def simulate_training_room(seed: int) -> list[NDArray[np.float32]]:
    """Return raw amplitudes [14 shots, packets, links, subcarriers] in dB for each of 24 points, with 1 to 3 links.

    The shots come from two visits. For one `seed` in four, the second visit is on another day.
    """
    room = Room(link_count=(3, 1, 3, 2, 3)[seed % 5], seed=seed)
    positions = room.create_grid(_TRAINING_POINT_COUNT).repeat(_SHOTS_PER_VISIT, axis=0)
    visits = [np.split(room.simulate_samples(positions, day), _TRAINING_POINT_COUNT) for day in (0, int(seed % 4 == 3))]
    return [np.concatenate(shots) for shots in zip(*visits, strict=True)]
