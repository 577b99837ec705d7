import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.calibration.survey import Survey
from fewfix.models.core.csi_batch import CsiBatch
from fewfix.models.encoders.dr_fsl.encoder import PRETRAINED_WEIGHTS_PATH, DrFslEncoder, compute_top_centroid
from fewfix.models.encoders.dr_fsl.graphs import GenerationLogits
from fewfix.models.encoders.dr_fsl.meta_training import add_gain_drift, create_room_dataset, meta_train_network
from fewfix.models.encoders.dr_fsl.support_set import GraphSize, SupportSet
from fewfix.models.inference.offline_pipeline import locate_messages
from fewfix.models.inference.releases import Release
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.csi import Csi
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.surveys.datasets.model_directory import load_encoder, load_model
from fewfix.surveys.simulation.csi_room import Room
from tests.support.in_process import invoke_command
from tests.support.pipeline import read_csv
from tests.support.simulation import build_model, compute_position_errors

TEST_SEED = 1000
"""The pretrained weights were trained on the rooms with seeds below 100."""


def simulate_room(label_count=12, shot_count=3, seed=TEST_SEED, **radio_options):
    room = Room(seed=seed, **radio_options)
    points = room.create_grid(label_count)
    return room, points, room.simulate_survey(points, shot_count)


def locate_samples(model, amplitudes):
    frames = [Frame(device=f"d{n}", ts=1, csi=Csi.of(sample, "db")) for n, sample in enumerate(amplitudes)]
    return sorted(locate_messages(model, frames), key=lambda event: int(event["id"]))


def write_shots(path, shots):
    path.write_text("".join(shot.model_dump_json(exclude_none=True) + "\n" for shot in shots))
    return path


def test_top_three_centroid_matches_hand_calculation():
    # (0.4·(0, 0) + 0.3·(4, 0) + 0.1·(0, 8)) / 0.8. The fourth and the fifth place do not count.
    xy = np.array([[[0.0, 0.0], [4.0, 0.0], [0.0, 8.0], [50.0, 50.0], [9.0, 9.0]]])
    assert compute_top_centroid(xy, np.array([[0.4, 0.3, 0.1, 0.1, 0.1]]))[0] == pytest.approx([1.5, 1.0])


def test_loss_matches_hand_calculation():
    # In each of two generations, the fingerprint graph gives the target 3/4, and the distribution graph 1/2.
    logits = GenerationLogits(torch.tensor([[[math.log(3), 0.0]]] * 2), torch.zeros(2, 1, 2))
    assert logits.compute_loss(torch.tensor([0])).item() == pytest.approx(
        2 * (0.9 * math.log(4 / 3) + 0.1 * math.log(2))
    )


def test_nearest_shot_selection_matches_hand_calculation():
    # From 0, the label whose only shot is 2 is second nearest, and repeats that shot.
    support = SupportSet([torch.tensor(shots).reshape(-1, 1, 1) for shots in ([7.0, 8.0], [9.0, 1.0, 3.0], [2.0])])
    labels, shots = support.select_nearest_shots(
        support.compute_distances(torch.zeros(1, 1, 1)), GraphSize(label_count=2, shot_count=2)
    )
    assert (labels.tolist(), shots.flatten().tolist()) == ([[1, 2]], [1, 3, 2, 2])


def test_logits_are_equivariant_to_label_permutation():
    # Meta-training puts the target label first, and so relies on this.
    network, order = load_encoder(PRETRAINED_WEIGHTS_PATH).network, [2, 0, 3, 1]
    embeddings = torch.randn(5, 13, 6, 45, generator=torch.Generator().manual_seed(0))
    shots, queries = embeddings[:, 1:].unflatten(1, (4, 3)), embeddings[:, 0]
    for logits, permuted_logits in zip(network(shots, queries), network(shots[:, order], queries), strict=True):
        assert torch.allclose(logits[..., order], permuted_logits, atol=1e-3)


