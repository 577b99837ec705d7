"""The transmitters of a random site, and their mean levels: path loss, walls, floors and shadowing.

A radio has one channel per band, and a channel one or more anchors (its networks), which share its fading.
"""

import numpy as np
from numpy.typing import NDArray

from .layout import Layout, sample_log_uniform

_MAX_ANCHORS = 300
_WAVE_COUNT = 32  # plane waves per shadowing field (random Fourier features)
_FLOOR_HEIGHT_METERS = 3.5
_MAX_WALL_LOSS_DB = 45.0  # reflections reach around many walls
# The ranges of the correlation length in meters and of the deviation in dB, for each shadowing field.
_SHADOWING_RANGES = (((6, 25), (0, 4.5)), ((2, 6), (0.5, 3.5)), ((0.5, 2), (0.5, 3)))


class Propagation:
    def __init__(self, layout: Layout, random: np.random.Generator) -> None:
        uniform, normal, is_small = random.uniform, random.standard_normal, layout.is_small
        self.radio_xy, self.radio_floors = _place_radios(layout, random)
        radio_count = len(self.radio_xy)
        dual_band_radios = np.flatnonzero(random.random(radio_count) < random.random() * (not is_small))
        self.radio_by_channel = radios = np.append(np.arange(radio_count), dual_band_radios)
        self.is_high_band = band = np.arange(len(radios)) >= radio_count
        network_counts = 1 + random.poisson(random.choice([0, 0.3, 1, 2.5, 4]) * (not is_small), len(radios))
        self.channel_by_anchor = random.permutation(np.arange(len(radios)).repeat(network_counts))[:_MAX_ANCHORS]

        self._power_dbm = uniform(-48, -30) + normal(radio_count)[radios] * (
            uniform(0, 3) if is_small else uniform(2, 8)
        )
        self._power_dbm -= band * (uniform(0, 8) + 3 * normal(len(radios)))
        self._exponent = uniform(1.2, 3) + 0.25 * normal(radio_count)[radios] + 0.2 * band
        self._height_meters, self._floor_loss_db = (
            uniform(0.5, 2.5),
            uniform(4, 20) * np.exp(0.25 * normal(len(radios))),
        )
        self._clutter_db_per_meter = sample_log_uniform(random, 0.02, 0.6)

        wall_count = random.integers(14)
        angles = random.integers(2, size=wall_count) * np.pi / 2
        angles += (random.random(wall_count) < 0.2) * uniform(0, np.pi, wall_count)
        self._wall_normals = np.array([np.cos(angles), np.sin(angles)])
        self._wall_offsets = (random.random((wall_count, 2)) * layout.size * self._wall_normals.T).sum(1)
        self._wall_loss_db = random.random(wall_count) * uniform(0, 9)

        wave_numbers, amplitudes = [], []
        for length_range, deviation_range in _SHADOWING_RANGES:
            scales = sample_log_uniform(random, *length_range) * np.sqrt(random.chisquare(3, _WAVE_COUNT) / 3)
            wave_numbers.append(normal((2, _WAVE_COUNT)) / scales)  # a Matérn spectrum
            mixture = 0.75 * normal((_WAVE_COUNT, radio_count))[:, radios] + 0.66 * normal((_WAVE_COUNT, len(radios)))
            amplitudes.append(uniform(*deviation_range) * np.sqrt(2 / _WAVE_COUNT) * mixture)
        self._wave_numbers, self._amplitudes = np.hstack(wave_numbers), np.vstack(amplitudes)
        self._phases = uniform(0, 2 * np.pi, (layout.floor_count, len(self._amplitudes))) * random.random()
        self._phases += uniform(0, 2 * np.pi, len(self._amplitudes))

    def compute_mean_levels(self, xy: NDArray[np.float64], floors: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return [points, channels] dBm at `xy` [points, 2] on `floors` [points]."""
        radios = self.radio_by_channel
        floor_counts = np.abs(floors[:, None] - self.radio_floors)
        heights = self._height_meters + _FLOOR_HEIGHT_METERS * floor_counts
        distances = np.sqrt(((xy[:, None] - self.radio_xy) ** 2).sum(2) + heights**2)
        sides, radio_sides = (
            1.0 * (points @ self._wall_normals > self._wall_offsets) for points in (xy, self.radio_xy)
        )
        wall_loss = (sides * self._wall_loss_db) @ (1 - radio_sides).T + (
            (1 - sides) * self._wall_loss_db
        ) @ radio_sides.T
        wall_loss = _MAX_WALL_LOSS_DB * np.tanh(
            (wall_loss + self._clutter_db_per_meter * distances) / _MAX_WALL_LOSS_DB
        )
        return (
            self._power_dbm
            - 10 * self._exponent * np.log10(distances)[:, radios]
            - self._floor_loss_db * (floor_counts**0.8)[:, radios]
            - wall_loss[:, radios] * (1 + 0.3 * self.is_high_band)
            + np.cos(xy @ self._wave_numbers + self._phases[floors]) @ self._amplitudes
        )


def _place_radios(layout: Layout, random: np.random.Generator) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return [radios, 2] meters and [radios] floors. Around a building, some are outside the surveyed area."""
    if layout.is_small:
        count, margin = int(sample_log_uniform(random, 4, 15)), random.uniform(0, 4)
    else:
        scale = (layout.size[0] / 30) ** 0.6 * layout.floor_count**0.5
        count, margin = int(np.clip(sample_log_uniform(random, 8, 45) * scale, 8, 200)), random.uniform(0, 30)
    xy = (random.random((count, 2)) - 0.5) * (layout.size + margin) + layout.size / 2
    floors = random.integers(layout.floor_count, size=count)
    if not layout.is_small:
        floors += (random.random(count) < random.uniform(0, 0.6)) * random.integers(-2, 3, count)
        is_on_path = random.random(count) < random.uniform(0, 0.7)
        xy[is_on_path] = (layout.sample_points(count)[0] + random.normal(0, 2, (count, 2)))[is_on_path]
    return xy, floors
