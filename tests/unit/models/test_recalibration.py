"""Recalibration from fresh shots, on simulated sites whose true changes are known."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.calibration.survey import Survey
from fewfix.models.calibration.visits import find_visit_starts
from fewfix.models.core.protocols import get_coordinates
from fewfix.models.teaching.site_health import add_health_findings
from fewfix.schemas.control_messages import HealthSample
from fewfix.schemas.corrections import Retract
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.schemas.reports import AnchorChange, Health, Receipt
from fewfix.surveys.simulation.building import Building
from tests.support.in_process import invoke_command
from tests.support.simulation import (
    START_TIME,
    InMemoryTrainer,
    SimulatedSite,
    assign_batch,
    build_model,
    compute_fixes,
    compute_position_errors,
    compute_unversioned_fixes,
    get_fix_coordinates,
    write_table,
)


class SurveyedSite:
    """52 labels with 5 shots each, 15 anchors, and the frames of 30 moving devices."""

    def __init__(self, seed):
        self.simulation = SimulatedSite(device_count=30, shot_count=5, rooms_per_side=5, anchor_count=15, seed=seed)
        self.building, self.anchors = self.simulation.building, self.simulation.building.anchors
        self.old_shots = assign_batch("old", self.simulation.shots)
        self.labels = list(dict.fromkeys(shot.label for shot in self.old_shots))
        self.frames, self.true_positions = self.simulation.simulate_walk(20)

    def record_shots(self, labels, transform=dict, batch="fresh"):
        shots = [
            shot
            for area in self.building.areas
            for shot in self.building.simulate_survey(area, 4)
            if shot.label in labels
        ]
        return assign_batch(batch, transform_messages(shots, transform))

    def locate_frames(self, shots, transform=dict, model="auto"):
        return compute_fixes(build_model(shots, model), transform_messages(self.frames, transform))

    def measure_error(self, shots, transform=dict, model="auto"):
        return np.nanmean(compute_position_errors(self.locate_frames(shots, transform, model), self.true_positions))


@pytest.fixture(params=[0, 1, 2])
def site(request):
    return SurveyedSite(request.param)


def transform_messages(messages, transform):
    return [message.model_copy(update={"rssi": transform(message.rssi)}) for message in messages]


def rename_anchors(new_name_by_anchor, rssi):
    return {new_name_by_anchor.get(anchor, anchor): level for anchor, level in rssi.items()}


def list_changes(shots):
    return {(change.anchor, change.change, change.previous) for change in Survey(shots).list_anchor_changes()}


def compute_unknown_rate(events):
    return np.mean([event["status"] == "unknown" for event in events])


@pytest.mark.parametrize("model", ["auto", "knn"])
def test_replaced_and_swapped_anchors_are_associated_and_accuracy_recovers(site, model):
    new_name_by_anchor = {anchor: f"new-{index}" for index, anchor in enumerate(site.anchors[:7])}
    first_anchor, second_anchor = site.anchors[7:9]
    transform = partial(rename_anchors, new_name_by_anchor | {first_anchor: second_anchor, second_anchor: first_anchor})
    shots = site.old_shots + site.record_shots(site.labels[::5], transform)
    expected_positions = {(new_name, "replaced", old_shots) for old_shots, new_name in new_name_by_anchor.items()}
    assert list_changes(shots) == expected_positions | {
        (first_anchor, "moved", second_anchor),
        (second_anchor, "moved", first_anchor),
    }
    baseline_error = site.measure_error(site.old_shots, model=model)
    assert site.measure_error(site.old_shots, transform, model) > 1.3 * baseline_error
    assert site.measure_error(shots, transform, model) < 1.1 * baseline_error


def test_one_batch_per_label_gives_same_fixes_as_single_batch(site):
    transform = partial(rename_anchors, {anchor: f"new-{anchor}" for anchor in site.anchors[::2]})
    fresh_shots = site.record_shots(site.labels[::5], transform)
    rebatched_shots = [
        shot.model_copy(update={"batch": shot.batch + shot.label}) for shot in site.old_shots + fresh_shots
    ]
    expected_positions = get_fix_coordinates(site.locate_frames(site.old_shots + fresh_shots, transform))
    np.testing.assert_allclose(
        get_fix_coordinates(site.locate_frames(rebatched_shots, transform)), expected_positions, atol=0.01
    )


def test_anchor_removal_and_power_change_propagate_to_all_labels(site):
    removed_anchor, amplified_anchor = site.anchors[:2]

    def transform_rssi(rssi):
        return {
            anchor: level + 12 * (anchor == amplified_anchor)
            for anchor, level in rssi.items()
            if anchor != removed_anchor
        }

    shots = site.old_shots + site.record_shots(site.labels[::5], transform_rssi)
    power_change, removal = Survey(shots).list_anchor_changes()
    assert (removal.anchor, removal.change, power_change.anchor, power_change.change) == (
        removed_anchor,
        "gone",
        amplified_anchor,
        "stronger",
    )
    assert power_change.offset_db == pytest.approx(12, abs=3)
    assert site.measure_error(shots, transform_rssi) < 0.97 * site.measure_error(site.old_shots, transform_rssi)


def test_moved_anchors_are_remapped_from_a_fifth_of_the_labels(site):
    building, moved_anchors = site.building, site.anchors[:3]
    building.anchor_positions[:3, 0] = (building.anchor_positions[:3, 0] + 15) % 30
    site.frames, site.true_positions = site.simulation.simulate_walk(20)
    shots = site.old_shots + site.record_shots(site.labels[::5])
    assert {(anchor, kind) for anchor, kind, _ in list_changes(shots)} == {
        (anchor, "moved") for anchor in moved_anchors
    }
    assert site.measure_error(shots) < 0.8 * site.measure_error(site.old_shots)


@pytest.mark.parametrize("offset_db", [0, -9])
def test_unchanged_site_has_no_anchor_changes_despite_scanner_offset(site, offset_db):
    fresh_shots = site.record_shots(site.labels[:20], lambda rssi: {a: level + offset_db for a, level in rssi.items()})
    assert list_changes(site.old_shots + fresh_shots) == set()
    assert site.measure_error(site.old_shots + fresh_shots) < 1.03 * site.measure_error(site.old_shots)


@pytest.mark.parametrize("has_coordinates", [True, False])
def test_reteaching_one_place_with_new_anchors_does_not_degrade_other_places(site, has_coordinates):
    added_anchors, retaught_label = site.anchors[:6], site.labels[20]
    old_shots = transform_messages(
        site.old_shots, lambda rssi: {a: level for a, level in rssi.items() if a not in added_anchors}
    )
    fresh_shots, places = site.record_shots([retaught_label]), build_model(old_shots).places
    distances = np.linalg.norm(get_coordinates(places) - site.true_positions[:, None, :2], axis=2)
    true_labels = np.array([place.label for place in places])[distances.argmin(1)]
    is_elsewhere = true_labels != retaught_label
    if not has_coordinates:
        old_shots, fresh_shots = (
            [shot.model_copy(update={"x": None, "y": None}) for shot in shots] for shots in (old_shots, fresh_shots)
        )
    old_fixes, new_fixes = (
        np.array(site.locate_frames(shots))[is_elsewhere] for shots in (old_shots, old_shots + fresh_shots)
    )
    assert {(anchor, "new", None) for anchor in fresh_shots[0].rssi.keys() & added_anchors} <= list_changes(
        old_shots + fresh_shots
    )
    assert compute_unknown_rate(new_fixes) <= compute_unknown_rate(old_fixes) + 0.005
    old_accuracy, new_accuracy = (
        np.mean(true_labels[is_elsewhere] == [fix["label"] for fix in fixes]) for fixes in (old_fixes, new_fixes)
    )
    assert new_accuracy >= old_accuracy - 0.01
    if has_coordinates:
        old_error, new_error = (
            compute_position_errors(fixes, site.true_positions[is_elsewhere]).mean() for fixes in (old_fixes, new_fixes)
        )
        assert new_error <= 1.01 * old_error


def test_new_anchors_reduce_error_once_half_of_labels_are_retaught(site):
    old_shots = transform_messages(
        site.old_shots, lambda rssi: {a: level for a, level in rssi.items() if a in site.anchors[:4]}
    )
    assert site.measure_error(old_shots + site.record_shots(site.labels[::2])) < 0.8 * site.measure_error(old_shots)


def test_scanner_types_at_same_places_are_located_independently(site):
    """A phone has taught all labels, and the gateways that detect a tag have taught half of them."""
    gateways = Building(rooms_per_side=5, floor_count=1, anchor_count=10, seed=99)
    gateways.anchors = [f"gateway-{index}" for index in range(10)]
    tag_shots = assign_batch("tag", [shot for area in gateways.areas[:5] for shot in gateways.simulate_survey(area, 5)])
    tag_frames = [
        frame.model_copy(update={"device": f"tag-{frame.device}", "rssi": rssi})
        for frame, rssi in zip(site.frames, gateways.simulate_scans(site.true_positions), strict=True)
    ]
    mixed_fixes = compute_fixes(
        build_model(site.old_shots + tag_shots),
        [frame for pair in zip(site.frames, tag_frames, strict=True) for frame in pair],
    )
    for events, shots, frames in (
        (mixed_fixes[::2], site.old_shots, site.frames),
        (mixed_fixes[1::2], tag_shots, tag_frames),
    ):
        separate_fixes = compute_fixes(build_model(shots), frames)
        # A place's shot count is the mean over its scanner types, which shifts a few fixes slightly.
        differences = np.abs(get_fix_coordinates(events) - get_fix_coordinates(separate_fixes))
        assert np.quantile(differences, 0.95) < 0.01
        assert differences.max() < 0.2
        assert [event["status"] for event in events] == [event["status"] for event in separate_fixes]
    assert list_changes(site.old_shots + tag_shots) == set()


def test_fixes_of_alternating_scanner_types_are_independent_of_batch_size():
    shots = [
        Shot(label=f"{x}", x=x, y=0, batch=kind, rssi={f"{kind}-a": -40 - 4 * x, f"{kind}-b": -80 + 4 * x})
        for kind in ("wifi", "ble")
        for x in range(10)
    ]
    frames = [Frame(device="d", ts=START_TIME + n, rssi=shots[n + 10 * (n % 2)].rssi) for n in range(10)]
    model = build_model(shots)
    assert get_fix_coordinates(compute_fixes(model, frames)).tolist() == [
        get_fix_coordinates(compute_fixes(model, frames[: n + 1]))[-1].tolist() for n in range(10)
    ]


def test_reteaching_overrides_mislabeled_shots(site):
    label, mislabeled_readings = site.labels[0], [shot.rssi for shot in site.old_shots if shot.label == site.labels[39]]
    old_shots = [
        shot.model_copy(update={"rssi": mislabeled_readings.pop()}) if shot.label == label else shot
        for shot in site.old_shots
    ]
    fresh_shots = site.record_shots([label])
    [event] = compute_fixes(build_model(old_shots + fresh_shots), [Frame(device="d", rssi=site.old_shots[0].rssi)])
    assert (event["label"], list_changes(old_shots + fresh_shots)) == (label, set())


@pytest.mark.parametrize("anchor_count", [5, 8])
def test_label_accuracy_on_dense_grid_is_at_least_that_of_knn(anchor_count):
    building = Building(rooms_per_side=2, floor_count=1, anchor_count=anchor_count)
    shots, test_shots = (
        [shot for area in building.areas for shot in building.simulate_survey(area, shot_count, spacing=1)]
        for shot_count in (5, 2)
    )
    frames = [Frame(device=str(index), rssi=shot.rssi) for index, shot in enumerate(test_shots)]
    auto_hits, knn_hits = (
        np.equal(
            [event["label"] for event in compute_fixes(build_model(shots, model), frames)],
            [shot.label for shot in test_shots],
        )
        for model in ("auto", "knn")
    )
    assert auto_hits.mean() >= knn_hits.mean()


def record_rooms(building, batch, transform=dict, room_count=None):
    """Return five shots at one random position in each room, without coordinates."""
    return [
        Shot(label=room.name, batch=batch, rssi=transform(rssi))
        for room in building.rooms[:room_count]
        for rssi in building.simulate_scans(np.tile(room.sample_position(building.random), (5, 1)))
    ]


def measure_room_accuracy(building, shots):
    random = np.random.default_rng(0)
    rooms = building.rooms * 40
    scans = building.simulate_scans(np.array([room.sample_position(random) for room in rooms]))
    events = compute_fixes(
        build_model(shots), [Frame(device=str(index), rssi=rssi) for index, rssi in enumerate(scans)]
    )
    return np.mean([event["label"] == room.name for event, room in zip(events, rooms, strict=True)])


def test_revisit_at_other_position_in_room_causes_no_anchor_changes_or_accuracy_loss(site):
    first_shots, second_shots = (record_rooms(site.building, batch) for batch in ("first", "second"))
    assert list_changes(first_shots + second_shots) == set()
    assert (
        measure_room_accuracy(site.building, first_shots + second_shots)
        >= measure_room_accuracy(site.building, first_shots) - 0.01
    )


def test_replacement_is_detected_without_coordinates(site):
    old_shots = record_rooms(site.building, "old")
    strongest_anchor = max(old_shots[0].rssi, key=old_shots[0].rssi.get)
    fresh_shots = record_rooms(
        site.building, "fresh", partial(rename_anchors, {strongest_anchor: "spare"}), room_count=4
    )
    assert list_changes(old_shots + fresh_shots) == {("spare", "replaced", strongest_anchor)}


def test_mislabeled_recording_causes_no_anchor_changes(site):
    mislabeled_shots = [
        shot.model_copy(update={"label": site.labels[0], "x": None, "y": None})
        for shot in site.record_shots([site.labels[39]])
    ]
    assert list_changes(site.old_shots + mislabeled_shots) == set()


def test_retraction_reverts_anchor_changes(site):
    trainer, transform = InMemoryTrainer(), partial(rename_anchors, {site.anchors[0]: "spare"})
    trainer.apply_record(*site.old_shots)
    initial_fixes = trainer.locate_frames(site.frames)
    trainer.apply_record(*site.record_shots(site.labels[::5], transform))
    assert list_changes(trainer.site_state) == {("spare", "replaced", site.anchors[0])}
    trainer.apply_record(Retract(batch="fresh"))
    assert list_changes(trainer.site_state) == set()
    assert trainer.locate_frames(site.frames) == initial_fixes


def compute_health(shots, frames):
    trainer = InMemoryTrainer()
    trainer.apply_record(*shots)
    samples = [
        HealthSample(
            site="default",
            label=event["label"],
            slot=0,
            ts=START_TIME + 9,
            anchors=anchors,
            levels=[*frame.rssi.values()],
        )
        for frame, event in zip(frames, compute_fixes(trainer.model, frames), strict=True)
        for anchors in [list(map(compute_anchor_id, frame.rssi))]
    ]
    anchor_names = {compute_anchor_id(name): name for frame in frames for name in frame.rssi}
    return add_health_findings(
        Health(site="default", last_heard=START_TIME, silent=False), trainer.site_state, samples, anchor_names
    )


def test_suggested_labels_reduce_error_more_than_evenly_spaced_labels():
    """The building is 120 m long, and the anchors at one end are replaced."""
    site = SurveyedSite(0)
    site.simulation = SimulatedSite(device_count=150, shot_count=3, rooms_per_side=20, anchor_count=40)
    site.building, site.old_shots = site.simulation.building, assign_batch("old", site.simulation.shots)
    site.frames, site.true_positions = site.simulation.simulate_walk(4)
    positions = dict(zip(site.building.anchors, site.building.anchor_positions, strict=True))
    transform = partial(
        rename_anchors, {anchor: f"new-{anchor}" for anchor, position in positions.items() if position[0] > 90}
    )
    assert compute_health(site.old_shots, site.frames).suggested_labels == []
    suggested_labels = compute_health(site.old_shots, transform_messages(site.frames, transform)).suggested_labels
    labels = sorted({shot.label for shot in site.old_shots})
    suggested_error, *other_errors = (
        site.measure_error(site.old_shots + site.record_shots(selected_labels, transform), transform)
        for selected_labels in (suggested_labels, *(labels[start::43][:5] for start in (0, 10, 20)))
    )
    assert len(suggested_labels) == 5
    assert suggested_error < min(other_errors)
    assert suggested_error < 1.05 * site.measure_error(site.old_shots)


def test_suggestions_for_new_anchors_exclude_retaught_labels_and_need_no_live_frames(site):
    old_shots = transform_messages(
        site.old_shots, lambda rssi: {a: level for a, level in rssi.items() if a in site.anchors[:9]}
    )
    retaught_labels = site.labels[:12]
    health = compute_health(old_shots + site.record_shots(retaught_labels), [])
    assert {change.change for change in health.anchor_changes} == {"new"}
    assert health.suggested_labels
    assert set(health.suggested_labels).isdisjoint(retaught_labels)


def test_fit_prints_anchor_changes(tmp_path):
    site = SurveyedSite(0)
    fresh_shots = site.record_shots(site.labels[::5], partial(rename_anchors, {site.anchors[0]: "spare"}))
    survey = write_table(tmp_path / "survey.csv", site.old_shots + fresh_shots, ("label", "x", "y", "batch"))
    assert f"Anchor {site.anchors[0]} was replaced by spare" in invoke_command("fit", survey, "-o", tmp_path / "site")


def test_later_receipt_supersedes_anchor_changes_of_earlier_receipt():
    first_changes = [
        AnchorChange(anchor=name, change=kind) for name, kind in (("a", "gone"), ("b", "new"), ("c", "gone"))
    ]
    second_changes = [AnchorChange(anchor="b", change="replaced", previous="a")]
    merged_receipt = Receipt(anchor_changes=first_changes) + Receipt(anchor_changes=second_changes)
    assert list(map(str, merged_receipt.anchor_changes)) == ["c is gone", "a was replaced by b"]


def test_visit_starts_after_gap_of_over_300_seconds_from_latest_end():
    assert find_visit_starts([0, 300, 601, 602]) == [0, 2]
    assert find_visit_starts([0, 10, 700, 1001], [500, 20, 700, 1001]) == [0, 3]


VISIT_STRATEGY = st.tuples(
    st.integers(0, 5),
    st.sampled_from("pqrs"),
    st.dictionaries(st.sampled_from("abcdef"), st.integers(-100, -20), min_size=1, max_size=4),
    st.integers(1, 4),
)


@settings(max_examples=150)
@given(st.lists(VISIT_STRATEGY, min_size=1, max_size=14))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_incremental_teaching_gives_finite_fixes_equal_to_batch_teaching(visits):
    trainer, shots = InMemoryTrainer(), []
    for label, batch, rssi, shot_count in visits:
        position = {"x": 2.0 * label, "y": 0} if label < 4 else {}
        shots += [Shot(label=str(label), batch=batch, rssi=rssi, **position)] * shot_count
        trainer.apply_record(*shots[-shot_count:])
    frames = [Frame(device=str(index), rssi=rssi) for index, (_, _, rssi, _) in enumerate(visits)]
    events = trainer.locate_frames(frames)
    assert events == compute_unversioned_fixes(build_model(shots), frames)
    assert all(0 <= event["confidence"] <= 1 for event in events if event["label"])
    assert events[-1]["label"] is not None
    assert len(compute_fixes(build_model(shots, "knn"), frames)) == len(frames)
