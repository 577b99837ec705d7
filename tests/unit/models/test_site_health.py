"""Health findings from sampled live frames, without a broker."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from fewfix.models.teaching.site_health import add_health_findings
from fewfix.schemas.control_messages import HealthSample, parse_control_message
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.schemas.reports import Health
from fewfix.streams.agents.frame_sampler import FrameSampler
from tests.support.simulation import (
    START_TIME,
    InMemoryTrainer,
    SimulatedSite,
    assign_batch,
    compute_fixes,
    to_frame_batch,
)
from tests.unit.streams.memory_topics import MemoryTopics


@pytest.fixture(params=[0, 1, 2])
def simulation(request):
    return SimulatedSite(device_count=40, shot_count=5, rooms_per_side=5, anchor_count=15, seed=request.param)


def compute_findings(simulation, transform_rssi=lambda rssi, position: rssi, fresh_shots=()):
    trainer = InMemoryTrainer()
    trainer.apply_record(*simulation.shots)
    frames, true_positions = simulation.simulate_walk(40)
    for frame, position in zip(frames, true_positions, strict=True):
        frame.rssi = transform_rssi(frame.rssi, position)
    samples, slots = {}, defaultdict(count)
    for index, (frame, event) in enumerate(zip(frames, compute_fixes(trainer.model, frames), strict=True)):
        readings = {"anchors": list(map(compute_anchor_id, frame.rssi)), "levels": list(frame.rssi.values())}
        key = {"site": "default", "label": event["label"], "slot": next(slots[event["label"]]) % 12}
        samples[*key.values()] = HealthSample(**key, ts=START_TIME + 1.5 + index * 1e-6, **readings)
    if fresh_shots:
        trainer.apply_record(*assign_batch("fresh", fresh_shots))
    anchor_names = {compute_anchor_id(name): name for frame in frames for name in frame.rssi}
    health = add_health_findings(
        Health(site="default", last_heard=START_TIME, silent=False), trainer.site_state, samples.values(), anchor_names
    )
    return health.model_dump(
        exclude_defaults=True, exclude={"site", "last_heard", "silent", "confusable", "frames", "suggested_labels"}
    )


def test_unchanged_site_has_no_findings(simulation):
    assert compute_findings(simulation) == {}


def test_silent_new_and_replaced_anchors_are_distinguished(simulation):
    failed_anchor, replaced_anchor = simulation.building.anchors[:2]

    def transform_rssi(rssi, position):
        hotspot = {"hotspot": -60 - 2 * abs(position[0] - 15)}
        return {
            "spare" if anchor == replaced_anchor else anchor: level
            for anchor, level in rssi.items()
            if anchor != failed_anchor
        } | hotspot

    expected_findings = {
        "silent_anchors": [failed_anchor, replaced_anchor],
        "new_anchors": ["hotspot", "spare"],
        "replacements": {replaced_anchor: "spare"},
    }
    assert compute_findings(simulation, transform_rssi) == expected_findings


def test_labels_of_attenuated_room_are_drifted_until_retaught(simulation):
    room, attenuated_anchors = simulation.building.rooms[4], simulation.building.anchors[::3]

    def transform_rssi(rssi, position):
        is_inside = room.contains_positions(np.array([position])).item()
        return {
            anchor: level - 22 * (is_inside and anchor in attenuated_anchors)
            for anchor, level in rssi.items()
            if level > -100
        }

    drifted_labels = compute_findings(simulation, transform_rssi)["drifted_labels"]
    assert any(label.startswith(room.name) for label in drifted_labels)
    assert len(drifted_labels) <= 8
    later_findings = compute_findings(
        simulation, transform_rssi, [shot for shot in simulation.shots if shot.label in drifted_labels]
    )
    assert set(drifted_labels).isdisjoint(later_findings.get("drifted_labels", ()))


def test_weak_but_consistently_detected_anchor_is_reported_as_silent():
    trainer, levels = InMemoryTrainer(), {"near": -45, "far": -86}
    trainer.apply_record(
        *(Shot(label="desk", rssi={anchor: level - n for anchor, level in levels.items()}) for n in range(3))
    )
    readings = {"site": "default", "label": "desk", "anchors": [compute_anchor_id("near")], "levels": [-46]}
    samples = [HealthSample(slot=slot, ts=START_TIME + 10 + slot, **readings) for slot in range(12)]
    health = add_health_findings(
        Health(site="default", last_heard=START_TIME, silent=False), trainer.site_state, samples, {}
    )
    assert health.silent_anchors == ["far"]


def test_sampling_budget_is_split_evenly_between_sites():
    topics, sampler = MemoryTopics(), FrameSampler("samples")
    frames = [Frame(site=site, device=str(n), rssi={"a": -50}) for site in ("busy", "quiet") for n in range(300)]
    events = [
        SimpleNamespace(site=frame.site, device=frame.device, label=frame.device, status="located", x=None, late=False)
        for frame in frames
    ]
    for second in range(0, 30, 3):
        sampler.sample_frames(
            batch := replace(topics.create_batch(), now=START_TIME + second), to_frame_batch(frames), events
        )
        asyncio.run(batch.output.deliver_records())
    counts = Counter(parse_control_message(value).site for value in topics["samples"])
    assert 500 < counts["quiet"] == pytest.approx(counts["busy"], rel=0.2)


def test_traffic_sample_has_one_frame_per_device_and_label():
    topics, sampler = MemoryTopics(), FrameSampler("samples")
    visits = [("a", "hall", "located"), ("a", "hall", "located"), ("a", "dock", "located"), ("b", "hall", "unknown")]
    events = [
        SimpleNamespace(site="default", device=device, label=label, status=status, x=0.0, late=False)
        for device, label, status in visits
    ]
    frames = to_frame_batch([Frame(device=event.device, rssi={"a": -50 - n}) for n, event in enumerate(events)])
    sampler.sample_frames(batch := topics.create_batch(), frames, events)
    asyncio.run(batch.output.deliver_records())
    samples = map(parse_control_message, topics["samples"])
    assert [sample.levels for sample in samples if sample.kind == "traffic"] == [[-50], [-52]]
