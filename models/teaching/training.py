"""The training of a live site's next encoder."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from ...schemas.configuration import Anchor
from ...schemas.control_messages import TrafficSample
from ...schemas.frames import Shot
from ..calibration.survey import Survey
from ..core.frame_batch import FrameBatch, compute_offsets
from ..encoders.auto import DefaultRssiEncoder
from ..encoders.registry import create_untrained_encoder
from ..inference.anchor_places import add_anchor_places
from ..inference.releases import Release, decode_encoder


class TrainingInput(BaseModel):
    shots: list[Shot]
    anchors: list[Anchor] = []
    """Those with a position."""
    samples: list[TrafficSample] = []


def train_next_release(inputs: TrainingInput, active_release: bytes | None) -> bytes | None:
    """Return the release of the encoder that `fewfix fit` would train, or None if it equals `active_release`.

    An encoder other than `auto` was selected by the user, and is never replaced.
    """
    active_encoder = decode_encoder(active_release, "rssi") if active_release else create_untrained_encoder()
    if not isinstance(active_encoder, DefaultRssiEncoder):
        return None
    survey, samples = Survey(inputs.shots), inputs.samples
    if survey.list_anchor_changes():  # earlier frames may describe the anchors as they were
        last_shot_time = max(shot.ts or 0 for shot in survey)
        samples = [sample for sample in samples if sample.ts > last_shot_time]
    places = add_anchor_places(survey.get_calibration().shots_by_place, inputs.anchors)
    encoder = DefaultRssiEncoder.train_on_survey(places, lambda _: None, _create_frames(samples))
    active_bytes, trained_bytes = (
        Release(inputs.shots[0].site, 0, {}, entry).to_bytes() for entry in (active_encoder, encoder)
    )
    return None if trained_bytes == active_bytes else trained_bytes


def _create_frames(samples: Sequence[TrafficSample]) -> FrameBatch:
    """Return `samples` as the frames of distinct devices, since each is from another visit."""
    readings = [dict(zip(sample.anchors, sample.levels, strict=False)) for sample in samples]
    frames = FrameBatch.from_readings(
        compute_offsets(np.array(list(map(len, readings)), np.int64)),
        np.array([anchor for reading in readings for anchor in reading], np.int64),
        np.array([level for reading in readings for level in reading.values()]),
    )
    return replace(frames, device=list(map(str, range(len(frames)))))
