"""Gaussian prototypes: the precision-weighted mean of a place's shots, each an embedding x with a precision s."""

import torch
from torch import Tensor


def compute_gaussian_prototype(x: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """Return the prototype p = Σ sᵢxᵢ / S and S = Σ sᵢ, from `x` [..., shots, dimensions] and `s` [..., shots].

    The prototype update after a new shot recomputes both sums. The network is not retrained.
    """
    precision_sum = s.sum(-1)
    return (s[..., None] * x).sum(-2) / precision_sum[..., None], precision_sum


def compute_prototype_distances(x: Tensor, p: Tensor, precision_sum: Tensor) -> Tensor:
    """Return d = sqrt(S·|x - p|²), [queries, places], from `x` [queries, dimensions] and `p` [places, dimensions]."""
    return precision_sum.sqrt() * torch.cdist(x, p, compute_mode="donot_use_mm_for_euclid_dist")
