"""Simulated building with a log-distance path loss model, and device paths with known ground truth.

Each floor has a corridor with a row of rooms on either side, and stairs at x = 0. A level in dBm is

    transmit power - 10·n·log10(distance) - loss in walls and floors + shadowing + fading + noise + offset

Shadowing and fading are static Gaussian random fields, with correlation lengths of metres and of decimetres. Noise
is independent per scan, and the offset is constant per device. Readings below the receiver sensitivity are dropped,
as is a random fraction of the others.
"""

from collections.abc import Iterator
from itertools import pairwise, product, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import DEFAULT_SITE, Shot

ROOM_DEPTH_METRES, _CORRIDOR_WIDTH_METRES, _FLOOR_HEIGHT_METRES = 5.0, 2.5, 3.5
WALKING_METRES_PER_SECOND = 1.1

_POWER_AT_1_M_DBM, _PATH_LOSS_EXPONENT, _WALL_LOSS_DB, _FLOOR_LOSS_DB = -36.0, 2.3, 4.0, 14.0
# Shadowing and fading: standard deviation in dB, and correlation length in metres.
_RANDOM_FIELDS = ((4.0, 4.0), (2.5, 0.3))
_WAVE_COUNT = 96  # plane waves per field (random Fourier features)
_NOISE_STD_DB, _OFFSET_STD_DB, _SENSITIVITY_DBM, _DROPOUT_PROBABILITY = 2.0, 2.0, -92.0, 0.05

type Positions = NDArray[np.float64]
"""[n, 3]: x and y in metres, and the floor."""


class Area(NamedTuple):
    """A room or a corridor."""

    name: str
    floor: int
    left: float
    bottom: float
    width: float
    depth: float

    def contains_positions(self, positions: Positions) -> NDArray[np.bool_]:
        x, y = positions[:, 0] - self.left, positions[:, 1] - self.bottom
        return (positions[:, 2] == self.floor) & (x >= 0) & (x < self.width) & (y >= 0) & (y < self.depth)

    def create_grid(self, spacing: float) -> Positions:
        counts = (max(round(size / spacing), 1) for size in (self.width, self.depth))
        xs, ys = ((np.arange(count) + 0.5) / count for count in counts)
        return np.array(
            [(self.left + x * self.width, self.bottom + y * self.depth, self.floor) for x in xs for y in ys]
        )

    def sample_position(self, random: np.random.Generator) -> NDArray[np.float64]:
        x, y = random.uniform(0.1, 0.9, 2)
        return np.array([self.left + x * self.width, self.bottom + y * self.depth, self.floor])


