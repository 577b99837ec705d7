"""The graph neural network of DR-FSL: the fingerprint graph, the distribution graph, and the loss.

Each query has its own graph: N labels with K shots each, in label order, and then the query. In the fingerprint
graph, a node vᵢ is an embedding and a label. In the distribution graph, a node dᵢ holds that sample's similarity to
each of the N·K shots. One generation computes

    eᶠᵢⱼ ← sigmoid(MLP(|vᵢ - vⱼ|)) · eᶠᵢⱼ, normalised by row
    dᵢ   ← ReLU(MLP([eᶠᵢ, dᵢ]))                                     F2D
    eᵈᵢⱼ ← sigmoid(MLP(|dᵢ - dⱼ|)) · eᵈᵢⱼ, normalised by row
    vᵢ   ← vᵢ + MLP([Σⱼ eᵈᵢⱼ·vⱼ, vᵢ])                               D2F

No weight depends on N, K or the number of cells: F2D acts on each entry and D2F on each cell alike, and the input of
an edge is the root mean square difference in each channel.
"""

from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid, pad

from .backbone import CHANNEL_COUNT, Backbone

_GENERATION_COUNT = 3
_FINGERPRINT_LOSS_WEIGHT, _DISTRIBUTION_LOSS_WEIGHT = 0.9, 0.1

_HIDDEN_SIZE = 12
_EPSILON = 1e-4  # smaller squared differences count as 0; nodes have a variance of about 1
_LABEL_WEIGHT = 0.01  # the initial weight of the label relative to the embedding
_SELF_EDGE_LOG_WEIGHT = -1e4  # the log weight that masks the edge from a node to itself


class Graphs(NamedTuple):
    """Both graphs of each query, with nodes = N·K + 1. Edges are stored as logarithms."""

    v: Tensor
    """[queries, channels, nodes, cells]"""
    labels: Tensor
    """[nodes, N] the label part of v: one-hot for a shot, and 1/N for the query"""
    d: Tensor
    """[queries, nodes, N·K]"""
    fingerprint: Tensor
    """[queries, nodes, nodes] log eᶠ"""
    distribution: Tensor
    """[queries, nodes, nodes] log eᵈ"""

    @classmethod
    def from_embeddings(cls, shots: Tensor, queries: Tensor) -> Self:
        """Build the graphs of `shots` [queries, N, K, channels, cells] and `queries` [queries, channels, cells].

        Each graph's embeddings are standardized to mean 0 and variance 1, so only the ratios of distances matter.
        """
        query_count, label_count, shot_count = shots.shape[:3]
        v = torch.cat([shots.flatten(1, 2), queries[:, None]], 1).transpose(1, 2)
        v = v - v.mean(2, keepdim=True)
        v = v / (v.square().mean((1, 2, 3), keepdim=True) + 1e-12).sqrt()
        one_hot = torch.eye(label_count, device=v.device).repeat_interleave(shot_count, 0)
        labels = pad(one_hot, (0, 0, 0, 1), value=1 / label_count)
        d = pad(one_hot @ one_hot.T, (0, 0, 0, 1), value=1 / (label_count * shot_count))
        edges = _SELF_EDGE_LOG_WEIGHT * torch.eye(len(labels), device=v.device)
        return cls(v, labels, *(tensor.expand(query_count, -1, -1) for tensor in (d, edges, edges)))

    def sum_label_edges(self, edges: Tensor) -> Tensor:
        """Return [queries, N] Σⱼ e(query, j)·onehot(j), which is K times the mean of `edges` to each label."""
        return edges[:, -1, :-1].exp() @ self.labels[:-1]


class GenerationLogits(NamedTuple):
    """The logits [generations, queries, N] from the query's edges in each graph."""

    fingerprint: Tensor
    distribution: Tensor

    def compute_loss(self, targets: Tensor) -> Tensor:
        """Return Σ over generations of 0.9·CE(fingerprint) + 0.1·CE(distribution). `targets` is [queries] below N."""
        return torch.stack(
            [
                _FINGERPRINT_LOSS_WEIGHT * cross_entropy(fingerprint, targets)
                + _DISTRIBUTION_LOSS_WEIGHT * cross_entropy(distribution, targets)
                for fingerprint, distribution in zip(*self, strict=True)
            ]
        ).sum()


def _create_residual_mlp(input_size: int, output_size: int) -> nn.Module:
    """Return an MLP whose output is 0 until it is trained."""
    output_layer = nn.Linear(_HIDDEN_SIZE, output_size)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(nn.Linear(input_size, _HIDDEN_SIZE), nn.ReLU(), output_layer)


