"""Admission control: which devices get state when the number of devices is limited.

Phones randomize their addresses, so most device names are transient: seen for under a second, and never again.
Transient devices are evicted, oldest first, to admit new ones. Any other device retains its state until it is idle.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.frame_batch import DeviceKey

_MAX_TRANSIENT_SECONDS = 1.0


class AdmissionResult(NamedTuple):
    rejected_indices: list[int]
    """The indices of the frames whose devices exceed the limit."""
    evicted_keys: list[DeviceKey]


class DeviceAdmission:
    def __init__(self, max_devices: int, has_state: Callable[[DeviceKey], bool]) -> None:
        self._max_devices, self._has_state = max_devices, has_state
        self._transient_devices: OrderedDict[DeviceKey, float] = OrderedDict()  # with the `ts` of the first frame

    def restore_transient_devices(self, devices: Iterable[tuple[DeviceKey, float]]) -> None:
        self._transient_devices = OrderedDict(devices)

    def find_transient_keys(self, keys: Sequence[DeviceKey]) -> NDArray[np.bool_]:
        if not self._transient_devices:
            self._transient_devices.clear()  # releases the hash table
            return np.zeros(len(keys), np.bool_)
        return np.fromiter(map(self._transient_devices.__contains__, keys), np.bool_, len(keys))

    def admit_devices(self, frames: Iterable[tuple[DeviceKey, float]], device_count: int) -> AdmissionResult:
        """Admit the devices of `frames`, pairs of device key and `ts`. `device_count` devices have state so far."""
        transient_devices, has_state, admitted_keys = self._transient_devices, self._has_state, set()
        result = AdmissionResult([], [])
        for index, (device, ts) in enumerate(frames):
            if has_state(device) or device in admitted_keys:
                if transient_devices and abs(ts - transient_devices.get(device, ts)) >= _MAX_TRANSIENT_SECONDS:
                    del transient_devices[device]
                continue
            while transient_devices and max(device_count, len(transient_devices)) >= self._max_devices:
                oldest_key, _ = transient_devices.popitem(last=False)
                if has_state(oldest_key) or oldest_key in admitted_keys:  # else its state has expired
                    result.evicted_keys.append(oldest_key)
                    device_count -= 1
            if device_count < self._max_devices:
                transient_devices[device], device_count = ts, device_count + 1
                admitted_keys.add(device)
            else:
                result.rejected_indices.append(index)
        return result
