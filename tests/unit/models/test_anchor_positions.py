"""Sites that start from the positions of their anchors, in the trainer and on the command line."""

import csv

import numpy as np
import pytest

from fewfix.models.teaching.configuration_checks import list_configuration_problems
from fewfix.schemas.configuration import Anchor
from fewfix.schemas.corrections import Configure, Remove, Undo
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame, Shot
from fewfix.surveys.datasets.anchor_files import read_anchor_positions
from tests.support.in_process import invoke_command
from tests.support.pipeline import read_csv
from tests.support.simulation import (
    InMemoryTrainer,
    SimulatedSite,
    compute_position_errors,
    get_fix_coordinates,
    list_anchor_positions,
    write_scans,
    write_survey,
)
from tests.support.zones import create_rectangle

SIMULATION = SimulatedSite(device_count=30, rooms_per_side=5, floor_count=2, anchor_count=30)
ANCHORS = list_anchor_positions(SIMULATION.building)
FRAMES, TRUTH = SIMULATION.simulate_walk(20)
PAIR = [Anchor(anchor="a", x=0, y=0), Anchor(anchor="b", name="door", x=10, y=0)]


def create_trainer(anchors, shots=()):
    trainer = InMemoryTrainer()
    trainer.apply_record(Configure(anchors=anchors), *shots)
    return trainer


def compute_mean_error(fixes):
    return compute_position_errors(fixes, TRUTH).mean()


@pytest.mark.parametrize("offset_db", [-15, 0])
def test_error_is_below_that_of_the_strongest_anchor_at_any_transmit_power(offset_db):
    frames = [
        frame.model_copy(update={"rssi": {name: level + offset_db for name, level in frame.rssi.items()}})
        for frame in FRAMES
    ]
    position_by_anchor = {anchor.anchor: {"x": anchor.x, "y": anchor.y} for anchor in ANCHORS}
    strongest_positions = [position_by_anchor[max(frame.rssi, key=frame.rssi.get)] for frame in frames]
    fixes = create_trainer(ANCHORS).locate_frames(frames)
    assert compute_mean_error(fixes) < 0.9 * compute_mean_error(strongest_positions)
    assert np.mean([float(fix["floor"]) for fix in fixes] == TRUTH[:, 2]) > 0.9
    assert np.mean([fix["status"] == "located" for fix in fixes]) > 0.9


def test_shots_reduce_the_error_and_take_over_the_labels():
    trainer, labels = create_trainer(ANCHORS), sorted({shot.label for shot in SIMULATION.shots})
    errors = [compute_mean_error(trainer.locate_frames(FRAMES))]
    for added_labels in labels[::16], labels[4::4], labels:
        trainer.apply_record(*(shot for shot in SIMULATION.shots if shot.label in added_labels))
        errors.append(compute_mean_error(fixes := trainer.locate_frames(FRAMES)))
        assert {fix["label"] for fix in fixes} <= set(labels)
    assert errors == sorted(errors, reverse=True)


def test_anchor_positions_do_not_degrade_a_full_survey():
    trainer = InMemoryTrainer()
    trainer.apply_record(*SIMULATION.shots)
    survey_error = compute_mean_error(trainer.locate_frames(FRAMES))
    trainer.apply_record(Configure(anchors=ANCHORS))
    assert compute_mean_error(trainer.locate_frames(FRAMES)) < 1.01 * survey_error


def test_label_is_the_name_of_the_nearest_anchor_and_follows_its_move_removal_and_undo():
    trainer = create_trainer(PAIR)
    frames = [Frame(device="1", rssi={"a": -45, "b": -80}), Frame(device="2", rssi={"a": -80, "b": -45})]
    initial_fixes = trainer.locate_frames(frames)
    assert [(fix["label"], fix["zone"], fix["x"] > 5) for fix in initial_fixes] == [
        ("a", "a", False),
        ("door", "door", True),
    ]
    trainer.apply_record(Configure(anchors=[Anchor(anchor="b", x=-10, y=0)]))
    assert trainer.locate_frames(frames)[1]["x"] < -5
    trainer.apply_record(Undo(change=trainer.site_state.find_newest_change()))
    assert trainer.locate_frames(frames) == initial_fixes
    trainer.apply_record(Remove(anchors=["a", "b"]))
    assert [fix["status"] for fix in trainer.locate_frames(frames)] == ["untrained"] * 2


