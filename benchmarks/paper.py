"""The first paper's model comparison, on a simulated site like the paper's and on real tasks.

Usage: python -m benchmarks.paper [TASK...]. docs/accuracy.md describes a task's directory.
"""

import sys
from pathlib import Path

import numpy as np

from fewfix.models.core.protocols import Encoder
from fewfix.models.encoders.registry import get_encoder_class
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import Frame, Shot
from fewfix.surveys.simulation.building import Building

from . import paper_networks
from .tasks import Task, read_task

SHOT_COUNTS = (10, 25, 50, 100)
AREA_SQUARE_METERS, ANCHOR_COUNT, POINT_COUNT = 164.0, 8, 111
SCAN_COUNT = 30
"""The test scans at each point, one per second."""
JITTER_METERS = 0.2
"""The standard deviation of a handheld phone's position around its point, from scan to scan."""

ENCODER_CLASSES: dict[str, type[Encoder]] = {
    "TCN, weighted prototypes (`tcn`)": get_encoder_class("tcn"),
    "TCN, mean prototypes": paper_networks.MeanPrototypeEncoder,
    "CNN encoder": paper_networks.CnnEncoder,
    "LSTM encoder": paper_networks.LstmEncoder,
    "DNN classifier": paper_networks.DnnClassifier,
    "CNN classifier": paper_networks.CnnClassifier,
    "`auto`": get_encoder_class("auto"),
}


def simulate_task(shot_count: int) -> Task:
    """Return a task with `shot_count` shots per point. Devices are tested at the surveyed points, as in the paper."""
    building = Building(
        rooms_per_side=2, floor_count=1, anchor_count=ANCHOR_COUNT, room_width=AREA_SQUARE_METERS / 12.5 / 2
    )
    grid = np.concatenate([area.create_grid(1.15) for area in building.areas])
    points = grid[np.linspace(0, len(grid) - 1, POINT_COUNT).round().astype(int)]

    def simulate_scans(point: np.ndarray, count: int) -> list[dict[str, float | None]]:
        return building.simulate_scans(point + building.random.normal(0, JITTER_METERS, (count, 3)) * [1, 1, 0])

    frames = [
        Frame(device=str(index), ts=second, rssi=rssi)
        for index, point in enumerate(points)
        for second, rssi in enumerate(simulate_scans(point, SCAN_COUNT), 1)
    ]
    survey = [
        Shot(label=str(index), x=point[0], y=point[1], rssi=rssi)
        for index, point in enumerate(points)
        for rssi in simulate_scans(point, max(SHOT_COUNTS))[:shot_count]
    ]
    return Task(f"{shot_count} shots", survey, frames, points[:, :2].repeat(SCAN_COUNT, axis=0), ["0"] * len(frames))


def main() -> None:
    tasks = [*map(simulate_task, SHOT_COUNTS), *(read_task(Path(directory)) for directory in sys.argv[1:])]
    print("Mean error in metres, with the Kalman filter / without it")
    print("| model |", " | ".join(task.name for task in tasks), "|\n|" + " --- |" * (len(tasks) + 1))
    for name, encoder_class in ENCODER_CLASSES.items():
        cells = []
        for task in tasks:
            model = SiteModel.train_on_shots("default", encoder_class, task.shots)
            cells.append(
                " / ".join(f"{task.compute_errors(task.locate_frames(model, window)).mean():.2f}" for window in (10, 1))
            )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
