from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.filtering.sighting_aggregator import SightingAggregator
from fewfix.schemas.frames import Frame
from fewfix.schemas.identifiers import compute_anchor_id
from tests.support.simulation import START_TIME, to_frame_batch

NAME_BY_ID = {compute_anchor_id(name): name for name in "abc"}


def create_sighting(seconds, device="tag", **rssi):
    return Frame(device=device, ts=START_TIME + seconds, rssi=rssi, partial=True)


def get_levels(frames):
    return [
        {NAME_BY_ID[reading["anchor"]]: reading["level"] for reading in frames.select_rows([row]).readings}
        for row in range(len(frames))
    ]


def aggregate_sightings(*sightings):
    return SightingAggregator({}).aggregate_frames(to_frame_batch(sightings), now=None)


def test_each_window_gives_one_frame_of_mean_levels():
    frames = aggregate_sightings(
        create_sighting(0.125, a=-60),
        create_sighting(0.25, b=-70),
        create_sighting(0.75, a=-64),
        create_sighting(1.5, c=-80),
    )
    assert get_levels(frames) == [{"a": -62, "b": -70}, {"a": -62, "b": -70, "c": -80}]
    assert (frames.ts - START_TIME).tolist() == [0.75, 1.5]
    assert frames.id == ["0", "3"]


def test_held_level_is_flagged_as_a_copy_and_expires():
    frames = aggregate_sightings(
        create_sighting(0, a=-60), *(create_sighting(second, b=-70 - second) for second in range(6))
    )
    assert ["a" in frame for frame in get_levels(frames)] == [True, True, True, True, False, False]
    assert {NAME_BY_ID[reading["anchor"]]: reading["copy"] for reading in frames.select_rows([1]).readings} == {
        "a": True,
        "b": False,
    }


def test_hold_time_scales_with_the_sighting_interval():
    slow_sightings = [create_sighting(second, a=-60) for second in range(0, 101, 10)]
    assert "a" in get_levels(aggregate_sightings(*slow_sightings, create_sighting(120, b=-70)))[-1]
    assert "a" not in get_levels(aggregate_sightings(*slow_sightings, create_sighting(135, b=-70)))[-1]


def test_duplicate_sighting_counts_once():
    assert get_levels(
        aggregate_sightings(create_sighting(0.1, a=-60), create_sighting(0.2, a=-70), create_sighting(0.2, a=-70))
    ) == [{"a": -65}]


def test_timeout_flushes_a_window_once_even_after_a_restart():
    states = {}
    assert not SightingAggregator(states).aggregate_frames(to_frame_batch([create_sighting(0, a=-60)]), now=100)
    restored_aggregator = SightingAggregator(states)
    restored_aggregator.restore_deadlines(states.items())
    assert not restored_aggregator.aggregate_frames(to_frame_batch([]), now=101)
    assert get_levels(restored_aggregator.aggregate_frames(to_frame_batch([]), now=102)) == [{"a": -60}]
    assert not restored_aggregator.aggregate_frames(to_frame_batch([create_sighting(0.5, b=-70)]), now=110)


def test_gateway_clock_skew_is_compensated():
    aggregator, frame_levels = SightingAggregator({}), []
    for second in range(4):
        sightings = [
            create_sighting(second + 0.25, a=-60),
            Frame(device="tag", ts=500 + second, rssi={"b": -70}, partial=True),
        ]
        frame_levels += get_levels(aggregator.aggregate_frames(to_frame_batch(sightings), now=second))
    assert frame_levels == [{"a": -60, "b": -70}] * 3


@given(st.lists(st.tuples(st.floats(0, 200), st.sampled_from("pq"), st.sampled_from("abc")), min_size=1))
def test_each_device_and_second_gives_exactly_one_frame(inputs):
    sightings = [create_sighting(seconds, device, **{anchor: -60}) for seconds, device, anchor in sorted(inputs)]
    frames = aggregate_sightings(*sightings)
    assert sorted(zip(frames.device, frames.ts // 1, strict=True)) == sorted(
        {(sighting.device, sighting.ts // 1) for sighting in sightings}
    )


@given(st.lists(st.floats(0, 65), min_size=3, max_size=3), st.sampled_from([1, 10]))
def test_gateways_with_a_66_second_cycle_are_joined_at_any_phase(phases, sightings_per_scan):
    sightings = [
        create_sighting(phase + 66 * cycle + second, **{anchor: -60})
        for anchor, phase in zip("abc", phases, strict=True)
        for cycle in range(5)
        for second in range(sightings_per_scan)
    ]
    frames = aggregate_sightings(*sorted(sightings, key=lambda sighting: sighting.ts))
    start_ts = START_TIME + max(phases) + (66 if sightings_per_scan > 1 else 0)
    anchor_counts = {len(levels) for levels, ts in zip(get_levels(frames), frames.ts, strict=True) if ts >= start_ts}
    assert anchor_counts == {3}


def test_one_dropout_does_not_prolong_the_hold_time_of_a_fast_gateway():
    sightings = [create_sighting(second, a=-60) for second in (0, 1, *range(60, 120))]
    assert "a" not in get_levels(aggregate_sightings(*sightings, create_sighting(130, b=-70)))[-1]