@pytest.mark.parametrize(("links", "subcarriers"), [(3, 30), (1, 56), (4, 114), (2, 7)])
def test_pretrained_weights_generalize_to_a_new_room_with_any_csi_shape(links, subcarriers):
    room, points, shots = simulate_room(shot_count=5, link_count=links, subcarrier_count=subcarriers)
    truth = points.repeat(5, axis=0)
    events = locate_samples(build_model(shots, "dr-fsl"), room.simulate_samples(truth))
    centroid_error = np.linalg.norm(truth - truth.mean(0), axis=1).mean()
    assert compute_position_errors(events, truth).mean() < 0.3 * centroid_error
    assert {event["status"] for event in events} == {"located"}


@pytest.mark.parametrize("shots_per_label", [1, 3])
def test_radius_has_90_percent_coverage_despite_large_errors(shots_per_label):
    is_inaccurate, is_covered = [], []
    for seed in range(TEST_SEED, TEST_SEED + 4):
        room, points, shots = simulate_room(label_count=60, shot_count=shots_per_label, seed=seed, link_count=1)
        events = locate_samples(build_model(shots, "dr-fsl"), room.simulate_samples(points))
        is_inaccurate.extend(compute_position_errors(events, points) > 0.5)
        is_covered.extend(compute_position_errors(events, points) <= [event["radius"] for event in events])
    assert np.mean(is_inaccurate) > 0.2
    assert 0.85 < np.mean(is_covered) < 0.99


def test_single_shot_places_are_recognized_among_500_with_more_shots():
    room, points, shots = simulate_room(label_count=500, shot_count=3)
    unbalanced_shots = [shot for n, shot in enumerate(shots) if n % 3 == 0 or n // 3 % 10] + room.simulate_survey(
        points[:1], 200
    )
    events = locate_samples(build_model(unbalanced_shots, "dr-fsl"), room.simulate_samples(points[10::10]))
    assert np.mean([event["label"] == f"point-{10 * n:03}" for n, event in enumerate(events, 1)]) > 0.7


def test_single_shot_site_returns_that_shots_position():
    room, points, shots = simulate_room(label_count=1, shot_count=1)
    [event] = locate_samples(build_model(shots, "dr-fsl"), room.simulate_samples(points))
    assert [event[key] for key in ("status", "x", "y", "confidence")] == ["located", *points[0], 1.0]


def test_label_without_coordinates_has_no_position_and_affects_no_other():
    room, points, shots = simulate_room(label_count=3, shot_count=1)
    shots[0] = shots[0].model_copy(update={"x": None, "y": None})
    unmapped_event, *mapped_events = locate_samples(build_model(shots, "dr-fsl"), room.simulate_samples(points))
    assert [unmapped_event[key] for key in ("label", "x", "radius")] == ["point-000", None, None]
    assert compute_position_errors(mapped_events, points[1:]).max() < 0.2


def test_centroid_excludes_places_on_other_floors():
    room, points, [shot] = simulate_room(label_count=1, shot_count=1)
    duplicate_shots = [
        shot.model_copy(update={"label": floor, "floor": floor, "x": float(floor)}) for floor in ("1", "9")
    ]
    [event] = locate_samples(build_model(duplicate_shots, "dr-fsl"), room.simulate_samples(points))
    assert (event["x"], event["confidence"]) == (float(event["floor"]), 0.5)


