"""Record batches from the compiled encoder, read by aiokafka's decoder."""

from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from fewfix.streams.faust_adapter.batch_builder import build_batches

FIELDS = st.none() | st.binary(max_size=5) | st.sampled_from([63, 64, 8191, 8192, 1 << 20]).map(bytes)
HEADERS = st.sampled_from([[], [("fewfix-origin", b"12345678")]])


@given(
    st.lists(st.tuples(FIELDS, FIELDS), max_size=8), st.sampled_from([1, 9]), HEADERS, st.sampled_from([100, 20_000])
)
def test_batches_decode_to_the_records_and_respect_the_size_limit(records, repeat_count, headers, max_bytes):
    decoded_records = []
    for batch in build_batches(records := records * repeat_count, headers, max_bytes):
        batch._set_producer_state(7, 3, 42)
        decoded_batch = MemoryRecords(data := batch._build()).next_batch()
        assert decoded_batch.validate_crc()
        assert (decoded_batch.producer_id, decoded_batch.producer_epoch, decoded_batch.base_sequence) == (7, 3, 42)
        assert batch.size() == len(data)
        assert len(data) <= max_bytes + 61 or batch.record_count() == 1  # the batch's header has 61 bytes
        items = list(decoded_batch)
        assert [item.offset for item in items] == list(range(decoded_batch.next_offset))
        assert all(item.headers == headers for item in items)
        decoded_records += [(item.key, item.value) for item in items]
    assert decoded_records == records
