"""Per-device state tables: updated in memory for every frame, and written to a changelog topic at checkpoints."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from ...models.core.device_state import BulkStateStore
from ...models.core.frame_batch import DeviceKey
from ...schemas.serialization.encoding import decode_record, encode_values
from ..kafka.record import Record
from .batch import OutputBuffer
from .device_index import NO_SLOT, DeviceIndex, Slots

_GROWTH_FACTOR = 1.25


class Codec[State](NamedTuple):
    """Conversion between a state and the value of its changelog record."""

    encode: Callable[[State], bytes]
    decode: Callable[[bytes], State]


BYTES_CODEC = Codec[bytes](bytes, bytes)


class StateTable[State](BulkStateStore[State]):
    """Arrays with a row for each slot of a `DeviceIndex`."""

    def __init__(self, index: DeviceIndex, codec: Codec[State], changelog_topic: str, idle_seconds: float) -> None:
        self._index, self._codec, self._changelog_topic, self.idle_seconds = index, codec, changelog_topic, idle_seconds
        self._states, self._has_state = np.full(1, None), np.zeros(1, np.bool_)
        self._is_dirty = np.zeros(1, np.bool_)  # not yet in the changelog; without a state, a tombstone is due
        self._checkpoint_times = np.zeros(1)
        self.intern_key = index.intern_key
        index.usage_tests.append(self._test_slot_usage)
        self.is_pinned: Callable[[DeviceKey], bool] = lambda _: False
        """Whether a key is exempt from idle expiry."""
        self.on_recovered: Callable[[Iterable[tuple[DeviceKey, State]]], None] = lambda _: None
        """Called with all states after each partition assignment."""

    def __len__(self) -> int:
        return int(np.count_nonzero(self._has_state))

    def get(self, key: DeviceKey, /) -> State | None:
        return self._states[slot] if (slot := self._index.find_slot(key)) < len(self._states) else None

    def items(self) -> Iterator[tuple[DeviceKey, State]]:
        slots = np.flatnonzero(self._has_state)
        return zip(self._index.list_keys(slots), self._states[slots].tolist(), strict=True)

    def contains_keys(self, keys: Sequence[DeviceKey]) -> NDArray[np.bool_]:
        return self._has_state[self._find_slots(keys)]

    @override
    def get_states(self, keys: Sequence[DeviceKey]) -> list[State | None]:
        return self._states[self._find_slots(keys)].tolist()

    @override
    def put_states(self, keys: Sequence[DeviceKey], states: Iterable[State]) -> None:
        slots = self._assign_slots(keys)
        self._states[slots] = np.fromiter(states, object, len(keys))
        self._has_state[slots] = self._is_dirty[slots] = True

    def delete_keys(self, keys: Iterable[DeviceKey]) -> None:
        """Delete `keys` from memory. The next checkpoint writes their tombstones."""
        slots = self._find_slots(list(keys))
        slots = slots[self._has_state[slots]]
        self._states[slots], self._has_state[slots], self._is_dirty[slots] = None, False, True

    def expire_idle_keys(self, now: float) -> None:
        is_idle = self._has_state & ~self._is_dirty & (self._checkpoint_times < now - self.idle_seconds)
        self.delete_keys(key for key in self._index.list_keys(np.flatnonzero(is_idle)) if not self.is_pinned(key))

    def write_checkpoint(self, output: OutputBuffer, now: float, partitions: Collection[int]) -> None:
        """Add to `output` the states of `partitions` that changed since their last checkpoint."""
        slots = np.flatnonzero(self._is_dirty)
        slots = slots[np.isin(self._index.get_partitions(slots), list(partitions))]
        self._write_changelog(output, slots)
        self._is_dirty[slots], self._checkpoint_times[slots] = False, now
        self._index.release_slots(slots[~self._has_state[slots]])

    def write_states(self, output: OutputBuffer, keys: Collection[DeviceKey]) -> None:
        """Add to `output` the states of `keys`, which must have one, ahead of the next checkpoint."""
        self._write_changelog(output, self._find_slots(list(keys)))

    def apply_changelog(self, records: Iterable[Record]) -> None:
        record_by_key = {tuple(decode_record(record.key)): record for record in records}
        slots, newest_records = self._assign_slots(list(record_by_key)), record_by_key.values()
        states = (None if record.value is None else self._codec.decode(record.value) for record in newest_records)
        self._states[slots] = np.fromiter(states, object, len(slots))
        self._has_state[slots] = [record.value is not None for record in newest_records]
        self._checkpoint_times[slots] = [record.timestamp / 1000 for record in newest_records]
        self._index.release_slots(slots)

    def retain_partitions(self, partitions: Collection[int]) -> None:
        """Drop the states outside `partitions`, without tombstones: other workers now own them."""
        slots = np.flatnonzero(self._has_state | self._is_dirty)
        slots = slots[np.isin(self._index.get_partitions(slots), list(partitions), invert=True)]
        self._states[slots], self._has_state[slots], self._is_dirty[slots] = None, False, False
        self._index.release_slots(slots)

    def _write_changelog(self, output: OutputBuffer, slots: Slots) -> None:
        slot_partitions, encode_state = self._index.get_partitions(slots), self._codec.encode
        for partition in np.unique(slot_partitions).tolist():
            partition_slots = slots[slot_partitions == partition]
            keys = encode_values(self._index.list_keys(partition_slots), "msgpack")
            values = [
                None if state is None else encode_state(state) for state in self._states[partition_slots].tolist()
            ]
            output.add_records(self._changelog_topic, partition, zip(keys, values, strict=True))

    def _test_slot_usage(self, slots: Slots) -> NDArray[np.bool_]:
        slots = self._clip_slots(slots)
        return self._has_state[slots] | self._is_dirty[slots]

    def _find_slots(self, keys: Sequence[DeviceKey]) -> Slots:
        return self._clip_slots(self._index.find_slots(keys))

    def _clip_slots(self, slots: Slots) -> Slots:
        """Replace the slots beyond this table's arrays, which grow only for its own states, with `NO_SLOT`."""
        return np.where(slots < len(self._states), slots, NO_SLOT)

    def _assign_slots(self, keys: Sequence[DeviceKey]) -> Slots:
        slots = self._index.assign_slots(keys)
        if slots.max(initial=NO_SLOT) >= len(self._states):
            padding = int(self._index.slot_count * _GROWTH_FACTOR) - len(self._states)
            self._states = np.concatenate([self._states, np.full(padding, None)])
            self._has_state = np.pad(self._has_state, (0, padding))
            self._is_dirty = np.pad(self._is_dirty, (0, padding))
            self._checkpoint_times = np.pad(self._checkpoint_times, (0, padding))
        return slots
