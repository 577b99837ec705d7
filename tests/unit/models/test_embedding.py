"""The meta-learned embedding: inference against training, invariance, its gain on unseen sites, and its command."""

from itertools import islice

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.encoders.auto import DefaultRssiEncoder
from fewfix.models.encoders.auto.embedding.network import WEIGHTS_PATH, EmbeddingNetwork
from fewfix.models.encoders.auto.meta_training import episodes
from fewfix.models.encoders.auto.meta_training.training import TrainableNetwork
from fewfix.models.encoders.auto.site_settings import SiteSettings
from fewfix.models.filtering.kalman import filter_frames
from fewfix.schemas.frames import Frame
from fewfix.surveys.simulation.random_sites import generate_random_sites
from tests.support.in_process import invoke_command
from tests.support.simulation import SimulatedSite, build_model, compute_fixes, get_fix_coordinates, to_frame_batch

UNSEEN_SEED = 1  # the shipped weights were trained with seed 0
SIMULATION = SimulatedSite(device_count=12, anchor_count=20)
FRAMES, _ = SIMULATION.simulate_walk(1)


def estimate_positions(prototypes, frames, map_weight, embedding_weight):
    matcher = DefaultRssiEncoder({}).create_matcher(prototypes)
    return matcher.estimate_positions(filter_frames(frames, {}), {}, SiteSettings(map_weight, embedding_weight))


def test_compiled_inference_equals_the_trained_network(monkeypatch):
    """With a very high weight, the fix is the grid point with the highest logit."""
    monkeypatch.setattr(episodes, "_FEATURE_JITTER", 0)
    monkeypatch.setattr(episodes, "_UNTRAINED_FRACTION", 1)
    prototypes, frames = build_model(SIMULATION.shots).prototypes, to_frame_batch(FRAMES)
    site = episodes.LabeledSite(prototypes, frames, np.zeros((len(frames), 2)), np.full(len(frames), "0"))
    inputs = episodes.compute_site_inputs(site, np.random.default_rng(0))
    logits = TrainableNetwork(safetensors.numpy.load_file(WEIGHTS_PATH)).compute_logits(inputs, np.arange(len(frames)))
    estimates = estimate_positions(prototypes, frames, map_weight=0.0, embedding_weight=1e5)
    np.testing.assert_allclose(
        np.column_stack([estimates["x"], estimates["y"]]), inputs.points[logits.argmax(1), :2], atol=0.01
    )


@settings(max_examples=5)
@given(st.permutations(SIMULATION.building.anchors))
def test_fixes_do_not_depend_on_the_names_or_the_order_of_the_anchors(new_names):
    name_by_anchor = dict(zip(SIMULATION.building.anchors, new_names, strict=True))
    shots, frames = (
        [
            item.model_copy(update={"rssi": {name_by_anchor[name]: level for name, level in item.rssi.items()}})
            for item in items
        ]
        for items in (SIMULATION.shots, FRAMES)
    )
    np.testing.assert_allclose(
        get_fix_coordinates(compute_fixes(build_model(shots), frames)),
        get_fix_coordinates(compute_fixes(build_model(SIMULATION.shots), FRAMES)),
        atol=0.01,
    )


def test_frame_with_a_thousand_anchors_is_located():
    shots = [
        shot.model_copy(update={"rssi": {f"{name}-{n}": level for name, level in shot.rssi.items() for n in range(50)}})
        for shot in SIMULATION.shots[::3]
    ]
    [fix] = compute_fixes(build_model(shots), [Frame(device="d", rssi=shots[7].rssi)])
    assert (fix["x"], fix["y"]) == pytest.approx((shots[7].x, shots[7].y), abs=1.5)


def test_embedding_reduces_the_error_on_unseen_sites():
    ratios = []
    for site in islice(generate_random_sites(UNSEEN_SEED), 24):
        map_error, combined_error = (
            np.nanmean(np.hypot(estimates["x"] - site.xy[:, 0], estimates["y"] - site.xy[:, 1]))
            for weights in ((1.0, 0.0), SiteSettings()[:2])
            for estimates in [estimate_positions(site.prototypes, site.frames, *weights)]
        )
        ratios.append(combined_error / map_error)
    assert np.exp(np.log(ratios).mean()) < 0.97


def test_meta_training_is_reproducible_and_writes_loadable_weights(tmp_path):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        invoke_command("meta-train-rssi", "--episodes", 2, "--seed", seed, "-o", tmp_path / name)
    first, repeated, other = (
        EmbeddingNetwork.from_arrays(safetensors.numpy.load_file(tmp_path / name)) for name in "abc"
    )
    np.testing.assert_equal(first, repeated)
    assert not np.allclose(first.cell[0], other.cell[0])
