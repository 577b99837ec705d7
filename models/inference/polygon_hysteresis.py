"""Hysteresis for polygon zones, of which a device may be in several at once.

Each zone accumulates its own evidence for an exit or an entry, from the distance between the fix and the zone's border
relative to the fix's error radius. A device is never in two disjoint zones: it enters the neighbor when it exits.
"""

import math
from collections.abc import Collection

from .zone_evidence import UNKNOWN_FIX_EVIDENCE, compute_margin_evidence
from .zone_polygons import ZoneMatch, ZonePolygons

# With these two, a device on a border enters after some tens of fixes, if over a third of them are inside.
_MIN_ENTRY_EVIDENCE, _ENTRY_EVIDENCE_DECAY = 0.1, 0.05


def find_transitions(
    polygons: ZonePolygons,
    current_zones: Collection[str],
    evidence_by_zone: dict[str, float],
    match: ZoneMatch | None,
    radius: float,
    elapsed_seconds: float,
) -> tuple[list[str], list[str]]:
    """Add a fix to `evidence_by_zone`, and return the zones that the device exits and those that it enters.

    `match` is None if the fix has no position, and `radius` is its error radius.
    """
    containing_zones = match.containing_zones if match else ()
    for zone in current_zones:
        if zone in containing_zones:
            evidence_by_zone.pop(zone, None)
        else:
            evidence = _compute_exit_evidence(polygons, zone, match, radius, elapsed_seconds)
            evidence_by_zone[zone] = evidence_by_zone.get(zone, 0.0) + evidence
    candidates = [zone for zone in containing_zones if zone not in current_zones]
    for zone in [zone for zone in evidence_by_zone if zone not in current_zones and zone not in candidates]:
        evidence_by_zone[zone] -= _ENTRY_EVIDENCE_DECAY
        if evidence_by_zone[zone] <= 0:
            del evidence_by_zone[zone]
    if match:
        for zone in candidates:
            evidence = _compute_entry_evidence(polygons, zone, match, radius, elapsed_seconds)
            evidence_by_zone[zone] = min(evidence_by_zone.get(zone, 0.0) + evidence, 1.0)

    exited_zones = [zone for zone in current_zones if evidence_by_zone.get(zone, 0.0) >= 1]
    entered_zones = _select_entries(polygons, candidates, evidence_by_zone, current_zones, exited_zones)
    for zone in (*exited_zones, *entered_zones):
        del evidence_by_zone[zone]
    return exited_zones, entered_zones


def _select_entries(
    polygons: ZonePolygons,
    candidates: list[str],
    evidence_by_zone: dict[str, float],
    current_zones: Collection[str],
    exited_zones: list[str],
) -> list[str]:
    """Return the `candidates` that have enough evidence or succeed an exited zone, and the ones around those."""
    remaining_zones = [zone for zone in current_zones if zone not in exited_zones]
    former_zones = [zone for zone in exited_zones if zone in polygons.rank_by_name]
    entered_zones: list[str] = []
    for zone in sorted(candidates, key=polygons.rank_by_name.__getitem__):
        is_due = (
            evidence_by_zone[zone] >= 1
            or any(polygons.are_disjoint(zone, former_zone) for former_zone in former_zones)
            or any(polygons.is_within(inner_zone, zone) for inner_zone in entered_zones)
        )
        if is_due and not any(polygons.are_disjoint(zone, other) for other in (*remaining_zones, *entered_zones)):
            entered_zones.append(zone)
    return entered_zones


def _compute_exit_evidence(
    polygons: ZonePolygons, zone: str, match: ZoneMatch | None, radius: float, elapsed_seconds: float
) -> float:
    if zone not in polygons.rank_by_name:  # the zone was removed
        return 1.0
    if match is None:
        return UNKNOWN_FIX_EVIDENCE
    return compute_margin_evidence(2 * match.border_distances.get(zone, math.inf) / radius, elapsed_seconds)


def _compute_entry_evidence(
    polygons: ZonePolygons, zone: str, match: ZoneMatch, radius: float, elapsed_seconds: float
) -> float:
    """`radius` is capped at the zone's inradius, so that a small zone can be entered at all."""
    radius = min(radius, polygons.get_inradius(zone)) or radius
    margin_radii = 2 * match.border_distances.get(zone, math.inf) / radius
    return max(compute_margin_evidence(margin_radii, elapsed_seconds), _MIN_ENTRY_EVIDENCE)
