"""Retractions, corrections and encoder training, without a broker."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.calibration.survey import Survey
from fewfix.models.inference.releases import Release
from fewfix.models.teaching.confusable_labels import find_confusable_labels
from fewfix.models.teaching.training import TrainingInput, train_next_release
from fewfix.schemas.corrections import Alias, Delete, Move, Record, Rename, Retract, Rollback
from fewfix.schemas.frames import Frame, Shot
from tests.support.simulation import (
    InMemoryTrainer,
    SimulatedSite,
    assign_batch,
    build_model,
    compute_fixes,
    compute_position_errors,
    compute_unversioned_fixes,
)

SIMULATION = SimulatedSite(shot_count=3)
FRAMES, _ = SIMULATION.simulate_walk(3)
LABELS = sorted({shot.label for shot in SIMULATION.shots})
MISLABELED_SHOTS = assign_batch(
    "wrong", [shot.model_copy(update={"rssi": SIMULATION.shots[-1].rssi}) for shot in SIMULATION.shots[:30]]
)


@pytest.fixture
def trainer():
    trainer = InMemoryTrainer()
    trainer.apply_record(*assign_batch("survey", SIMULATION.shots))
    return trainer


@pytest.mark.parametrize("is_trained_initially", [False, True])
@pytest.mark.parametrize("is_trained_on_batch", [False, True])
def test_retraction_restores_previous_fixes(trainer, is_trained_initially, is_trained_on_batch):
    if is_trained_initially:
        trainer.apply_record(*trainer.create_promotion_chunks())
    initial_fixes = trainer.locate_frames(FRAMES)
    trainer.apply_record(*MISLABELED_SHOTS)
    if is_trained_on_batch:
        trainer.apply_record(*trainer.create_promotion_chunks())
    assert trainer.locate_frames(FRAMES) != initial_fixes
    trainer.apply_record(Retract(batch="wrong"))
    assert trainer.locate_frames(FRAMES) == initial_fixes
    assert trainer.site_state.needs_training() != is_trained_initially


def test_promotion_trained_on_retracted_batch_is_discarded(trainer):
    initial_fixes = trainer.locate_frames(FRAMES)
    trainer.apply_record(*MISLABELED_SHOTS)
    chunks = trainer.create_promotion_chunks()
    trainer.apply_record(Retract(batch="wrong"))
    trainer.apply_record(*chunks)
    assert trainer.locate_frames(FRAMES) == initial_fixes


def test_rollback_restores_previous_encoder_without_triggering_training(trainer):
    initial_fixes = trainer.locate_frames(FRAMES)
    trainer.apply_record(*trainer.create_promotion_chunks())
    assert trainer.locate_frames(FRAMES) != initial_fixes
    trainer.apply_record(Rollback())
    assert trainer.locate_frames(FRAMES) == initial_fixes
    assert not trainer.site_state.needs_training()


def test_retracted_shot_id_can_be_taught_again(trainer):
    shot = MISLABELED_SHOTS[0].model_copy(update={"id": "one", "label": "new"})
    trainer.apply_record(shot)
    expected_fixes = trainer.locate_frames(FRAMES)
    trainer.apply_record(Retract(shot="one"))
    assert "new" not in {place.label for place in trainer.model.places}
    trainer.apply_record(shot)
    assert trainer.locate_frames(FRAMES) == expected_fixes


def test_site_is_untrained_while_it_has_no_shots(trainer):
    trainer.apply_record(Retract(batch="survey"))
    assert {event["status"] for event in trainer.locate_frames(FRAMES)} == {"untrained"}
    trainer.apply_record(SIMULATION.shots[0])
    assert {event["label"] for event in trainer.locate_frames(FRAMES)} == {SIMULATION.shots[0].label}


def test_alias_preserves_fixes_under_new_anchor_name(trainer):
    old_anchor, initial_fixes = SIMULATION.building.anchors[0], trainer.locate_frames(FRAMES)
    renamed_frames = [
        frame.model_copy(
            update={"rssi": {"new" if name == old_anchor else name: dbm for name, dbm in frame.rssi.items()}}
        )
        for frame in FRAMES
    ]
    trainer.apply_record(Alias(anchor=old_anchor.upper().replace(":", "-"), to="new"))
    positions = [
        [(event["x"], event["y"]) for event in events]
        for events in (trainer.locate_frames(renamed_frames), initial_fixes)
    ]
    np.testing.assert_allclose(*positions, atol=0.01)


def test_move_updates_coordinates_and_floor_of_fixes():
    trainer = InMemoryTrainer()
    trainer.apply_record(Shot(label="desk", x=1, y=2, zone="office", rssi={"a": -50}))
    trainer.apply_record(Move(label="desk", x=50, y=60, floor="3"))
    [event] = trainer.locate_frames([Frame(device="d", rssi={"a": -50})])
    assert (event["x"], event["y"], event["floor"], event["zone"]) == (50, 60, "3", "office")


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (Retract(batch="none"), "has no batch 'none'"),
        (Retract(shot="none"), "has no shot 'none'"),
        (Retract(site="other", batch="survey"), "site 'other' has no batch"),
        (Rename(label="none", to="x"), "has no label 'none'"),
        (Move(label="none", zone="x"), "has no label 'none'"),
        (Delete(label="none"), "has no label 'none'"),
        (Alias(anchor="none", to="x"), "has the anchor 'none'"),
        (Alias(anchor=SIMULATION.building.anchors[0], to=SIMULATION.building.anchors[1]), "contain both anchors"),
        (Rollback(), "no trained encoder"),
        (Rename(label="room-001.0", to="room-006.3"), "over 10 m from"),
        (SIMULATION.shots[0].model_copy(update={"x": 40.0}), "over 10 m from"),
        (SIMULATION.shots[0].model_copy(update={"floor": "7"}), "is on floor '0', not '7'"),
        (Record(device="d", label="room-001.0", x=40, y=0), "over 10 m from"),
    ],
)
def test_invalid_or_conflicting_message_is_rejected_without_side_effects(trainer, message, reason):
    initial_fixes = [shot.model_dump() for shot in trainer.site_state]
    with pytest.raises(ValueError, match=reason):
        trainer.apply_record(message)
    assert [shot.model_dump() for shot in trainer.site_state] == initial_fixes
    assert list(trainer.shot_log.site_states) == ["default"]


LABEL_STRATEGY = st.sampled_from([*LABELS[:4], "x"])
MESSAGE_STRATEGY = st.one_of(
    st.builds(Rename, label=LABEL_STRATEGY, to=LABEL_STRATEGY),
    st.builds(Delete, label=LABEL_STRATEGY),
    st.builds(Move, label=LABEL_STRATEGY, zone=st.sampled_from("pq")),
    st.builds(Retract, batch=st.sampled_from("ab")),
    st.builds(
        lambda batch, n: assign_batch(batch, MISLABELED_SHOTS[n : n + 1])[0], st.sampled_from("ab"), st.integers(0, 11)
    ),
)


@settings(max_examples=30)
@given(st.lists(MESSAGE_STRATEGY, max_size=8))
def test_corrected_model_equals_model_rebuilt_from_exported_shots(messages):
    trainer = InMemoryTrainer()
    trainer.apply_record(*SIMULATION.shots)
    for message in messages:
        with suppress(ValueError):
            trainer.apply_record(message)
    assert trainer.locate_frames(FRAMES) == compute_unversioned_fixes(build_model(list(trainer.site_state)), FRAMES)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_three_fresh_shots_match_full_resurvey_after_a_third_of_anchors_move(seed):
    simulation = SimulatedSite(device_count=30, shot_count=20, rooms_per_side=5, anchor_count=15, seed=seed)
    building = simulation.building
    building.anchor_positions[::3] = [building.rooms[n].sample_position(building.random) for n in (7, 2, 9, 4, 0)]
    frames, true_positions = simulation.simulate_walk(30)

    def measure_error(shots):
        return compute_position_errors(compute_fixes(build_model(shots, "auto"), frames), true_positions).mean()

    def simulate_survey(shot_count):
        return assign_batch(
            "fresh", [shot for area in building.areas for shot in building.simulate_survey(area, shot_count)]
        )

    resurvey_error = measure_error(simulate_survey(20))
    assert measure_error(simulation.shots) > 1.5 * resurvey_error
    assert measure_error(simulation.shots + simulate_survey(3)) < 1.15 * resurvey_error


def test_sparse_mislabeled_shots_increase_error_by_under_10_percent():
    simulation = SimulatedSite(device_count=30, shot_count=5, rooms_per_side=5, anchor_count=15)
    frames, true_positions = simulation.simulate_walk(20)
    distant_shots = simulation.shots[len(simulation.shots) // 2 :] + simulation.shots
    mislabeled_shots = [
        shot.model_copy(update={"rssi": distant_shot.rssi})
        for shot, distant_shot in zip(simulation.shots, distant_shots, strict=False)
    ]
    baseline_error, contaminated_error = (
        compute_position_errors(compute_fixes(build_model(shots, "auto"), frames), true_positions).mean()
        for shots in (simulation.shots, simulation.shots + assign_batch("strays", mislabeled_shots[::25]))
    )
    assert contaminated_error < 1.1 * baseline_error


def test_confusable_labels_exclude_neighbors_and_same_zone():
    def create_shot(label, x, level, zone=None):
        return Shot(label=label, x=x, y=0, zone=zone, rssi={"a": level, "b": -70})

    shots = [
        create_shot("query", 0, -50, "z"),
        create_shot("neighbor", 2, -50),
        create_shot("far", 20, -51),
        create_shot("distinct", 30, -70),
    ]
    shots_by_place = Survey([*shots, create_shot("same zone", 9, -50, "z")]).get_shots_by_place()
    assert find_confusable_labels(shots_by_place, ["query", "distinct"]) == {"query": ["far"]}


def test_background_training_matches_fit_and_replaces_only_auto_encoder():
    auto_release, knn_release = (
        Release("default", 0, {}, build_model(SIMULATION.shots, name).encoder).to_bytes() for name in ("auto", "knn")
    )
    inputs = TrainingInput(shots=SIMULATION.shots)
    assert train_next_release(inputs, None) == auto_release
    assert train_next_release(inputs, auto_release) is None
    assert train_next_release(inputs, knn_release) is None


def test_refinement_is_suspended_from_a_rollback_until_the_shots_change():
    trainer = InMemoryTrainer()
    trainer.apply_record(*SIMULATION.shots[1:])
    trainer.apply_record(*trainer.create_promotion_chunks())
    assert trainer.site_state.accepts_refinement()
    trainer.apply_record(Rollback())
    assert not trainer.site_state.accepts_refinement()
    trainer.apply_record(SIMULATION.shots[0])
    assert trainer.site_state.accepts_refinement()


@pytest.mark.parametrize("change", [MISLABELED_SHOTS[0], Move(label=LABELS[0], x=1, y=1), Delete(label=LABELS[0])])
def test_shot_change_triggers_training(trainer, change):
    trainer.apply_record(*trainer.create_promotion_chunks())
    assert not trainer.site_state.needs_training()
    trainer.apply_record(change)
    assert trainer.site_state.needs_training()


def test_default_undo_targets_empty_recording_and_drops_its_late_shots(trainer):
    trainer.apply_record(Record(device="cart", label="store", batch="walk"))
    assert trainer.site_state.find_newest_change() == "walk"
    trainer.apply_record(Retract(batch="walk"))
    trainer.apply_record(Shot(label="store", batch="walk", rssi={"a": -50}))  # in flight at the time of the retraction
    assert list(trainer.site_state.group_by_batch()) == ["survey"]
