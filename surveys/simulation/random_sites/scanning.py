"""The scans of a random site: fading, body shadowing, differences among devices, missed and cached readings."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from .layout import Layout, Paths, sample_log_uniform
from .propagation import Propagation

_DEVICE_SCALES = (1.0, 0.02, 0.8, 0.6)  # of offset, gain, sensitivity and the high band's offset
_GAIN_PIVOT_DBM = -70.0


class Scans(NamedTuple):
    levels: NDArray[np.float64]
    """[paths, steps, anchors] dBm, NaN if not detected."""
    fading: NDArray[np.float64]
    """[paths, channels] the multipath fading at each path's start, in standard deviations."""


class Scanning:
    def __init__(self, layout: Layout, propagation: Propagation, random: np.random.Generator) -> None:
        self._random, self._propagation, uniform, is_large = random, propagation, random.uniform, not layout.is_small
        channel_count, anchor_count = len(propagation.radio_by_channel), len(propagation.channel_by_anchor)
        self._sensitivity_dbm, self._sensitivity_scale_db = uniform(-100, -84), uniform(1.5, 6)
        levels = propagation.compute_mean_levels(*layout.sample_points(32))
        weak_level = np.quantile(levels.max(1) if is_large else np.median(levels, 1), 0.15)
        self._drift_db = np.full(channel_count, max(self._sensitivity_dbm + uniform(15, 30) - weak_level, 0.0))
        self._fading_db, self._body_loss_db = uniform(1, 4.5), uniform(0, 7)
        self._noise_db, self._noise_correlation = uniform(0.8, 5), uniform(0, 0.6)
        self._session_noise_db = sample_log_uniform(random, 0.3, 3) * (1 if is_large else 0.3)
        self._network_noise_db = sample_log_uniform(random, 0.3, 2) * is_large
        self._network_offsets_db = random.normal(0, sample_log_uniform(random, 0.3, 3), anchor_count)
        miss_rate = sample_log_uniform(random, *((0.03, 0.7) if is_large else (0.01, 0.4)))
        self._channel_rates = (1 - 2 * miss_rate * random.random(channel_count)).clip(0.08)
        self._network_rates = np.full(anchor_count, 1 - sample_log_uniform(random, 0.01, 0.3))
        self._is_intermittent = random.random(len(propagation.radio_xy)) < uniform(0, 0.3) * is_large
        self._cache_probability = uniform(0, 0.85) * (random.random() < 0.4)
        self._retention_probability = uniform(0, 0.9) * (random.random() < 0.5) * is_large  # of a missed reading
        self.device_deviation_db = sample_log_uniform(random, 0.3, 5)

    def sample_devices(self, count: int, deviation_db: float) -> NDArray[np.float64]:
        """Return [4, devices, 1, 1] the deviations of `_DEVICE_SCALES`."""
        return (self._random.normal(0, deviation_db, (count, 4)) * _DEVICE_SCALES).T[..., None, None]

    def age_site(self) -> None:
        """Let the levels drift, a few of them far, and remove radios on some sites."""
        random, radios = self._random, self._propagation.radio_by_channel
        drift = random.normal(0, sample_log_uniform(random, 0.3, 3.5), len(radios))
        self._drift_db += drift * (1 + 3 * (random.random(len(radios)) < 0.04))
        removed_fraction = random.uniform(0, 0.5) * (random.random() < 0.3)
        self._channel_rates *= (random.random(len(self._is_intermittent)) >= removed_fraction)[radios]

    def simulate_scans(self, paths: Paths, devices: NDArray, taught_fading: NDArray | None = None) -> Scans:
        """Scan at each step of `paths`. With `taught_fading`, the paths start at taught points that had this fading."""
        random, site, (path_count, step_count) = self._random, self._propagation, paths.heading.shape
        radios, channels = site.radio_by_channel, site.channel_by_anchor
        shape, normal = (path_count, step_count, len(radios)), random.standard_normal
        levels = site.compute_mean_levels(paths.xy.reshape(-1, 2), paths.floor.repeat(step_count)).reshape(shape)
        levels += self._drift_db + self._session_noise_db * normal((path_count, 1, len(radios)))
        directions = site.radio_xy - paths.xy[:, :, None]
        angles = np.arctan2(directions[..., 1], directions[..., 0]) - paths.heading[..., None]
        levels -= self._body_loss_db / 2 * np.cos(angles)[..., radios]
        fading = (20 * np.log10(np.hypot(normal(shape) + 1.5, normal(shape)) + 0.1) - 5.3) / 4.8  # Rician, standardized
        if taught_fading is not None:
            fading[:, 0] = (fading[:, 0] + taught_fading) / np.sqrt(2)
        noise = 0.75 * normal(shape) + 0.5 * (np.log(random.exponential(size=shape)) + np.euler_gamma)
        for step in range(1, step_count):
            fading[:, step] = np.where(paths.is_moving[:, step, None], fading[:, step], fading[:, step - 1])
            noise[:, step] *= np.sqrt(1 - self._noise_correlation**2)
            noise[:, step] += self._noise_correlation * noise[:, step - 1]
        levels += self._fading_db * fading + self._noise_db * (noise + 0.25 * normal((path_count, step_count, 1)))

        offset, gain, sensitivity, band_offset = devices
        levels += offset + gain * (levels - _GAIN_PIVOT_DBM) + band_offset * site.is_high_band
        rates = self._channel_rates * expit((levels - self._sensitivity_dbm - sensitivity) / self._sensitivity_scale_db)
        is_off = self._is_intermittent & (random.random((path_count, 1, len(site.radio_xy))) < 0.75)
        is_detected = ((random.random(shape) < rates) & ~is_off[..., radios])[..., channels]
        is_detected &= random.random(is_detected.shape) < self._network_rates
        levels = levels[..., channels] + self._network_offsets_db + self._network_noise_db * normal(is_detected.shape)
        levels = np.where(is_detected, levels.round().clip(-104, -15), np.nan)

        is_cached = random.random(shape) < self._cache_probability * random.uniform(0, 1.5, (path_count, step_count, 1))
        is_retained = random.random(shape) < self._retention_probability
        for step in range(1, step_count):
            is_stale = is_cached[:, step, channels] | (is_retained[:, step, channels] & np.isnan(levels[:, step]))
            levels[:, step] = np.where(is_stale, levels[:, step - 1], levels[:, step])
        return Scans(levels, fading[:, 0])
