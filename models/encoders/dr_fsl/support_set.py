"""The support set of DR-FSL, and the nearest-neighbor selection of the shots in a query's graph.

A graph of all shots would cost (labels · shots)² edges for each query. The few nearest labels, each with its few
nearest shots, give a graph of constant size on any site.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class GraphSize(NamedTuple):
    """The maximum number of labels in a graph (N), and of shots per label (K)."""

    label_count: int = 5
    shot_count: int = 4


class SupportSet:
    """The embeddings [shots, channels, cells] of each label, which has at least one shot."""

    def __init__(self, label_embeddings: Sequence[Tensor]) -> None:
        self.embeddings = torch.cat(list(label_embeddings))
        rows = torch.arange(len(self.embeddings), device=self.embeddings.device).split(
            [len(shots) for shots in label_embeddings]
        )
        self.rows = nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-1)
        """[labels, max shots] indices into `embeddings`, padded with -1"""

    @torch.no_grad()
    def compute_distances(self, queries: Tensor) -> Tensor:
        """Return the Euclidean distances [queries, labels, max shots], which are infinite for padding."""
        distances = torch.cdist(
            queries.flatten(1), self.embeddings.flatten(1), compute_mode="donot_use_mm_for_euclid_dist"
        )
        return distances[:, self.rows].masked_fill(self.rows < 0, torch.inf)

    def select_nearest_shots(
        self, distances: Tensor, size: GraphSize, required_labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return each query's labels [queries, N] and their shots [queries, N, K, channels, cells], nearest first.

        A label with fewer than K shots at a finite distance repeats some. `required_labels` [queries] come first,
        regardless of their distance.
        """
        label_count, shot_count = map(min, size, self.rows.shape, strict=False)
        label_distances = distances.amin(-1)
        if required_labels is not None:
            label_distances = label_distances.scatter(1, required_labels[:, None], -1.0)
        labels = label_distances.topk(label_count, largest=False).indices
        shot_distances, order = distances.take_along_dim(labels[..., None], 1).topk(shot_count, largest=False)
        ranks = torch.arange(shot_count, device=order.device) % shot_distances.isfinite().sum(-1, keepdim=True)
        rows = self.rows[labels].gather(-1, order.gather(-1, ranks))
        return labels, self.embeddings.index_select(0, rows.flatten()).unflatten(0, rows.shape)
