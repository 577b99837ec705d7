from itertools import pairwise

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.core.device_state import is_late_frame
from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.filtering import kalman
from fewfix.schemas.frames import Frame
from fewfix.schemas.identifiers import compute_anchor_id
from tests.support.simulation import START_TIME, to_frame_batch

ANCHORS = "abcd"


def create_frame(seconds, device="d", **rssi):
    return Frame(device=device, ts=START_TIME + seconds, rssi=rssi)


def get_estimates(filtered_frames, row):
    """Return (estimate, variance) by anchor name."""
    name_by_id = {compute_anchor_id(name): name for name in ANCHORS}
    return {
        name_by_id[reading["anchor"]]: (reading["estimate"], reading["variance"])
        for reading in filtered_frames.select_rows([row]).readings
    }


def run_filterpy(window, anchor):
    reference = None
    for previous_scan, scan in pairwise([window[0], *window]):
        if reference is not None:
            reference.predict(Q=kalman.PROCESS_VARIANCE_RATE * (scan.ts - previous_scan.ts))
            reference.update(scan.rssi.get(anchor))
        elif anchor in scan.rssi:
            reference = KalmanFilter(dim_x=1, dim_z=1)
            reference.x[:], reference.H[:] = scan.rssi[anchor], 1
            reference.P[:] = reference.R[:] = kalman.MEASUREMENT_VARIANCE
    return reference and (reference.x.item(), reference.P.item())


@st.composite
def draw_frames(draw, devices="d"):
    """Draw frames with irregular intervals and varying anchors. No scan duplicates its device's previous one."""
    levels = st.dictionaries(st.sampled_from(ANCHORS), st.integers(-100, -20), min_size=1)
    steps = draw(st.lists(st.tuples(st.floats(0.01, 25), st.sampled_from(devices), levels), min_size=1, max_size=30))
    times = np.cumsum([interval for interval, _, _ in steps])
    return [
        create_frame(times[n], device, **{anchor: level + n / 64 for anchor, level in rssi.items()})
        for n, (_, device, rssi) in enumerate(steps)
    ]


@given(draw_frames(), st.sampled_from([1, 3, 10]))
def test_kalman_filter_matches_filterpy(frames, max_scans):
    filtered_frames = kalman.filter_frames(to_frame_batch(frames), {}, max_scans)
    for row, latest_frame in enumerate(frames):
        window = [scan for scan in frames[: row + 1][-max_scans:] if scan.ts >= latest_frame.ts - kalman.WINDOW_SECONDS]
        expected = {anchor: estimate for anchor in ANCHORS if (estimate := run_filterpy(window, anchor))}
        assert get_estimates(filtered_frames, row) == {
            anchor: pytest.approx(pair, rel=1e-5) for anchor, pair in expected.items()
        }


def test_kalman_gain_matches_hand_calculation():
    # P = 16 + 1·4 = 20, K = 20 / 36, x = -60 + K·(-51 + 60) = -55, P = K·16
    filtered_frames = kalman.filter_frames(to_frame_batch([create_frame(0, a=-60), create_frame(4, a=-51)]), {})
    assert get_estimates(filtered_frames, 1) == {"a": pytest.approx((-55, 16 * 20 / 36))}


@given(draw_frames(devices="pqr"), st.integers(1, 7))
def test_result_is_independent_of_batching_and_other_devices(frames, batch_size):
    windows = {}
    batches = [
        kalman.filter_frames(to_frame_batch(frames[start : start + batch_size]), windows)
        for start in range(0, len(frames), batch_size)
    ]
    batched_frames = FrameBatch.from_batches(batches)
    for device in "pqr":
        expected_frames = kalman.filter_frames(to_frame_batch([scan for scan in frames if scan.device == device]), {})
        assert (
            batched_frames.select_rows(np.array(batched_frames.device) == device).readings.tobytes()
            == expected_frames.readings.tobytes()
        )


@pytest.mark.parametrize(
    ("elapsed_seconds", "is_duplicate", "expected"),
    [
        (-60.5, False, False),
        (-60, False, True),
        (-0.1, False, True),
        (0, False, False),
        (0, True, True),
        (1, True, False),
    ],
)
def test_frame_is_late_if_redelivered_or_up_to_a_minute_out_of_order(elapsed_seconds, is_duplicate, expected):
    assert is_late_frame(elapsed_seconds, is_duplicate) == expected


def test_out_of_order_and_duplicate_frames_are_late_and_change_no_state():
    first, second, third = create_frame(0, a=-60), create_frame(2, a=-50), create_frame(3, a=-55)
    filtered_frames = kalman.filter_frames(to_frame_batch([first, second, create_frame(1, a=-90), second, third]), {})
    assert filtered_frames.late.tolist() == [False, False, True, True, False]
    assert get_estimates(filtered_frames, 4) == get_estimates(
        kalman.filter_frames(to_frame_batch([first, second, third]), {}), 2
    )


def test_far_future_timestamp_does_not_make_later_frames_late():
    filtered_frames = kalman.filter_frames(
        to_frame_batch(
            [create_frame(0, a=-60), create_frame(1e8, a=-60), create_frame(1, a=-70), create_frame(2, a=-72)]
        ),
        {},
    )
    assert not filtered_frames.late.any()
    assert -72 < get_estimates(filtered_frames, 3)["a"][0] < -70


def test_cached_scans_do_not_reduce_variance():
    filtered_frames = kalman.filter_frames(
        to_frame_batch([create_frame(second, a=-60, b=-70) for second in range(8)]), {}
    )
    assert get_estimates(filtered_frames, 7) == {"a": pytest.approx((-60, 16)), "b": pytest.approx((-70, 16))}


def test_state_is_keyed_by_site_and_device():
    other_site_frame = Frame(site="other", device="d", ts=START_TIME + 1, rssi={"a": -90})
    assert get_estimates(kalman.filter_frames(to_frame_batch([create_frame(0, a=-40), other_site_frame]), {}), 1) == {
        "a": pytest.approx((-90, 16))
    }


@given(st.binary(max_size=64))
def test_malformed_state_resets_the_filter(state):
    filtered_frames = kalman.filter_frames(
        to_frame_batch([create_frame(0, a=-60)]), {("default", "d"): b"\x02" + state}
    )
    assert get_estimates(filtered_frames, 0) == {"a": pytest.approx((-60, 16))}
