"""The accuracy of `auto` on real RSSI surveys, relative to the best classical baseline for each.

Usage: python -m benchmarks.accuracy TASK... docs/accuracy.md describes a task's directory.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from fewfix.models.encoders.registry import get_encoder_class
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import Shot

from .tasks import read_task

SHOT_COUNTS = (10, 3, 1)


def select_first_shots(shots: list[Shot], shot_count: int) -> list[Shot]:
    """Return the first `shot_count` of `shots` of each label."""
    count_by_label = Counter[str]()
    return [shot for shot in shots if count_by_label.update([shot.label]) or count_by_label[shot.label] <= shot_count]


def main() -> None:
    ratios_by_count: dict[int, list[float]] = {shot_count: [] for shot_count in SHOT_COUNTS}
    print("task, shots: mean m, p90 m, ratio to the best classical, right floor, in radius, mean radius m, unknown")
    for directory in map(Path, sys.argv[1:]):
        task, baselines = read_task(directory), json.loads((directory / "baselines.json").read_text())
        for shot_count in SHOT_COUNTS:
            shots = select_first_shots(task.shots, shot_count)
            events = task.locate_frames(SiteModel.train_on_shots("default", get_encoder_class("auto"), shots))
            errors, radii = task.compute_errors(events), np.array([event["radius"] or 0 for event in events])
            ratios_by_count[shot_count].append(errors.mean() / baselines[str(shot_count)]["tuned"])
            metrics = (
                *(errors.mean(), np.percentile(errors, 90), ratios_by_count[shot_count][-1]),
                np.mean([event["floor"] == floor for event, floor in zip(events, task.floors, strict=True)]),
                *(np.mean(errors <= radii), radii.mean(), np.mean([event["status"] != "located" for event in events])),
            )
            print(f"{task.name:16}{shot_count:3}", *(f"{metric:6.2f}" for metric in metrics), flush=True)
    for shot_count, ratios in ratios_by_count.items():
        print(f"{shot_count} shots: {geometric_mean(ratios):.3f} of the best classical")


if __name__ == "__main__":
    main()
