"""Simulated devices that scan once per second."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import DEFAULT_SITE, Frame
from .building import Building, Positions


class DeviceSimulator:
    def __init__(
        self,
        building: Building,
        path_by_device: Mapping[str, Iterator[NDArray]],
        start_time: float,
        site: str = DEFAULT_SITE,
    ) -> None:
        """`path_by_device` yields each device's position per second. `start_time` is the `ts` of the first frames."""
        self._building, self._path_by_device, self._ts, self._site = building, path_by_device, start_time, site
        self._offsets_db = building.sample_device_offsets(len(path_by_device))

    def advance_one_second(self) -> tuple[list[Frame], Positions]:
        """Return the next frame of every device, and the true positions [devices, 3]."""
        true_positions = np.array([next(path) for path in self._path_by_device.values()])
        scans = zip(self._path_by_device, self._building.simulate_scans(true_positions, self._offsets_db), strict=True)
        frames = [Frame(site=self._site, device=device, ts=self._ts, rssi=rssi) for device, rssi in scans]
        self._ts += 1
        return frames, true_positions
