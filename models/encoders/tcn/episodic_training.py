"""Episodic training of a Gaussian prototypical network, with Adam and cross-entropy on the negative distance."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ...core.protocols import ProgressCallback
from .gaussian_prototypes import compute_gaussian_prototype, compute_prototype_distances

EPISODE_COUNT = 600

_MAX_EPISODE_PLACES = 30
_SUPPORT_COUNT, _QUERY_COUNT = 5, 3  # per place and episode; a place with fewer shots repeats some


def train_episodically(
    create_network: Callable[[], nn.Module], shots: Sequence[Tensor], progress: ProgressCallback
) -> nn.Module:
    """Train a network that outputs an embedding and a precision. `shots` has each place's [shots, anchors]."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = create_network()
        optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
        for episode in range(EPISODE_COUNT):
            batch = torch.stack(
                [_sample_shots(shots[index]) for index in torch.randperm(len(shots))[:_MAX_EPISODE_PLACES].tolist()]
            )
            x, s = (output.unflatten(0, batch.shape[:2]) for output in network(batch.flatten(0, 1)))
            distances = compute_prototype_distances(
                x[:, _SUPPORT_COUNT:].flatten(0, 1),
                *compute_gaussian_prototype(x[:, :_SUPPORT_COUNT], s[:, :_SUPPORT_COUNT]),
            )
            loss = nn.functional.cross_entropy(-distances, torch.arange(len(batch)).repeat_interleave(_QUERY_COUNT))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            progress((episode + 1) / EPISODE_COUNT)
    return network.eval()


def _sample_shots(shots: Tensor) -> Tensor:
    return shots[torch.randperm(len(shots))[torch.arange(_SUPPORT_COUNT + _QUERY_COUNT) % len(shots)]]