def _compute_squared_differences(nodes: Tensor) -> Tensor:
    """Return [..., nodes, nodes] the mean of (xᵢ - xⱼ)² over the entries of `nodes` [..., nodes, entries]."""
    products = nodes @ nodes.mT / nodes.shape[-1]
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    return (squared_norms[..., None] + squared_norms[..., None, :] - 2 * products).relu()


class EdgeUpdate(nn.Module):
    """The edge update. It is initialized to a power of the Euclidean distance, and training adds a correction.

    With sᶜ the squared difference in channel c, the logit is  mlp(log s) - power · log Σ softmax(shares)ᶜ·sᶜ.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.mlp = _create_residual_mlp(channel_count, 1)
        self.shares = nn.Parameter(torch.zeros(channel_count))
        self.power = nn.Parameter(torch.tensor(2.0))

    def forward(self, differences: Tensor, log_edges: Tensor) -> Tensor:
        """Return the next log e from `differences` [queries, channels, nodes, nodes] and the last `log_edges`."""
        differences = differences.movedim(1, -1) + _EPSILON
        log_distance = (differences @ self.shares.softmax(0) / _EPSILON).log()
        return (
            logsigmoid(self.mlp(differences.log() / 4)[..., 0] - self.power * log_distance) + log_edges
        ).log_softmax(-1)


class Generation(nn.Module):
    """One iteration of the four update steps, with its own weights."""

    def __init__(self) -> None:
        super().__init__()
        self.fingerprint_edges, self.distribution_edges = EdgeUpdate(CHANNEL_COUNT + 1), EdgeUpdate(1)
        self.f2d, self.d2f = _create_residual_mlp(2, 1), _create_residual_mlp(2 * CHANNEL_COUNT, CHANNEL_COUNT)

    def forward(self, graphs: Graphs) -> Graphs:
        return self.update_embeddings(self.update_distribution(self.update_fingerprint(graphs)))

    def update_fingerprint(self, graphs: Graphs) -> Graphs:
        """Update eᶠ. The labels are one more channel, summed over their N entries so that N does not dilute them."""
        labels = _LABEL_WEIGHT * graphs.labels.shape[1] * _compute_squared_differences(graphs.labels)
        differences = torch.cat([_compute_squared_differences(graphs.v), labels.expand(len(graphs.v), 1, -1, -1)], 1)
        return graphs._replace(fingerprint=self.fingerprint_edges(differences, graphs.fingerprint))

    def update_distribution(self, graphs: Graphs) -> Graphs:
        """Update d by F2D, initially the mean of dᵢ and eᶠᵢ, and then eᵈ. The maximum of a row of eᶠ counts as 1."""
        edges = graphs.fingerprint[..., :-1]
        mlp_input = torch.stack([(edges - edges.amax(-1, keepdim=True)).exp(), graphs.d], -1)
        d = (mlp_input.mean(-1) + self.f2d(mlp_input)[..., 0]).relu()
        distribution = self.distribution_edges(_compute_squared_differences(d)[:, None], graphs.distribution)
        return graphs._replace(d=d, distribution=distribution)

    def update_embeddings(self, graphs: Graphs) -> Graphs:
        """Update v by D2F."""
        mlp_input = torch.cat([graphs.distribution.exp()[:, None] @ graphs.v, graphs.v], 1)
        return graphs._replace(v=graphs.v + self.d2f(mlp_input.movedim(1, -1)).movedim(-1, 1))


class DrFslNetwork(nn.Module):
    """All weights of DR-FSL. The backbone is called separately, so that each shot is embedded only once."""

    generation_class: ClassVar[type[Generation]] = Generation

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.generations = nn.ModuleList(self.generation_class() for _ in range(_GENERATION_COUNT))
        self.log_scales = nn.Parameter(torch.full((_GENERATION_COUNT, 2), 2.0))

    def forward(self, shots: Tensor, queries: Tensor) -> GenerationLogits:
        """Return the logits of P(label) = softmax(scale · Σⱼ e(query, j)·onehot(j)). See `Graphs.from_embeddings`.

        A row of edges sums to 1, so without the learned scale no label could be more than 2.7 times as probable as
        another.
        """
        graphs, edge_sums = Graphs.from_embeddings(shots, queries), []
        for generation in self.generations:
            graphs = generation(graphs)
            edge_sums.append(
                torch.stack([graphs.sum_label_edges(graphs.fingerprint), graphs.sum_label_edges(graphs.distribution)])
            )
        return GenerationLogits(*(self.log_scales.exp()[..., None, None] * torch.stack(edge_sums)).unbind(1))