def test_rooms_keep_their_labels_even_if_the_anchors_have_the_same_names():
    shots = [Shot(label="a", rssi={"a": -50, "b": -80}), Shot(label="door", rssi={"a": -80, "b": -50})]
    [fix] = create_trainer(PAIR, shots).locate_frames([Frame(device="d", rssi={"a": -70, "b": -58})])
    assert (fix["label"], fix["x"]) == ("door", None)


@pytest.mark.parametrize("shot_count", [0, 30])
def test_fit_gives_the_fixes_of_the_trainer(tmp_path, shot_count):
    with (tmp_path / "anchors.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("anchor", "x", "y", "floor"), *((a.anchor, a.x, a.y, a.floor) for a in ANCHORS)])
    shots = SIMULATION.shots[:shot_count]
    survey = [write_survey(tmp_path / "survey.csv", shots)] if shots else []
    assert "30 anchor positions" in invoke_command(
        "fit", *survey, "--anchor-positions", tmp_path / "anchors.csv", "-o", tmp_path
    )
    invoke_command("locate", tmp_path, write_scans(tmp_path / "scans.csv", FRAMES), "-o", tmp_path / "fixes.csv")
    np.testing.assert_allclose(
        get_fix_coordinates(read_csv(tmp_path / "fixes.csv")),
        get_fix_coordinates(create_trainer(ANCHORS, shots).locate_frames(FRAMES)),
        atol=0.01,
    )


@pytest.mark.parametrize(
    "text",
    [
        "anchor,x,y\n001,-12.5,0\n002,3,4\n",
        "Gateways, March\n\nMAC;X;Y\n001;-12,5;0\n\n002;3;4\n",
        "id\tx (cm)\ty (cm)\n001\t-1250\t0\n002\t300\t400\n002\t300\t400\n",
        '[{"anchor": "001", "x": -12.5, "y": 0}, {"anchor": "002", "x": 3, "y": 4}]',
    ],
)
def test_spellings_of_an_anchor_file_give_the_same_anchors(tmp_path, text):
    (path := tmp_path / "anchors.csv").write_text(text)
    assert read_anchor_positions(path) == [Anchor(anchor="001", x=-12.5, y=0), Anchor(anchor="002", x=3, y=4)]


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ("", "contains no anchors"),
        ("anchor,x\na,1\n", "found no y among anchor, x"),
        ("anchor,x,y\na,1,2\nb,,\n", "row 3.*'b' has no x and y"),
        ("anchor,x,y\na,1,2\nA,1,3\n", "row 3.*another position"),
        ("anchor,x,y\na,1,north\n", "row 2.*'north' is not a number"),
    ],
)
def test_invalid_anchor_file_is_refused_with_its_cause(tmp_path, text, expected_cause):
    (path := tmp_path / "anchors.csv").write_text(text)
    with pytest.raises(FewfixError, match=expected_cause):
        invoke_command("fit", "--anchor-positions", path, "-o", tmp_path / "site")


@pytest.mark.parametrize(
    ("survey", "expected_warning"),
    [
        ("label,x,y,ap-1\nhall,0,0,-50\n", "no shot contains an anchor that has a position, such as a"),
        ("label,a\nhall,-50\ndock,-70\n", "not used, because no label has coordinates"),
    ],
)
def test_positions_without_effect_give_a_warning(tmp_path, survey, expected_warning):
    (tmp_path / "survey.csv").write_text(survey)
    (anchors := tmp_path / "anchors.csv").write_text("anchor,x,y\na,0,0\n")
    assert expected_warning in invoke_command(
        "fit", tmp_path / "survey.csv", "--anchor-positions", anchors, "-o", tmp_path
    )


@pytest.mark.parametrize(
    ("anchors", "shots", "expected_warning"),
    [(PAIR, [Shot(label=name, rssi={name: -50}) for name in "ab"], "no coordinates"), ([], [], "check its name")],
)
def test_polygon_that_no_fix_can_enter_gives_a_warning(anchors, shots, expected_warning):
    trainer = InMemoryTrainer()
    trainer.apply_record(*shots, Configure(anchors=anchors, zones=[create_rectangle("ward", 0, 0, 4, 4)]))
    [problem] = list_configuration_problems(trainer.site_state)
    assert expected_warning in problem
