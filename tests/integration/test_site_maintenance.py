"""Corrections, recordings, training, presence and health, through Kafka."""

# ruff: noqa: F811

import json
import time

import numpy as np
import psutil
import pytest

from fewfix.schemas.corrections import Delete, Record, Rename, Retract
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.reports import Refused
from fewfix.surveys.datasets.readers import read_survey
from tests.support.browser import CONTROL_POINTS, create_image
from tests.support.in_process import fit_and_locate, invoke_command
from tests.support.pipeline import collect_items, wait_until
from tests.support.simulation import (
    START_TIME,
    SimulatedSite,
    assign_batch,
    build_model,
    compute_unversioned_fixes,
    get_fix_coordinates,
    write_scans,
    write_table,
)
from tests.support.web import api  # noqa: F401
from tests.unit.cli.test_coordinates import COORDINATE_ERRORS, transform_positions

HALL, LAB = {"a": -40, "b": -80, "c": -60}, {"a": -80, "b": -40, "c": -60}


def create_room_shots(site="default"):
    return [Shot(site=site, label="hall", rssi=HALL), Shot(site=site, label="lab", rssi=LAB)]


def rename_devices(frames, prefix):
    """Return `frames` with device names that have no filter or track state yet."""
    return [frame.model_copy(update={"device": f"{prefix}-{frame.device}"}) for frame in frames]


def locate_positions(pipeline, frames, prefix):
    return get_fix_coordinates(pipeline.locate_frames(rename_devices(frames, prefix)))


def invoke_on_pipeline(pipeline, *arguments):
    return invoke_command(*arguments, environment=pipeline.settings.to_environment())


def test_shots_subcommands_list_correct_undo_and_export(pipeline, site, tmp_path):
    def invoke_shots(*arguments):
        return invoke_on_pipeline(pipeline, "shots", *arguments, "--site", site)

    survey = tmp_path / "survey.csv"
    survey.write_text("label,x,y,a,b\nhall,0,0,-40,-80\n=lab,9,0,-80,-40\ntwin,30,0,-41,-80\nhall,50,0,-40,-80\n")
    output = pipeline.run_command("teach", survey, "--site", site, status=1).stdout
    assert "Refused 1 shot: label 'hall' is at x 0, y 0, over 10 m" in output
    assert "twin is easily confused with hall" in output
    assert "Renamed 1 shot" in invoke_shots("rename", "twin", "Küche")
    with pytest.raises(FewfixError, match="has no label 'twin'"):
        invoke_shots("delete", "twin")
    invoke_shots("move", "Küche", "--x", 3, "--y", 4)
    invoke_shots("alias", "a", "c")
    pipeline.client.teach([Shot(site=site, label="mislabeled", batch="b", rssi=LAB)])
    assert "Retracted 1 shot (batch b; change " in invoke_shots("undo")
    assert invoke_shots("list", "--labels").splitlines()[2].split() == ["Küche", "Küche", "3.00", "4.00", "1"]
    invoke_shots("rename", "hall", "@hall")
    invoke_shots("delete", "@hall")
    assert "Undid: delete @hall" in invoke_shots("undo")
    invoke_shots("export", "-o", tmp_path / "all.csv")
    assert "3 shots had been taught before" in invoke_on_pipeline(pipeline, "teach", tmp_path / "all.csv")
    assert {shot.label for shot in read_survey(tmp_path / "all.csv")} == {"@hall", "=lab", "Küche"}
    assert ",'=lab," in (tmp_path / "all.csv").read_text()
    assert {anchor for shot in pipeline.client.sites.shots(site) for anchor in shot.rssi} == {"b", "c"}


def test_plan_removal_and_label_deletion_are_undone_through_api_and_command(api, pipeline, site):
    pipeline.client.teach(create_room_shots(site))
    api.post("/api/plan", create_image(), site=site, **CONTROL_POINTS)
    [deletion_id] = api.post("/api/corrections", {"op": "delete", "label": "lab"}, site=site)["changes"]
    assert api.send_request("DELETE", "/api/plan", site=site).status == 200
    assert [change["op"] for change in api.get("/api/changes", site=site)] == ["plan", "delete", "remove-plan"]
    assert api.post("/api/undo", site=site)["undone"] == ["remove the plan"]
    assert api.get("/api/plan", site=site) == create_image()
    assert "Undid: delete lab" in invoke_on_pipeline(pipeline, "shots", "undo", deletion_id, "--site", site)
    frames = [Frame(site=site, device=str(index), ts=START_TIME, rssi=rssi) for index, rssi in enumerate((HALL, LAB))]
    assert [event.label for event in pipeline.locate_frames(frames)] == ["hall", "lab"]


