"""`auto` for CSI: nearest-neighbor matching of whitened amplitude profiles, without training.

The channel at one position switches between several profiles, so their mean resembles none of them. A prototype is
therefore a set of profiles.

    profile     the mean linear amplitude a of 3 consecutive packets, so 10 per sample
    embedding   a and a², each whitened with the covariance of all the site's profiles and scaled to unit length
    distance    d² between a sample and a place is the minimum over their profiles, scaled so that the typical
                distance to other places is 1. A common profile has less weight than a rare one.
    posterior   p(place) ∝ d⁻ᵝ + 1, where the 1 accounts for a profile that is not in the place's shots
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...core.csi_batch import CsiBatch
from ...core.device_state import BinaryStateStore
from ...core.frame_batch import compute_offsets
from ...core.protocols import Arrays, Fixes, Place, TrainingFreeEncoder
from .position_estimate import PositionEstimator

_PROFILES_PER_SAMPLE = 10
_MAX_PROFILES_PER_PLACE = 100  # bounds the cost of a place, regardless of its shot count
_SHRINKAGE_BY_POWER = {1: 0.1, 2: 0.01}  # the fraction of the mean variance that is added before whitening
_MIN_COVARIANCE_PLACES = 20  # fewer places estimate the covariance poorly, so the shrinkage grows
_DISTANCE_EXPONENT = 14.0  # β
_NOVELTY_THRESHOLD = 0.8  # a sample is unknown if no place has a smaller d², unless it duplicates a surveyed profile
_MAX_DUPLICATE_RMS = 0.12  # the RMS difference of two profiles with a mean power of 1; about 1 dB
_REFERENCE_PLACE_COUNT = 32  # a profile's rarity is measured against this many places
_NEAREST_REFERENCE_COUNT = 3
_MIN_SQUARED_DISTANCE = 1e-4  # closer profiles count as identical
_MAX_REFERENCE_SQUARED_DISTANCE = 1.6  # exceeded only on sites with so few places that their embeddings are opposite
_SAMPLES_PER_BLOCK, _PROFILES_PER_BLOCK = 64, 1024  # a block fits the CPU cache, regardless of the site's size


class DefaultCsiEncoder(TrainingFreeEncoder):
    name: ClassVar[str] = "auto-csi"

    def compute_prototype(self, shots: CsiBatch) -> Arrays:
        return {"shapes": _sample_farthest_profiles(np.concatenate(_compute_profiles(shots))).astype(np.float16)}

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> _NearestProfileMatcher:
        return _NearestProfileMatcher(prototypes)


def _compute_profiles(samples: CsiBatch) -> NDArray[np.floating]:
    """Return the linear amplitude profiles of `samples`, [n, 10, links · subcarriers]."""
    amplitude = np.exp(samples.amplitude * np.float32(np.log(10) / 20))
    n, packet_count, link_count, subcarrier_count = amplitude.shape
    return amplitude.reshape(
        n, _PROFILES_PER_SAMPLE, packet_count // _PROFILES_PER_SAMPLE, link_count * subcarrier_count
    ).mean(2)


def _sample_farthest_profiles(profiles: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return at most `_MAX_PROFILES_PER_PLACE` of `profiles`, by farthest-point sampling from the newest."""
    if len(profiles) <= _MAX_PROFILES_PER_PLACE:
        return profiles
    rows, distances = [len(profiles) - 1], np.full(len(profiles), np.inf)
    while len(rows) < _MAX_PROFILES_PER_PLACE:
        distances = np.minimum(distances, np.linalg.norm(profiles - profiles[rows[-1]], axis=1))
        rows.append(int(distances.argmax()))
    return profiles[rows]


class _WhiteningTransform:
    """Raises profiles to `power`, whitens them and scales them to unit length."""

    def __init__(self, profiles: NDArray[np.float32], power: int, shrinkage: float) -> None:
        self._power, self._mean = power, (profiles**power).mean(0)
        deviations = profiles**power - self._mean
        covariance = (deviations.T @ deviations).astype(float)
        ridge = shrinkage * covariance.diagonal().mean() + 1e-9
        cholesky_factor = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
        self._matrix = np.linalg.inv(cholesky_factor).T.astype(np.float32)

    def __call__(self, profiles: NDArray[np.floating]) -> NDArray[np.floating]:
        vectors = (profiles**self._power - self._mean) @ self._matrix
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


