"""Per-device state: the store protocol (a dict offline, a Faust table in a worker) and the late-frame test."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from .frame_batch import DeviceKey, compute_offsets

CLOCK_RESET_SECONDS = 60.0
"""A larger backward step of a device's clock resets the device's state. A smaller one makes the frame late."""


class StateStore[State](Protocol):
    def get(self, key: DeviceKey, /) -> State | None: ...

    def update(self, states: Iterable[tuple[DeviceKey, State]], /) -> None: ...


BinaryStateStore = StateStore[bytes]


class BulkStateStore[State](ABC):
    """A `StateStore` that is faster for many keys at once than for each in turn."""

    @abstractmethod
    def get_states(self, keys: Sequence[DeviceKey]) -> list[State | None]: ...

    @abstractmethod
    def put_states(self, keys: Sequence[DeviceKey], states: Iterable[State]) -> None: ...

    def update(self, states: Iterable[tuple[DeviceKey, State]], /) -> None:
        if state_by_key := dict(states):
            self.put_states(list(state_by_key), state_by_key.values())


def get_states[State](store: StateStore[State], keys: Sequence[DeviceKey]) -> list[State | None]:
    return store.get_states(keys) if isinstance(store, BulkStateStore) else list(map(store.get, keys))


def put_states[State](store: StateStore[State], keys: Sequence[DeviceKey], states: Iterable[State]) -> None:
    if isinstance(store, BulkStateStore):
        store.put_states(keys, states)
    else:
        store.update(zip(keys, states, strict=True))


@register_jitable
def is_late_frame(elapsed_seconds: float, is_duplicate: bool = False) -> bool:
    """Return whether a frame is out of order, or a redelivery (deduplication). Callable from compiled code too.

    `elapsed_seconds` is the frame's `ts` minus that of its device's last frame. `is_duplicate` is whether the two
    frames have the same content, and matters only if their `ts` are equal.
    """
    return -CLOCK_RESET_SECONDS <= elapsed_seconds < 0 or (elapsed_seconds == 0 and is_duplicate)


def gather_states(
    store: BinaryStateStore, devices: Sequence[DeviceKey], free_bytes: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Concatenate the states of `devices` and `free_bytes` of free space into one buffer for compiled code.

    Return the buffer and [devices + 1, 2] the start and end of each part. A device without state has an empty span.
    """
    states = [state or b"" for state in get_states(store, devices)]
    offsets = compute_offsets(np.array([*map(len, states), free_bytes], np.int64))
    buffer = np.empty(offsets[-1], np.uint8)
    buffer.data[: offsets[-2]] = b"".join(states)
    return buffer, np.column_stack([offsets[:-1], offsets[1:]])


def scatter_states(
    store: BinaryStateStore, devices: Sequence[DeviceKey], buffer: NDArray[np.uint8], spans: NDArray[np.int64]
) -> None:
    """Write the `spans` [devices, 2] of `buffer` to `store`: the inverse of `gather_states`."""
    view, (starts, ends) = buffer.data, spans.T.tolist()
    put_states(store, devices, [view[start:end].tobytes() for start, end in zip(starts, ends, strict=True)])