def test_coordinates_in_degrees_are_reported_in_receipt_and_health(pipeline, site):
    [warning] = pipeline.client.teach(transform_positions(COORDINATE_ERRORS["degrees"][0], site)).warnings
    assert "look like degrees" in warning
    assert warning in pipeline.client.sites.health(site).problems


def test_unknown_location_event_has_reason(pipeline, site):
    pipeline.client.teach([Shot(site=site, label="hall", rssi={"a": -40})])
    events = pipeline.locate_frames([Frame(site=site, device=name, ts=START_TIME, rssi={name: -40}) for name in "ab"])
    assert [(event.status, event.reason) for event in events] == [("located", None), ("unknown", "no_known_anchor")]


def test_rejected_correction_appears_in_receipt_and_rejects_topic(pipeline, site):
    with pipeline.client.rejects() as rejects:
        with pytest.raises(Refused) as error_info:
            pipeline.client.correct(Retract(site=site, batch="none"))
        [reject] = collect_items(rejects, 1)
    assert error_info.value.receipt.refused == {reject.reason: 1}
    assert "has no batch 'none'" in reject.reason


def test_recording_expires_and_is_retracted_by_one_undo(pipeline, site):
    client = pipeline.client
    client.teach(create_room_shots(site))
    probe_frames = [Frame(site=site, device="probe", ts=START_TIME, rssi={"a": -60, "b": -60, "d": -45})]
    [initial_fix] = pipeline.locate_frames(rename_devices(probe_frames, "before"))

    def list_recorded_shots():
        return [shot for shot in client.sites.shots(site) if shot.label == "desk"]

    [batch] = client.correct(Record(site=site, device="tag", label="desk", seconds=3)).batches
    end_time = time.time() + 3
    for second in range(8):
        for anchor, level in probe_frames[0].rssi.items():
            rssi = {anchor: level - second % 3}
            client.send(Frame(site=site, device="tag", ts=START_TIME + second, rssi=rssi, partial=True))
        time.sleep(0.1)
    assert set(wait_until(lambda: len(shots := list_recorded_shots()) >= 4 and shots)[-1].rssi) == {"a", "b", "d"}
    time.sleep(max(end_time + 0.5 - time.time(), 0))
    pipeline.locate_frames([Frame(site=site, device="tag", ts=START_TIME + 20, rssi=HALL)])  # after the recording
    client.teach([Shot(site=site + "-other", label="x", rssi=HALL)])  # a barrier on the shots topic
    assert {(shot.batch, "c" in shot.rssi) for shot in list_recorded_shots()} == {(batch, False)}
    assert pipeline.locate_frames(rename_devices(probe_frames, "during"))[0].label == "desk"
    client.undo(site)
    [final_fix] = pipeline.locate_frames(rename_devices(probe_frames, "after"))
    assert (final_fix.label, final_fix.confidence) == (initial_fix.label, initial_fix.confidence)


def test_record_command_fails_without_frames(pipeline, site):
    with pytest.raises(FewfixError, match="no frame of device 'tag' was received"):
        invoke_on_pipeline(pipeline, "record", "tag", "desk", "--seconds", 0.1, "--site", site)


def test_model_with_600_places_is_active_when_receipt_arrives(pipeline, site):
    simulation = SimulatedSite(site, shot_count=2, rooms_per_side=30, floor_count=2, anchor_count=60)
    receipt = pipeline.client.teach(simulation.shots)
    assert len(pipeline.client.sites.labels(site)) >= 600
    assert {event.model for event in pipeline.locate_frames(simulation.simulate_walk(1)[0])} == {receipt.versions[site]}


