"""The queries on the fixes: a device's track, and the heat map."""

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, case, cast, distinct, func, select, tuple_

from ..storage.fix_runs import MAX_GAP_SECONDS, MAX_RUN_SECONDS
from ..storage.tables import devices, fixes, replace_nul
from .items import HeatMapCell, Page, TrackPoint
from .paging import Integer, create_page, decode_cursor
from .parameters import HeatMapQuery, TrackQuery

_POINT_COLUMNS = ("status", "x", "y", "floor", "radius", "label", "zone")


def select_device_ids(site: str, device: str | None) -> Select[int]:
    statement = select(devices.c.id).where(devices.c.site == site)
    return statement if device is None else statement.where(devices.c.name == device)


def query_track(connection: Connection, query: TrackQuery) -> Page[TrackPoint]:
    (start, end), last_ts = query.resolve_range(), decode_cursor(query, float)
    statement = select(fixes.c.ts, fixes.c.until, fixes.c.fix_count, *(fixes.c[name] for name in _POINT_COLUMNS)).where(
        fixes.c.device_id == select_device_ids(query.site, query.device).scalar_subquery(),
        fixes.c.ts >= start - MAX_RUN_SECONDS if last_ts is None else fixes.c.ts > last_ts,
        fixes.c.ts < end if start < end else fixes.c.ts <= end,
        fixes.c.until >= start,
    )
    rows = connection.execute(statement.order_by(fixes.c.ts).limit(query.limit + 1)).all()
    points = [
        TrackPoint(
            site=query.site,
            device=query.device,
            ts=max(row.ts, start),
            until=min(row.until, end),
            fixes=row.fix_count,
            **dict(zip(_POINT_COLUMNS, row[-len(_POINT_COLUMNS) :], strict=True)),
        )
        for row in rows
    ]
    return create_page(query, points, [row.ts for row in rows])


def query_heat_map(connection: Connection, query: HeatMapQuery) -> Page[HeatMapCell]:
    """Return the cells in the order of floor, x and y. Only fixes with the status `located` count."""
    (start, end), last_key = query.resolve_range(), decode_cursor(query, tuple[str, Integer, Integer])
    until, since = fixes.c.until, fixes.c.since
    seconds = case((until > end, end), else_=until) - case((since < start, start), else_=since)
    runs = select(
        func.coalesce(fixes.c.floor, "").label("floor"),
        _compute_cell_index(fixes.c.x, query.cell).label("x_index"),
        _compute_cell_index(fixes.c.y, query.cell).label("y_index"),
        seconds.label("seconds"),
        fixes.c.device_id,
    ).where(
        fixes.c.device_id.in_(select_device_ids(query.site, query.device)),
        fixes.c.ts.between(start - MAX_RUN_SECONDS, end + MAX_GAP_SECONDS),
        until >= start,
        since < end,
        fixes.c.status == "located",
        fixes.c.x.is_not(None) & fixes.c.y.is_not(None),
        *([fixes.c.floor == replace_nul(query.floor)] if query.floor else []),
    )
    columns = runs.subquery().c
    key = columns.floor, columns.x_index, columns.y_index
    statement = select(*key, func.sum(columns.seconds), func.count(distinct(columns.device_id)))
    if last_key:
        statement = statement.where(tuple_(*key) > (replace_nul(last_key[0]), *last_key[1:]))
    rows = connection.execute(statement.group_by(*key).order_by(*key).limit(query.limit + 1)).all()
    cells = [
        HeatMapCell(
            site=query.site,
            floor=floor or None,
            x=round((x_index + 0.5) * query.cell, 6),
            y=round((y_index + 0.5) * query.cell, 6),
            size=query.cell,
            seconds=round(total_seconds, 3),
            devices=device_count,
        )
        for floor, x_index, y_index, total_seconds, device_count in rows
    ]
    return create_page(query, cells, [row[:3] for row in rows])


def _compute_cell_index(coordinate: ColumnElement[float], cell_metres: float) -> ColumnElement[int]:
    return cast(func.floor(coordinate / cell_metres), BigInteger)