class Building:
    def __init__(
        self,
        rooms_per_side: int = 4,
        floor_count: int = 2,
        anchor_count: int = 16,
        seed: int = 0,
        room_width: float = 6.0,
    ) -> None:
        self._room_width = room_width
        self.random = random = np.random.default_rng(seed)
        self.rooms = [
            Area(
                f"room-{floor}{2 * column + side + 1:02}", floor, column * room_width, y, room_width, ROOM_DEPTH_METRES
            )
            for floor, column, (side, y) in product(
                range(floor_count), range(rooms_per_side), enumerate((0.0, ROOM_DEPTH_METRES + _CORRIDOR_WIDTH_METRES))
            )
        ]
        length = rooms_per_side * room_width
        corridors = [
            Area(f"corridor-{floor}", floor, 0.0, ROOM_DEPTH_METRES, length, _CORRIDOR_WIDTH_METRES)
            for floor in range(floor_count)
        ]
        self.areas = self.rooms + corridors
        anchor_room_indices = np.resize(random.permutation(len(self.rooms)), anchor_count)
        self.anchor_positions = np.array([self.rooms[room].sample_position(random) for room in anchor_room_indices])
        self.anchors = [f"02:00:00:00:{index >> 8:02x}:{index & 255:02x}" for index in range(anchor_count)]
        self._wave_numbers = np.hstack([random.normal(0, 1 / length, (2, _WAVE_COUNT)) for _, length in _RANDOM_FIELDS])
        self._phases = random.uniform(0, 2 * np.pi, (floor_count, len(_RANDOM_FIELDS) * _WAVE_COUNT))
        self._amplitudes = np.vstack(
            [
                random.normal(0, deviation * np.sqrt(2 / _WAVE_COUNT), (_WAVE_COUNT, anchor_count))
                for deviation, _ in _RANDOM_FIELDS
            ]
        )

    def compute_mean_levels(self, positions: Positions) -> NDArray[np.float64]:
        """Return the noise-free levels [n, anchors] in dBm at `positions` [n, 3]."""
        displacement = positions[:, None] - self.anchor_positions
        distance = np.sqrt(
            displacement[..., 0] ** 2
            + displacement[..., 1] ** 2
            + (_FLOOR_HEIGHT_METRES * displacement[..., 2]) ** 2
            + 1.0
        )
        loss = 10 * _PATH_LOSS_EXPONENT * np.log10(distance)
        loss += _WALL_LOSS_DB * self._count_walls(positions) + _FLOOR_LOSS_DB * np.abs(displacement[..., 2])
        waves = np.cos(positions[:, :2] @ self._wave_numbers + self._phases[positions[:, 2].astype(int)])
        return _POWER_AT_1_M_DBM - loss + waves @ self._amplitudes

    def simulate_scans(self, positions: Positions, offsets_db: float | NDArray = 0.0) -> list[dict[str, float | None]]:
        """Return one scan per row of `positions` [n, 3], by devices with a gain error of `offsets_db`."""
        levels = self.compute_mean_levels(positions) + np.reshape(offsets_db, (-1, 1))
        levels = np.minimum(levels + self.random.normal(0, _NOISE_STD_DB, levels.shape), -10).round()
        is_detected = (levels >= _SENSITIVITY_DBM) & (self.random.random(levels.shape) > _DROPOUT_PROBABILITY)
        return [
            {self.anchors[anchor]: row[anchor] for anchor in np.flatnonzero(mask).tolist()}
            for row, mask in zip(levels.tolist(), is_detected, strict=True)
        ]

    def simulate_survey(
        self, area: Area, shots_per_point: int, spacing: float = 2.5, site: str = DEFAULT_SITE
    ) -> list[Shot]:
        """Return `shots_per_point` shots at each point of a grid over `area`, with `spacing` in metres."""
        return [
            Shot(site=site, label=f"{area.name}.{point}", zone=area.name, x=x, y=y, floor=f"{floor:.0f}", rssi=rssi)
            for point, (x, y, floor) in enumerate(area.create_grid(spacing).round(2).tolist())
            for rssi in self.simulate_scans(np.tile([x, y, floor], (shots_per_point, 1)))
            if rssi
        ]

    def sample_device_offsets(self, device_count: int) -> NDArray[np.float64]:
        return self.random.normal(0, _OFFSET_STD_DB, device_count)

    def simulate_stationary_path(self, room: Area) -> Iterator[NDArray[np.float64]]:
        """Yield one position per second of a device that does not move within `room`."""
        yield from repeat(room.sample_position(self.random))

    def simulate_walk(self, rooms: list[Area]) -> Iterator[NDArray[np.float64]]:
        """Yield one position per second of a random waypoint walk among `rooms`, with a short dwell in each."""
        room = rooms[self.random.integers(len(rooms))]
        position = room.sample_position(self.random)
        while True:
            yield from [position] * self.random.integers(3, 15)
            goal = rooms[self.random.integers(len(rooms))]
            route = [position, *_plan_route(room, goal), goal.sample_position(self.random)]
            for start, end in pairwise(route):
                seconds = np.ceil(
                    np.linalg.norm((end - start) * [1, 1, 2 * _FLOOR_HEIGHT_METRES]) / WALKING_METRES_PER_SECOND
                )
                for x, y, floor in np.linspace(start, end, int(seconds) + 1)[1:]:
                    yield np.array([x, y, round(floor)])
            room, position = goal, route[-1]

    def _count_walls(self, positions: Positions) -> NDArray[np.float64]:
        """Return the number of walls [n, anchors] on the line of sight, projected onto the floor plane."""
        x0, y0, x1, y1 = positions[:, :1], positions[:, 1:2], *self.anchor_positions.T[:2]
        delta_y = np.where(y1 == y0, 1e-9, y1 - y0)
        wall_count = np.zeros(delta_y.shape)
        for corridor_wall, outside in (
            (ROOM_DEPTH_METRES, -np.inf),
            (ROOM_DEPTH_METRES + _CORRIDOR_WIDTH_METRES, np.inf),
        ):
            wall_count += (y0 < corridor_wall) != (y1 < corridor_wall)
            crossing_xs = (x0 + (x1 - x0) * ((y - y0) / delta_y).clip(0, 1) for y in (corridor_wall, outside))
            wall_count += np.abs(np.subtract(*(x // self._room_width for x in crossing_xs)))  # within this row of rooms
        return wall_count


def _plan_route(start: Area, goal: Area) -> list[NDArray[np.float64]]:
    """Return the waypoints from `start` to `goal`: the door, the corridor, the stairs if needed, and the door."""

    def list_exit_waypoints(room: Area) -> list[NDArray[np.float64]]:
        x, door_y = room.left + room.width / 2, ROOM_DEPTH_METRES if room.bottom == 0 else room.bottom
        waypoints = [(x, door_y), (x, ROOM_DEPTH_METRES + _CORRIDOR_WIDTH_METRES / 2)]
        stairs = [(0.5, ROOM_DEPTH_METRES + _CORRIDOR_WIDTH_METRES / 2)] if start.floor != goal.floor else []
        return [np.array([*corner, room.floor]) for corner in waypoints + stairs]

    return [] if start == goal else list_exit_waypoints(start) + list_exit_waypoints(goal)[::-1]