def test_health_reports_replaced_anchor_until_aliased(pipeline, site):
    simulation = SimulatedSite(site, device_count=60, rooms_per_side=5)
    pipeline.client.teach(simulation.shots)
    assert pipeline.client.sites.health(site).silent
    old_anchor, frames = simulation.building.anchors[3], simulation.simulate_walk(1)[0]
    for frame in frames:
        frame.rssi = {"spare" if anchor == old_anchor else anchor: level for anchor, level in frame.rssi.items()}
    pipeline.locate_frames(frames)
    wait_until(lambda: pipeline.client.sites.health(site).replacements)
    health = json.loads(invoke_on_pipeline(pipeline, "health", "--site", site, "--json"))
    assert (health["silent"], health["silent_anchors"], health["replacements"]) == (
        False,
        [old_anchor],
        {old_anchor: "spare"},
    )
    invoke_on_pipeline(pipeline, "shots", "alias", old_anchor, "spare", "--site", site)
    assert pipeline.client.sites.health(site).silent_anchors == []


def test_rename_and_deletion_reach_all_workers(new_pipeline):
    pipeline = new_pipeline()
    pipeline.start_worker(), pipeline.start_worker()
    wait_until(lambda: len([partitions for partitions in pipeline.get_assignments() if partitions]) == 2)
    pipeline.client.teach([*create_room_shots(), Shot(label="attic", rssi={"a": -60, "b": -60, "c": -30})])
    frames = [Frame(device=str(n), ts=START_TIME, rssi=(HALL, LAB)[n % 2]) for n in range(64)]
    assert {event.label for event in pipeline.locate_frames(frames)} == {"hall", "lab"}
    pipeline.client.correct(Rename(label="hall", to="lobby"))
    pipeline.client.correct(Delete(label="lab"))
    later_frames = [frame.model_copy(update={"ts": START_TIME + 1}) for frame in frames]
    assert {event.label for event in pipeline.locate_frames(later_frames)} == {"lobby", "attic"}


def test_model_recovers_from_trainer_crash_models_topic_deletion_and_backup(new_pipeline, tmp_path):
    pipeline, simulation = new_pipeline(train_after_seconds=0.1), SimulatedSite(rooms_per_side=5, anchor_count=15)
    frames, worker = simulation.simulate_walk(2)[0], pipeline.start_worker()
    pipeline.client.teach(simulation.shots[:-30])
    wait_until(lambda: any("training" in " ".join(child.cmdline()) for child in psutil.Process(worker.pid).children()))
    pipeline.client.teach(simulation.shots[-30:], wait=None)
    worker.kill()
    worker = pipeline.start_worker()
    wait_until(lambda: pipeline.client.sites.list_encoders("default"))
    pipeline.client.teach([Shot(site="other", label="x", rssi=HALL)])
    expected_positions = get_fix_coordinates(compute_unversioned_fixes(build_model(simulation.shots, "auto"), frames))
    np.testing.assert_allclose(locate_positions(pipeline, frames, "a"), expected_positions, atol=0.01)

    worker.terminate()
    worker.wait()
    pipeline.admin.delete_topics([pipeline.topics.models])[pipeline.topics.models].result()
    wait_until(lambda: pipeline.topics.models not in pipeline.admin.list_topics().topics)
    pipeline.start_worker()
    pipeline.client.teach([Shot(site="third", label="x", rssi=HALL)])
    np.testing.assert_allclose(locate_positions(pipeline, frames, "b"), expected_positions, atol=0.01)
    assert pipeline.locate_frames([Frame(site="other", device="d", ts=START_TIME, rssi=HALL)])[0].label == "x"

    invoke_on_pipeline(pipeline, "shots", "export", "--all-sites", "-o", tmp_path / "backup.jsonl")
    restored_pipeline = new_pipeline(partitions=3)
    restored_pipeline.start_worker()
    invoke_on_pipeline(restored_pipeline, "teach", tmp_path / "backup.jsonl")
    assert restored_pipeline.client.sites.names() == ["default", "other", "third"]
    np.testing.assert_allclose(
        get_fix_coordinates(restored_pipeline.locate_frames(frames)), expected_positions, atol=0.01
    )


