"""Checks for zones, rules and anchor positions that are valid, but have no effect on their site."""

from collections.abc import Collection

from ...schemas.configuration import Anchor
from ...schemas.identifiers import compute_anchor_id
from ...schemas.reports import MAX_RECEIPT_ENTRIES
from ..calibration.survey import Survey
from .site_state import SiteState


def list_configuration_problems(site_state: SiteState) -> list[str]:
    configuration, problems = site_state.configuration.current, list[str]()
    if configuration.zones:
        shots = [shot for survey in site_state.surveys.values() for shot in survey]
        positions = [*shots, *site_state.anchor_positions.values()]
        if not positions:
            problems.append(f"site {site_state.site!r} has no shots or anchor positions yet: check its name")
        elif shots and all(shot.x is None for shot in shots):
            problems.append("the shots have no coordinates, so no device can enter a polygon zone")
        if floors := {position.floor for position in positions if position.floor}:
            problems += [
                f"zone {zone.name} is on floor {zone.floor}, but the site's floors are {', '.join(sorted(floors)):.200}"
                for zone in configuration.zones.values()
                if zone.floor is not None and zone.floor not in floors
            ]
    if configuration.rules:
        zone_names = configuration.zones or site_state.list_label_zones()
        problems += [
            f"rule {rule.name} refers to the zone {rule.zone}, which the site no longer has"
            for rule in configuration.rules.values()
            if rule.zone is not None and rule.zone not in zone_names
        ]
    return problems[:MAX_RECEIPT_ENTRIES]


def list_anchor_problems(survey: Survey, anchors: Collection[Anchor]) -> list[str]:
    """Check the `anchors` that have a position against the RSSI `survey`."""
    if not (anchors and survey.shots_by_label):
        return []
    if survey.get_anchor_names().keys().isdisjoint(compute_anchor_id(anchor.anchor) for anchor in anchors):
        return [
            f"no shot contains an anchor that has a position, such as {next(iter(anchors)).anchor}: check their names"
        ]
    if len(survey.shots_by_label) > 1 and all(shot.x is None for shot in survey):
        return ["the positions of the anchors are not used, because no label has coordinates"]
    return []
