"""Conversion of zone events into visits. Each event is applied once, however often it is delivered."""

from collections.abc import Collection, Sequence
from hashlib import blake2b
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from ...models.core.frame_delay import MIN_UNIX_TIME
from ...schemas.events import ZoneEvent
from .bulk_writes import MAX_LIST_PARAMETERS, get_or_create_ids, upsert_rows
from .tables import UNBOUNDED_CLASS, applied_events, devices, get_duration_class, visits, zones

type _VisitRow = dict[str, Any]


class ZoneRecord(NamedTuple):
    event: ZoneEvent
    stored_at: float


def write_visits(connection: Connection, records: Sequence[ZoneRecord]) -> None:
    """Apply `records`, which are in order for each device."""
    records = _select_new_records(connection, [record for record in records if record.event.event != "away"])
    device_ids = get_or_create_ids(connection, devices, {(event.site, event.device) for event, _ in records})
    zone_ids = get_or_create_ids(connection, zones, {(event.site, event.zone or "") for event, _ in records})
    open_visits, finished_visits = _load_open_visits(connection, device_ids.values()), list[_VisitRow]()
    for event, stored_at in records:
        ids = {"device_id": device_ids[event.site, event.device], "zone_id": zone_ids[event.site, event.zone or ""]}
        has_real_clock = event.ts >= MIN_UNIX_TIME
        ts, dwell = event.ts if has_real_clock else stored_at, event.dwell or 0.0
        visit = open_visits.pop(key := (ids["device_id"], ids["zone_id"]), None)
        if event.event == "enter":
            open_visits[key] = ids | {"start_ts": ts} | _describe_end(ts, None, None)
        else:
            visit = visit or ids | {"start_ts": ts - dwell}  # the entry precedes the history
            ts = ts if has_real_clock else visit["start_ts"] + dwell
        if visit:  # before an entry, this is a visit whose exit has expired unread
            finished_visits.append(visit | _describe_end(visit["start_ts"], max(ts, visit["start_ts"]), stored_at))
    if new_visits := [visit for visit in (*finished_visits, *open_visits.values()) if "id" not in visit]:
        connection.execute(visits.insert(), new_visits)
    updated_rows = [tuple(map(visit.get, visits.columns.keys())) for visit in finished_visits if "id" in visit]
    upsert_rows(connection, visits, updated_rows, updated_columns=("end_ts", "duration_class", "stored_at"))


def _describe_end(start_ts: float, end_ts: float | None, stored_at: float | None) -> _VisitRow:
    duration_class = get_duration_class(None if end_ts is None else end_ts - start_ts)
    return {"end_ts": end_ts, "duration_class": duration_class, "stored_at": stored_at}


def _select_new_records(connection: Connection, records: Sequence[ZoneRecord]) -> list[ZoneRecord]:
    """Return the `records` whose event has not been applied, and mark them as applied."""
    record_by_digest: dict[int, ZoneRecord] = {}
    for record in records:
        record_by_digest.setdefault(_compute_digest(record.event), record)
    for chunk in batched(list(record_by_digest), MAX_LIST_PARAMETERS, strict=False):
        for digest in connection.scalars(select(applied_events.c.digest).where(applied_events.c.digest.in_(chunk))):
            del record_by_digest[digest]
    rows = [(digest, record.stored_at) for digest, record in record_by_digest.items()]
    upsert_rows(connection, applied_events, rows, updated_columns=("stored_at",))
    return list(record_by_digest.values())


def _compute_digest(event: ZoneEvent) -> int:
    """The time is included, because the ids of a new Kafka cluster repeat those of the previous one."""
    text = repr((event.site, event.device, event.id, event.ts))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _load_open_visits(connection: Connection, device_ids: Collection[int]) -> dict[tuple[int, int], _VisitRow]:
    is_open = (visits.c.duration_class == UNBOUNDED_CLASS) & visits.c.end_ts.is_(None)
    return {
        (row.device_id, row.zone_id): row._asdict()
        for chunk in batched(device_ids, MAX_LIST_PARAMETERS, strict=False)
        for row in connection.execute(select(visits).where(visits.c.device_id.in_(chunk), is_open))
    }
