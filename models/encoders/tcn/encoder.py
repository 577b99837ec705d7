"""`tcn`: the Gaussian prototypical network of the first paper (see docs/models.md), exactly.

A temporal convolutional network runs along the anchor axis, and a frame is assigned to the nearest prototype. The
paper leaves three things unspecified. Here an undetected anchor has -100 dBm, the output is mean-pooled over all
anchors, and training takes 600 episodes of up to 30 places.
"""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from ...core.device_state import BinaryStateStore
from ...core.frame_batch import FrameBatch
from ...core.protocols import Arrays, Fixes, Place, ProgressCallback, get_coordinates
from ..auto.fingerprints import get_current_shots
from ..torch_weights import load_weights
from .episodic_training import train_episodically
from .gaussian_prototypes import compute_gaussian_prototype, compute_prototype_distances

_CHANNEL_COUNTS = (32, 32, 64, 64, 65)
_DILATIONS = (1, 2, 4, 8, 16)
_DROPOUT_RATES = (0.2, 0.2, 0.5, 0.5, 0.5)
_KERNEL_SIZE = 5
_MISSING_LEVEL_DBM = -100.0

_MAX_BATCH_VALUES = 1 << 16  # frames times anchors, which bounds the memory of one forward pass


class _ResidualBlock(nn.Module):
    """Two weight-normalized causal convolutions, and a residual connection around them."""

    def __init__(self, in_channels: int, out_channels: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for channels in (in_channels, out_channels):
            causal_padding = nn.ConstantPad1d(((_KERNEL_SIZE - 1) * dilation, 0), 0.0)
            convolution = weight_norm(nn.Conv1d(channels, out_channels, _KERNEL_SIZE, dilation=dilation))
            self.convolutions.extend([causal_padding, convolution, nn.ReLU(), nn.Dropout(dropout)])
        self.shortcut = nn.Conv1d(in_channels, out_channels, 1) if in_channels != out_channels else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.convolutions(x) + self.shortcut(x))


class Tcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *map(_ResidualBlock, (1, *_CHANNEL_COUNTS), _CHANNEL_COUNTS, _DILATIONS, _DROPOUT_RATES, strict=False)
        )

    def forward(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        """Map `levels` [frames, anchors] to the embeddings x [frames, 64] and the precisions s [frames]."""
        return split_network_output(self.blocks(levels[:, None]).mean(-1))


def split_network_output(output: Tensor) -> tuple[Tensor, Tensor]:
    """Return the embedding, and the precision s = 1 + softplus(last channel), from `output` [frames, channels]."""
    return output[:, :-1], 1 + nn.functional.softplus(output[:, -1])


class TcnEncoder:
    name: ClassVar[str] = "tcn"
    network_class: ClassVar[type[nn.Module]] = Tcn

    def __init__(self, weights: Arrays) -> None:
        self.weights, self.network = weights, load_weights(self.network_class(), weights)

    @classmethod
    def train_on_survey(cls, survey: Mapping[Place, FrameBatch], progress: ProgressCallback) -> Self:
        survey = {place: get_current_shots(shots) for place, shots in survey.items()}
        scaling = fit_scaling(FrameBatch.from_batches(list(survey.values())))
        network = train_episodically(
            cls.network_class, [standardize_levels(scaling, shots) for shots in survey.values()], progress
        )
        encoder = cls(scaling | {name: tensor.numpy() for name, tensor in network.state_dict().items()})
        encoder.weights["radius"] = np.array([encoder._estimate_radius(survey)])
        return encoder

    @torch.no_grad()
    def embed_frames(self, frames: FrameBatch) -> tuple[Tensor, Tensor]:
        inputs = standardize_levels(self.weights, frames)
        x, s = zip(*map(self.network, inputs.split(_MAX_BATCH_VALUES // inputs.shape[1] + 1)), strict=True)
        return torch.cat(x), torch.cat(s)

    def compute_prototype(self, shots: FrameBatch) -> Arrays:
        p, precision_sum = compute_gaussian_prototype(*self.embed_frames(get_current_shots(shots)))
        return {"p": p[None].numpy(), "total": precision_sum[None].numpy()}

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> _NearestPrototypeMatcher:
        return _NearestPrototypeMatcher(self, prototypes)

    def _estimate_radius(self, survey: Mapping[Place, FrameBatch]) -> float:
        """Return the 90th percentile of the error in meters when each shot's own place is left out."""
        shots_by_place = {place: shots for place, shots in survey.items() if place.x is not None}
        if len(shots_by_place) < 2:
            return np.nan
        matcher = self.create_matcher({place: self.compute_prototype(shots) for place, shots in shots_by_place.items()})
        errors = []
        for place_index, shots in enumerate(shots_by_place.values()):
            distances = matcher.compute_distances(shots)
            distances[:, place_index] = torch.inf
            errors.extend(np.linalg.norm(matcher.xy[distances.argmin(1).numpy()] - matcher.xy[place_index], axis=1))
        return float(np.quantile(errors, 0.9))


class _NearestPrototypeMatcher:
    def __init__(self, encoder: TcnEncoder, prototypes: Mapping[Place, Arrays]) -> None:
        self.encoder, self.xy = encoder, get_coordinates(prototypes)
        self.prototypes = torch.tensor(np.concatenate([arrays["p"] for arrays in prototypes.values()]))
        self.precision_sums = torch.tensor(np.concatenate([arrays["total"] for arrays in prototypes.values()]))

    def compute_distances(self, frames: FrameBatch) -> Tensor:
        return compute_prototype_distances(self.encoder.embed_frames(frames)[0], self.prototypes, self.precision_sums)

    def locate_frames(self, frames: FrameBatch, tracks: BinaryStateStore) -> Fixes:
        confidence, place_index = (-self.compute_distances(frames)).softmax(1).max(1)
        is_trained_anchor = np.isin(frames.readings["anchor"], self.encoder.weights["anchors"])
        has_known_anchor = np.bincount(frames.reading_rows[is_trained_anchor], minlength=len(frames)) > 0
        x, y = np.where(has_known_anchor, self.xy[place_index.numpy()].T, np.nan)
        radius = np.where(np.isnan(x), np.nan, self.encoder.weights["radius"])
        return Fixes(
            np.where(has_known_anchor, place_index, -1),
            x,
            y,
            radius,
            np.where(has_known_anchor, confidence, np.nan),
            has_known_anchor,
        )


def fit_scaling(shots: FrameBatch) -> Arrays:
    anchors = np.unique(shots.readings["anchor"])
    levels = shots.to_dense(anchors, _MISSING_LEVEL_DBM)
    return {"anchors": anchors, "mean": levels.mean(0), "scale": np.array([max(levels.std(), 1.0)])}


def standardize_levels(scaling: Arrays, frames: FrameBatch) -> Tensor:
    """Return the standardized Kalman estimates [frames, anchors]. Anchors that are not in `scaling` are dropped."""
    levels = frames.to_dense(scaling["anchors"], _MISSING_LEVEL_DBM)
    return torch.tensor((levels - scaling["mean"]) / scaling["scale"], dtype=torch.float32)
