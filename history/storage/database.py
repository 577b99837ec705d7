"""Connections to SQLite and PostgreSQL, schema migration, and the conversion of their errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
lazy from alembic import command, config, util

from ...schemas.errors import FewfixError
from ..settings import HistorySettings

QUERY_TIMEOUT_SECONDS = 30

_CONNECT_TIMEOUT_SECONDS = 5
_MIGRATION_LOCK_ID = int.from_bytes(b"fewfix")
_SQLITE_WRITER_PRAGMAS = (
    "journal_mode = WAL",  # readers and the writer do not block each other
    "synchronous = NORMAL",  # a power failure may undo the last transactions, but with their offsets
    "secure_delete = ON",
    "cache_size = -131072",  # KiB
    "wal_autocheckpoint = 20000",  # pages
)
_SQLITE_PROGRESS_INSTRUCTIONS = 1_000_000


class DatabaseError(FewfixError):
    """The database is unavailable, or has refused a statement."""


def resolve_database_url(settings: HistorySettings) -> URL | None:
    """Return the configured URL with its driver and password, or None if there is none."""
    if settings.database_url is None:
        return None
    try:
        url = make_url(settings.database_url.get_secret_value())
    except ArgumentError, ValueError:
        raise FewfixError("FEWFIX_DATABASE_URL: not a valid URL") from None
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise FewfixError("FEWFIX_DATABASE_URL: should name a file, as in sqlite:////var/lib/history.sqlite")
        return create_sqlite_url(Path(url.database))
    password = settings.database_password
    return url.set(drivername="postgresql+psycopg", password=password.get_secret_value() if password else None)


def create_sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path.resolve()))


def get_sqlite_path(url: URL) -> Path | None:
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def create_database_engine(url: URL, is_writer: bool) -> Engine:
    """Return an engine that has not connected yet. A reader's statements are read-only and time out."""
    if (path := get_sqlite_path(url)) is not None:
        return _create_sqlite_engine(url, path, is_writer)
    timeouts = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS, "tcp_user_timeout": 1000 * QUERY_TIMEOUT_SECONDS}
    connect_args = {name: value for name, value in timeouts.items() if name not in url.query}
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=connect_args)
    if not is_writer:
        statement = f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '{QUERY_TIMEOUT_SECONDS}s'"
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(statement))
    return engine


def _create_sqlite_engine(url: URL, path: Path, is_writer: bool) -> Engine:
    def open_connection() -> sqlite3.Connection:
        if is_writer and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)  # it reveals where people were
        # Without an isolation level, the driver starts no transaction itself: `emit_begin` does.
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw",
            timeout=_CONNECT_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        for pragma in _SQLITE_WRITER_PRAGMAS if is_writer else ("query_only = ON",):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def emit_begin(connection: Connection) -> None:
        if not is_writer and (driver_connection := connection.connection.driver_connection):
            deadline = monotonic() + QUERY_TIMEOUT_SECONDS
            driver_connection.set_progress_handler(lambda: monotonic() > deadline, _SQLITE_PROGRESS_INSTRUCTIONS)
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer else "BEGIN")

    engine = create_engine(url, creator=open_connection, hide_parameters=True)
    event.listen(engine, "begin", emit_begin)
    return engine


@contextmanager
def begin_transaction(engine: Engine) -> Iterator[Connection]:
    """Yield a connection whose transaction is committed after the block. Raise `DatabaseError` if it fails."""
    try:
        with engine.begin() as connection:
            yield connection
    except (SQLAlchemyError, OSError) as error:
        # The later lines may quote the values of a row.
        cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
        if cause == "interrupted" or "statement timeout" in cause:
            raise DatabaseError(f"the query took over {QUERY_TIMEOUT_SECONDS} s: narrow `from` and `to`") from None
        raise DatabaseError(f"the history database is unavailable: {cause}") from None


def upgrade_schema(connection: Connection) -> None:
    """Apply the missing migrations, in the transaction of `connection`."""
    if connection.dialect.name == "postgresql":  # in SQLite, the transaction already excludes other writers
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(alembic_config, "head")
    except util.CommandError as error:
        raise FewfixError(f"the history database was written by a later version of fewfix: {error}") from None
