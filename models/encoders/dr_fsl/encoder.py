"""`dr-fsl`: few-shot CSI positioning by distribution relations, from the second paper (see docs/models.md).

The network is meta-trained on other rooms and never changes on a site. A place's prototype is the embeddings of its
shots, and a fix is the weighted centroid of the three most probable places.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...core.csi_batch import CsiBatch
from ...core.device_state import BinaryStateStore
from ...core.protocols import Arrays, Fixes, Place, ProgressCallback, get_coordinates
from ..csi.position_estimate import RADIUS_COVERAGE, compute_half_spacing
from ..torch_weights import load_weights
from .graphs import DrFslNetwork
from .support_set import GraphSize, SupportSet

PRETRAINED_WEIGHTS_PATH = Path(__file__).with_name("dr-fsl.safetensors")

_WEIGHTS_PREFIX = "weights/"  # of the encoder's tensors in a model file
_MAX_SHOTS_PER_PLACE = 64  # more are subsampled evenly
_CENTROID_PLACE_COUNT = 3
_MIN_PROBABILITY = 1e-3  # of a place that is not shortlisted
_BATCH_SIZE = 32  # samples, which bounds the memory of one forward pass
_CALIBRATION_SHOT_COUNT = 128
_NOVELTY_FACTOR = 2.0  # times the largest distance from a calibration shot to the nearest shot of another place


class DrFslEncoder:
    name: ClassVar[str] = "dr-fsl"
    network_class: ClassVar[type[DrFslNetwork]] = DrFslNetwork
    graph_size: ClassVar[GraphSize] = GraphSize()

    def __init__(self, weights: Arrays) -> None:
        self.weights, self.network = weights, load_weights(self.network_class(), weights).requires_grad_(False)

    @classmethod
    def train_on_survey(cls, survey: Mapping[Place, CsiBatch], progress: ProgressCallback) -> Self:
        """Return the encoder with the pretrained weights. `survey` is not used."""
        tensors = safetensors.numpy.load(PRETRAINED_WEIGHTS_PATH.read_bytes())
        return cls(
            {
                name.removeprefix(_WEIGHTS_PREFIX): array
                for name, array in tensors.items()
                if name.startswith(_WEIGHTS_PREFIX)
            }
        )

    def embed_samples(self, amplitude: NDArray[np.float32]) -> Tensor:
        return torch.cat([self.network.backbone(batch) for batch in torch.tensor(amplitude).split(_BATCH_SIZE)])

    def compute_prototype(self, shots: CsiBatch) -> Arrays:
        rows = _subsample_indices(len(shots), _MAX_SHOTS_PER_PLACE)
        return {"embeddings": self.embed_samples(shots.amplitude[rows]).numpy()}

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> _GraphMatcher:
        return _GraphMatcher(self, prototypes)


class _Ranking(NamedTuple):
    """The N shortlisted places of n queries, most probable first. Each field is [n, N]."""

    places: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    distances: NDArray[np.float32]
    """From the query's embedding to that of the place's nearest shot."""


class _Calibration(NamedTuple):
    radius_scale: float
    """The factor from the dispersion of a fix to its radius, at least 1."""
    novelty_distance: float
    """A query with a larger embedding distance to every shot is unknown."""
    false_match_distance: float
    """90% of shots are at least this far from the shots of other places, so a match that is no closer may be false."""
    false_match_radius: float
    """The meters that contain 90% of such false matches."""


class _GraphMatcher:
    """Calibrates the radius on the support set, so that it is valid for any survey and any weights."""

    def __init__(self, encoder: DrFslEncoder, prototypes: Mapping[Place, Arrays]) -> None:
        self._encoder, self._xy = encoder, get_coordinates(prototypes)
        self._floor_indices = np.unique([place.floor or "" for place in prototypes], return_inverse=True)[1]
        self._support = SupportSet([torch.tensor(arrays["embeddings"]) for arrays in prototypes.values()])
        self._half_spacing = compute_half_spacing(self._xy)
        self._is_single_shot = (self._support.rows >= 0).sum(1).numpy() == 1
        self._calibration = self._calibrate_radius()

    def locate_frames(self, samples: CsiBatch, tracks: BinaryStateStore) -> Fixes:
        ranking = self._rank_places(self._encoder.embed_samples(samples.amplitude))
        xy, dispersion = self._estimate_positions(ranking)
        radius_scale, novelty_distance, false_match_distance, false_match_radius = self._calibration
        (x, y), place_index = xy.T, ranking.places[:, 0]
        may_be_false = self._is_single_shot[place_index] & (ranking.distances[:, 0] >= false_match_distance)
        radius = np.maximum(radius_scale * dispersion, may_be_false * false_match_radius)
        in_distribution = ranking.distances.min(1) <= novelty_distance
        posterior = np.full((len(samples), len(self._xy)), _MIN_PROBABILITY)
        np.put_along_axis(posterior, ranking.places, ranking.probabilities + _MIN_PROBABILITY, axis=1)
        return Fixes(place_index, x, y, radius, ranking.probabilities[:, 0], in_distribution, posterior)

    def _rank_places(self, queries: Tensor, excluded_rows: Tensor | None = None) -> _Ranking:
        """Run the graph network on `queries`. `excluded_rows` [queries] has a support row that each must not match."""
        results = []
        for batch in torch.arange(len(queries)).split(_BATCH_SIZE):
            distances = self._support.compute_distances(queries[batch])
            if excluded_rows is not None:
                distances[self._support.rows == excluded_rows[batch, None, None]] = torch.inf
            places, shots = self._support.select_nearest_shots(distances, self._encoder.graph_size)
            logits, order = self._encoder.network(shots, queries[batch]).fingerprint[-1].sort(descending=True)
            places = places.gather(1, order)
            results.append((places, logits.double().softmax(1), distances.amin(-1).gather(1, places)))
        return _Ranking(*(torch.cat(column).numpy() for column in zip(*results, strict=True)))

    def _estimate_positions(self, ranking: _Ranking) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the fixes [n, 2], and [n] their dispersion: sqrt(Σ Pᵢ·|xyᵢ - fix|²) plus half the survey's spacing.

        Only places with coordinates on the floor of the top place count. A top place without coordinates gives NaN.
        """
        xy, floors = self._xy[ranking.places], self._floor_indices[ranking.places]
        weights = ranking.probabilities * (floors == floors[:, :1])
        fixes = compute_top_centroid(xy, weights)
        return fixes, np.sqrt(_compute_weighted_mean((xy - fixes[:, None]) ** 2, weights).sum(1)) + self._half_spacing

    def _calibrate_radius(self) -> _Calibration:
        """Locate support shots by leave-one-out, and scale the radius so that it contains 90% of their errors.

        The only shot of a place cannot be left out. It contributes only to the statistics of false matches.
        """
        rows = torch.from_numpy(_subsample_indices(len(self._support.embeddings), _CALIBRATION_SHOT_COUNT))
        places = (self._support.rows >= 0).nonzero()[rows, 0].numpy()
        is_single_shot = self._is_single_shot[places]
        ranking = self._rank_places(
            self._support.embeddings[rows], rows.masked_fill(torch.from_numpy(is_single_shot), -1)
        )
        fixes, dispersion = self._estimate_positions(ranking)
        error_ratios = np.linalg.norm(fixes - self._xy[places], axis=1) / dispersion
        false_distances = np.where(ranking.places == places[:, None], np.inf, ranking.distances)
        false_places = ranking.places[np.arange(len(places)), false_distances.argmin(1)]
        false_errors = np.linalg.norm(self._xy[false_places] - self._xy[places], axis=1)
        return _Calibration(
            radius_scale=max(_compute_finite_quantile(error_ratios[~is_single_shot], RADIUS_COVERAGE), 1.0),
            novelty_distance=_NOVELTY_FACTOR * float(false_distances.min(1).max()),
            false_match_distance=_compute_finite_quantile(false_distances.min(1), 1 - RADIUS_COVERAGE),
            false_match_radius=_compute_finite_quantile(false_errors, RADIUS_COVERAGE),
        )


def compute_top_centroid(xy: NDArray[np.float64], probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return Σ Pᵢ·xyᵢ / Σ Pᵢ over the first three of `xy` [n, places, 2] and the descending `probabilities`."""
    return _compute_weighted_mean(xy[:, :_CENTROID_PLACE_COUNT], probabilities[:, :_CENTROID_PLACE_COUNT])


def _compute_weighted_mean(values: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Reduce `values` [n, places, 2] to [n, 2]. NaN is skipped, except at the first place, where it gives NaN."""
    weights = weights[..., None] * ~np.isnan(values)
    weight_sum = np.where(np.isnan(values[:, 0]), np.nan, weights.sum(1))
    return (weights * np.nan_to_num(values)).sum(1) / weight_sum


def _compute_finite_quantile(values: NDArray[np.floating], fraction: float) -> float:
    """Return the quantile of the finite `values`, or 0 if there are none."""
    return float(np.quantile(finite_values, fraction)) if len(finite_values := values[np.isfinite(values)]) else 0.0


def _subsample_indices(count: int, max_count: int) -> NDArray[np.int64]:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)
