"""The settings of `auto` that `conformal` chooses for each site."""

from typing import NamedTuple


class SiteSettings(NamedTuple):
    """The field order is that of the stored array `settings`. The defaults serve a site with too few labels."""

    map_weight: float = 0.7
    """The exponent of the radio map's likelihood in the posterior, which is a product of experts."""
    embedding_weight: float = 0.5
    """That of the embedding."""
    radius_scale: float = 0.85
    radius_exponent: float = 1.0
    """The radius is `radius_scale` times the matcher's to this power."""
    novelty_threshold: float = 1.15
    """The novelty score from which a frame is `unknown`."""
    room_tempering: float = 0.6
    """The exponent that turns the posterior of rooms, for a device's first frame, into a calibrated confidence."""
