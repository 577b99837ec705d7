"""The writable history. Each batch of events is stored in one transaction with the offsets that follow it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy import URL, ColumnElement, Connection, exists, select, tuple_

from ...streams.client.erasure_notices import ErasureNotice
from .database import DatabaseError, begin_transaction, create_database_engine, upgrade_schema
from .fix_runs import Fix
from .fix_writes import FixWriter
from .tables import applied_events, devices, fixes, progress, visits
from .visit_writes import ZoneRecord, write_visits

type Offsets = dict[tuple[str, int], int]
"""The next offset, by topic and partition."""

_MAX_EXPIRED_ROWS = 100_000  # per table and transaction, so that expiry does not hold up new events


@dataclass
class EventBatch:
    fixes: list[Fix] = field(default_factory=list)
    zone_records: list[ZoneRecord] = field(default_factory=list)
    erasures: list[ErasureNotice] = field(default_factory=list)
    """They apply before the events."""


class HistoryStore:
    """Call `load_offsets` first, and again after every `DatabaseError`."""

    def __init__(self, url: URL, source: str) -> None:
        """`source` identifies the topics to which the offsets refer."""
        self._engine, self._source = create_database_engine(url, is_writer=True), source
        self._revision, self._fix_writer = -1, FixWriter()

    def load_offsets(self) -> Offsets:
        """Create or migrate the tables, and return the offsets that follow the stored events."""
        with begin_transaction(self._engine) as connection:
            upgrade_schema(connection)
            if not connection.scalar(select(exists().where(progress.c.source == self._source))):
                connection.execute(progress.insert().values(source=self._source, revision=0, offsets=[]))
            row = connection.execute(select(progress).where(progress.c.source == self._source)).one()
        self._revision, self._fix_writer = row.revision, FixWriter()
        return {(topic, partition): offset for topic, partition, offset in row.offsets}

    def write_batch(self, batch: EventBatch, offsets: Offsets) -> None:
        with self._begin_write(offsets=[[*partition, offset] for partition, offset in offsets.items()]) as connection:
            for notice in batch.erasures:
                self._erase_device(connection, notice)
            self._fix_writer.write_fixes(connection, batch.fixes)
            write_visits(connection, batch.zone_records)
        if batch.erasures and self._engine.dialect.name == "sqlite":  # the write-ahead log still has the rows
            with suppress(sqlite3.Error), closing(self._engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def delete_expired_rows(self, cutoff_time: float) -> bool:
        """Delete a limited number of rows that were stored before `cutoff_time`. Return whether none remain."""
        with self._begin_write() as connection:
            row_counts = []
            for table in (fixes, visits, applied_events):
                expired_keys = select(*table.primary_key).where(table.c.stored_at < cutoff_time)
                is_expired = tuple_(*table.primary_key).in_(expired_keys.limit(_MAX_EXPIRED_ROWS))
                row_counts.append(connection.execute(table.delete().where(is_expired)).rowcount)
            if any(row_counts):
                has_no_rows = [~exists().where(table.c.device_id == devices.c.id) for table in (fixes, visits)]
                self._delete_devices(connection, *has_no_rows)
        return max(row_counts) < _MAX_EXPIRED_ROWS

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin_write(self, **progress_values: object) -> Iterator[Connection]:
        """Begin a transaction that fails if another writer has committed since this one did (optimistic locking)."""
        is_current = (progress.c.source == self._source) & (progress.c.revision == self._revision)
        statement = progress.update().where(is_current).values(revision=self._revision + 1, **progress_values)
        with begin_transaction(self._engine) as connection:
            if not connection.execute(statement).rowcount:
                raise DatabaseError("another history writer is using the database")
            yield connection
        self._revision += 1

    def _erase_device(self, connection: Connection, notice: ErasureNotice) -> None:
        conditions = [devices.c.name == notice.device, *([devices.c.site == notice.site] if notice.site else [])]
        device_ids = connection.scalars(select(devices.c.id).where(*conditions)).all()
        for table in (fixes, visits):
            connection.execute(table.delete().where(table.c.device_id.in_(device_ids)))
        self._delete_devices(connection, *conditions)

    def _delete_devices(self, connection: Connection, *conditions: ColumnElement[bool]) -> None:
        self._fix_writer.evict_devices(
            set(connection.scalars(devices.delete().where(*conditions).returning(devices.c.id)))
        )
