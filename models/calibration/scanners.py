"""Cluster visits by scanner type. A phone that scans access points and gateways that scan a tag share no anchor.

Anchors detected in the same visit are connected in a graph. Two connected components that were taught at the same
places belong to different scanner types. Spatially disjoint components, such as separate buildings, share one type.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .neighbors import Neighbors
from .visits import Visit, VisitTable

MAX_SCANNER_TYPES = 8
"""Further components are assigned to the last type."""

_SAME_PLACE_METERS = 3.0


def group_by_scanner(
    visits: Sequence[Visit], row_by_label: Mapping[str, int], neighbors: Neighbors
) -> list[list[Visit]]:
    """Return the visits of each scanner type. `row_by_label` indexes `neighbors`."""
    components = _group_by_component(visits)
    if len(components) == 1:
        return components
    visits_by_scanner = defaultdict[int, list[Visit]](list)
    is_taught = np.zeros((MAX_SCANNER_TYPES, len(row_by_label)), np.bool_)
    for component in sorted(components, key=lambda visits: min((visit.start_ts, visit.label) for visit in visits)):
        rows = [row_by_label[visit.label] for visit in component]
        nearby_rows = np.append(rows, neighbors.rows[rows][neighbors.distance_meters[rows] <= _SAME_PLACE_METERS])
        has_overlap = is_taught[:, nearby_rows].any(axis=1)
        scanner_index = MAX_SCANNER_TYPES - 1 if has_overlap.all() else int(has_overlap.argmin())
        visits_by_scanner[scanner_index] += component
        is_taught[scanner_index, rows] = True
    return list(visits_by_scanner.values())


def _group_by_component(visits: Sequence[Visit]) -> list[list[Visit]]:
    table = VisitTable.from_visits(visits)
    first_columns = table.anchor_columns[table.entry_offsets[:-1]]
    edges = np.repeat(first_columns, np.diff(table.entry_offsets)), table.anchor_columns
    graph = coo_array((np.ones(len(table.anchor_columns), np.bool_), edges), shape=(len(table.anchors),) * 2)
    component_count, component_by_anchor = connected_components(graph, directed=False)
    components: list[list[Visit]] = [[] for _ in range(component_count)]
    for visit, component in zip(visits, component_by_anchor[first_columns].tolist(), strict=True):
        components[component].append(visit)
    return components
