"""Every decoder of the scans topic gives the frames and rejects of the general one."""

import json

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.core.json_frames import decode_json_frames
from fewfix.schemas.frames import MAX_ANCHORS, Frame
from fewfix.schemas.serialization.record_items import decode_items
from fewfix.streams.agents.scan_decoder import decode_scans
from tests.unit.schemas.test_fast_frames import MUTATED_FRAMES, VALID_FRAMES
from tests.unit.streams.memory_topics import TOPICS, MemoryTopics

ENCODERS = st.sampled_from(
    [
        msgpack.packb,
        lambda value: json.dumps(value).encode(),
        lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(),
        lambda value: json.dumps(value, indent="\t", separators=(" ,", " :\r\n")).encode(),
    ]
)
ANCHOR_NAMES = st.text('ab"\\{},: é厨', max_size=20)
FRAMES = (
    VALID_FRAMES
    | MUTATED_FRAMES
    | st.fixed_dictionaries({"device": st.just("d"), "rssi": st.dictionaries(ANCHOR_NAMES, st.floats(-130, 5))})
)
RECORD_VALUES = st.builds(lambda encode, content: encode(content), ENCODERS, FRAMES | st.lists(FRAMES, max_size=3))


def list_valid_frames(values):
    """Return the id and the `Frame` of each valid item."""
    frames = []
    for offset, value in enumerate(values):
        try:
            items = decode_items(value)
        except ValueError:
            continue
        for index, item in items:
            try:
                frames.append((f"prefix-0-{offset}-{index or 0}", Frame.model_validate(item)))
            except ValueError:
                continue
    return frames


def to_columns(frames):
    arrays = frames.ts, frames.partial, frames.start, frames.readings
    return frames.id, frames.site, frames.device, *(array.tobytes() for array in arrays)


def assert_decoded_as_by_pydantic(values):
    scans = decode_scans(MemoryTopics().create_batch(values), TOPICS.shots, "prefix", Frame.model_validate)
    frame_by_id = {frame_id: frame for frame_id, frame in list_valid_frames(values) if frame.csi is None}
    messages = list(frame_by_id.values())
    expected_frames = FrameBatch.from_messages(messages, list(frame_by_id), [1.0] * len(messages))
    assert to_columns(scans.frames) == to_columns(expected_frames)
    assert scans.dropped_reading_count == sum(len(frame.rssi) for frame in messages) - len(expected_frames.readings)
    assert scans.list_anchor_names(list(range(len(messages)))) == {name for frame in messages for name in frame.rssi}


@settings(max_examples=300)
@given(st.lists(RECORD_VALUES, max_size=4))
def test_frames_equal_those_of_the_general_decoder(values):
    assert_decoded_as_by_pydantic(values)


@pytest.mark.parametrize(
    ("rssi", "is_regular"),
    [
        (b"{}", True),
        (b'{ "a" : -50.25 , "b":null,"c":0,"d":-0.5 }', True),
        (b'{"a":-40,"b":-60,"a":-70}', True),
        (b'{"0123456789abcdef\\"":-50,"0123456789abcdef\\\\":-60,"0123456789abcdef":-70}', True),
        (b'{"a":-67.123456789012345}', True),
        (b'{"a":-67.1234567890123456789}', False),
        (b'{"a":-5e1}', False),
        (b'{"a":"-50"}', False),
        (b'{"a":true}', False),
        (b'{"a":{"b":-50}}', False),
        (b'{"a":[]}', False),
        (b'{"":-50}', False),
        (b'{"\xff":-50}', False),
        (b'["a"]', False),
        (b'"}"', False),
        (b"null", False),
        (json.dumps({str(index): -50 for index in range(MAX_ANCHORS)}).encode(), True),
        (json.dumps({str(index): -50 for index in range(MAX_ANCHORS + 1)}).encode(), False),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_compiled_parser_accepts_only_plain_levels(rssi, is_regular):
    value = b'{"device":"d","rssi":%b}' % rssi
    assert decode_json_frames([value])[1] == ([] if is_regular else [0])
    assert_decoded_as_by_pydantic([value, b'{"device":"e","rssi":{"b":-45,"a":-55}}', value])
