"""The filter agent, without a broker: routing, validation, device admission and state recovery."""

import json
from itertools import count

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.core.csi_batch import CsiBatch
from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.filtering import kalman
from fewfix.models.filtering.device_admission import DeviceAdmission
from fewfix.schemas.frames import Forget, Frame, Shot
from fewfix.schemas.topics import get_partition
from tests.support.csi_simulation import create_csi_frame, simulate_channel
from tests.support.simulation import START_TIME
from tests.unit.streams.memory_topics import PARTITION_COUNT, TOPICS, MemoryWorker


def create_frame(second, device="cart", level=-50):
    return Frame(device=device, ts=START_TIME + second, rssi={"a": level})


def read_filtered_frames(worker):
    return FrameBatch.from_batches(list(map(FrameBatch.from_msgpack, worker.topics[TOPICS.filtered])))


def read_changelog_devices(worker, changelog):
    states = {msgpack.unpackb(record.key)[1]: record.value for record in worker.topics.list_records(changelog)}
    return {device for device, state in states.items() if state}


def test_frame_on_the_wrong_partition_is_forwarded_and_keeps_its_source_position():
    worker, partition = MemoryWorker(), get_partition("cart", PARTITION_COUNT)
    worker.send_messages(create_frame(0), partition_shift=1)
    worker.run_agent(worker.filter_agent)
    assert [record.partition for record in worker.topics.list_records(TOPICS.forwarded)] == [partition]
    assert not worker.topics[TOPICS.filtered]
    worker.run_agent(worker.filter_agent)
    assert [record.partition for record in worker.topics.list_records(TOPICS.filtered)] == [partition]
    assert read_filtered_frames(worker).id[0].endswith(f"-{(partition + 1) % PARTITION_COUNT}-0-0")
    assert worker.counters["frames"] == 1


def test_out_of_order_frame_is_marked_late():
    worker = MemoryWorker()
    worker.send_messages(*(create_frame(second, level=-50 - second) for second in (0, 2, 1, 3)))
    assert [event.get("late", False) for event in worker.run_pipeline()] == [False, False, True, False]


def test_kalman_filter_resumes_from_the_changelog():
    worker = MemoryWorker()
    worker.send_messages(*(create_frame(second, level=-50 - second % 2) for second in range(9)))
    worker.run_agent(worker.filter_agent)
    worker.write_checkpoint()
    worker = MemoryWorker(predecessor=worker)
    worker.send_messages(create_frame(9, level=-52))
    worker.run_agent(worker.filter_agent)
    variances = read_filtered_frames(worker).readings["variance"]
    assert len(variances) == 10
    assert variances[-1] < kalman.MEASUREMENT_VARIANCE / 2 < variances[0]


def test_open_csi_sample_is_recovered_and_closed_at_its_timeout():
    worker = MemoryWorker()
    worker.send_messages(create_csi_frame(simulate_channel(0)[:20], 0))
    worker.run_agent(worker.filter_agent)
    worker.write_checkpoint()
    assert not worker.topics[TOPICS.filtered]
    worker = MemoryWorker(predecessor=worker)
    worker.clock_offset_seconds = 10
    worker.run_agent(worker.filter_agent)
    assert [CsiBatch.from_msgpack(value).ts.tolist() for value in worker.topics[TOPICS.filtered]] == [[START_TIME]]


@pytest.mark.parametrize(
    ("value", "expected_code"),
    [
        (b"{oops", "undecodable"),
        (b"", "undecodable"),
        (b"[" * 5000, "too_large"),
        (json.dumps([0] * 10_001).encode(), "too_large"),
        (json.dumps({"device": "d" * 201, "rssi": {}}).encode(), "too_large"),
        (b'{"device": "cart", "rssi": {}, "ts": "too large"}', "invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reject_code_classifies_the_error(value, expected_code):
    worker = MemoryWorker()
    worker.topics.append_record(TOPICS.scans, 0, value)
    worker.run_agent(worker.filter_agent)
    assert [reject["code"] for reject in worker.topics.decode_values(TOPICS.rejects)] == [expected_code]


def test_invalid_items_beyond_the_batch_limit_get_one_reject_per_record():
    worker = MemoryWorker()
    for index in range(4):
        items = [*[0] * 9_999, {"device": f"d{index}", "rssi": {"a": -50}}]
        worker.topics.append_record(TOPICS.scans, 0, json.dumps(items).encode())
    assert len(worker.run_pipeline()) == 4
    rejects = worker.topics.decode_values(TOPICS.rejects)
    assert [reject["index"] for reject in rejects[19_998:]] == [0, 1, None, None]
    assert rejects[-1]["reason"].startswith("item 0 and any later invalid items")


@given(st.lists(st.lists(st.integers(0, 30), max_size=12)), st.integers(1, 8))
def test_admission_enforces_the_limit_and_never_evicts_a_returning_device(batches, max_devices):
    admitted_devices, returning_devices = set(), set()
    admission = DeviceAdmission(max_devices, admitted_devices.__contains__)
    for second, devices in enumerate(batches):
        rejected_indices, evicted_devices = admission.admit_devices(
            [(device, second) for device in devices], len(admitted_devices)
        )
        assert returning_devices.isdisjoint(evicted_devices)
        assert admitted_devices.isdisjoint(devices[index] for index in rejected_indices)
        returning_devices |= admitted_devices.intersection(devices) - set(evicted_devices)
        admitted_devices |= {device for index, device in enumerate(devices) if index not in rejected_indices}
        admitted_devices -= set(evicted_devices)
        assert len(admitted_devices) <= max_devices
        assert not rejected_indices or len(returning_devices) == max_devices


def test_device_limit_evicts_transient_devices_then_rejects_until_an_erasure():
    worker, timestamps = MemoryWorker(max_devices=3), count(int(START_TIME))
    worker.load_shots([Shot(label="hall", rssi={"a": -40, "b": -80})])

    def locate_devices(*devices):
        for device, ts in zip(devices, timestamps, strict=False):
            worker.send_messages(Frame(device=device, ts=ts, rssi={"a": -40 - ts % 7, "b": -80}))
        return worker.run_pipeline()

    def assert_changelog_devices(*devices):
        worker.write_checkpoint()
        for changelog in (TOPICS.windows_changelog, TOPICS.tracks_changelog, TOPICS.presence_changelog):
            assert read_changelog_devices(worker, changelog) == set(devices)

    assert len(locate_devices("cart", "cart", "bed", "bed")) == 4
    assert len(locate_devices(*(f"random-{index}" for index in range(50)))) == 50
    assert len(locate_devices("pump", "pump")) == 2
    assert_changelog_devices("cart", "bed", "pump")

    assert not locate_devices("chair")
    [reject] = worker.topics.decode_values(TOPICS.rejects)
    assert (reject["topic"], reject["partition"]) == (TOPICS.scans, get_partition("chair", PARTITION_COUNT))
    assert "FEWFIX_MAX_DEVICES" in reject["reason"]

    worker.send_messages(Forget(device="cart"), partition_shift=1)
    worker.run_pipeline()
    assert_changelog_devices("bed", "pump")
    zone_events = worker.topics.decode_values(TOPICS.zones)
    assert [event["event"] for event in zone_events if event["device"] == "cart"] == ["enter", "exit", "away"]
    assert locate_devices("chair")[0]["label"] == "hall"
