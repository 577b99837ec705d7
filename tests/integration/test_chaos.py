"""A short chaos run, malformed input under a memory limit, and a violating history for each rule of the checker."""

import subprocess
import sys

import pytest

from chaos import poison
from chaos.checker import RULES, find_violations, measure_recovery_seconds
from chaos.cluster import CheckError, Cluster
from chaos.faults import FaultInjector
from chaos.history import History, StoredRecord
from chaos.run import create_fault_schedule, run_chaos
from chaos.soak import check_memory_plateau
from fewfix.schemas.frames import Shot
from fewfix.streams.kafka.admin import prepare_topics
from tests.support.paths import ROOT


@pytest.mark.usefixtures("kafka")  # only to skip without Java: the run starts its own broker
def test_no_record_is_lost_to_poison_records_and_a_killed_trainer():
    faults = FaultInjector.send_poison_records, FaultInjector.kill_trainer
    result = run_chaos(faults, seed=1, checkpoint_seconds=1, partitions=2)
    assert find_violations(result.history) == {}
    assert len(result.history.zones) > 200


def test_malformed_records_and_compression_bombs_are_rejected_under_a_memory_limit(new_pipeline, tmp_path):
    with Cluster(new_pipeline(checkpoint_seconds=0.2).settings, tmp_path) as cluster:
        worker = cluster.start_process("worker", memory_limit_megabytes=poison.MEMORY_LIMIT_MEGABYTES)
        cluster.wait_until_ready()
        bombs = [
            record
            for codec in ("gzip", "lz4", "zstd")
            for record in poison.send_compression_bombs(cluster, codec, (2, 17))
        ]
        rejects = poison.check_poison_handling(cluster, bombs + poison.send_malformed_records(cluster, 4000))
        assert worker.read_metric("fewfix_rejects_total") == len(rejects)
    reasons = {(r.content["topic"], r.content["partition"], r.content["offset"]): r.content["reason"] for r in rejects}
    assert ["decompression limit" in reasons[bomb[:3]] for bomb in bombs] == [False, False, True, True] * 3


def test_readers_skip_a_batch_that_they_cannot_decompress(new_pipeline, tmp_path):
    pipeline = new_pipeline()
    prepare_topics(pipeline.settings)
    cluster = Cluster(pipeline.settings, tmp_path)
    poison.send_compression_bombs(cluster, "zstd", (120,))
    pipeline.client.teach([Shot(label="hall", rssi={"a": -50})], wait=None)
    assert pipeline.client.sites.get_model_versions() == {"default": 2}


def test_the_schedule_has_100_faults_and_is_determined_by_the_seed():
    assert len(create_fault_schedule(1)) >= 100
    assert create_fault_schedule(1) == create_fault_schedule(1) != create_fault_schedule(2)


def test_the_checker_does_not_import_fewfix():
    script = "import sys, chaos.checker; print([name for name in sys.modules if name.startswith('fewfix')])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"[]\n"


def create_records(topic, *contents, partition=0):
    return [StoredRecord(topic, partition, offset, 100.0 + offset, content) for offset, content in enumerate(contents)]


def create_location(id, device, ts):
    return {"id": id, "device": device, "ts": ts, "label": "hall", "model": 1}


def create_zone_event(id, sequence, event, zone):
    return {"id": id, "device": "cart", "sequence": sequence, "event": event, "zone": zone}


@pytest.fixture
def history():
    """A history without violations, with one duplicate event of each kind."""
    probes = [{"device": device, "ts": 9, "expect": "hall"} for device in ("q0", "q1")]
    source = {"topic": "scans", "partition": 0}
    return History(
        frames=create_records("scans", {"device": "cart", "ts": 1}, [{}, {"device": "cart", "ts": 2}], probes),
        shots=create_records("shots", [{"label": "hall"}] * 3),
        poison=[StoredRecord("scans", 0, 3, 103.0, None)],
        locations=create_records(
            "locations",
            create_location("a", "cart", 1),
            create_location("b", "cart", 2),
            create_location("a", "cart", 1),
            create_location("c", "q0", 9),
        )
        + create_records("locations", create_location("d", "q1", 9), partition=1),
        zones=create_records(
            "zones",
            create_zone_event("e", 1, "enter", "hall"),
            create_zone_event("f", 2, "exit", "hall"),
            create_zone_event("e", 1, "enter", "hall"),
            create_zone_event("g", 3, "away", "hall"),
            create_zone_event("h", 4, "enter", "lab"),
        ),
        receipts=create_records("receipts", {"offset": 0, "shots": 3}),
        rejects=create_records("rejects", source | {"offset": 1, "index": 0}, source | {"offset": 3, "index": None}),
        acknowledged=[{"device": "cart", "ts": 1}],
        posted=[{"id": event_id} for event_id in "efgh"],
    )


CORRUPTIONS = {
    "lost event": ("check_frames_have_output", lambda h: h.locations.pop(1)),
    "lost item reject": ("check_frames_have_output", lambda h: h.rejects.pop(0)),
    "lost frame": ("check_acknowledged_frames_stored", lambda h: h.acknowledged.append({"device": "cart", "ts": 3})),
    "aborted frame": (
        "check_aborted_records_ignored",
        lambda h: h.locations.extend(create_records("locations", create_location("y", "cart", 3))),
    ),
    "aborted shot": ("check_aborted_records_ignored", lambda h: h.locations[1].content.update(label="aborted")),
    "lost webhook event": ("check_zone_events_posted", lambda h: h.posted.pop()),
    "lost record reject": ("check_poison_records_rejected", lambda h: h.rejects.pop(1)),
    "uncounted shot": ("check_shots_applied", lambda h: h.receipts[0].content.update(shots=2)),
    "missing label": ("check_shots_applied", lambda h: h.locations[4].content.update(label=None)),
    "duplicate with a new id": ("check_event_ids_stable", lambda h: h.locations[2].content.update(id="z")),
    "id collision": ("check_event_ids_stable", lambda h: h.locations[1].content.update(id="a")),
    "duplicate with other content": ("check_event_ids_stable", lambda h: h.zones[0].content.update(zone="lab")),
    "consecutive enters": ("check_zone_event_order", lambda h: h.zones[1].content.update(event="enter")),
    "exit from another zone": ("check_zone_event_order", lambda h: h.zones[1].content.update(zone="lab")),
    "lost zone event": ("check_zone_event_order", lambda h: h.zones.pop(3)),
    "no zone events": ("check_zone_event_order", lambda h: h.zones.clear()),
    "stale model": ("check_models_converged", lambda h: h.locations[4].content.update(model=0)),
}


@pytest.mark.parametrize(("rule", "corrupt"), CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_each_corruption_violates_exactly_its_rule(history, rule, corrupt):
    assert find_violations(history) == {}
    corrupt(history)
    assert list(find_violations(history)) == [rule]


def test_every_rule_has_a_violating_history():
    assert {rule for rule, _ in CORRUPTIONS.values()} == {rule.__name__ for rule in RULES}


def test_a_failover_lasts_until_the_last_partition_has_located_a_newer_frame(history):
    assert measure_recovery_seconds(history, 100.5) == 0.5  # frame b, on partition 0, at 101
    assert measure_recovery_seconds(history, 101.5) == 1.5  # frame c, at 103; the duplicate of a does not count
    assert measure_recovery_seconds(history, 102.5) == float("inf")


def test_memory_growth_fails_the_plateau_check():
    check_memory_plateau([min(300 + step, 340) for step in range(100)])
    with pytest.raises(CheckError):
        check_memory_plateau([300 + step for step in range(100)])
