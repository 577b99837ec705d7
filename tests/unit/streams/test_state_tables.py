"""State tables that share a device index behave like independent dictionaries, also after recovery."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.topics import get_partition
from fewfix.streams.runtime.batch import OutputBuffer
from fewfix.streams.runtime.device_index import DeviceIndex
from fewfix.streams.runtime.state_tables import BYTES_CODEC, StateTable
from tests.unit.streams.memory_topics import PARTITION_COUNT, MemoryTopics

CHANGELOGS = ("first", "second")
KEYS = tuple((site, device) for site in ("north", "south") for device in "abcde")
OPERATIONS = st.lists(
    st.tuples(
        st.sampled_from(["put", "delete", "checkpoint"]),
        st.integers(0, 1),
        st.lists(st.sampled_from(KEYS), unique=True).map(tuple),
    ),
    max_size=25,
)


def create_tables(index):
    return [StateTable(index, BYTES_CODEC, changelog, idle_seconds=600) for changelog in CHANGELOGS]


def write_checkpoint(table, topics, partitions=range(PARTITION_COUNT)):
    table.write_checkpoint(output := OutputBuffer(topics), 0.0, partitions)
    asyncio.run(output.deliver_records())


@given(OPERATIONS)
def test_tables_and_their_changelogs_match_dictionaries(operations):
    tables, topics, expected_states = create_tables(DeviceIndex(PARTITION_COUNT)), MemoryTopics(), [{}, {}]
    for step, (operation, table_index, keys) in enumerate(operations):
        table, expected = tables[table_index], expected_states[table_index]
        if operation == "put":
            expected |= {key: f"{key}{step}".encode() for key in keys}
            table.put_states(keys, [expected[key] for key in keys])
        elif operation == "delete":
            table.delete_keys(keys)
            for key in keys:
                expected.pop(key, None)
        else:
            write_checkpoint(table, topics, [step % PARTITION_COUNT])
        for table, expected in zip(tables, expected_states, strict=True):
            assert table.get_states(KEYS) == list(map(table.get, KEYS)) == list(map(expected.get, KEYS))
            assert (len(table), dict(table.items())) == (len(expected), expected)
    recovered_tables = create_tables(DeviceIndex(PARTITION_COUNT))
    for table, recovered_table, changelog in zip(tables, recovered_tables, CHANGELOGS, strict=True):
        write_checkpoint(table, topics)
        recovered_table.apply_changelog(topics.list_records(changelog))
    assert [dict(table.items()) for table in recovered_tables] == expected_states


def test_slots_of_deleted_keys_are_reused():
    tables, topics = create_tables(index := DeviceIndex(PARTITION_COUNT)), MemoryTopics()
    for round_index in range(5):
        keys = [("site", f"random-{round_index}-{number}") for number in range(10)]
        for table in tables:
            table.put_states(keys, [b"state"] * 10)
        for table in tables:
            table.delete_keys(keys)
            write_checkpoint(table, topics)
    assert index.slot_count == 1 + 10


def test_revoked_partition_loses_its_states_without_tombstones():
    [table, _], topics = create_tables(DeviceIndex(PARTITION_COUNT)), MemoryTopics()
    table.put_states(KEYS, [b"state"] * len(KEYS))
    table.retain_partitions({partition := get_partition("a", PARTITION_COUNT)})
    write_checkpoint(table, topics)
    expected_keys = {key for key in KEYS if get_partition(key[1], PARTITION_COUNT) == partition}
    assert dict(table.items()).keys() == expected_keys
    assert [record.value for record in topics.list_records(CHANGELOGS[0])] == [b"state"] * len(expected_keys)