class _NearestProfileMatcher:
    def __init__(self, prototypes: Mapping[Place, Arrays]) -> None:
        self._estimator = PositionEstimator(list(prototypes))
        self._profiles = np.concatenate([arrays["shapes"] for arrays in prototypes.values()]).astype(np.float32)
        self._place_offsets = compute_offsets(np.array([len(arrays["shapes"]) for arrays in prototypes.values()]))
        shrinkage_scale = max(_MIN_COVARIANCE_PLACES / len(prototypes), 1) ** 3
        self._transforms = [
            _WhiteningTransform(self._profiles, power, shrinkage * shrinkage_scale)
            for power, shrinkage in _SHRINKAGE_BY_POWER.items()
        ]
        self._embeddings = self._embed_profiles(self._profiles)
        distances = self._compute_reference_distances().clip(max=_MAX_REFERENCE_SQUARED_DISTANCE)
        self._distance_scale = np.sqrt(distances * np.median(distances))  # between a profile's own and the site's

    def locate_frames(self, frames: CsiBatch, tracks: BinaryStateStore) -> Fixes:
        """Locate each sample independently. `tracks` is not used."""
        block_count = max(-(-len(frames) // _SAMPLES_PER_BLOCK), 1)
        matches = [self._match_profiles(block) for block in np.array_split(_compute_profiles(frames), block_count)]
        squared_distances, rms_difference = (np.concatenate(column) for column in zip(*matches, strict=True))
        posterior = squared_distances.astype(float) ** (-_DISTANCE_EXPONENT / 2) + 1
        in_distribution = (squared_distances.min(1) < _NOVELTY_THRESHOLD) | (rms_difference < _MAX_DUPLICATE_RMS)
        return self._estimator.estimate_fixes(posterior / posterior.sum(1, keepdims=True), in_distribution)

    def _match_profiles(self, profiles: NDArray[np.float32]) -> tuple[NDArray, NDArray]:
        """Return [n, places] d², and [n] the RMS difference between each sample and its nearest surveyed profile."""
        queries = self._embed_profiles(profiles.reshape(-1, profiles.shape[2]))
        blocks = np.array_split(self._embeddings, -(-len(self._embeddings) // _PROFILES_PER_BLOCK))
        similarities = [
            (queries @ block.T).reshape(len(profiles), _PROFILES_PER_SAMPLE, len(block)).max(1) for block in blocks
        ]
        distances = _to_squared_distance(np.hstack(similarities))
        rms_difference = np.sqrt(((profiles - self._profiles[distances.argmin(1), None]) ** 2).mean(2).min(1))
        return np.minimum.reduceat(distances / self._distance_scale, self._place_offsets[:-1], axis=1), rms_difference

    def _embed_profiles(self, profiles: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.hstack([transform(profiles) for transform in self._transforms]) / len(self._transforms) ** 0.5

    def _compute_reference_distances(self) -> NDArray[np.float32]:
        """Return [profiles] the mean d² to the nearest other places among the reference places."""
        places = np.split(self._embeddings, self._place_offsets[1:-1])
        if len(places) == 1:
            return np.ones(len(self._embeddings), np.float32)
        indices = np.unique(np.linspace(0, len(places) - 1, _REFERENCE_PLACE_COUNT).round().astype(int))
        references = np.concatenate([places[index] for index in indices])
        offsets = compute_offsets(np.diff(self._place_offsets)[indices])[:-1]
        tables = [_to_squared_distance(np.maximum.reduceat(place @ references.T, offsets, axis=1)) for place in places]
        return np.concatenate(
            [
                np.sort(table[:, indices != index])[:, :_NEAREST_REFERENCE_COUNT].mean(1)
                for index, table in enumerate(tables)
            ]
        )


def _to_squared_distance(similarity: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return the squared distance between unit vectors from their dot product, `similarity`."""
    return (2 - 2 * similarity).clip(_MIN_SQUARED_DISTANCE)
