"""The second paper's cross-room experiment: meta-train in one room and locate in the other, in both directions.

Usage: python -m benchmarks.paper_csi TASK TASK. Each TASK is the directory of one room:
- survey.npz: 10 shots per point;
- scans.npz: other samples at those points, each with its own `device`;
- truth.csv.gz: the `device`, `x` and `y` of each scan;
- scene.npz: all samples of the room as a survey, used only to meta-train for the other room.
"""

import argparse
import csv
import gzip
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fewfix.cli.commands.meta_train import DEFAULT_EPISODE_COUNT
from fewfix.models.calibration.survey import Survey
from fewfix.models.encoders.dr_fsl.encoder import DrFslEncoder
from fewfix.models.encoders.dr_fsl.meta_training import (
    MAX_EPISODE_LABELS,
    RoomDataset,
    create_room_dataset,
    meta_train_network,
)
from fewfix.models.encoders.registry import create_untrained_encoder
from fewfix.schemas.frames import Shot
from fewfix.surveys.datasets.readers import read_scans, read_survey
from fewfix.surveys.simulation.csi_room import Room

from .paper_csi_baselines import (
    Amplitudes,
    GnnEncoder,
    Method,
    create_encoder_method,
    locate_by_class_mean,
    locate_by_cnn,
    stack_amplitudes,
)

SHOT_COUNTS = (1, 5, 10)
RUN_COUNT = 3
"""Each run has its own seed for meta-training and for the sampling of labels and shots."""
CDF_METERS = (0.1, 0.25, 0.5, 1, 2, 4)
TEST_ROOM_SEEDS = range(1000, 1010)
"""The seeds of the simulated test rooms. The pretrained weights were trained on the seeds below 100."""
TEST_CONDITIONS = {"same day": (0, 0.0), "next day": (1, 0.0), "10 cm aside": (0, 0.1)}
"""The day of the scans in a simulated room, and their offset in meters from the surveyed points."""


class Task(NamedTuple):
    """A survey, and scans that were taken at or near its points."""

    shots: list[Shot]
    scans: Amplitudes
    xy: NDArray[np.float64]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        frames = read_scans(directory / "scans.npz")
        with gzip.open(directory / "truth.csv.gz", "rt", newline="") as file:
            truth = {row["device"]: (row["x"], row["y"]) for row in csv.DictReader(file)}
        xy = np.array([truth[frame.device] for frame in frames], float)
        return cls(read_survey(directory / "survey.npz"), stack_amplitudes(frames), xy)

    @classmethod
    def from_simulation(cls, seed: int, day: int, offset_meters: float) -> Self:
        room = Room(seed=seed)
        points = room.create_grid(MAX_EPISODE_LABELS)
        shots, xy = room.simulate_survey(points, max(SHOT_COUNTS)), points.repeat(10, axis=0)
        angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, len(xy))
        xy += offset_meters * np.column_stack([np.cos(angles), np.sin(angles)])
        return cls(shots, room.simulate_samples(xy, day), xy)

    @property
    def labels(self) -> NDArray[np.str_]:
        """The label of the surveyed point that is nearest to each scan."""
        points = np.array([(shot.x, shot.y) for shot in self.shots])
        nearest_rows = np.linalg.norm(self.xy[:, None] - points, axis=2).argmin(1)
        return np.array([shot.label for shot in self.shots])[nearest_rows]

    def sample_episode(self, shot_count: int, seed: int) -> Self:
        """Return a task with up to 24 random labels, `shot_count` shots of each, and all their scans."""
        rng, shots_by_label = np.random.default_rng(seed), defaultdict(list)
        for row in rng.permutation(len(self.shots)):
            shots_by_label[self.shots[row].label].append(self.shots[row])
        episode_labels = list(shots_by_label)[:MAX_EPISODE_LABELS]
        is_query = np.isin(self.labels, episode_labels)
        support = [shot for label in episode_labels for shot in shots_by_label[label][:shot_count]]
        return type(self)(support, self.scans[is_query], self.xy[is_query])

    def evaluate_method(self, method: Method) -> NDArray[np.float64]:
        """Return [3, scans]: whether the label is correct, the error in meters, and the radius."""
        predictions = method(self.shots, self.scans)
        errors = np.linalg.norm(predictions.xy - self.xy, axis=1)
        return np.stack(np.broadcast_arrays(predictions.labels == self.labels, errors, predictions.radius))


