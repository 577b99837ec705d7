"""A site's configuration, with the lookup structures that the workers and the web server derive from it."""

import numpy as np

from ...schemas.configuration import SiteConfiguration
from ...schemas.identifiers import compute_anchor_id
from .georeference import Georeference
from .zone_polygons import ZonePolygons


class SiteLayout:
    def __init__(self, configuration: SiteConfiguration) -> None:
        self.configuration = configuration
        self.polygons = ZonePolygons(configuration.zones.values()) if configuration.zones else None
        self.georeference = Georeference(configuration.control_points) if configuration.control_points else None
        self.anchor_ids = np.array(list(map(compute_anchor_id, configuration.anchors)), np.int64)
        self.stay_seconds_by_zone: dict[str | None, list[float]] = {}
        """The thresholds of the `stays` rules."""
        for rule in configuration.rules.values():
            if rule.when == "stays" and rule.seconds:
                self.stay_seconds_by_zone.setdefault(rule.zone, []).append(rule.seconds)
