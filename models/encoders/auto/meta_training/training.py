"""Episodic meta-training of the embedding. An episode locates a sample of one site's frames on its radio map.

The loss is the log of the mean position error, which weights small and large sites equally, plus a cross-entropy that
makes the logits a calibrated posterior.
"""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ....core.protocols import Arrays, ProgressCallback
from ..embedding.network import EMBEDDING_SIZE, LAYER_WIDTHS, MAX_EMBEDDING_VALUE
from .episodes import LabeledSite, SiteInputs, SparseInputs, compute_site_inputs

_FRAMES_PER_EPISODE = 48
_EPISODES_PER_SITE = 16
_BUFFER_SITE_COUNT = 300  # episodes are drawn from this many of the newest sites
_LEARNING_RATE = 4e-3
_CROSS_ENTROPY_WEIGHT = 0.3
_TARGET_WIDTH_STEPS = 0.6  # the deviation of the cross-entropy's Gaussian target, in grid steps
_FLOOR_ERROR_METERS = 5.0  # the cost of a wrong floor


class TrainableNetwork(nn.ParameterDict):
    """The layers of `EmbeddingNetwork`. `compute_logits` is the differentiable equivalent of `scoring`."""

    def __init__(self, weights: Arrays) -> None:
        super().__init__({name.replace(".", "_"): nn.Parameter(torch.tensor(array)) for name, array in weights.items()})

    def export_weights(self) -> Arrays:
        return {name.replace("_", "."): tensor.detach().numpy() for name, tensor in self.items()}

    def compute_logits(self, site: SiteInputs, frame_rows: np.ndarray) -> Tensor:
        """Return [frames, points] for the ascending `frame_rows` of `site`."""
        is_selected = np.isin(site.readings.row, frame_rows)
        readings = SparseInputs._make(array[is_selected] for array in site.readings)
        readings = readings._replace(row=frame_rows.searchsorted(readings.row))
        cells, point_context = self._embed_inputs("cell", site.cells, site.point_features, site.anchor_count)
        frames, frame_context = self._embed_inputs(
            "reading", readings, site.frame_features[frame_rows], site.anchor_count
        )
        products = (frames @ cells.clamp(-MAX_EMBEDDING_VALUE, MAX_EMBEDDING_VALUE).mT).flatten(1).T
        widths = [EMBEDDING_SIZE, point_context.shape[1], frame_context.shape[1], 1]
        product_weights, point_weights, frame_weights, bias = self["head_0"].split(widths)
        hidden = (products @ product_weights).view(len(frame_rows), len(site.points), -1)
        hidden = hidden + point_context @ point_weights + (frame_context @ frame_weights + bias)[:, None]
        scores = self._apply_layers("head", hidden.flatten(0, 1).relu_(), first_index=1)[:, 0] + products[:, 0]
        return scores.view(len(frame_rows), -1) * (frame_context[:, -1:] + 2).exp()

    def _embed_inputs(
        self, name: str, sparse_inputs: SparseInputs, row_features: np.ndarray, anchor_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return the embeddings [size, rows, anchors], and `row_features` followed by each row's learned context."""
        row, column, inputs, gate, share = map(torch.from_numpy, sparse_inputs)
        outputs, row_count = self._apply_layers(name, inputs.float()), len(row_features)
        embeddings = torch.zeros(EMBEDDING_SIZE, row_count * anchor_count).index_copy(
            1, row * anchor_count + column, outputs[:, :EMBEDDING_SIZE].T * gate
        )
        context = outputs[:, EMBEDDING_SIZE:].T * share
        context = torch.zeros(len(context), row_count).index_add(1, row, context).T
        return embeddings.view(-1, row_count, anchor_count), torch.hstack([torch.from_numpy(row_features), context])

    def _apply_layers(self, name: str, x: Tensor, first_index: int = 0) -> Tensor:
        for index in range(first_index, len(LAYER_WIDTHS[name]) - 1):
            layer = self[f"{name}_{index}"]
            x = torch.addmm(layer[-1], x.relu_() if index > first_index else x, layer[:-1])
        return x


def meta_train_embedding(
    sites: Iterator[LabeledSite], episode_count: int, seed: int, progress: ProgressCallback
) -> Arrays:
    """Train on an endless supply of `sites`, and return the arrays of `EmbeddingNetwork`."""
    random = np.random.default_rng(seed)
    network = TrainableNetwork(_initialize_weights(random))
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, betas=(0.9, 0.98), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda episode: min((episode + 1) / 300, 1 - episode / episode_count)
    )
    site_inputs = filter(None, (compute_site_inputs(site, random) for site in sites))
    buffer = deque[SiteInputs](maxlen=_BUFFER_SITE_COUNT)
    for episode in range(episode_count):
        if episode % _EPISODES_PER_SITE == 0 or len(buffer) < _BUFFER_SITE_COUNT:
            buffer.append(next(site_inputs))
        site = buffer[random.integers(len(buffer))]
        frame_rows = np.sort(random.permutation(len(site.truth))[:_FRAMES_PER_EPISODE])
        optimizer.zero_grad()
        _compute_loss(network.compute_logits(site, frame_rows), site, frame_rows).backward()
        if nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            optimizer.step()
        scheduler.step()
        progress((episode + 1) / episode_count)
    return network.export_weights()


def _initialize_weights(random: np.random.Generator) -> Arrays:
    return {
        f"{name}.{index}": (random.uniform(-1, 1, (input_count + 1, output_count)) / input_count**0.5).astype(
            np.float32
        )
        for name, widths in LAYER_WIDTHS.items()
        for index, (input_count, output_count) in enumerate(pairwise(widths))
    }


def _compute_loss(logits: Tensor, site: SiteInputs, frame_rows: np.ndarray) -> Tensor:
    points, truth = torch.from_numpy(site.points), torch.from_numpy(site.truth[frame_rows])
    floor_errors = _FLOOR_ERROR_METERS * (truth[:, 2:] != points[:, 2])
    distances = (truth[:, None, :2] - points[:, :2]).norm(dim=2) + floor_errors
    target = (-0.5 * (distances / (_TARGET_WIDTH_STEPS * site.step_meters)) ** 2).softmax(1)
    posterior = logits.softmax(1)
    errors = (posterior @ points[:, :2] - truth[:, :2]).norm(dim=1) + (posterior * floor_errors).sum(1)
    cross_entropy = -(target * logits.log_softmax(1).clamp(min=-25)).sum(1)
    return errors.mean().log() + _CROSS_ENTROPY_WEIGHT * cross_entropy.mean()
