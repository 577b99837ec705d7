"""The fast frame decoder agrees with the general one."""

import json

import msgpack
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.schemas.frames import MAX_ANCHORS, Frame
from fewfix.schemas.serialization.fast_frames import parse_fast_frames
from fewfix.schemas.serialization.record_items import decode_items

NAMES = st.sampled_from(["cart", "AA-BB-CC-00-11-22", "aabbcc001122", "Küche", "0101", "x" * 200])
NUMBERS = st.integers(-130, 5) | st.floats(-130, 5) | st.sampled_from([None, 1.8e9, 1.8e12, 1_800_000_000 * 10**9])
INVALID_VALUES = st.sampled_from(
    ["", "x" * 201, "-50", 7, True, None, [], {}, {"": -50}, {"a": "-50"}, 1e20, float("nan")]
)
VALID_FRAMES = st.fixed_dictionaries(
    {"device": NAMES, "rssi": st.dictionaries(NAMES, NUMBERS)},
    optional={"site": NAMES, "ts": NUMBERS, "partial": st.booleans()},
)
MUTATED_FRAMES = st.builds(
    dict.__or__, VALID_FRAMES, st.dictionaries(st.sampled_from([*Frame.model_fields, "op"]), INVALID_VALUES, max_size=1)
)
ENCODERS = st.sampled_from([lambda value: json.dumps(value).encode(), msgpack.packb])


def encode_as_batch(messages):
    return list(FrameBatch.from_messages(messages, [""] * len(messages), [1.0] * len(messages)).to_msgpack(1 << 20))


@settings(max_examples=400)
@given(st.lists(MUTATED_FRAMES, max_size=2), ENCODERS)
def test_fast_and_general_decoders_agree(content, encode):
    if (fast_frames := parse_fast_frames(encode(content))) is not None:
        assert encode_as_batch(fast_frames) == encode_as_batch(
            [Frame.model_validate(item) for _, item in decode_items(encode(content))]
        )


@given(ENCODERS)
def test_fast_path_accepts_a_typical_frame_but_not_an_oversized_one(encode):
    frame = parse_fast_frames(encode({"device": "AA-BB-CC-00-11-22", "ts": 1_800_000_000_000, "rssi": {"a": -50}}))
    assert (frame.device, frame.ts, frame.rssi) == ("aa:bb:cc:00:11:22", 1.8e9, {"a": -50})
    assert parse_fast_frames(encode({"device": "d", "rssi": {str(n): -50 for n in range(MAX_ANCHORS + 1)}})) is None
