"""Eviction and event ordering in the materialized view of devices."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.events import Location, ZoneEvent
from fewfix.web.services.device_view import DeviceView
from tests.support.simulation import START_TIME


def apply_fix(view, device, frame_second, record_second):
    ts = START_TIME + frame_second
    event = Location(id=f"{device}-{frame_second}", site="s", device=device, ts=ts, status="located")
    view.apply_location(event, event.model_dump_json().encode(), START_TIME + record_second, START_TIME)


def apply_zone_event(view, device, kind, frame_second, record_second):
    fields = {"site": "s", "device": device, "ts": START_TIME + frame_second, "zone": "hall", "sequence": 1}
    event = ZoneEvent(id=f"{device}-{frame_second}-{kind}", event=kind, **fields)
    view.apply_zone_event(event, START_TIME + record_second, START_TIME)


def test_transient_devices_evict_no_device_that_entered_a_zone():
    view = DeviceView(120, max_evictable_count=100)
    apply_zone_event(view, "cart", "enter", 0, 0)
    apply_zone_event(view, "gone", "away", 0, 0)
    for index in range(5000):
        apply_fix(view, str(index), 1, 1)
    assert Counter(entry.device.isdigit() for entry in view.iter_entries()) == {True: 100, False: 2}


@given(st.permutations(["locations"] * 4 + ["zones"] * 3), st.booleans())
def test_state_is_independent_of_topic_interleaving_and_repeated_fixes(topic_order, has_returned):
    view, last_fix = DeviceView(120, max_evictable_count=100), (300, 300) if has_returned else (2, 210)
    fixes = [(1, 1), (2, 2), (1, 209), last_fix]
    zone_events = [("enter", 1, 1), ("exit", 2, 200), ("away", 2, 200)]
    for topic in topic_order:
        if topic == "zones":
            apply_zone_event(view, "cart", *zone_events.pop(0))
        else:
            apply_fix(view, "cart", *fixes.pop(0))
    entry, expected_state = view.get_entry("s", "cart"), "present" if has_returned else "away"
    assert (entry.state, entry.zone, entry.fix_ts) == (expected_state, None, START_TIME + last_fix[0])
