"""The second paper's baselines for DR-FSL, and a nearest-class-mean one. Sizes that the paper omits are chosen here."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import nn

from fewfix.models.calibration.survey import Survey
from fewfix.models.core.csi_batch import CsiBatch
from fewfix.models.core.csi_preprocessing import to_decibels
from fewfix.models.core.protocols import Encoder
from fewfix.models.encoders.dr_fsl.backbone import Backbone
from fewfix.models.encoders.dr_fsl.encoder import DrFslEncoder, compute_top_centroid
from fewfix.models.encoders.dr_fsl.graphs import DrFslNetwork, Generation, Graphs
from fewfix.models.encoders.dr_fsl.meta_training import MAX_DRIFT_DB, add_gain_drift
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import DEFAULT_SITE, Frame, Shot

CNN_STEP_COUNT, CNN_BATCH_SIZE = 500, 64

Amplitudes = NDArray[np.float32]
"""Raw dB [samples, packets, links, subcarriers]"""


class Predictions(NamedTuple):
    labels: NDArray[np.str_]
    xy: NDArray[np.float64]
    radius: NDArray[np.float64] | float = np.nan


Method = Callable[[list[Shot], Amplitudes], Predictions]
"""Locates scans, given a room's shots."""


class _FingerprintOnlyGeneration(Generation):
    def update_distribution(self, graphs: Graphs) -> Graphs:
        return graphs._replace(distribution=graphs.fingerprint)


class Gnn(DrFslNetwork):
    """The ablation without a distribution graph: the fingerprint edges update the nodes and determine the loss."""

    generation_class = _FingerprintOnlyGeneration


class GnnEncoder(DrFslEncoder):
    network_class = Gnn


def create_encoder_method(encoder: Encoder) -> Method:
    def locate_scans(shots: list[Shot], scans: Amplitudes) -> Predictions:
        model = SiteModel.from_survey(DEFAULT_SITE, 1, encoder, Survey(shots).get_shots_by_place())
        fixes = model.matcher.locate_frames(CsiBatch.from_amplitudes(scans, "db"), {})
        labels = np.array([place.label for place in model.places])
        return Predictions(labels[fixes.place_index], np.column_stack([fixes.x, fixes.y]), fixes.radius)

    return locate_scans


def locate_by_cnn(shots: list[Shot], scans: Amplitudes, has_drift: bool = False) -> Predictions:
    """Train DR-FSL's backbone and a softmax layer on `shots` alone, and locate `scans` at the top-3 centroid.

    With `has_drift`, the shots are augmented with gain drift as in meta-training.
    """
    labels, xy, label_indices = _index_labels(shots)
    inputs, targets = torch.tensor(_preprocess_amplitudes(stack_amplitudes(shots))), torch.tensor(label_indices)
    torch.manual_seed(0)
    backbone, rng = Backbone(), np.random.default_rng(0)
    network = nn.Sequential(backbone, nn.Flatten(), nn.Linear(backbone(inputs[:1]).numel(), len(labels)))
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in range(CNN_STEP_COUNT):
        rows = torch.randperm(len(inputs))[:CNN_BATCH_SIZE]
        batch = add_gain_drift(inputs[rows].numpy(), rng.uniform(0, MAX_DRIFT_DB) if has_drift else 0, rng)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(torch.from_numpy(batch)), targets[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        probabilities, ranking = network(torch.tensor(_preprocess_amplitudes(scans))).softmax(1).sort(descending=True)
    return Predictions(labels[ranking[:, 0].numpy()], compute_top_centroid(xy[ranking.numpy()], probabilities.numpy()))


def locate_by_class_mean(shots: list[Shot], scans: Amplitudes, is_preprocessed: bool = True) -> Predictions:
    """Assign each of `scans` to the label whose mean dB, over packets and shots, is nearest."""
    labels, xy, label_indices = _index_labels(shots)
    support, queries = (
        (_preprocess_amplitudes(values) if is_preprocessed else values).mean(1).reshape(len(values), -1)
        for values in (stack_amplitudes(shots), scans)
    )
    nearest_indices = cdist(queries, [support[label_indices == label].mean(0) for label in range(len(labels))]).argmin(
        1
    )
    return Predictions(labels[nearest_indices], xy[nearest_indices])


def stack_amplitudes(messages: Iterable[Shot | Frame]) -> Amplitudes:
    return np.stack([to_decibels(message.csi.array, message.csi.unit) for message in messages if message.csi])


def _preprocess_amplitudes(raw_amplitudes: Amplitudes) -> Amplitudes:
    return CsiBatch.from_amplitudes(raw_amplitudes, "db").amplitude


def _index_labels(shots: list[Shot]) -> tuple[NDArray[np.str_], NDArray[np.float64], NDArray[np.int64]]:
    """Return the labels, their coordinates, and each shot's label index."""
    labels, first_rows, label_indices = np.unique(
        [shot.label for shot in shots], return_index=True, return_inverse=True
    )
    return labels, np.array([(shot.x, shot.y) for shot in shots])[first_rows], label_indices
