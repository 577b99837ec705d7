"""The tables. Times are Unix seconds, and `stored_at` is the Kafka timestamp on which retention is based."""

from bisect import bisect_left
from typing import override

from sqlalchemy import JSON, BigInteger, Column, Dialect, Double, Index, Integer, MetaData, SmallInteger, Table, Text
from sqlalchemy.types import TypeDecorator

DURATION_CLASS_SECONDS = tuple(60.0 * 8**exponent for exponent in range(6))
"""The longest dwell of each duration class. It bounds how long before a time range an overlapping visit can start."""
UNBOUNDED_CLASS = len(DURATION_CLASS_SECONDS)
"""The class of the open visits, and of those that are longer than all bounds."""


def get_duration_class(dwell_seconds: float | None) -> int:
    return UNBOUNDED_CLASS if dwell_seconds is None else bisect_left(DURATION_CLASS_SECONDS, dwell_seconds)


def replace_nul(text: str) -> str:
    """PostgreSQL cannot store the NUL character, which a name may contain."""
    return text.replace("\0", "\ufffd")


class _Name(TypeDecorator[str]):
    impl, cache_ok = Text, True

    @override
    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and replace_nul(value)


_Id = BigInteger().with_variant(Integer, "sqlite")  # in SQLite, only INTEGER is assigned automatically

metadata = MetaData()

progress = Table(
    "progress",
    metadata,
    Column("source", Text, primary_key=True),  # the Kafka cluster and topic prefix
    Column("revision", BigInteger, nullable=False),  # increases with every transaction
    Column("offsets", JSON, nullable=False),  # a list of topic, partition and next offset
)


def _define_name_table(table_name: str) -> Table:
    return Table(
        table_name,
        metadata,
        Column("id", _Id, primary_key=True),
        Column("site", _Name, nullable=False),
        Column("name", _Name, nullable=False),
        Index(f"{table_name}_by_name", "site", "name", unique=True),
    )


devices, zones = _define_name_table("devices"), _define_name_table("zones")

fixes = Table(  # one row per `FixRun`
    "fixes",
    metadata,
    Column("device_id", BigInteger, primary_key=True, autoincrement=False),
    Column("ts", Double, primary_key=True),
    Column("until", Double, nullable=False),
    Column("since", Double, nullable=False),
    Column("fix_count", Integer, nullable=False),
    Column("stored_at", Double, nullable=False),
    Column("x", Double),
    Column("y", Double),
    Column("radius", Double),
    Column("status", Text, nullable=False),
    Column("floor", Text),
    Column("label", Text),
    Column("zone", Text),
    Index("fixes_by_age", "stored_at"),
    sqlite_with_rowid=False,
)

visits = Table(
    "visits",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("device_id", BigInteger, nullable=False),
    Column("zone_id", BigInteger, nullable=False),
    Column("start_ts", Double, nullable=False),
    Column("end_ts", Double),  # null while the visit is open
    Column("duration_class", SmallInteger, nullable=False),
    Column("stored_at", Double),  # of the exit, so an open visit never expires
    Index("visits_by_device", "device_id", "duration_class", "start_ts"),
    Index("visits_by_zone", "zone_id", "duration_class", "start_ts"),
    Index("visits_by_age", "stored_at"),
)

applied_events = Table(  # the zone events that have been applied, since a worker may send one twice
    "applied_events",
    metadata,
    Column("digest", _Id, primary_key=True, autoincrement=False),
    Column("stored_at", Double, nullable=False),
    Index("applied_events_by_age", "stored_at"),
)