def test_out_of_distribution_channel_is_unknown():
    room, points, shots = simulate_room()
    comb_filtered_sample = room.simulate_samples(points[:1]) + 30 * (np.arange(30) // 4 % 2)
    assert locate_samples(build_model(shots, "dr-fsl"), comb_filtered_sample)[0]["status"] == "unknown"


@pytest.fixture(scope="module")
def reference_fixes():
    """A serialized and reloaded model, 40 samples at random positions, and the original model's fix for each alone."""
    room, _, shots = simulate_room()
    model = build_model(shots, "dr-fsl")
    samples = CsiBatch.from_amplitudes(room.simulate_samples(room.random.random((40, 2)) * room.size), "db")
    fixes = np.hstack([np.array(model.matcher.locate_frames(samples.select_rows([row]), {})[:-1]) for row in range(40)])
    return Release.from_bytes(Release.from_model(model).to_bytes()).apply_to_model(None), samples, fixes


@settings(max_examples=25)
@given(st.lists(st.integers(0, 39), max_size=70))
def test_fix_is_independent_of_batching_and_serialization(reference_fixes, rows):
    model, samples, expected_fixes = reference_fixes
    fixes = np.array(model.matcher.locate_frames(samples.select_rows(rows), {})[:-1])
    assert fixes == pytest.approx(expected_fixes[:, rows], abs=2e-3)


def test_meta_training_reduces_the_error_in_held_out_rooms():
    training_rooms = [
        create_room_dataset(Survey(simulate_room(label_count=24, shot_count=4, seed=seed)[2]).get_shots_by_place())
        for seed in range(6)
    ]
    rooms = [simulate_room(label_count=24, shot_count=1, seed=seed) for seed in range(TEST_SEED, TEST_SEED + 6)]
    test_cases = [
        (Survey(shots).get_shots_by_place(), room.simulate_samples(xy := points.repeat(3, 0)), xy)
        for room, points, shots in rooms
    ]

    def compute_mean_error(episode_count):
        encoder = DrFslEncoder(meta_train_network(training_rooms, episode_count, 0, lambda _: None))
        errors = [
            compute_position_errors(
                locate_samples(SiteModel.from_survey("default", 1, encoder, survey), amplitudes), xy
            )
            for survey, amplitudes, xy in test_cases
        ]
        return np.mean(errors)

    assert compute_mean_error(160) < 0.85 * compute_mean_error(1)


def test_gain_drift_is_constant_per_link_and_sample():
    gains = add_gain_drift(np.zeros((500, 30, 3, 8), np.float32), 2.0, np.random.default_rng(0))
    assert not np.ptp(gains, axis=(1, 3)).any()
    assert np.cov(gains[:, 0, :, 0].T) == pytest.approx(4 * np.eye(3), abs=0.6)


def test_meta_training_is_determined_by_the_seed():
    training_rooms = [create_room_dataset(Survey(simulate_room(label_count=3)[2]).get_shots_by_place())]
    weights_a, weights_b, other_seed_weights = (
        meta_train_network(training_rooms, 3, seed, lambda _: None)["backbone.packets.weight"] for seed in (1, 1, 2)
    )
    assert np.allclose(weights_a, weights_b)
    assert not np.allclose(weights_a, other_seed_weights)


def test_fit_accepts_the_output_of_meta_train(tmp_path):
    weights_path, room_path = (
        tmp_path / "weights",
        write_shots(tmp_path / "scene.jsonl", simulate_room(seed=0, link_count=1)[2]),
    )
    assert "2 rooms" in invoke_command("meta-train", room_path, "--simulated", 1, "--episodes", 3, "-o", weights_path)
    room, points, shots = simulate_room()
    invoke_command(
        "fit", write_shots(tmp_path / "survey.jsonl", shots), "--pretrained", weights_path, "-o", tmp_path / "site"
    )
    np.savez(
        tmp_path / "scans.npz", amplitude=room.simulate_samples(points), unit="db", device=list("abcdefghijkl"), ts=1
    )
    invoke_command("locate", tmp_path / "site", tmp_path / "scans.npz", "-o", tmp_path / "fixes.csv")
    np.testing.assert_equal(load_model(tmp_path / "site").encoder.weights, load_encoder(weights_path).weights)
    assert compute_position_errors(read_csv(tmp_path / "fixes.csv"), points).mean() < 0.3


def test_meta_train_rejects_invalid_input_with_the_cause(tmp_path):
    weights_path, room_path = (
        tmp_path / "weights",
        write_shots(tmp_path / "scene.jsonl", simulate_room(shot_count=1)[2]),
    )
    for cause, arguments in {
        "nothing to train on": ("-o", weights_path),
        "another file": (room_path, "-o", room_path),
        r"scene\.jsonl: meta-training needs at least two": (room_path, "-o", weights_path),
    }.items():
        with pytest.raises(FewfixError, match=cause):
            invoke_command("meta-train", *arguments)
    assert not weights_path.exists()


def test_simulated_channel_varies_more_between_days_than_between_samples():
    room, points, _ = simulate_room(shot_count=0)
    first_sample, second_sample, next_day_sample = (
        CsiBatch.from_amplitudes(room.simulate_samples(points, day), "db").amplitude for day in (0, 0, 1)
    )
    assert np.abs(next_day_sample - first_sample).mean() > 1.3 * np.abs(second_sample - first_sample).mean()
