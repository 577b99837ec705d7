"""What training adapts to a site: conformal uncertainty, the confidence of rooms, and places from unlabeled scans."""

import numpy as np
import pytest

from fewfix.models.calibration.survey import Survey
from fewfix.models.encoders.auto import DefaultRssiEncoder, traffic
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import Frame, Shot
from tests.support.in_process import invoke_command
from tests.support.simulation import (
    SimulatedSite,
    build_model,
    compute_fixes,
    compute_position_errors,
    to_frame_batch,
    write_scans,
    write_survey,
)

SIMULATION = SimulatedSite(device_count=150, rooms_per_side=8, anchor_count=40)
LABELS = list(dict.fromkeys(shot.label for shot in SIMULATION.shots))
SPARSE_LABELS = [f"{area.name}.1" for area in SIMULATION.building.areas]
SPARSE_SHOTS = [shot for shot in SIMULATION.shots if shot.label in SPARSE_LABELS]
FRAMES, TRUTH = SIMULATION.simulate_walk(20)
UNLABELED_FRAMES, TEST_FRAMES, TEST_TRUTH = FRAMES[::2], FRAMES[1::2], TRUTH[1::2]


def train_with_traffic(frames):
    survey = Survey(SPARSE_SHOTS).get_shots_by_place()
    encoder = DefaultRssiEncoder.train_on_survey(survey, lambda _: None, to_frame_batch(frames))
    return SiteModel.from_survey("default", 1, encoder, survey)


def compute_mean_error(model):
    return compute_position_errors(compute_fixes(model, TEST_FRAMES), TEST_TRUTH).mean()


@pytest.mark.parametrize("shots", [SIMULATION.shots, SPARSE_SHOTS], ids=["dense", "sparse"])
def test_radius_and_unknown_rate_are_calibrated(shots):
    fixes = compute_fixes(build_model(shots, "auto"), TEST_FRAMES)
    assert 0.75 < np.mean(compute_position_errors(fixes, TEST_TRUTH) <= [fix["radius"] for fix in fixes]) < 0.98
    assert np.mean([fix["status"] == "unknown" for fix in fixes]) < 0.08


def test_radius_grows_with_errors_that_only_held_out_shots_reveal():
    """Labels with wrong coordinates leave the posterior about as narrow as before."""
    offsets = dict(zip(LABELS, np.random.default_rng(0).normal(0, 3, len(LABELS)).tolist(), strict=True))
    noisy_shots = [shot.model_copy(update={"x": shot.x + offsets[shot.label]}) for shot in SIMULATION.shots]
    scales = [build_model(shots, "auto").encoder.weights["settings"][2] for shots in (SIMULATION.shots, noisy_shots)]
    assert scales[1] > 1.15 * scales[0]


def test_room_confidence_is_calibrated():
    building, random = SIMULATION.building, np.random.default_rng(0)

    def simulate_room_scans(count):
        rooms = [room for room in building.rooms for _ in range(count)]
        return zip(
            rooms, building.simulate_scans(np.array([room.sample_position(random) for room in rooms])), strict=True
        )

    def select_anchors(rssi):
        return {name: rssi.get(name) for name in building.anchors[:6]}

    model = build_model(
        [Shot(label=room.name, rssi=select_anchors(rssi)) for room, rssi in simulate_room_scans(24)], "auto"
    )
    rooms, scans = zip(*simulate_room_scans(30), strict=True)
    fixes = compute_fixes(model, [Frame(device=str(n), rssi=select_anchors(rssi)) for n, rssi in enumerate(scans)])
    is_correct = np.array([fix["label"] == room.name for fix, room in zip(fixes, rooms, strict=True)])
    assert is_correct.mean() > 0.6
    assert np.mean([fix["confidence"] for fix in fixes]) == pytest.approx(is_correct.mean(), abs=0.1)


def test_unlabeled_scans_reduce_the_error_and_add_no_label():
    model = train_with_traffic(UNLABELED_FRAMES)
    assert compute_mean_error(model) < 0.97 * compute_mean_error(build_model(SPARSE_SHOTS, "auto"))
    assert {fix["label"] for fix in compute_fixes(model, TEST_FRAMES)} <= set(SPARSE_LABELS)


def test_scans_of_a_few_devices_are_not_used():
    assert not train_with_traffic(
        [frame for frame in FRAMES if frame.device < "walker-102"]
    ).encoder.traffic_place_count


def test_places_that_worsen_the_held_out_shots_are_not_used(monkeypatch):
    monkeypatch.setattr(traffic.UnlabeledScans, "_propagate_positions", lambda _, xy, floors: xy[::-1])
    assert not train_with_traffic(UNLABELED_FRAMES).encoder.traffic_place_count


@pytest.mark.parametrize(("name", "value"), [("traffic.start", 10**6), ("traffic.level", np.nan), ("settings", -1)])
def test_corrupt_weights_are_refused(name, value):
    weights = {"settings": np.ones(6), "traffic.xy": np.zeros((1, 2)), "traffic.floor": np.array([0])}
    weights |= {"traffic.start": np.array([0, 1]), "traffic.anchors": np.array([7])}
    weights |= {"traffic.rate": np.ones(1), "traffic.level": np.array([-60.0])}
    assert DefaultRssiEncoder(weights).traffic_place_count == 1
    weights[name][-1] = value
    with pytest.raises(ValueError, match="out-of-range"):
        DefaultRssiEncoder(weights)


def test_fit_reports_whether_it_used_the_unlabeled_scans(tmp_path):
    arguments = "fit", write_survey(tmp_path / "survey.csv", SPARSE_SHOTS), "-o", tmp_path, "--unlabeled"
    assert "from 1,500 unlabelled scans" in invoke_command(
        *arguments, write_scans(tmp_path / "a.csv", UNLABELED_FRAMES)
    )
    assert "were not used" in invoke_command(*arguments, write_scans(tmp_path / "b.csv", UNLABELED_FRAMES[:50]))
