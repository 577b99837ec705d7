"""Recording of a device's frames as shots."""

import asyncio
from types import SimpleNamespace

import pytest

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.schemas.control_messages import Recording
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.streams.agents.shot_recorder import ShotRecorder
from tests.support.simulation import START_TIME
from tests.unit.streams.memory_topics import TOPICS, MemoryTopics


def record_frames(append_times_and_levels):
    """Return the levels of the shots from one batch of frames, under a recording from 100 to 110 s."""
    topics = MemoryTopics()
    recording = Recording(site="default", device="tag", label="desk", batch="b", start=100, end=110)
    control_state = SimpleNamespace(
        recordings_by_device={("default", "tag"): [recording]}, anchor_names={compute_anchor_id("a"): "a"}
    )
    recorder, batch = ShotRecorder(TOPICS.shots, control_state), topics.create_batch()
    append_times, levels = zip(*append_times_and_levels, strict=True)
    frames = [Frame(device="tag", ts=START_TIME + index, rssi={"a": level}) for index, level in enumerate(levels)]
    frame_ids = list(map(str, range(len(frames))))
    recorder.add_append_times(dict(zip(frame_ids, append_times, strict=True)))
    recorder.record_shots(batch, FrameBatch.from_messages(frames, frame_ids, append_times))
    asyncio.run(batch.output.deliver_records())
    return [Shot.model_validate(item).rssi["a"] for items in topics.decode_values(TOPICS.shots) for item in items]


def test_only_frames_appended_within_the_recording_become_shots():
    assert record_frames([(99, -41), (100.5, -42), (109, -43), (111, -44)]) == [-42, -43]


@pytest.mark.parametrize("level", [-0.004, -126.996])
def test_level_that_rounds_to_a_bound_is_skipped(level):
    assert record_frames([(101, level), (102, -50)]) == [-50]
