"""The undo history: the reversible changes to a site, other than batches of shots."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

MAX_UNDO_BYTES = 512 << 20
"""Limit on the deleted shots, replaced plans and previous values retained for all sites. Eviction is oldest first."""

_CHANGE_OVERHEAD_BYTES = 1000


class LogPosition(NamedTuple):
    """The position of an item in the shots topic, and the broker's timestamp of its record."""

    record_position: int
    """The record's offset + 1."""
    item_index: int
    time: float

    @property
    def record_id(self) -> str:
        """Includes the timestamp, because another broker reuses the same offsets."""
        return f"{round(self.time * 1000):x}-{self.record_position}"

    @property
    def item_id(self) -> str:
        return f"{self.record_id}-{self.item_index}"


@dataclass(frozen=True, eq=False)
class Change:
    op: str
    summary: str
    log_position: LogPosition
    shot_count: int
    retained_bytes: int
    revert: Callable[[LogPosition, int], int]
    """(position of the undo, available bytes) -> affected shot count. If it raises ValueError, nothing is modified."""

    @property
    def id(self) -> str:
        return self.log_position.item_id


class UndoHistory:
    """The changes of all sites, limited to `MAX_UNDO_BYTES`."""

    def __init__(self) -> None:
        self._site_changes: dict[Change, dict[str, Change]] = {}  # oldest first; the values are `SiteState.changes`
        self._retained_bytes = 0

    def add_change(self, change: Change, site_changes: dict[str, Change]) -> None:
        site_changes[change.id], self._site_changes[change] = change, site_changes
        self._retained_bytes += _CHANGE_OVERHEAD_BYTES + change.retained_bytes
        while self._retained_bytes > MAX_UNDO_BYTES:
            self.remove_change(next(iter(self._site_changes)))

    def remove_change(self, change: Change) -> None:
        del self._site_changes.pop(change)[change.id]
        self._retained_bytes -= _CHANGE_OVERHEAD_BYTES + change.retained_bytes
