"""Simulated sites, and training and inference without a broker."""

import csv

import numpy as np

from fewfix.models.calibration.survey import Survey
from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.encoders.registry import create_untrained_encoder, get_encoder_class
from fewfix.models.inference.offline_pipeline import locate_rssi_frames
from fewfix.models.inference.releases import Release
from fewfix.models.inference.site_model import SiteModel
from fewfix.models.teaching.changes import LogPosition
from fewfix.models.teaching.release_builder import ReleaseBuilder
from fewfix.models.teaching.shot_log import ShotLog
from fewfix.schemas.configuration import Anchor
from fewfix.schemas.serialization.chunks import split_into_chunks
from fewfix.schemas.sources import RSSI
from fewfix.surveys.simulation.building import Building
from fewfix.surveys.simulation.devices import DeviceSimulator

START_TIME = 4_000_000_000.0
"""A time in the future, so that frames are never classified as delayed."""


class SimulatedSite:
    """A building, its survey, and moving devices."""

    def __init__(self, site="default", device_count=8, shot_count=3, **building):
        self.building = Building(**{"rooms_per_side": 3, "floor_count": 1, "anchor_count": 10} | building)
        self.shots = [
            shot for area in self.building.areas for shot in self.building.simulate_survey(area, shot_count, site=site)
        ]
        paths = {f"walker-{number}": self.building.simulate_walk(self.building.rooms) for number in range(device_count)}
        self.devices = DeviceSimulator(self.building, paths, START_TIME, site)

    def simulate_walk(self, seconds):
        """Return the frames of the next `seconds`, and their true positions."""
        frames, truth = zip(*(self.devices.advance_one_second() for _ in range(seconds)), strict=True)
        return [frame for second in frames for frame in second], np.concatenate(truth)


def list_anchor_positions(building):
    return [
        Anchor(anchor=name, x=x, y=y, floor=f"{floor:.0f}")
        for name, (x, y, floor) in zip(building.anchors, building.anchor_positions.tolist(), strict=True)
    ]


def to_frame_batch(frames):
    return FrameBatch.from_messages(frames, [str(number) for number in range(len(frames))], [0.0] * len(frames))


def build_model(shots, trained=None):
    """Build a model with the encoder named `trained`, or by default with the untrained encoder."""
    if trained:
        return SiteModel.train_on_shots(shots[0].site, get_encoder_class(trained), shots)
    return SiteModel.from_survey(shots[0].site, 1, create_untrained_encoder(), Survey(shots).get_shots_by_place())


def compute_fixes(model, frames):
    return list(locate_rssi_frames(model, to_frame_batch(frames)))


def get_fix_coordinates(events):
    """Return the [n, 2] positions of `events`, which may also be rows of a CSV of fixes."""
    return np.array(
        [[None if dict(event)[axis] == "" else dict(event)[axis] for axis in "xy"] for event in events], float
    )


def compute_position_errors(events, truth):
    return np.linalg.norm(get_fix_coordinates(events) - truth[:, :2], axis=1)


def write_table(path, messages, fields):
    anchors = sorted({anchor for message in messages for anchor in message.rssi})
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*fields, *anchors])
        writer.writerows([*(getattr(m, field) for field in fields), *map(m.rssi.get, anchors)] for m in messages)
    return path


def write_survey(path, shots):
    return write_table(path, shots, ("label", "x", "y", "floor", "zone"))


def write_scans(path, frames):
    return write_table(path, frames, ("device", "ts"))


class InMemoryTrainer:
    """The trainer and one worker's model, without a broker."""

    def __init__(self):
        self.shot_log, self.position, self.model, self._release_builder = ShotLog(), 0, None, None

    @property
    def site_state(self):
        return self.shot_log.site_states["default"]

    def apply_record(self, *messages):
        """Apply `messages` as one record. Return whether the resulting release is a snapshot."""
        self.position += 1
        positions = (LogPosition(self.position, index, START_TIME + self.position) for index in range(len(messages)))
        self.results = [
            self.shot_log.apply_item(m.model_dump(), position) for m, position in zip(messages, positions, strict=True)
        ]
        if "default" not in self.shot_log.site_states:
            return False
        if self.site_state.versions.get(RSSI, 0) <= (self.model.version if self.model else 0):
            return False
        self._release_builder = self._release_builder or ReleaseBuilder(self.site_state)
        self.release_bytes, is_snapshot = self._release_builder.build_release()
        release = Release.from_bytes(self.release_bytes)
        self.model = release.apply_to_model(release.apply_to_model(self.model))  # delivered twice
        return is_snapshot

    def create_promotion_chunks(self):
        """Train an encoder on the current shots, and return the chunks of its promotion."""
        encoder = build_model(list(self.site_state), "auto").encoder
        return split_into_chunks("promotion", "default", Release("default", 0, {}, encoder).to_bytes(), self.position)

    def locate_frames(self, frames):
        return compute_unversioned_fixes(self.model, frames)


def compute_unversioned_fixes(model, frames):
    return [event | {"model": None} for event in compute_fixes(model, frames)]


def assign_batch(batch, shots):
    return [shot.model_copy(update={"batch": batch}) for shot in shots]
