"""The reader of record batches and its decompression limit, which patch private parts of aiokafka."""

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record._crecords import default_records
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.streams.faust_adapter.record_batches import install_batch_reader
from fewfix.streams.kafka.record import OversizedRecord, Record
from fewfix.streams.runtime.batch import MAX_DECOMPRESSED_BYTES

CODEC_IDS = {"gzip": 1, "lz4": 3, "zstd": 4}


@pytest.fixture(scope="module")
def create_reader():
    """A function that returns the reader of a fetch, from the record values of each of its batches."""

    def create_partition_reader(value_lists, fetch_offset=0, codec_id=0, is_corrupt=False, topic="scans"):
        data, base_offset = bytearray(), 0
        for values in value_lists:
            builder = DefaultRecordBatchBuilder(2, codec_id, False, -1, -1, -1, 2 * MAX_DECOMPRESSED_BYTES)
            for offset, value in enumerate(values):
                builder.append(offset, 1000, None, value, [])
            data += base_offset.to_bytes(8) + builder.build()[8:]
            base_offset += len(values)
        data[-1] ^= is_corrupt
        batches = fetcher.MemoryRecords(bytes(data))
        return fetcher.PartitionRecords(TopicPartition(topic, 0), batches, [], fetch_offset, None, None, True, 0)

    with pytest.MonkeyPatch.context() as patch:  # restores aiokafka afterwards
        for name in ("PartitionRecords", "FetchResult", "MemoryRecords"):
            patch.setattr(fetcher, name, getattr(fetcher, name))
        for name in (f"{codec_name}_decode" for codec_name in CODEC_IDS):
            patch.setattr(default_records, name, getattr(default_records, name))
        install_batch_reader(["filtered"])
        yield create_partition_reader


@pytest.mark.parametrize("codec", CODEC_IDS)
@pytest.mark.parametrize(("value_bytes", "expected_type"), [(1000, Record), (MAX_DECOMPRESSED_BYTES, OversizedRecord)])
def test_batch_over_the_decompression_limit_yields_placeholders(create_reader, codec, value_bytes, expected_type):
    reader = create_reader([[bytes(value_bytes)]], codec_id=CODEC_IDS[codec])
    assert [(type(record), record.offset) for record in reader.read_records(10)] == [(expected_type, 0)]
    assert reader.next_fetch_offset == 1


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(0, 4), st.integers(1, 7))
def test_each_record_is_read_once_and_the_position_follows_it(create_reader, batch_sizes, first_offset, max_count):
    first_offset, offsets = min(first_offset, batch_sizes[0] - 1), []
    reader = create_reader([[b"value"] * size for size in batch_sizes], first_offset)
    while not reader.is_exhausted:
        records = reader.read_records(max_count)
        offsets += [record.offset for record in records]
        assert len(records) <= max_count
        assert reader.next_fetch_offset == offsets[-1] + 1
    assert offsets == list(range(first_offset, sum(batch_sizes)))


def test_corrupt_batch_fails_its_checksum(create_reader):
    reader = create_reader([[b"first"], [b"second"]], is_corrupt=True)
    assert [record.value for record in reader.read_records(1)] == [b"first"]
    with pytest.raises(CorruptRecordException):
        reader.read_records(1)


def test_compressed_frames_count_towards_the_partition_limit_at_their_full_size(create_reader):
    [value] = FrameBatch.from_dense(np.arange(100), np.full((500, 100), -50.0)).to_msgpack(10_000)  # 50,000 readings
    assert len(create_reader([[b"malformed"], [value] * 10], topic="filtered").read_records(20)) == 1 + 2


def test_reader_stops_inside_a_batch_of_many_empty_records(create_reader):
    reader = create_reader([[None] * 250_000], codec_id=CODEC_IDS["zstd"])
    assert len(reader.read_records(1_000_000)) == reader.next_fetch_offset == 200_001


def test_reader_stops_inside_a_compressed_batch_at_the_partition_limit(create_reader):
    reader = create_reader([[bytes(500_000)] * 5], codec_id=CODEC_IDS["zstd"])
    assert (len(reader.read_records(10)), reader.next_fetch_offset, reader.is_exhausted) == (3, 3, True)
