"""An accuracy task: a survey, independently recorded test scans, and their ground truth."""

import csv
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.filtering.kalman import DEFAULT_WINDOW_SCANS
from fewfix.models.inference.offline_pipeline import EventRow, locate_rssi_frames
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import Frame, Shot
from fewfix.surveys.datasets.readers import read_scans, read_survey


class Task(NamedTuple):
    name: str
    shots: list[Shot]
    frames: list[Frame]
    xy: NDArray[np.float64]
    floors: list[str]

    def locate_frames(self, model: SiteModel, window: int = DEFAULT_WINDOW_SCANS) -> list[EventRow]:
        frame_count = len(self.frames)
        return list(
            locate_rssi_frames(
                model, FrameBatch.from_messages(self.frames, [""] * frame_count, [0.0] * frame_count), window
            )
        )

    def compute_errors(self, events: list[EventRow]) -> NDArray[np.float64]:
        """Return the errors in meters. An event without a position counts as the centroid of the survey."""
        centroid = np.array([(shot.x, shot.y) for shot in self.shots], float).mean(0)
        fixes = np.array([centroid if event["x"] is None else (event["x"], event["y"]) for event in events])
        return np.linalg.norm(fixes - self.xy, axis=1)


def read_task(directory: Path) -> Task:
    frames = read_scans(directory / "scans.csv.gz")
    with gzip.open(directory / "truth.csv.gz", "rt", newline="") as file:
        truth = {(row["device"], round(float(row["ts"]), 2)): row for row in csv.DictReader(file)}
    rows = [truth[frame.device, round(frame.ts or 0, 2)] for frame in frames]
    xy = np.array([(row["x"], row["y"]) for row in rows], float)
    return Task(directory.name, read_survey(directory / "survey.csv.gz"), frames, xy, [row["floor"] for row in rows])
