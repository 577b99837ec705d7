"""Simulated devices at the borders of rooms, and their zone events."""

import numpy as np

from fewfix.models.inference.location_events import Event
from fewfix.models.inference.presence import PresenceTracker
from fewfix.schemas.frames import Frame
from fewfix.schemas.settings import Settings
from fewfix.surveys.simulation.building import WALKING_METRES_PER_SECOND
from tests.support.simulation import START_TIME, SimulatedSite, build_model, compute_fixes


def create_presence_tracker(states=None):
    defaults = Settings()
    return PresenceTracker({} if states is None else states, defaults.away_min_seconds, defaults.away_max_seconds)


def compute_zone_events(model, frames):
    presence = create_presence_tracker()
    presence.process_locations([Event(**row) for row in compute_fixes(model, frames)], {"default": model})
    return [event for events in presence.pending_events.values() for event in events]


class BorderScenario:
    """Adjacent rooms of 6 m width. Devices scan once per second."""

    def __init__(self, coordinates=True, seed=0):
        simulated_site = SimulatedSite(shot_count=5, rooms_per_side=6, anchor_count=16, seed=seed)
        self.building, rooms = simulated_site.building, simulated_site.building.rooms
        self.pairs = list(zip(rooms, rooms[2:], strict=False))
        room_shots = [
            shot.model_copy(update={"label": shot.zone, "x": None, "y": None}) for shot in simulated_site.shots
        ]
        self.model = build_model(simulated_site.shots if coordinates else room_shots, "auto")

    def simulate_stationary_devices(self, hours):
        """Return one hour of frames for each of `hours` devices, each at a different point on a room border."""
        return [
            frame
            for n in range(hours)
            for frame in self._simulate_frames(n, np.tile(self._sample_border_point(n), (3601, 1)))
        ]

    def measure_entry_delays(self, count):
        """Return, for `count` devices, the scans from arriving 3 m inside the next room to `enter`. May be negative."""
        steps = np.r_[np.full(30, -3), np.arange(-3, 3, WALKING_METRES_PER_SECOND), np.full(200, 3)]
        frames = [
            self._simulate_frames(n, self._sample_border_point(n) + steps[:, None] * [1, 0, 0]) for n in range(count)
        ]
        events = compute_zone_events(self.model, [frame for device_frames in frames for frame in device_frames])
        entry_delays = {
            (e["device"], e["zone"]): e["ts"] - START_TIME - (len(steps) - 201) for e in events if e["event"] == "enter"
        }
        return [entry_delays.get((str(n), self.pairs[n % len(self.pairs)][1].name), np.inf) for n in range(count)]

    def _sample_border_point(self, number):
        room = self.pairs[number % len(self.pairs)][1]
        return np.array([room.left, room.sample_position(self.building.random)[1], 0])

    def _simulate_frames(self, device, positions):
        scans = self.building.simulate_scans(positions, self.building.sample_device_offsets(1))
        return [Frame(device=str(device), ts=START_TIME + second, rssi=rssi) for second, rssi in enumerate(scans)]
