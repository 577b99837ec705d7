"""Novelty detection: the fraction of scans that are `unknown` on a floor or in a wing that is held out of the survey.

Usage: python -m benchmarks.unknown TASK... docs/accuracy.md describes a task's directory.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewfix.models.encoders.registry import get_encoder_class
from fewfix.models.inference.site_model import SiteModel

from .tasks import Task, read_task

WING_FRACTION = 0.35
"""The fraction of a survey's shots that form its wing, at the far end of its longer side."""
MARGIN_METERS = 10.0
"""Scans that are up to this far beyond the surveyed part count for neither side."""


def generate_splits(task: Task) -> Iterator[tuple[str, NDArray, NDArray, NDArray]]:
    """Yield for each split a name and three masks: training shots, scans in the surveyed part, scans outside it."""
    shot_floors, scan_floors = np.array([shot.floor for shot in task.shots]), np.array(task.floors)
    if len(floor_names := np.unique(shot_floors)) > 1:
        test_floor = floor_names[len(floor_names) // 2]
        yield f"floor {test_floor}", shot_floors != test_floor, scan_floors != test_floor, scan_floors == test_floor
    xy = np.array([(shot.x, shot.y) for shot in task.shots])
    if (extent := np.ptp(xy, axis=0)).max() > 5 * MARGIN_METERS:
        shot_positions, scan_positions = xy[:, extent.argmax()], task.xy[:, extent.argmax()]
        boundary = np.quantile(shot_positions, 1 - WING_FRACTION)
        yield "a wing", shot_positions < boundary, scan_positions < boundary, scan_positions > boundary + MARGIN_METERS


def main() -> None:
    print("| survey | left out | unknown there | false alarms |\n| --- | --- | --- | --- |")
    for task in map(read_task, map(Path, sys.argv[1:])):
        for name, shot_mask, is_inside, is_outside in generate_splits(task):
            shots = [shot for shot, is_selected in zip(task.shots, shot_mask, strict=True) if is_selected]
            events = task.locate_frames(SiteModel.train_on_shots("default", get_encoder_class("auto"), shots))
            is_unknown = np.array([event["status"] == "unknown" for event in events])
            print(
                f"| {task.name} | {name} | {is_unknown[is_outside].mean():.0%} | {is_unknown[is_inside].mean():.1%} |"
            )


if __name__ == "__main__":
    main()
