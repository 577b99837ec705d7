"""Zone hysteresis and away timeouts, on a simulated clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.inference.location_events import Event
from fewfix.models.inference.presence import decode_presence_state, encode_presence_state
from fewfix.schemas.events import Location, ZoneEvent
from fewfix.schemas.frames import Shot
from fewfix.schemas.settings import Settings
from tests.support.presence_simulation import BorderScenario, compute_zone_events, create_presence_tracker
from tests.support.simulation import START_TIME, build_model

MODEL = build_model([Shot(label=label, rssi={"a": level}) for label, level in (("hall", -40), ("lab", -80))])


@pytest.fixture(scope="module", params=[True, False], ids=["coordinates", "rooms only"])
def border_scenario(request):
    return BorderScenario(coordinates=request.param)


def test_hysteresis_limits_border_device_to_one_transition_per_hour(border_scenario):
    events = compute_zone_events(border_scenario.model, border_scenario.simulate_stationary_devices(hours=20))
    assert len({event["device"] for event in events}) == 20
    assert sum(event["event"] == "exit" for event in events) <= 20


def test_transition_3_m_into_next_zone_is_reported_within_5_scans(border_scenario):
    assert max(border_scenario.measure_entry_delays(30)) <= 5


class PresenceDriver:
    """Drives a `PresenceTracker` as a worker does, in steps of one second."""

    def __init__(self):
        self.states, self.now, self.events, self.frame_count = {}, START_TIME, [], 0
        self.tracker = create_presence_tracker(self.states)

    def send_fix(self, zone="hall", device="tag", source="rssi", **overrides):
        self.frame_count += 1
        event = {"id": str(self.frame_count), "site": "default", "device": device, "ts": self.now, "zone": zone}
        event |= {"status": "located", "late": False, "model": 1, "radius": None, "confidence": 1.0}
        self.tracker.process_locations(
            [Event(**dict.fromkeys(Location.model_fields) | event | overrides)], {"default": MODEL}, source, self.now
        )

    def advance_time(self, seconds, is_site_active=True):
        for _ in range(seconds):
            self.now += 1
            if is_site_active:
                self.tracker.advance_site_clock("default", self.now)
            self.tracker.expire_devices(self.now)
            self.events += [ZoneEvent(**event) for events in self.tracker.pending_events.values() for event in events]
            self.tracker.acknowledge_events()

    def send_fixes(self, scan_intervals, **fix_fields):
        for scan_interval_seconds in scan_intervals:
            self.send_fix(**fix_fields)
            self.advance_time(scan_interval_seconds)

    def restart_tracker(self):
        self.states = {key: decode_presence_state(encode_presence_state(state)) for key, state in self.states.items()}
        self.tracker = create_presence_tracker(self.states)
        self.tracker.restore_states(self.states.items())

    @property
    def transitions(self):
        return [f"{event.event} {event.zone}" for event in self.events]


@given(st.lists(st.integers(2, 96), min_size=2, max_size=20))
def test_scan_intervals_up_to_96_seconds_do_not_time_out(scan_intervals):
    driver = PresenceDriver()
    driver.send_fixes(scan_intervals)
    assert driver.transitions == ["enter hall"]


@pytest.mark.parametrize(("scan_interval_seconds", "expected_timeout_seconds"), [(1, 120), (100, 300)])
def test_away_timeout_scales_with_scan_interval(scan_interval_seconds, expected_timeout_seconds):
    driver = PresenceDriver()
    driver.send_fixes([scan_interval_seconds] * 5)
    driver.advance_time(expected_timeout_seconds - scan_interval_seconds - 3)
    assert driver.transitions == ["enter hall"]
    driver.advance_time(6)
    assert driver.transitions == ["enter hall", "exit hall", "away hall"]
    assert driver.events[1].dwell == 3 * scan_interval_seconds


@pytest.mark.parametrize("is_site_active", [True, False])
@pytest.mark.parametrize("scan_interval_seconds", [660, 900, 1830])
def test_throttled_scanner_enters_with_its_second_scan_and_stays(scan_interval_seconds, is_site_active):
    driver = PresenceDriver()
    for scan_count in range(1, 5):
        driver.send_fix()
        driver.tracker.advance_site_clock("default", driver.now)
        driver.advance_time(scan_interval_seconds, is_site_active)
        assert driver.transitions == ["enter hall"][: scan_count - 1]
    driver.advance_time(round(Settings().away_max_seconds), is_site_active)
    assert driver.transitions == ["enter hall", "exit hall", "away hall"]


@pytest.mark.parametrize("earlier_intervals", [[900], [1, 1, 900]], ids=["isolated fix", "earlier visit"])
def test_absence_of_a_fast_scanner_is_not_its_scan_interval(earlier_intervals):
    driver = PresenceDriver()
    driver.send_fixes([*earlier_intervals, 1, 1, 1, 360])
    assert driver.transitions[-3:] == ["enter hall", "exit hall", "away hall"]


def test_site_outage_pauses_away_timeout():
    driver = PresenceDriver()
    driver.send_fixes([1] * 5)
    driver.advance_time(600, is_site_active=False)
    driver.advance_time(60)  # other gateways recover first
    driver.send_fixes([1] * 5)
    assert driver.transitions == ["enter hall"]


def test_away_is_emitted_once_across_restarts():
    driver = PresenceDriver()
    driver.send_fixes([1] * 5)
    for seconds in (60, 200, 200):
        driver.advance_time(seconds)
        driver.restart_tracker()
    assert driver.transitions == ["enter hall", "exit hall", "away hall"]


def test_unacknowledged_event_is_redelivered_with_same_id():
    driver = PresenceDriver()
    driver.send_fixes([1])
    driver.send_fix()
    [pending_event] = driver.tracker.pending_events["default", "tag"]
    driver.restart_tracker()
    driver.advance_time(1)
    assert [event.model_dump() for event in driver.events] == [pending_event]


def test_device_with_single_fix_never_becomes_present():
    driver = PresenceDriver()
    for index in range(100):
        driver.send_fix(device=str(index))
    driver.advance_time(200)
    assert (driver.transitions, driver.tracker.away_deadlines) == ([], {})


def test_late_frames_are_ignored_and_csi_controls_presence_only_after_handover():
    driver = PresenceDriver()
    for _ in range(10):
        if driver.frame_count:
            driver.send_fix("lab", source="csi", ts=driver.now - 0.5)
        driver.send_fixes([1])
        driver.send_fix("lab", late=True)
    assert driver.transitions == ["enter hall"]
    driver.advance_time(40)
    driver.send_fixes([1] * 3, zone="lab", source="csi")
    assert driver.transitions[1:] == ["exit hall", "enter lab"]


def test_unknown_fixes_cause_exit_without_enter():
    driver = PresenceDriver()
    driver.send_fixes([1] * 3)
    driver.send_fixes([1] * 20, zone="lab", status="unknown")
    assert driver.transitions == ["enter hall", "exit hall"]


FIX_STRATEGY = st.tuples(
    st.sampled_from(["hall", "lab", "restart"]), st.sampled_from(["located", "located", "unknown"])
)


@given(st.lists(st.tuples(FIX_STRATEGY, st.sampled_from([[1] * 4, [0], [5] * 12, [400]])), max_size=10))
def test_enter_and_exit_alternate_with_unique_ids_and_consecutive_sequence_numbers(steps):
    driver = PresenceDriver()
    for (zone, status), scan_intervals in steps:
        if zone == "restart":
            driver.restart_tracker()
        else:
            driver.send_fixes(scan_intervals, zone=zone, status=status)
    current_zone = None
    for event in driver.events:
        assert current_zone == (event.zone if event.event == "exit" else None)
        current_zone = event.zone if event.event == "enter" else None
    np.testing.assert_array_equal([event.sequence for event in driver.events], np.arange(len(driver.events)) + 1)
    assert len({event.id for event in driver.events}) == len(driver.events)


def send_backlog(driver, visits, age_seconds):
    """Send the frames of `visits` at once, ending `age_seconds` ago. A visit is (zone or None if absent, seconds)."""
    ts = driver.now - age_seconds - sum(seconds for _, seconds in visits)
    for zone, seconds in visits:
        for offset in range(0, seconds, 10) if zone else ():
            driver.send_fix(zone, ts=ts + offset)
        ts += seconds


def test_old_backlog_uses_event_time_for_dwell_and_ends_with_away():
    driver = PresenceDriver()
    send_backlog(driver, [("hall", 600), (None, 30_000), ("hall", 600), ("lab", 600)], age_seconds=2.6 * 86_400)
    driver.advance_time(12)
    assert driver.transitions == [
        *("enter hall", "exit hall", "away hall"),
        *("enter hall", "exit hall", "enter lab", "exit lab", "away lab"),
    ]
    assert [event.dwell for event in driver.events if event.event == "exit"] == pytest.approx([600] * 3, abs=30)


def test_backlog_ending_at_current_time_keeps_device_present():
    driver = PresenceDriver()
    send_backlog(driver, [("hall", 3600)], age_seconds=0)
    driver.advance_time(30)
    assert driver.transitions == ["enter hall"]


@pytest.mark.parametrize("clock_offset_seconds", [-3600, -START_TIME + 50, 3600], ids=["behind", "since boot", "ahead"])
@pytest.mark.parametrize("scan_interval_seconds", [1, 8, 30])
def test_live_device_with_clock_offset_stays_present(clock_offset_seconds, scan_interval_seconds):
    driver = PresenceDriver()
    for _ in range(20):
        driver.send_fix(ts=driver.now + clock_offset_seconds)
        driver.advance_time(scan_interval_seconds)
    assert driver.transitions == ["enter hall"]


def test_devices_of_inactive_site_are_away_after_max_timeout():
    driver = PresenceDriver()
    driver.send_fixes([1] * 5)
    driver.advance_time(round(Settings().away_max_seconds) + 5, is_site_active=False)
    assert driver.transitions == ["enter hall", "exit hall", "away hall"]


@pytest.mark.parametrize(("first_offset", "expected_count"), [(9, 1), (30, 3)], ids=["redelivered", "clock reset"])
def test_backlog_from_an_hour_earlier_changes_the_zone_only_if_its_records_are_new(first_offset, expected_count):
    driver = PresenceDriver()
    for index in range(2):
        driver.send_fix("hall", id=f"scans-0-{20 + index}-0", ts=START_TIME + 3600 + index)
    for index in range(5):
        driver.send_fix("lab", id=f"scans-0-{first_offset + index}-0", ts=START_TIME + index)
    driver.advance_time(1)
    assert driver.transitions == ["enter hall", "exit hall", "enter lab"][:expected_count]
