"""Presence in polygon zones, which may overlap."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.inference.location_events import Event
from fewfix.models.inference.zone_polygons import ZonePolygons
from fewfix.schemas.events import ZoneEvent
from tests.support.presence_simulation import BorderScenario, create_presence_tracker
from tests.support.simulation import START_TIME, compute_fixes
from tests.support.zones import create_rectangle
from tests.unit.models.test_presence import MODEL

ZONES = [
    create_rectangle("west", 0, 0, 10, 10, floor="1"),
    create_rectangle("east", 10, 0, 21, 10, floor="1"),
    create_rectangle("wing", 0, 0, 30, 20, floor="1"),
]


class Walker:
    """One device that reports a fix per second."""

    def __init__(self):
        self._tracker, self._second, self.zones = create_presence_tracker(), 0, ZONES

    def send_fixes(self, positions, radius=2.0, floor="1", status="located"):
        """Return the resulting zone events."""
        events = []
        for x, y in positions:
            self._second += 1
            frame_fields = str(self._second), "default", "tag", START_TIME + self._second
            events.append(Event(*frame_fields, status, x, y, floor, radius, None, "hall", 1.0, 1, False, "rssi"))
        polygons_by_site = {"default": ZonePolygons(self.zones)} if self.zones else {}
        self._tracker.process_locations(events, {"default": MODEL}, polygons_by_site=polygons_by_site)
        return self._take_events()

    def time_out(self):
        self._tracker.mark_devices_away([("default", "tag")])
        return self._take_events()

    def _take_events(self):
        events = [ZoneEvent(**event) for events in self._tracker.pending_events.values() for event in events]
        self._tracker.acknowledge_events()
        return events


def format_events(events):
    return [f"{event.event} {event.zone}" for event in events]


def test_device_on_the_edge_of_two_polygons_stays_in_one_and_in_the_enclosing_third():
    """Field case 31, with the fixes of simulated devices that each sit on a wall for an hour."""
    scenario, device_count = BorderScenario(), 5
    zones = [
        create_rectangle(room.name, room.left, room.bottom, room.left + room.width, room.bottom + room.depth)
        for room in scenario.building.rooms
    ]
    polygons, tracker = ZonePolygons([*zones, create_rectangle("floor", -5, -5, 45, 20)]), create_presence_tracker()
    fixes = [Event(**row) for row in compute_fixes(scenario.model, scenario.simulate_stationary_devices(device_count))]
    tracker.process_locations(fixes, {"default": scenario.model}, polygons_by_site={"default": polygons})
    assert len(tracker.pending_events) == device_count
    for (_, device), events in tracker.pending_events.items():
        assert [event["event"] for event in events if event["zone"] == "floor"] == ["enter"]
        assert max(len(event["zones"]) for event in events) == 2
        assert events[-1]["zones"][0] in [room.name for room in scenario.pairs[int(device)]]
        assert sum(event["event"] == "exit" for event in events) <= 1


def test_device_that_arrives_on_an_edge_enters_one_of_the_two_zones():
    walker = Walker()
    assert format_events(walker.send_fixes([(10, 15)] * 3)) == ["enter wing"]
    [event] = walker.send_fixes(np.random.default_rng(0).normal((10, 5), 0.3, (3600, 2)).tolist())
    assert event.zones in (["west", "wing"], ["east", "wing"])


@pytest.mark.parametrize(("radius", "expected_events"), [(2, ["exit west", "enter east"]), (8, [])])
def test_crossing_needs_fixes_beyond_their_uncertainty(radius, expected_events):
    walker = Walker()
    assert format_events(walker.send_fixes([(5, 5)] * 2)) == ["enter wing", "enter west"]
    assert format_events(walker.send_fixes([(11.5, 5)] * 3, radius)) == expected_events


def test_two_stray_fixes_enter_no_zone():
    walker = Walker()
    assert walker.send_fixes([(40, 5)] * 3 + [(5, 5)] * 2 + [(40, 5)] * 20) == []
    assert format_events(walker.time_out()) == ["away None"]


@pytest.mark.parametrize(("fields", "fix_count"), [({"floor": "2"}, 3), ({"status": "unknown"}, 11)])
def test_another_floor_or_unknown_fixes_exit_all_zones(fields, fix_count):
    walker = Walker()
    walker.send_fixes([(5, 5)] * 2)
    assert format_events(walker.send_fixes([(5, 5)] * fix_count, **fields)) == ["exit west", "exit wing"]


def test_polygons_replace_the_zones_of_the_labels_until_they_are_removed():
    walker = Walker()
    walker.zones = []
    assert format_events(walker.send_fixes([(5, 5)] * 2)) == ["enter hall"]
    walker.zones = ZONES
    assert format_events(walker.send_fixes([(5, 5)])) == ["exit hall", "enter wing", "enter west"]
    walker.zones = ZONES[1:]
    assert format_events(walker.send_fixes([(5, 5)])) == ["exit west"]
    walker.zones = []
    assert format_events(walker.send_fixes([(5, 5)] * 2)) == ["exit wing", "enter hall"]


@given(st.lists(st.tuples(st.floats(-5, 35), st.floats(-5, 25), st.integers(1, 12)), max_size=15))
def test_events_alternate_per_zone_and_respect_the_geometry(stops):
    walker, current_zones = Walker(), set()
    events = walker.send_fixes([(x, y) for x, y, count in stops for _ in range(count)]) + walker.time_out()
    for event in events:
        if event.event != "away":
            assert (event.zone in current_zones) == (event.event == "exit")
            current_zones ^= {event.zone}
        assert set(event.current_zones) == current_zones
        assert current_zones in (set(), {"wing"}, {"wing", "west"}, {"wing", "east"})
    assert not current_zones
    assert max(Counter(event.id for event in events).values(), default=1) == 1
