import numpy as np
import pytest
import torch
from torch import nn

from fewfix.models.encoders.tcn import episodic_training
from fewfix.models.encoders.tcn.encoder import Tcn
from fewfix.models.encoders.tcn.gaussian_prototypes import compute_gaussian_prototype, compute_prototype_distances
from fewfix.models.inference.releases import Release
from fewfix.schemas.frames import Frame
from tests.support.simulation import SimulatedSite, build_model, compute_fixes, compute_position_errors


def test_prototype_matches_hand_calculation():
    p, precision_sum = compute_gaussian_prototype(torch.tensor([[0.0, 0.0], [4.0, 8.0]]), torch.tensor([1.0, 3.0]))
    assert (p.tolist(), precision_sum.item()) == ([3.0, 6.0], 4.0)


def test_prototype_distances_match_hand_calculation():
    # To (3, 4) with S = 4: sqrt(4·25) = 10. To (0, 2) with S = 9: sqrt(9·4) = 6.
    distances = compute_prototype_distances(
        torch.zeros(1, 2), torch.tensor([[3.0, 4.0], [0.0, 2.0]]), torch.tensor([4.0, 9.0])
    )
    assert distances.tolist() == [[10.0, 6.0]]


def test_architecture_matches_the_paper():
    layers = list(Tcn().modules())
    convolutions = [layer for layer in layers if isinstance(layer, nn.Conv1d) and layer.kernel_size == (5,)]
    assert [layer.out_channels for layer in convolutions] == [32, 32, 32, 32, 64, 64, 64, 64, 65, 65]
    assert [layer.dilation[0] for layer in convolutions] == [1, 1, 2, 2, 4, 4, 8, 8, 16, 16]
    assert [layer.p for layer in layers if isinstance(layer, nn.Dropout)] == [0.2] * 4 + [0.5] * 6
    assert all(nn.utils.parametrize.is_parametrized(layer, "weight") for layer in convolutions)
    x, s = Tcn()(torch.randn(3, 8))
    assert (x.shape, s.shape) == ((3, 64), (3,))
    assert (s > 1).all()


def test_convolutions_are_causal():
    blocks, levels = Tcn().eval().blocks, torch.randn(1, 1, 12)
    perturbed_levels = levels.clone()
    perturbed_levels[..., 6] += 5
    is_different = (blocks(levels) != blocks(perturbed_levels)).any(1)[0]
    assert is_different.tolist() == [False] * 6 + [True] * 6


@pytest.fixture(scope="module")
def simulation():
    return SimulatedSite(shot_count=10, rooms_per_side=2, anchor_count=8)


@pytest.fixture(scope="module")
def model(simulation):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episodic_training, "EPISODE_COUNT", 150)
        return build_model(simulation.shots, "tcn")


def test_error_is_well_below_the_centroid_baseline(simulation, model):
    frames, truth = simulation.simulate_walk(60)
    centroid_error = np.linalg.norm(truth[:, :2] - truth[:, :2].mean(0), axis=1).mean()
    assert compute_position_errors(compute_fixes(model, frames), truth).mean() < 0.65 * centroid_error


def test_serialized_model_gives_the_same_fixes(simulation, model):
    frames, _ = simulation.simulate_walk(5)
    reloaded_model = Release.from_bytes(Release.from_model(model).to_bytes()).apply_to_model(None)
    assert compute_fixes(reloaded_model, frames) == compute_fixes(model, frames)


def test_frame_with_only_unsurveyed_anchors_is_unknown(model):
    [event] = compute_fixes(model, [Frame(device="d", ts=1, rssi={"stranger": -50})])
    assert (event["status"], event["x"], event["label"]) == ("unknown", None, None)