def test_recalibrated_model_matches_fit_after_training_and_undo_reverts_it(new_pipeline, tmp_path):
    pipeline, simulation = new_pipeline(train_after_seconds=0.1), SimulatedSite(rooms_per_side=5, anchor_count=15)
    pipeline.start_worker()
    client, new_names = (
        pipeline.client,
        {anchor: f"new-{n}" for n, anchor in enumerate(simulation.building.anchors[:5])},
    )
    fresh_shots = [
        shot for area in simulation.building.areas[::2] for shot in simulation.building.simulate_survey(area, 4)[:4]
    ]
    frames = simulation.simulate_walk(3)[0]
    for message in fresh_shots + frames:
        message.rssi = {new_names.get(anchor, anchor): level for anchor, level in message.rssi.items()}
    old_shots, new_shots = assign_batch("old", simulation.shots), assign_batch("fresh", fresh_shots)

    def write_shots(name, shots):
        return write_table(tmp_path / name, shots, ("label", "x", "y", "floor", "batch"))

    def is_newest_model_active():
        [event] = pipeline.locate_frames(rename_devices(frames[:1], time.time()))
        return event.model == client.sites.get_model_versions()["default"]

    def wait_for_promotion(previous_encoders):
        wait_until(lambda: client.sites.list_encoders("default") != previous_encoders)
        wait_until(is_newest_model_active)
        return client.sites.list_encoders("default")

    invoke_on_pipeline(pipeline, "teach", write_shots("old.csv", old_shots))
    old_encoders = wait_for_promotion([])
    initial_positions = locate_positions(pipeline, frames, "before")
    output = invoke_on_pipeline(pipeline, "teach", write_shots("fresh.csv", new_shots))
    assert all(f"Anchor {old_name} was replaced by {name}" in output for old_name, name in new_names.items())
    wait_for_promotion(old_encoders)
    survey, scans = write_shots("all.csv", old_shots + new_shots), write_scans(tmp_path / "scans.csv", frames)
    offline_positions = get_fix_coordinates(fit_and_locate(tmp_path, survey, scans))
    np.testing.assert_allclose(locate_positions(pipeline, frames, "after"), offline_positions, atol=0.01)
    assert np.abs(offline_positions - initial_positions).max() > 0.5
    assert {change.previous: change.anchor for change in client.sites.health("default").anchor_changes} == new_names

    client.undo()
    np.testing.assert_allclose(locate_positions(pipeline, frames, "undone"), initial_positions, atol=0.001)
    assert client.sites.health("default").anchor_changes == []


def test_zone_events_survive_worker_crash_and_away_requires_active_site(new_pipeline):
    pipeline = new_pipeline(away_min_seconds=2, away_max_seconds=60, checkpoint_seconds=600)
    worker, client, event_by_id = pipeline.start_worker(), pipeline.client, {}
    client.teach(create_room_shots())

    def poll_zone_events(seconds=0.2):
        event_by_id.update((event.id, event) for event in zones.poll(seconds))
        return [(event.sequence, event.event, event.zone, event.dwell) for event in event_by_id.values()]

    def send_heartbeat_and_check_away():
        client.heartbeat()
        return len(poll_zone_events()) >= 5

    with client.zones() as zones:
        scans = [{anchor: level - n % 2 for anchor, level in (HALL if n < 10 else LAB).items()} for n in range(20)]
        pipeline.locate_frames([Frame(device="cart", ts=START_TIME + n, rssi=rssi) for n, rssi in enumerate(scans)])
        wait_until(lambda: len(poll_zone_events()) == 3)
        time.sleep(3)
        assert [event[:3] for event in poll_zone_events()] == [
            (1, "enter", "hall"),
            (2, "exit", "hall"),
            (3, "enter", "lab"),
        ]
        worker.kill()
        pipeline.start_worker()
        wait_until(send_heartbeat_and_check_away)
        for _ in range(15):
            send_heartbeat_and_check_away()
    entry_second = next(event.ts for event in event_by_id.values() if event.sequence == 3) - START_TIME
    transitions = [(event.event, event.dwell) for event in event_by_id.values()]
    assert transitions[1:] == [("exit", entry_second - 1), ("enter", None), ("exit", 19 - entry_second), ("away", None)]


def test_consumer_lag_does_not_cause_away_events(new_pipeline):
    pipeline = new_pipeline(away_min_seconds=4, away_max_seconds=4)
    worker, client = psutil.Process(pipeline.start_worker().pid), pipeline.client
    client.teach(create_room_shots())
    frames = (Frame(device="cart", ts=START_TIME + n, rssi=HALL | {"c": -60 - n % 2}) for n in range(100))
    with client.zones() as zones:
        pipeline.locate_frames([next(frames), next(frames)])
        worker.suspend()
        for _ in range(7):
            client.send(next(frames))
            time.sleep(1)
        worker.resume()
        for _ in range(4):
            client.send(next(frames))
            time.sleep(0.5)
        assert [event.event for event in collect_items(zones, 1) + zones.poll(0.5)] == ["enter"]