def meta_train_methods(training_room: RoomDataset, episode_count: int, seed: int) -> dict[str, Method]:
    return {
        name: create_encoder_method(
            encoder_class(
                meta_train_network([training_room], episode_count, seed, lambda _: None, encoder_class.network_class)
            )
        )
        for name, encoder_class in {"DR-FSL": DrFslEncoder, "GNN": GnnEncoder}.items()
    }


def create_untrained_methods() -> dict[str, Method]:
    return {
        "class mean": locate_by_class_mean,
        "class mean, raw": partial(locate_by_class_mean, is_preprocessed=False),
        "DR-FSL, shipped weights": create_encoder_method(DrFslEncoder.train_on_survey({}, lambda _: None)),
        "`auto`": create_encoder_method(create_untrained_encoder("csi")),
    }


def print_row(*cells: object, is_header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|" + is_header * ("\n|" + " --- |" * len(cells)), flush=True)


def run_cross_room_experiment(source: Path, target: Path, episode_count: int) -> None:
    training_room = create_room_dataset(Survey(read_survey(source / "scene.npz")).get_shots_by_place())
    task = Task.from_directory(target)
    runs, cnn_methods = (
        defaultdict(list),
        {"CNN": locate_by_cnn, "CNN, with drift": partial(locate_by_cnn, has_drift=True)},
    )
    for seed in range(RUN_COUNT):
        for name, method in (
            meta_train_methods(training_room, episode_count, seed) | cnn_methods | create_untrained_methods()
        ).items():
            for shot_count in SHOT_COUNTS:
                runs[shot_count, name].append(task.sample_episode(shot_count, seed).evaluate_method(method))
    print(f"\n{target.name}, meta-trained on {source.name}. Errors are metres; ≤ is the % of fixes within that.\n")
    cdf = (f"≤ {meters}" for meters in CDF_METERS)
    print_row("shots", "method", "accuracy %", "mean error", "by run", "deviation", *cdf, is_header=True)
    for (shot_count, name), outcomes in sorted(runs.items(), key=lambda item: item[0][0]):
        is_correct, errors, _ = np.hstack(outcomes)
        by_run = " ".join(f"{run[1].mean():.3f}" for run in outcomes)
        cdf = (f"{100 * (errors <= meters + 1e-6).mean():.1f}" for meters in CDF_METERS)
        print_row(
            shot_count,
            name,
            f"{100 * is_correct.mean():.1f}",
            f"{errors.mean():.3f}",
            by_run,
            f"{errors.std():.3f}",
            *cdf,
        )


def run_simulated_experiment() -> None:
    print(f"\n{len(TEST_ROOM_SEEDS)} simulated rooms at {max(SHOT_COUNTS)} shots\n")
    print_row("scans", "method", "accuracy %", "mean error", "% within the radius", is_header=True)
    for condition, (day, offset_meters) in TEST_CONDITIONS.items():
        tasks = [Task.from_simulation(seed, day, offset_meters) for seed in TEST_ROOM_SEEDS]
        for name, method in create_untrained_methods().items():
            is_correct, errors, radius = np.hstack([task.evaluate_method(method) for task in tasks])
            coverage_text = "" if np.isnan(radius).all() else f"{100 * (errors <= radius).mean():.1f}"
            print_row(condition, name, f"{100 * is_correct.mean():.1f}", f"{errors.mean():.3f}", coverage_text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs=2, type=Path, metavar="TASK")
    parser.add_argument("--episodes", type=int, default=DEFAULT_EPISODE_COUNT)
    arguments = parser.parse_args()
    first_directory, second_directory = arguments.tasks
    if first_directory.resolve() == second_directory.resolve():
        parser.error("the two TASK directories must differ: a room's scene.npz contains that room's test scans")
    torch.set_num_threads(1)
    run_cross_room_experiment(second_directory, first_directory, arguments.episodes)
    run_cross_room_experiment(first_directory, second_directory, arguments.episodes)
    run_simulated_experiment()


if __name__ == "__main__":
    main()
