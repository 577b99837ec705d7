"""Undo of every kind of change, without a broker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.teaching import changes
from fewfix.schemas.corrections import Alias, Delete, Move, Rename, Undo
from fewfix.schemas.frames import Frame, Shot
from tests.support.simulation import START_TIME, InMemoryTrainer, SimulatedSite, assign_batch

SHOTS = [
    Shot(label=label, x=4 * index, y=0, zone="wing", rssi={"a": -40 - 9 * index - n, "b": -80 + 9 * index})
    for index, label in enumerate(("hall", "lab", "desk"))
    for n in range(2)
]
PROBE_FRAMES = [
    Frame(device=str(level), ts=START_TIME, rssi={"a": level, "b": -120 - level}) for level in (-41, -50, -59)
]

LABEL_STRATEGY, ANCHOR_STRATEGY = st.sampled_from(["hall", "lab", "desk", "attic"]), st.sampled_from("abc")
MESSAGE_STRATEGY = st.one_of(
    st.builds(Delete, label=LABEL_STRATEGY),
    st.builds(Rename, label=LABEL_STRATEGY, to=LABEL_STRATEGY),
    st.builds(Move, label=LABEL_STRATEGY, x=st.integers(0, 9), y=st.just(1), zone=st.sampled_from([None, "annex"])),
    st.builds(Alias, anchor=ANCHOR_STRATEGY, to=ANCHOR_STRATEGY),
    st.builds(Shot, label=LABEL_STRATEGY, rssi=st.just({"a": -45, "b": -75})),
)


def get_state(trainer):
    return sorted(shot.model_dump_json() for shot in trainer.site_state), trainer.locate_frames(PROBE_FRAMES)


def undo_newest_change(trainer):
    trainer.apply_record(Undo(change=trainer.site_state.find_newest_change()))


@settings(max_examples=40)
@given(st.lists(MESSAGE_STRATEGY, min_size=1, max_size=6))
def test_repeated_undo_restores_shots_and_fixes_in_reverse_order(sequence):
    trainer, states = InMemoryTrainer(), []
    trainer.apply_record(*SHOTS)
    for message in sequence:
        state = get_state(trainer)
        try:
            trainer.apply_record(message)
            states.append(state)
        except ValueError:
            assert get_state(trainer) == state
    for expected_state in reversed(states):
        undo_newest_change(trainer)
        assert get_state(trainer) == expected_state


def test_undo_of_deletion_restores_previous_trained_encoder():
    simulation, trainer = SimulatedSite(rooms_per_side=5, anchor_count=15), InMemoryTrainer()
    frames = simulation.simulate_walk(2)[0]
    trainer.apply_record(*simulation.shots)
    trainer.apply_record(*trainer.create_promotion_chunks())
    expected_state = trainer.locate_frames(frames)
    trainer.apply_record(Delete(label=expected_state[0]["label"]))
    trainer.apply_record(*trainer.create_promotion_chunks())
    assert trainer.locate_frames(frames) != expected_state
    undo_newest_change(trainer)
    assert trainer.locate_frames(frames) == expected_state


def test_undo_by_id_preserves_later_changes():
    trainer = InMemoryTrainer()
    trainer.apply_record(*SHOTS)
    trainer.apply_record(Delete(label="lab"))
    deletion_id = trainer.results[0].change.id
    trainer.apply_record(Rename(label="hall", to="lobby"))
    trainer.apply_record(Undo(change=deletion_id))
    assert sorted(shot.label for shot in trainer.site_state) == ["desk", "desk", "lab", "lab", "lobby", "lobby"]
    with pytest.raises(ValueError, match=f"has no batch '{deletion_id}'"):
        trainer.apply_record(Undo(change=deletion_id))


def test_batch_retraction_is_undone_by_id():
    trainer = InMemoryTrainer()
    trainer.apply_record(*assign_batch("survey", SHOTS))
    expected_state = get_state(trainer)
    undo_newest_change(trainer)
    assert not list(trainer.site_state)
    trainer.apply_record(Undo(change=trainer.results[0].change.id))
    assert get_state(trainer) == expected_state


def test_undo_conflicting_with_later_shots_is_rejected_without_side_effects():
    trainer = InMemoryTrainer()
    trainer.apply_record(*SHOTS)
    trainer.apply_record(Delete(label="lab"))
    deletion_id = trainer.results[0].change.id
    trainer.apply_record(Shot(label="lab", x=40, y=0, rssi={"a": -70}))
    expected_state = get_state(trainer)
    with pytest.raises(ValueError, match="label 'lab' is at x 40"):
        trainer.apply_record(Undo(change=deletion_id))
    assert get_state(trainer) == expected_state


def test_undo_history_evicts_oldest_changes_at_size_limit(monkeypatch):
    monkeypatch.setattr(changes, "MAX_UNDO_BYTES", 10_000)
    trainer = InMemoryTrainer()
    trainer.apply_record(*SHOTS)
    for index in range(20):
        trainer.apply_record(Move(label="hall", zone=f"zone-{index}"))
    assert [change.log_position.record_position for change in trainer.site_state.changes.values()] == [
        17,
        18,
        19,
        20,
        21,
    ]
