"""Alert rules, from frames to the alerts topic, without a broker."""

import pytest

from fewfix.schemas.configuration import Anchor, Rule
from fewfix.schemas.corrections import Configure, Remove
from fewfix.schemas.frames import Forget, Frame, Shot
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.schemas.registry import RegisteredDevice, encode_device_key
from tests.support.simulation import START_TIME
from tests.unit.streams.memory_topics import TOPICS, MemoryWorker

RSSI_BY_ZONE = {"ward": {"a": -40, "b": -80}, "hall": {"a": -80, "b": -40}}
SHOTS = [Shot(label=zone, rssi=rssi) for zone, rssi in RSSI_BY_ZONE.items()]
OVERSTAY = Rule(name="overstay", when="stays", zone="ward", seconds=600)


class Ward:
    def __init__(self, *rules):
        self.worker, self._alert_count = MemoryWorker(), 0
        self.worker.load_shots([*SHOTS, Configure(rules=rules)])

    def send_frames(self, zone, start_second, end_second, device="pump"):
        """Return the new alerts after one frame every 5 s."""
        for second in range(start_second, end_second, 5):
            rssi = {anchor: level - second % 2 for anchor, level in RSSI_BY_ZONE[zone].items()}
            self.worker.send_messages(Frame(device=device, ts=START_TIME + second, rssi=rssi))
        return self.run_agents()

    def run_agents(self, elapsed_seconds=0):
        self.worker.clock_offset_seconds += elapsed_seconds
        self.worker.run_pipeline()
        self.worker.run_agent(self.worker.alert_agent)
        alerts = self.worker.topics.decode_values(TOPICS.alerts)
        new_alerts, self._alert_count = alerts[self._alert_count :], len(alerts)
        return new_alerts

    def restart_worker(self, is_graceful):
        if is_graceful:
            self.worker.write_checkpoint()
        self.worker = MemoryWorker(predecessor=self.worker)


def format_alerts(alerts):
    return [f"{alert['rule']} {alert['device'] or alert['count']} {alert['state']}" for alert in alerts]


@pytest.mark.parametrize("is_graceful", [True, False], ids=["stopped", "killed"])
def test_stay_rule_fires_once_across_restarts_at_minutes_9_and_11(is_graceful):
    """Field case 32."""
    ward = Ward(OVERSTAY)
    assert ward.send_frames("ward", 0, 540) == []
    ward.restart_worker(is_graceful)
    [firing_alert] = ward.send_frames("ward", 540, 660)
    assert (firing_alert["state"], firing_alert["zone"], firing_alert["ts"]) == ("firing", "ward", START_TIME + 605)
    ward.restart_worker(is_graceful)
    assert ward.send_frames("ward", 660, 900) == []
    [resolved_alert] = ward.send_frames("hall", 900, 960)
    assert (resolved_alert["id"], resolved_alert["state"]) == (firing_alert["id"], "resolved")


def test_whole_visit_in_one_batch_fires_and_resolves():
    ward = Ward(OVERSTAY)
    ward.worker.send_messages(
        *(Frame(device="pump", ts=START_TIME + second, rssi={"a": -40 - second % 2, "b": -80}) for second in range(700))
    )
    assert format_alerts(ward.send_frames("hall", 700, 760)) == ["overstay pump firing", "overstay pump resolved"]
    ward.restart_worker(is_graceful=False)
    assert ward.run_agents() == []


def test_entry_and_exit_fire_once_per_visit_although_the_transitions_are_resent():
    ward = Ward(Rule(name="in", when="enters", zone="ward"), Rule(name="out", when="leaves", zone="ward"))
    assert format_alerts(ward.send_frames("ward", 0, 60)) == ["in pump firing"]
    assert format_alerts(ward.send_frames("hall", 60, 120)) == ["out pump firing", "in pump resolved"]
    ward.restart_worker(is_graceful=False)
    assert ward.run_agents() == []
    assert format_alerts(ward.send_frames("ward", 120, 180)) == ["in pump firing", "out pump resolved"]
    assert len({alert["id"] for alert in ward.worker.topics.decode_values(TOPICS.alerts)}) == 3


