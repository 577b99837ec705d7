"""The slot of each device key: its row in the arrays of all state tables of a worker."""

from array import array
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from ...models.core.frame_batch import DeviceKey
from ...schemas.topics import get_partitions

type Slots = NDArray[np.int64]

NO_SLOT = 0
"""The slot of every unknown key. No table has a state in it."""
_CACHED_BATCH_COUNT = 2  # one for each agent that has tables


class DeviceIndex:
    """Stores each key once for all tables."""

    def __init__(self, partition_count: int) -> None:
        self.usage_tests: list[Callable[[Slots], NDArray[np.bool_]]] = []
        """Each table adds a function that tells which slots it uses."""
        self._partition_count = partition_count
        self._slot_by_key: dict[DeviceKey, int] = {}
        self._keys: list[DeviceKey] = [()]
        self._partitions, self._free_slots = array("h", [-1]), list[int]()
        self._cached_slots: tuple[tuple[Sequence[DeviceKey], Slots], ...] = ()

    @property
    def slot_count(self) -> int:
        return len(self._keys)

    def find_slot(self, key: DeviceKey) -> int:
        return self._slot_by_key.get(key, NO_SLOT)

    def intern_key(self, key: DeviceKey) -> DeviceKey:
        """Return the stored key that equals `key`, or else `key`."""
        return self._keys[self.find_slot(key)] or key

    def find_slots(self, keys: Sequence[DeviceKey]) -> Slots:
        """Return the slots of `keys`. Those of a tuple are cached, since each table of an agent needs them twice."""
        for cached_keys, slots in self._cached_slots:
            if cached_keys is keys:
                return slots
        slots = np.fromiter(map(self._slot_by_key.get, keys, repeat(NO_SLOT)), np.int64, len(keys))
        if type(keys) is tuple and slots.all():
            self._cached_slots = (keys, slots), *self._cached_slots[: _CACHED_BATCH_COUNT - 1]
        return slots

    def assign_slots(self, keys: Sequence[DeviceKey]) -> Slots:
        """Like `find_slots`, but each unknown key gets a slot."""
        slots = self.find_slots(keys)
        if rows := np.flatnonzero(slots == NO_SLOT).tolist():
            partitions = get_partitions([keys[row][1] for row in rows], self._partition_count)
            slots[rows] = [
                self.find_slot(keys[row]) or self._add_key(keys[row], partition)
                for row, partition in zip(rows, partitions, strict=True)
            ]
        return slots

    def release_slots(self, slots: Slots) -> None:
        """Free those of the distinct `slots` that no table uses."""
        self._cached_slots = ()
        for is_used in self.usage_tests:
            slots = slots[~is_used(slots)]
        for slot in slots.tolist():
            del self._slot_by_key[self._keys[slot]]
            self._keys[slot] = ()
            self._free_slots.append(slot)

    def list_keys(self, slots: Slots) -> list[DeviceKey]:
        return list(map(self._keys.__getitem__, slots.tolist()))

    def get_partitions(self, slots: Slots) -> NDArray[np.int16]:
        return np.frombuffer(self._partitions, np.int16)[slots]

    def _add_key(self, key: DeviceKey, partition: int) -> int:
        if not self._free_slots:
            self._free_slots.append(len(self._keys))
            self._keys.append(())
            self._partitions.append(-1)
        slot = self._slot_by_key[key] = self._free_slots.pop()
        self._keys[slot], self._partitions[slot] = key, partition
        return slot
