"""Common failure modes of positioning systems, on the simulator, with the default model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.calibration.survey import Survey
from fewfix.models.filtering import kalman
from fewfix.models.inference.location_events import compute_location_events
from fewfix.schemas.frames import Frame, Shot
from tests.support.simulation import (
    START_TIME,
    SimulatedSite,
    assign_batch,
    build_model,
    compute_fixes,
    compute_position_errors,
    get_fix_coordinates,
    to_frame_batch,
)


class TrainedSite:
    """A trained model of two floors, with the frames and fixes of 30 devices that move for a minute."""

    def __init__(self):
        simulation = SimulatedSite(device_count=30, shot_count=5, rooms_per_side=5, floor_count=2, anchor_count=24)
        self.building, self.shots = simulation.building, simulation.shots
        self.model = build_model(self.shots, "auto")
        self.frames, self.truth = simulation.simulate_walk(60)
        self.events = compute_fixes(self.model, self.frames)
        self.mean_error = compute_position_errors(self.events, self.truth).mean()

    def compute_transformed_error(self, transform, model=None):
        frames = [frame.model_copy(update={"rssi": transform(frame.rssi)}) for frame in self.frames]
        return np.nanmean(compute_position_errors(compute_fixes(model or self.model, frames), self.truth))

    def simulate_frames(self, positions):
        """Return the frames of one device that is at each of `positions` for one second."""
        scans = self.building.simulate_scans(np.array(positions, float))
        return [Frame(device="d", ts=START_TIME + second, rssi=rssi) for second, rssi in enumerate(scans)]


@pytest.fixture(scope="module")
def site():
    return TrainedSite()


def test_error_is_at_least_20_percent_below_knn(site):
    knn_events = compute_fixes(build_model(site.shots, "knn"), site.frames)
    assert site.mean_error < 0.8 * compute_position_errors(knn_events, site.truth).mean()


def test_radius_covers_the_error_without_being_much_larger(site):
    """The simulated site does not age, so its live frames are more accurate than its held-out shots."""
    errors, radii = (
        compute_position_errors(site.events, site.truth),
        np.array([event["radius"] for event in site.events]),
    )
    assert np.mean(errors <= radii) > 0.82
    assert np.mean(errors <= radii / 1.4) < 0.95


def test_confidence_is_calibrated_to_label_accuracy(site):
    places = np.array([(place.x, place.y, 100 * float(place.floor)) for place in site.model.places])
    nearest_indices = np.linalg.norm(site.truth[:, None] * [1, 1, 100] - places, axis=2).argmin(1)
    is_correct = np.array([site.model.places[index].label for index in nearest_indices]) == [
        event["label"] for event in site.events
    ]
    confidence = np.array([event["confidence"] for event in site.events])
    is_confident = confidence > np.median(confidence)
    assert is_correct[is_confident].mean() > is_correct[~is_confident].mean() + 0.1
    assert confidence.mean() == pytest.approx(is_correct.mean(), abs=0.12)


def test_tracker_reduces_jitter_of_a_stationary_device(site):
    frames = site.simulate_frames([(14, 6, 1)] * 300)
    tracked_events = compute_fixes(site.model, frames)
    untracked_events = compute_fixes(
        site.model, [frame.model_copy(update={"device": str(frame.ts)}) for frame in frames]
    )
    assert get_fix_coordinates(tracked_events).std(0).sum() < 0.75 * get_fix_coordinates(untracked_events).std(0).sum()
    assert {event["floor"] for event in tracked_events} == {"1"}


def test_tracker_converges_within_three_scans_after_a_jump(site):
    events = compute_fixes(site.model, site.simulate_frames([(3, 2, 0)] * 60 + [(26, 10, 1)] * 3))
    assert compute_position_errors(events[-1:], np.array([(26, 10)])).item() < 3
    assert events[-1]["floor"] == "1"


def test_cached_scans_do_not_reduce_uncertainty(site):
    for frame in site.frames[:30]:
        first_event, second_event, *_, last_event = compute_fixes(
            site.model, [frame.model_copy(update={"ts": START_TIME + n}) for n in range(30)]
        )
        for field in "radius", "confidence":  # the embedding is told that a reading is a copy
            assert last_event[field] == pytest.approx(second_event[field], abs=0.01)
        assert last_event["radius"] >= 0.9 * first_event["radius"]
        assert last_event["confidence"] <= first_event["confidence"] + 0.05


def test_replacing_half_of_the_anchors_degrades_gracefully_and_new_shots_reduce_the_error(site):
    replaced_anchors = set(site.building.anchors[::2])

    def rename_anchors(rssi):
        return {f"new-{anchor}" if anchor in replaced_anchors else anchor: level for anchor, level in rssi.items()}

    new_shots = [shot for area in site.building.areas for shot in site.building.simulate_survey(area, 2)]
    new_shots = [shot.model_copy(update={"rssi": rename_anchors(shot.rssi)}) for shot in new_shots]
    updated_model = site.model.update_shots(
        2, Survey(site.shots + assign_batch("fresh", new_shots)).get_shots_by_place()
    )
    degraded_error = site.compute_transformed_error(rename_anchors)
    assert degraded_error < 1.7 * site.mean_error
    assert site.compute_transformed_error(rename_anchors, updated_model) < (degraded_error + site.mean_error) / 2


@pytest.mark.parametrize("with_coordinates", [True, False])
def test_unequal_shot_counts_do_not_bias_the_label(with_coordinates):
    rng, levels_by_room = np.random.default_rng(0), {"big": [-55, -65, -60, -72], "small": [-60, -60, -65, -67]}

    def simulate_scans(room, count):
        return [dict(zip("abcd", row, strict=True)) for row in rng.normal(levels_by_room[room], 4, (count, 4)).tolist()]

    def simulate_shots(room, x, count):
        coordinates = {"x": x, "y": 0} if with_coordinates else {}
        return [Shot(label=room, rssi=rssi, **coordinates) for rssi in simulate_scans(room, count)]

    big_room_fractions = []
    for _ in range(30):
        model = build_model(simulate_shots("big", 0, 500) + simulate_shots("small", 4, 3))
        frames = [
            Frame(device=str(n), rssi=rssi)
            for n, rssi in enumerate(simulate_scans("big", 50) + simulate_scans("small", 50))
        ]
        big_room_fractions.append(np.mean([event["label"] == "big" for event in compute_fixes(model, frames)]))
    assert np.mean(big_room_fractions) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("encoder_name", ["auto", None])
def test_unsurveyed_floor_is_unknown(site, encoder_name):
    events = compute_fixes(build_model([shot for shot in site.shots if shot.floor == "0"], encoder_name), site.frames)
    is_unknown = np.array([event["status"] == "unknown" for event in events])
    assert is_unknown[site.truth[:, 2] == 1].mean() > 0.8
    assert is_unknown[site.truth[:, 2] == 0].mean() < 0.05


def test_frame_with_only_unsurveyed_anchors_is_unknown(site):
    [event] = compute_fixes(site.model, [Frame(device="d", rssi={f"neighbour-{n}": -50 - n for n in range(10)})])
    assert (event["status"], event["label"], event["x"]) == ("unknown", None, None)


@pytest.mark.parametrize("slope", [0.85, 1.15])
def test_error_is_robust_to_device_offset_and_gain(site, slope):
    def apply_device_bias(rssi):
        return {anchor: round(-70 + slope * (level + 70) - 8) for anchor, level in rssi.items()}

    assert site.compute_transformed_error(apply_device_bias) < 1.15 * site.mean_error


def test_late_frame_does_not_affect_later_fixes(site):
    frames = site.simulate_frames([(3, 2, 0)] * 10)
    late_frame = site.simulate_frames([(26, 10, 1)])[0]
    assert (
        get_fix_coordinates(compute_fixes(site.model, [*frames[:5], late_frame, *frames[5:]]))[6:].tolist()
        == get_fix_coordinates(compute_fixes(site.model, frames))[5:].tolist()
    )


@given(st.integers(1, 200))
def test_fixes_are_independent_of_batch_size(site, batch_size):
    frames, windows, tracks, events = site.frames[:240], {}, {}, []
    for start in range(0, len(frames), batch_size):
        events += compute_location_events(
            kalman.filter_frames(to_frame_batch(frames[start : start + batch_size]), windows),
            {"default": site.model},
            tracks,
        )
    np.testing.assert_allclose(
        [(event.x, event.y) for event in events], get_fix_coordinates(site.events[:240]), atol=0.002
    )


LEVELS_STRATEGY = st.dictionaries(st.sampled_from("abcde"), st.integers(-126, -1), max_size=5)
SHOT_STRATEGY = st.builds(
    lambda label, coordinates, floor, rssi: Shot(label=label, floor=floor, rssi={"a": -60} | rssi, **coordinates),
    st.sampled_from("pqrstu"),
    st.just({}) | st.fixed_dictionaries(dict.fromkeys("xy", st.sampled_from([0, 1e-6, 3, 50, 5e6]))),
    st.sampled_from([None, "0", "1"]),
    LEVELS_STRATEGY,
)


@given(
    st.lists(SHOT_STRATEGY, min_size=1, max_size=12), st.lists(LEVELS_STRATEGY, min_size=1, max_size=6), st.booleans()
)
def test_arbitrary_survey_gives_valid_events(shots, scans, is_trained):
    model = build_model(shots, "auto" if is_trained else None)
    frames = [Frame(device="d", ts=START_TIME + second, rssi=rssi) for second, rssi in enumerate(scans)]
    places = {place.label: place for place in model.places}
    for event in compute_fixes(model, frames):
        assert event["label"] is not None or event["status"] == "unknown"
        if event["label"] is not None:
            assert 0 <= event["confidence"] <= 1
            assert (event["x"] is None) == (event["radius"] is None) == (places[event["label"]].x is None)
            assert event["x"] is None or (np.isfinite([event["x"], event["y"]]).all() and 0 < event["radius"] < np.inf)
