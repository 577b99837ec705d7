"""The unit of a frame's `ts`, on the general and the fast path."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.frames import Frame
from fewfix.schemas.serialization.fast_frames import parse_fast_frames


@pytest.mark.parametrize(
    ("ts", "expected_seconds"),
    [
        *((1772442000 * 1000**power, 1772442000) for power in range(4)),
        (12.5, 12.5),
        *((hours * 3600 * 10**6, hours * 3600) for hours in (2, 20, 72, 24 * 60, 24 * 2000)),
        ("5120 ms", 5.12),
        ("1500000us", 1.5),
        ("1728000000000 µs", 20 * 86_400),
        ("2500000000 ns", 2.5),
    ],
)
def test_unit_follows_from_the_magnitude_or_the_suffix(ts, expected_seconds):
    assert Frame(device="tag", ts=ts, rssi={}).ts == expected_seconds


@given(st.floats(0, 19.9).map(lambda exponent: 10**exponent))
def test_worker_reads_a_forwarded_frame_with_the_time_of_the_original(ts):
    record = json.dumps({"device": "tag", "ts": ts, "rssi": {}}).encode()
    frame = Frame.model_validate_json(record)
    assert parse_fast_frames(record).ts == frame.ts == Frame.model_validate_json(frame.model_dump_json()).ts
