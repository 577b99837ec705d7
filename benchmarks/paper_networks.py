"""The first paper's baseline networks. Sizes that the paper omits are chosen here."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from fewfix.models.core.device_state import BinaryStateStore
from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.core.protocols import Arrays, Fixes, Place, ProgressCallback, get_coordinates
from fewfix.models.encoders.tcn.encoder import Tcn, TcnEncoder, fit_scaling, split_network_output, standardize_levels

STEP_COUNT, BATCH_SIZE = 1500, 96
"""A classifier is trained on as many shots as 600 episodes have."""


class _UniformPrecisionTcn(Tcn):
    def forward(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        x, s = super().forward(levels)
        return x, torch.ones_like(s)


class _Cnn(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        for in_channels, out_channels in pairwise((1, 16, 16, 32, 32, 32, 64, 64)):
            self.extend([nn.Conv1d(in_channels, out_channels, 5, padding=2), nn.BatchNorm1d(out_channels), nn.ReLU()])
            if in_channels == out_channels and out_channels != 32:
                self.append(nn.MaxPool1d(3, stride=1, padding=1))
        self.append(nn.Conv1d(64, 65, 5, padding=2))

    def forward(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        return split_network_output(super().forward(levels[:, None]).mean(-1))


class _Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 100, batch_first=True), nn.Linear(100, 65)

    def forward(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        return split_network_output(self.head(self.lstm(levels[..., None])[0][:, -1]))


class MeanPrototypeEncoder(TcnEncoder):
    network_class = _UniformPrecisionTcn


class CnnEncoder(TcnEncoder):
    network_class = _Cnn


class LstmEncoder(TcnEncoder):
    network_class = _Lstm


class _Classifier:
    """A classifier has one output for each surveyed place, so it is its own matcher and has empty prototypes."""

    name: ClassVar[str] = "classifier"
    network: nn.Module
    xy: np.ndarray

    def __init__(self, weights: Arrays) -> None:
        self.weights = weights

    @staticmethod
    def create_network(levels: Tensor, place_count: int) -> nn.Module:
        raise NotImplementedError

    @classmethod
    def train_on_survey(cls, survey: Mapping[Place, FrameBatch], progress: ProgressCallback) -> Self:
        torch.manual_seed(0)
        shots = FrameBatch.from_batches(list(survey.values()))
        self = cls(fit_scaling(shots))
        levels = standardize_levels(self.weights, shots)
        labels = torch.arange(len(survey)).repeat_interleave(torch.tensor([len(batch) for batch in survey.values()]))
        self.network, self.xy = cls.create_network(levels, len(survey)), get_coordinates(survey)
        _train_network(
            self.network, len(levels), STEP_COUNT, lambda rows: cross_entropy(self.network(levels[rows]), labels[rows])
        )
        self.network.eval()
        return self

    def compute_prototype(self, shots: FrameBatch) -> Arrays:
        return {}

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> Self:
        return self

    @torch.no_grad()
    def locate_frames(self, frames: FrameBatch, tracks: BinaryStateStore) -> Fixes:
        confidence, place_index = (
            tensor.numpy() for tensor in self.network(standardize_levels(self.weights, frames)).softmax(1).max(1)
        )
        x, y = self.xy[place_index].T
        return Fixes(place_index, x, y, np.full(len(x), np.nan), confidence, np.ones(len(x), bool))


class DnnClassifier(_Classifier):
    """Three stacked denoising autoencoders, pretrained layer by layer, then a softmax layer."""

    @staticmethod
    def create_network(levels: Tensor, place_count: int) -> nn.Module:
        stack, codes = nn.Sequential(), levels
        for width in (256, 128, 64):
            layer = nn.Sequential(nn.Linear(codes.shape[1], width), nn.ReLU())
            autoencoder = nn.Sequential(nn.Dropout(0.2), layer, nn.Linear(width, codes.shape[1]))
            _train_network(
                autoencoder,
                len(codes),
                STEP_COUNT // 5,
                lambda rows, f=autoencoder, x=codes: mse_loss(f(x[rows]), x[rows]),
            )
            codes = stack.append(layer)(levels).detach()
        return stack.append(nn.Linear(64, place_count))


class _ResidualBlock(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + super().forward(x))


class CnnClassifier(_Classifier):
    """A ResNet of three blocks along the anchor axis."""

    @staticmethod
    def create_network(levels: Tensor, place_count: int) -> nn.Module:
        def create_convolution(in_channels: int) -> list[nn.Module]:
            return [nn.Conv1d(in_channels, 32, 3, padding=1), nn.BatchNorm1d(32)]

        blocks = [_ResidualBlock(*create_convolution(32), nn.ReLU(), *create_convolution(32)) for _ in range(3)]
        head = [nn.Flatten(), nn.Linear(32 * levels.shape[1], place_count)]
        return nn.Sequential(nn.Unflatten(1, (1, -1)), *create_convolution(1), nn.ReLU(), *blocks, *head)


def _train_network(
    network: nn.Module, shot_count: int, step_count: int, compute_loss: Callable[[Tensor], Tensor]
) -> None:
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss(torch.randint(shot_count, (BATCH_SIZE,))).backward()
        optimizer.step()
