"""The walkable area of a random site, a hall or a tree of corridors on each floor, and paths through it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


def sample_log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


class Paths(NamedTuple):
    xy: NDArray[np.float64]
    """[paths, steps, 2] meters"""
    floor: NDArray[np.int64]
    """[paths]"""
    heading: NDArray[np.floating]
    """[paths, steps] radians"""
    is_moving: NDArray[np.bool_]
    """[paths, steps]"""


class Layout:
    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self.is_small = random.random() < 0.3
        """A few rooms with their own beacons or gateways, instead of a building with all the networks around it."""
        length = sample_log_uniform(random, *((7, 35) if self.is_small else (18, 260)))
        self.size = np.array([length, length * random.uniform(0.25, 1)])
        self.floor_count = 1 if self.is_small else int(random.choice([1, 1, 1, 2, 3, 4, 5]))
        self.is_hall = random.random() < 0.4
        self._corridors = ends = random.random((random.integers(2, 9), 2, 2)) * self.size
        for index in range(len(ends)):
            if index:
                start, end = ends[random.integers(index)]
                ends[index, 0] = start + random.random() * (end - start)
            ends[index, 1, index % 2] = ends[index, 0, index % 2]
        self._corridor_width = sample_log_uniform(random, 0.5, 5)

    def sample_paths(self, path_count: int, step_count: int, step_meters: ArrayLike = 0.0) -> Paths:
        """Return walks back and forth on straight lines. `step_meters` is broadcast to [paths, steps]."""
        random, steps = self._random, np.broadcast_to(step_meters, (path_count, step_count))
        if self.is_hall:
            ends = random.random((path_count, 2, 2)) * self.size
        else:
            lengths = np.linalg.norm(self._corridors[:, 1] - self._corridors[:, 0], axis=1) + 0.1
            ends = self._corridors[random.choice(len(lengths), path_count, p=lengths / lengths.sum())]
            ends += (random.random(ends.shape) - 0.5) * self._corridor_width
        start, direction = ends[:, :1], ends[:, 1:] - ends[:, :1]
        phase = (
            random.uniform(0, 2, (path_count, 1)) + steps.cumsum(1) / (np.linalg.norm(direction, axis=2) + 1e-3)
        ) % 2
        return Paths(
            xy=start + np.abs(phase - 1)[..., None] * direction,
            floor=random.integers(self.floor_count, size=path_count),
            heading=np.arctan2(direction[..., 1], direction[..., 0]) + np.pi * (phase < 1),
            is_moving=steps > 0,
        )

    def sample_points(self, point_count: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return [points, 2] meters and [points] floors."""
        paths = self.sample_paths(point_count, 1)
        return paths.xy[:, 0], paths.floor
