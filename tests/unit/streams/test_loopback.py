"""With loopback, the receiving agent still gets every record of the log once, and in order."""

from aiokafka import TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from fewfix.streams.faust_adapter.consumer_thread import FetchResult
from fewfix.streams.faust_adapter.loopback import Loopback
from fewfix.streams.kafka.record import Record

PARTITION = TopicPartition("filtered", 0)
COUNTS = st.integers(0, 3)


def create_records(start, stop):
    return [Record(*PARTITION, offset, 0) for offset in range(start, stop)]


def run_steps(steps):
    """In each step, the consumer fetches, and then another producer and this worker append. Yield each result."""
    loopback, position, end_offset = Loopback(), 0, 0
    for fetch_count, foreign_count, own_count, has_position in steps:
        records = create_records(position, position := min(position + fetch_count, end_offset))
        lags, positions = ({PARTITION: end_offset - position}, {PARTITION: position}) if has_position else ({}, {})
        loopback.drop_looped_records(fetch := FetchResult({PARTITION: records} if records else {}, lags, positions))
        end_offset += foreign_count + own_count
        if own_count:
            loopback.add_delivered_records(fetch, {PARTITION: create_records(end_offset - own_count, end_offset)})
        yield fetch, end_offset


@given(st.lists(st.tuples(COUNTS, st.sampled_from([0, 0, 0, 1]), COUNTS, st.booleans()), max_size=20))
def test_agent_gets_the_log_and_no_position_passes_an_unseen_record(steps):
    offsets, end_offset = [], 0
    for fetch, end_offset in run_steps([*steps, (1000, 0, 0, True)]):  # noqa: B007
        offsets += [record.offset for record in fetch.records.get(PARTITION, ())]
        assert fetch.positions.get(PARTITION, len(offsets)) == len(offsets)
    assert offsets == list(range(end_offset))


def test_own_records_arrive_in_the_same_step_and_leave_no_lag():
    results = [fetch for fetch, _ in run_steps([(0, 0, 2, True), (1, 0, 1, True)])]
    assert [[record.offset for record in fetch.records[PARTITION]] for fetch in results] == [[0, 1], [2]]
    assert results[-1].lags == {PARTITION: 0}
