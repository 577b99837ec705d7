"""Episodic meta-training of DR-FSL on surveyed rooms, for use in other rooms.

An episode samples up to 24 labels of one room, 1 to 10 shots of each as the support set, and one more as a query.
Each query gets the graph that it would get on a site, except that its true label is always shortlisted.

A room that was surveyed in one session is too easy to learn from, so each sample is augmented with gain drift.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...core.csi_batch import CsiBatch
from ...core.protocols import Arrays, Place, ProgressCallback, SignalBatch
from .graphs import DrFslNetwork
from .support_set import GraphSize, SupportSet

MAX_EPISODE_LABELS = 24
MAX_DRIFT_DB = 3.0
"""An episode samples the standard deviation of its links' gains between 0 and this."""

_SUPPORT_SHOT_COUNTS = (1, 1, 2, 3, 5, 10)  # an episode samples its shots per label from these
_LEARNING_RATE = 3e-3

RoomDataset = Sequence[NDArray[np.float32]]
"""The preprocessed dB [shots, packets, links, subcarriers] of each label of a room, with at least two shots each."""


def create_room_dataset(survey: Mapping[Place, SignalBatch]) -> RoomDataset:
    """Convert one receiver's `survey`. Raise ValueError unless two labels have at least two shots each."""
    room = [batch.amplitude for batch in survey.values() if isinstance(batch, CsiBatch) and len(batch) > 1]
    if len(room) < 2:
        raise ValueError("meta-training needs at least two labels with two shots each")
    return room


def meta_train_network(
    rooms: Sequence[RoomDataset],
    episode_count: int,
    seed: int,
    progress: ProgressCallback,
    network_class: type[DrFslNetwork] = DrFslNetwork,
) -> Arrays:
    """Train a new network and return its weights. On one CPU thread, the same arguments give the same weights."""
    rng = np.random.default_rng(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = network_class().to(device)
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, episode_count)
    for episode in range(episode_count):
        label_shots = _sample_episode(rooms[rng.choice(len(rooms))], rng)
        optimizer.zero_grad()
        _compute_episode_loss(network, label_shots, device).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        progress((episode + 1) / episode_count)
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def _sample_episode(room: RoomDataset, rng: np.random.Generator) -> RoomDataset:
    """Return the augmented shots of each label of an episode. The first of each label is its query."""
    shot_count, std_db = 1 + rng.choice(_SUPPORT_SHOT_COUNTS), rng.uniform(0, MAX_DRIFT_DB)
    label_shots = [room[label] for label in rng.permutation(len(room))[:MAX_EPISODE_LABELS]]
    return [add_gain_drift(shots[rng.permutation(len(shots))[:shot_count]], std_db, rng) for shots in label_shots]


def add_gain_drift(samples: NDArray[np.float32], std_db: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """Add an independent Gaussian gain to each link of each of `samples`, [n, packets, links, subcarriers] dB."""
    n, _, link_count, _ = samples.shape
    return samples + rng.normal(0, std_db, (n, 1, link_count, 1)).astype(np.float32)


def _compute_episode_loss(network: DrFslNetwork, label_shots: RoomDataset, device: torch.device) -> Tensor:
    embeddings = network.backbone(torch.from_numpy(np.concatenate(label_shots)).to(device)).split(
        list(map(len, label_shots))
    )
    queries = torch.stack([label_embeddings[0] for label_embeddings in embeddings])
    support = SupportSet([label_embeddings[1:] for label_embeddings in embeddings])
    label_indices = torch.arange(len(label_shots), device=device)
    _, shots = support.select_nearest_shots(
        support.compute_distances(queries), GraphSize(), required_labels=label_indices
    )
    return network(shots, queries).compute_loss(torch.zeros_like(label_indices))  # invariant to the label order
