"""The `auto` encoder for RSSI: a kriged radio map, a grid posterior and a tracker. See docs/models.md."""

from .encoder import DefaultRssiEncoder

__all__ = ["DefaultRssiEncoder"]
