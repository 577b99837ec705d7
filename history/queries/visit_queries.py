"""The queries on the visits: those in a range or at one time, and the occupancy of a zone."""

import math
import time
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, Row, Select, select, tuple_, union_all

from ..storage.fix_writes import load_newest_runs
from ..storage.tables import DURATION_CLASS_SECONDS, devices, visits, zones
from .fix_queries import select_device_ids
from .items import OccupancyInterval, Page, Visit
from .occupancy import Stay, compute_occupancy
from .paging import Integer, create_page, decode_cursor
from .parameters import InvalidQueryError, OccupancyQuery, OccupantsQuery, VisitsQuery

MAX_OCCUPANCY_VISITS = 1_000_000
"""Limit on the visits within one page of intervals."""


def list_visited_zones(connection: Connection, site: str) -> list[str]:
    return list(connection.scalars(select(zones.c.name).where(zones.c.site == site)))


def query_visits(connection: Connection, query: VisitsQuery | OccupantsQuery) -> Page[Visit]:
    device = query.device if isinstance(query, VisitsQuery) else None
    conditions, min_start_ts = [_match_visits(query.site, device, query.zone)], -math.inf
    if last_key := decode_cursor(query, tuple[float, Integer]):
        conditions, min_start_ts = [*conditions, tuple_(visits.c.start_ts, visits.c.id) > last_key], last_key[0]
    branches = (
        select(branch.where(*conditions).order_by(visits.c.start_ts, visits.c.id).limit(query.limit + 1).subquery())
        for branch in _select_overlapping(*query.resolve_range(), min_start_ts)
    )
    matches = union_all(*branches).subquery()
    statement = (
        select(matches, devices.c.name.label("device"), zones.c.name.label("zone"))
        .join(devices, devices.c.id == matches.c.device_id)
        .join(zones, zones.c.id == matches.c.zone_id)
    )
    rows = connection.execute(statement.order_by(matches.c.start_ts, matches.c.id).limit(query.limit + 1)).all()
    items = [
        Visit(
            site=query.site,
            device=row.device,
            zone=row.zone,
            start=row.start_ts,
            end=row.end_ts,
            dwell=round(last_ts - row.start_ts, 3),
        )
        for row, last_ts in zip(rows, _list_last_times(connection, rows), strict=True)
    ]
    return create_page(query, items, [(row.start_ts, row.id) for row in rows])


def query_occupancy(connection: Connection, query: OccupancyQuery) -> Page[OccupancyInterval]:
    """An open visit counts up to now, or up to its device's latest fix if that is later."""
    start, end = query.resolve_range()
    start = max(start, decode_cursor(query, float) or start)
    interval_count = min(max(math.ceil(round((end - start) / query.interval, 6)), 0), query.limit + 1)
    boundaries = [min(start + index * query.interval, end) for index in range(interval_count + 1)]
    condition = _match_visits(query.site, None, query.zone)
    statement = union_all(*(branch.where(condition) for branch in _select_overlapping(start, boundaries[-1])))
    if len(rows := connection.execute(statement.limit(MAX_OCCUPANCY_VISITS + 1)).all()) > MAX_OCCUPANCY_VISITS:
        raise InvalidQueryError(f"limit: the page covers over {MAX_OCCUPANCY_VISITS:,} visits: lower it, or `interval`")
    now = time.time()
    stays = [
        Stay(row.device_id, row.start_ts, max(last_ts, now) if row.end_ts is None else last_ts)
        for row, last_ts in zip(rows, _list_last_times(connection, rows), strict=True)
    ]
    items = [
        OccupancyInterval(
            site=query.site, zone=query.zone, start=boundaries[index], end=boundaries[index + 1], **counts._asdict()
        )
        for index, counts in enumerate(compute_occupancy(stays, boundaries))
    ]
    return create_page(query, items, boundaries[1:])


def _match_visits(site: str, device: str | None, zone: str | None) -> ColumnElement[bool]:
    zone_ids = select(zones.c.id).where(zones.c.site == site, *([zones.c.name == zone] if zone else []))
    if device is None:
        return visits.c.zone_id == zone_ids.scalar_subquery() if zone else visits.c.zone_id.in_(zone_ids)
    is_device = visits.c.device_id == select_device_ids(site, device).scalar_subquery()
    # The addition hides the zone's index from the query planner, since the device's is more selective.
    return is_device & (visits.c.zone_id + 0 == zone_ids.scalar_subquery()) if zone else is_device


def _select_overlapping(start: float, end: float, min_start_ts: float = -math.inf) -> Iterable[Select]:
    """Yield, for each duration class, a statement for the visits that overlap the range or contain an empty one.

    Each scans an index range whose size does not depend on the length of the history.
    """
    for duration_class, max_dwell in enumerate((*DURATION_CLASS_SECONDS, math.inf)):
        yield select(visits.c.id, visits.c.device_id, visits.c.zone_id, visits.c.start_ts, visits.c.end_ts).where(
            visits.c.duration_class == duration_class,
            visits.c.start_ts >= max(start - max_dwell, min_start_ts),
            visits.c.start_ts < end if start < end else visits.c.start_ts <= end,
            visits.c.end_ts.is_(None) | (visits.c.end_ts > start) | (visits.c.start_ts >= start),
        )


def _list_last_times(connection: Connection, rows: Sequence[Row]) -> list[float]:
    """Return the end of each visit in `rows`, and for an open one the time of its device's latest fix."""
    open_device_ids = {row.device_id for row in rows if row.end_ts is None}
    until_by_id = {run.device_id: run.until for run in load_newest_runs(connection, open_device_ids)}
    return [max(until_by_id.get(row.device_id, 0), row.start_ts) if row.end_ts is None else row.end_ts for row in rows]
