"""Bulk inserts in each database's fastest form, and the ids of devices and zones."""

from collections.abc import Collection, Sequence
from itertools import batched

from sqlalchemy import Connection, Table, bindparam, cast, func, select
from sqlalchemy.dialects import postgresql, sqlite

from .tables import replace_nul

MAX_LIST_PARAMETERS = 5000
"""The length of an `IN` list. Both databases limit the parameters of a statement."""

type NameKey = tuple[str, str]
"""A site, and the name of one of its devices or zones."""


def upsert_rows(connection: Connection, table: Table, rows: Sequence[tuple], updated_columns: Sequence[str]) -> None:
    """Insert `rows`, which have all columns of `table` in order. Of an existing row, set only `updated_columns`."""
    if not rows:
        return
    is_postgresql = connection.dialect.name == "postgresql"
    statement = postgresql.insert(table) if is_postgresql else sqlite.insert(table)
    updates = {name: statement.excluded[name] for name in updated_columns}
    statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=updates)
    if is_postgresql:  # one array per column, instead of one statement per row
        arrays = [
            cast(bindparam(None, list(values)), postgresql.ARRAY(column.type))
            for column, values in zip(table.columns, zip(*rows, strict=True), strict=True)
        ]
        connection.execute(statement.from_select(table.columns.keys(), select(*map(func.unnest, arrays))))
    else:  # tuples skip SQLAlchemy's processing of each parameter
        connection.exec_driver_sql(str(statement.compile(connection)), list(rows))


def get_or_create_ids(connection: Connection, table: Table, keys: Collection[NameKey]) -> dict[NameKey, int]:
    """Return the id of each of `keys` in `table`, which is `devices` or `zones`."""
    stored_key_by_key = {key: (replace_nul(key[0]), replace_nul(key[1])) for key in keys}
    stored_keys, id_by_stored_key = set(stored_key_by_key.values()), dict[NameKey, int]()
    for chunk in batched(sorted(stored_keys), MAX_LIST_PARAMETERS, strict=False):
        sites, names = map(set, zip(*chunk, strict=True))
        rows = connection.execute(select(table).where(table.c.site.in_(sites), table.c.name.in_(names)))
        id_by_stored_key.update(((row.site, row.name), row.id) for row in rows)
    if new_keys := stored_keys - id_by_stored_key.keys():
        values = [{"site": site, "name": name} for site, name in sorted(new_keys)]
        rows = connection.execute(table.insert().returning(table), values)
        id_by_stored_key.update(((row.site, row.name), row.id) for row in rows)
    return {key: id_by_stored_key[stored_key] for key, stored_key in stored_key_by_key.items()}
