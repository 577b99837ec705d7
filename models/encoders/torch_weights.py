"""Loading of the arrays that an encoder stores into a torch network."""

import torch
from torch import nn

from ..core.protocols import Arrays


def load_weights[Network: nn.Module](network: Network, weights: Arrays) -> Network:
    """Return `network` with `weights`, in evaluation mode. Raise KeyError or ValueError if they do not match."""
    try:
        network.load_state_dict({name: torch.tensor(weights[name]) for name in network.state_dict()})
    except RuntimeError:
        raise ValueError("the shapes of the weights do not match the network") from None
    return network.eval()
