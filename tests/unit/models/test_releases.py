"""Snapshot and delta releases, and the prototype update, without a broker."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.calibration.survey import Survey
from fewfix.models.inference.releases import Release
from fewfix.schemas.frames import Frame, Shot
from tests.support.simulation import (
    InMemoryTrainer,
    SimulatedSite,
    assign_batch,
    build_model,
    compute_fixes,
    compute_unversioned_fixes,
)

SIMULATION = SimulatedSite(shot_count=2)
FRAMES, _ = SIMULATION.simulate_walk(2)


@given(st.sets(st.integers(1, len(SIMULATION.shots) - 1), max_size=6))
def test_incremental_releases_equal_model_of_full_survey(split_indices):
    trainer, shots = InMemoryTrainer(), assign_batch("survey", SIMULATION.shots)
    for start, end in pairwise([0, *sorted(split_indices), len(shots)]):
        trainer.apply_record(*shots[start:end])
    assert trainer.model.version == len(split_indices) + 1
    assert trainer.locate_frames(FRAMES) == compute_unversioned_fixes(build_model(SIMULATION.shots), FRAMES)


def test_delta_release_without_base_gives_no_model():
    trainer = InMemoryTrainer()
    assert trainer.apply_record(*SIMULATION.shots)
    snapshot = trainer.release_bytes
    assert not trainer.apply_record(SIMULATION.shots[0])
    assert len(trainer.release_bytes) < len(snapshot) / 5
    assert Release.from_bytes(trainer.release_bytes).apply_to_model(None) is None


def test_shots_are_deduplicated_by_id():
    duplicate_shot = Shot(label=SIMULATION.shots[0].label, id="duplicate", rssi=SIMULATION.shots[-1].rssi)
    assert compute_unversioned_fixes(
        build_model([*SIMULATION.shots, duplicate_shot, duplicate_shot]), FRAMES
    ) == compute_unversioned_fixes(build_model([*SIMULATION.shots, duplicate_shot]), FRAMES)


def test_single_shot_is_sufficient_for_fixes():
    [event] = compute_fixes(
        build_model([Shot(label="desk", x=1, y=2, rssi={"a": -50})]), [Frame(device="d", rssi={"a": -52})]
    )
    assert (event["status"], event["label"], event["zone"], event["x"], event["y"]) == ("located", "desk", "desk", 1, 2)


def test_labels_without_coordinates_give_fixes_without_position():
    shots = [Shot(label="hall", rssi={"a": -40, "b": -80}), Shot(label="attic", floor="2", rssi={"a": -80, "b": -40})]
    [event] = compute_fixes(build_model(shots), [Frame(device="d", rssi={"a": -77, "b": -44})])
    assert (event["label"], event["floor"], event["x"], event["radius"]) == ("attic", "2", None, None)


def test_prototype_update_adds_labels_and_anchors_without_training():
    trained_model = build_model(SIMULATION.shots, "auto")
    annex_shots = [
        Shot(label="annex-1", x=60, y=0, rssi={"new-1": -40, "new-2": -75}),
        Shot(label="annex-2", x=70, y=0, rssi={"new-1": -75, "new-2": -40}),
    ]
    model = trained_model.update_shots(2, Survey(annex_shots).get_shots_by_place())
    [event] = compute_fixes(model, [Frame(device="d", rssi={"new-1": -73, "new-2": -42})])
    assert (event["status"], event["label"]) == ("located", "annex-2")


@given(st.data())
def test_truncated_release_is_rejected(data):
    release_bytes = Release.from_model(build_model(SIMULATION.shots)).to_bytes()
    with pytest.raises(ValueError, match="not a fewfix model"):
        Release.from_bytes(release_bytes[: data.draw(st.integers(0, len(release_bytes) - 1))])
