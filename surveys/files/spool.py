"""Containers that move to an anonymous temporary file when they outgrow their memory budget."""

import os
import pickle  # only for values that this process has written
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
lazy import sqlite3

MAX_SPOOL_MEMORY_BYTES = 8 << 20
MAX_STATE_MEMORY_BYTES = 24 << 20
_STATE_OVERHEAD_BYTES = 250  # of a key and its dictionary entry


class Spool[Value]:
    """An append-only list. Each access returns a copy of the value."""

    def __init__(self, values: Iterable[Value] = ()) -> None:
        self._file = SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        self._offsets: list[int] = []
        weakref.finalize(self, self._file.close)
        for value in values:
            self.append(value)

    def append(self, value: Value) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Value:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))


class SpooledStateStore:
    """A `BinaryStateStore` for any number of devices. Past `MAX_STATE_MEMORY_BYTES`, states move to SQLite."""

    def __init__(self) -> None:
        self._state_by_key: dict[tuple[str, ...], bytes] = {}
        self._database: sqlite3.Connection | None = None

    def get(self, key: tuple[str, ...], /) -> bytes | None:
        if (state := self._state_by_key.get(key)) is not None or self._database is None:
            return state
        row = self._database.execute("SELECT state FROM states WHERE key = ?", [repr(key)]).fetchone()
        return row[0] if row else None

    def update(self, states: Iterable[tuple[tuple[str, ...], bytes]], /) -> None:
        new_states = dict(states)
        self._state_by_key |= new_states
        mean_bytes = sum(map(len, new_states.values())) / max(len(new_states), 1) + _STATE_OVERHEAD_BYTES
        if mean_bytes * len(self._state_by_key) > MAX_STATE_MEMORY_BYTES:
            self._move_states_to_disk()

    def _move_states_to_disk(self) -> None:
        if self._database is None:
            self._database = sqlite3.connect("", check_same_thread=False)  # an empty name selects a temporary file
            weakref.finalize(self, self._database.close)
            self._database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE states (key TEXT PRIMARY KEY, state)")
        try:
            with self._database:
                rows = sorted((repr(key), state) for key, state in self._state_by_key.items())
                self._database.executemany("REPLACE INTO states VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot store device states in the temporary directory: {error}") from None
        self._state_by_key.clear()