def test_count_rules_span_partitions_and_wait_for_the_first_reports():
    ward = Ward(
        Rule(name="crowded", when="above", zone="ward", count=2), Rule(name="short", when="below", zone="ward", count=1)
    )
    assert ward.run_agents() == []
    assert format_alerts(ward.run_agents(elapsed_seconds=11)) == ["short 0 firing"]
    alerts = [alert for device in "abcd" for alert in ward.send_frames("ward", 0, 60, device)]
    assert format_alerts(alerts) == ["short 1 resolved", "crowded 3 firing"]
    ward.restart_worker(is_graceful=False)
    alerts = [alert for device in "ab" for alert in ward.send_frames("hall", 60, 120, device)]
    assert format_alerts(alerts) == ["crowded 2 resolved"]


def test_missing_rule_fires_after_its_timeout_and_resolves_on_return():
    ward = Ward(Rule(name="lost", when="missing", seconds=600))
    ward.send_frames("ward", 0, 60)
    for _ in range(6):
        ward.worker.advance_site_clock(30)
        assert ward.run_agents() == []
    assert [event["event"] for event in ward.worker.topics.decode_values(TOPICS.zones)] == ["enter", "exit", "away"]
    ward.restart_worker(is_graceful=True)
    assert ward.run_agents(elapsed_seconds=400) == []
    assert format_alerts(ward.run_agents(elapsed_seconds=100)) == ["lost pump firing"]
    ward.restart_worker(is_graceful=False)
    assert ward.run_agents(elapsed_seconds=600) + ward.run_agents(elapsed_seconds=60) == []
    assert format_alerts(ward.send_frames("ward", 1000, 1060)) == ["lost pump resolved"]


def test_rule_selects_devices_by_kind_and_tag():
    ward = Ward(Rule(name="in", when="enters", zone="ward", kind="pump", tag="rented"))
    for device, kind, tags in [("a", "pump", ["new", "rented"]), ("b", "pump", []), ("c", "bed", ["rented"])]:
        value = RegisteredDevice(device=device, kind=kind, tags=tags).model_dump_json().encode()
        ward.worker.topics.append_record(TOPICS.registry, 0, value, encode_device_key("default", device))
    assert format_alerts([alert for name in "abcd" for alert in ward.send_frames("ward", 0, 60, name)]) == [
        "in a firing"
    ]


def test_new_rule_covers_the_present_devices_and_its_removal_resolves_the_alert():
    ward = Ward()
    assert ward.send_frames("ward", 0, 700) == []
    assert not ward.worker.topics[TOPICS.transitions]
    ward.worker.load_shots([Configure(rules=[OVERSTAY, Rule(name="in", when="enters", zone="ward")])])
    assert format_alerts(ward.run_agents()) == ["overstay pump firing"]
    ward.worker.load_shots([Remove(rules=["overstay"])])
    assert format_alerts(ward.run_agents()) == ["overstay pump resolved"]


def test_erasure_resolves_alerts_and_fires_none():
    ward = Ward(OVERSTAY, Rule(name="out", when="leaves", zone="ward"), Rule(name="lost", when="missing", seconds=1))
    ward.send_frames("ward", 0, 700)
    ward.worker.send_messages(Forget(device="pump"))
    assert format_alerts(ward.run_agents() + ward.run_agents(elapsed_seconds=600)) == ["overstay pump resolved"]


def test_last_report_is_published_for_registered_anchors_only():
    ward = Ward()
    ward.worker.load_shots([Configure(anchors=[Anchor(anchor="A"), Anchor(anchor="unplugged")])])
    ward.send_frames("ward", 0, 10)
    [activity] = [
        message for message in ward.worker.topics.decode_values(TOPICS.control) if message["kind"] == "anchors"
    ]
    assert [anchor_id for anchor_id, _ in activity["times"]] == [compute_anchor_id("a")]
