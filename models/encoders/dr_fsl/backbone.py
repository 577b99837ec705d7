"""The CNN that embeds a CSI sample, for any number of links and subcarriers."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

CHANNEL_COUNT = 6

_BAND_COUNT = 30  # the subcarriers are averaged into this many bands, or repeated if there are fewer
_HIDDEN_CHANNELS, _PACKET_STRIDE, _INPUT_SCALE_DB = 16, 5, 10.0


class Backbone(nn.Module):
    """All links share the same convolutions. A cell is two adjacent bands of one link.

    A cell's first channel is its mean amplitude, so even an untrained network distinguishes places.
    """

    def __init__(self) -> None:
        super().__init__()
        self.packets = nn.Conv2d(1, _HIDDEN_CHANNELS, (_PACKET_STRIDE, 3), stride=(_PACKET_STRIDE, 1))
        self.bands = nn.Sequential(
            nn.Conv1d(_HIDDEN_CHANNELS, _HIDDEN_CHANNELS, 4, stride=2, padding=2, padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv1d(_HIDDEN_CHANNELS, CHANNEL_COUNT - 1, 5, padding=2, padding_mode="replicate"),
        )
        self.plain = nn.Parameter(torch.tensor(1.0))

    def forward(self, amplitude: Tensor) -> Tensor:
        """Map `amplitude` [samples, packets, links, subcarriers] dB to embeddings [samples, channels, cells]."""
        sample_count, packet_count, link_count, _ = amplitude.shape
        images = (
            adaptive_avg_pool2d(amplitude.transpose(1, 2), (packet_count, _BAND_COUNT)).flatten(0, 1)[:, None]
            / _INPUT_SCALE_DB
        )
        features = self.bands(self.packets(images).relu().mean(2))
        mean_amplitude = self.plain * images.mean(2).unflatten(-1, (-1, 2)).mean(-1)
        return (
            torch.cat([mean_amplitude, features], 1).unflatten(0, (sample_count, link_count)).transpose(1, 2).flatten(2)
        )
