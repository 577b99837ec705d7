"""The offset queries of the blocking reader, against a fake consumer."""

from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, TopicPartition

from fewfix.schemas.errors import FewfixError
from fewfix.schemas.settings import Settings
from fewfix.streams.kafka import reader
from fewfix.streams.kafka.admin import CONNECT_TIMEOUT_SECONDS


class FakeConsumer:
    """Serves one partition of the topic `shots`, whose records have all been deleted up to `end_offset`."""

    def __init__(self):
        self.end_offset, self.queried_timestamps = 5, []

    def list_topics(self, topic=None, timeout=-1):
        return SimpleNamespace(topics={"shots": SimpleNamespace(partitions=[0])})

    def offsets_for_times(self, queries, timeout):
        self.queried_timestamps += [query.offset for query in queries]
        return [TopicPartition(query.topic, query.partition, self.end_offset) for query in queries]

    def assign(self, partitions):
        pass

    def close(self):
        pass


@pytest.fixture
def consumer(monkeypatch):
    consumer = FakeConsumer()
    monkeypatch.setattr(reader, "Consumer", lambda _config: consumer)
    return consumer


@pytest.mark.parametrize(
    ("end_offset", "expected_timestamps"), [(5, [OFFSET_END]), (9, [OFFSET_END, OFFSET_BEGINNING])]
)
def test_read_to_end_queries_start_offsets_only_if_it_lags(consumer, end_offset, expected_timestamps):
    subscription = reader.Subscription(Settings(), "shots", bytes, from_start=False)
    consumer.end_offset, consumer.queried_timestamps = end_offset, []
    assert list(subscription.read_to_end()) == []
    assert consumer.queried_timestamps == expected_timestamps


def test_offset_query_meets_its_deadline_despite_slow_metadata_refreshes(consumer, clock, monkeypatch):
    def advance_clock(seconds):
        assert seconds >= 0
        clock.now += seconds

    def time_out(_queries, timeout):
        advance_clock(timeout)
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    consumer.offsets_for_times = time_out
    consumer.list_topics = lambda topic, timeout: advance_clock(2.9) if timeout > 2.9 else time_out(topic, timeout)
    monkeypatch.setattr(reader, "sleep", advance_clock)
    start_time, partitions = clock.now, [(f"topic-{index}", 0) for index in range(5)]
    with pytest.raises(FewfixError, match="does not respond"):
        reader.ConsumerHandle(Settings()).query_offsets(partitions, OFFSET_END)
    assert clock.now - start_time == pytest.approx(CONNECT_TIMEOUT_SECONDS, abs=0.11)
