"""The locate agent, without a broker: location events, zone events and their write-ahead log."""

import json
import time

import msgpack
import pytest

from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.topics import get_partition
from tests.support.simulation import START_TIME
from tests.unit.streams.memory_topics import PARTITION_COUNT, TOPICS, MemoryWorker

HALL_SHOT = Shot(label="hall", rssi={"a": -40, "b": -80})
HALL_FRAMES = [Frame(device="cart", ts=START_TIME + second, rssi={"a": -40 - second, "b": -80}) for second in range(2)]


@pytest.mark.parametrize(("encoding", "decode"), [("json", json.loads), ("msgpack", msgpack.unpackb)])
def test_location_event_is_keyed_and_partitioned_by_device_in_the_configured_encoding(encoding, decode):
    worker = MemoryWorker(event_encoding=encoding)
    worker.load_shots([HALL_SHOT])
    worker.send_messages(HALL_FRAMES[0])
    worker.run_pipeline()
    [record] = worker.topics.list_records(TOPICS.locations)
    assert (record.key, record.partition) == (b"cart", get_partition("cart", PARTITION_COUNT))
    assert (decode(record.value)["device"], decode(record.value)["label"]) == ("cart", "hall")
    assert worker.counters["events"] == 1


def test_each_site_in_one_record_is_located_with_its_own_model():
    worker, sites = MemoryWorker(), ["north", "south", "west", "north"]
    worker.load_shots([Shot(site=site, label=site, rssi={"a": -50}) for site in ("north", "south")])
    frames = [
        {"site": site, "device": "cart", "ts": START_TIME + second, "rssi": {"a": -50}}
        for second, site in enumerate(sites)
    ]
    worker.topics.append_record(TOPICS.scans, 0, json.dumps(frames).encode())
    assert [event["label"] for event in worker.run_pipeline()] == ["north", "south", None, "north"]


def test_zone_event_is_resent_from_the_changelog_after_a_failed_send(monkeypatch):
    worker = MemoryWorker()
    worker.load_shots([HALL_SHOT])
    worker.send_messages(*HALL_FRAMES)
    send_records, dropped_values = worker.topics.send_records, []

    async def fail_on_zones_topic(records, destination, headers):
        if destination.topic == TOPICS.zones:
            dropped_values.extend(value for _, value in records)
            raise ConnectionError
        await send_records(records, destination, headers)

    with monkeypatch.context() as patch:
        patch.setattr(worker.topics, "send_records", fail_on_zones_topic)
        with pytest.raises(ConnectionError):
            worker.run_pipeline()
    worker = MemoryWorker(predecessor=worker)
    for _ in range(2):
        worker.run_agent(worker.locate_agent)
        assert worker.topics[TOPICS.zones] == dropped_values
    assert [(event["event"], event["zone"]) for event in map(json.loads, dropped_values)] == [("enter", "hall")]


def expire_idle_state(worker, elapsed_seconds):
    worker.write_checkpoint()
    for table in (*worker.filter_agent.tables, *worker.locate_agent.tables):
        table.expire_idle_keys(time.time() + elapsed_seconds)
    worker.write_checkpoint()


@pytest.mark.parametrize("interval_seconds", [660, 1830])
def test_first_fix_outlives_idle_expiry_and_a_restart_until_the_next_throttled_scan(interval_seconds):
    worker = MemoryWorker()
    worker.load_shots([HALL_SHOT])
    worker.send_messages(*(Frame(device=name, ts=time.time(), rssi=HALL_SHOT.rssi) for name in ("phone", "transient")))
    worker.run_pipeline()
    expire_idle_state(worker, interval_seconds)
    worker = MemoryWorker(predecessor=worker)
    worker.send_messages(Frame(device="phone", ts=time.time() + interval_seconds, rssi={"a": -41, "b": -80}))
    worker.run_pipeline()
    events = worker.topics.decode_values(TOPICS.zones)
    assert [(event["device"], event["event"]) for event in events] == [("phone", "enter")]
    expire_idle_state(worker, 2701)
    assert [key for key, _ in worker.locate_agent.tables.presence.items()] == [("default", "phone")]


def test_presence_state_of_transient_addresses_is_bounded_by_the_device_limit():
    worker = MemoryWorker(max_devices=10)
    worker.load_shots([HALL_SHOT])
    for step in range(5):
        worker.send_messages(*(Frame(device=f"{step}-{index}", rssi=HALL_SHOT.rssi) for index in range(8)))
        worker.run_pipeline()
        expire_idle_state(worker, 660)
        assert len(worker.locate_agent.tables.presence) <= 10
    assert not worker.topics[TOPICS.zones]
