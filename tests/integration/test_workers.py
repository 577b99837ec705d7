"""Worker processes: startup, rebalancing, crash recovery and failed sends."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import NewTopic

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.filtering import kalman
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.topics import get_partition
from tests.support.pipeline import collect_items, sort_by_frame_order, wait_until
from tests.support.secured_kafka import alter_topic_config, get_topic_config
from tests.support.simulation import START_TIME, SimulatedSite, build_model, compute_fixes, get_fix_coordinates


def count_committed_records(pipeline, topic):
    request = [ConsumerGroupTopicPartitions(pipeline.settings.group)]
    [future] = pipeline.admin.list_consumer_group_offsets(request).values()
    return sum(tp.offset for tp in future.result().topic_partitions if tp.topic == topic)


def collect_unique_events(subscription, frames):
    """Return the first event of each of `frames`, and the number of duplicate events."""
    events_by_id, event_count = {}, 0
    while len(events_by_id) < len(frames):
        for event in collect_items(subscription, 1):
            events_by_id.setdefault(event.id, event)
            event_count += 1
    return sort_by_frame_order(frames, list(events_by_id.values())), event_count - len(frames)


def assert_offline_fixes(events, shots, frames):
    offline_fixes = compute_fixes(build_model(shots), frames)
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(offline_fixes), atol=0.005)


def test_shot_reaches_two_workers_within_two_seconds(new_pipeline):
    pipeline = new_pipeline()
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(pipeline.start_worker) for _ in range(2)]:
            future.result()
    assignments = wait_until(lambda: len(assignments := pipeline.get_assignments()) == 2 and assignments)
    devices = [
        next(f"d{index}" for index in count() if get_partition(f"d{index}", pipeline.settings.partitions) in partitions)
        for partitions in assignments
    ]
    pipeline.client.teach([Shot(label="hall", rssi={"a": -40, "b": -80})])
    teach_time, delay_by_device = None, {}
    with pipeline.client.events() as subscription:
        for tick in range(1000):
            for device in devices:
                pipeline.client.send(Frame(device=device, ts=START_TIME + tick, rssi={"a": -80 - tick % 2, "b": -40}))
            for event in (events := collect_items(subscription, 2)):
                if event.label == "lab":
                    delay_by_device.setdefault(event.device, time.monotonic() - teach_time)
            if tick == 10:
                assert [event.label for event in events] == ["hall", "hall"]
                teach_time = time.monotonic()
                pipeline.client.teach([Shot(label="lab", rssi={"a": -80, "b": -40})], wait=None)
            if len(delay_by_device) == 2:
                break
    assert delay_by_device.keys() == set(devices)
    assert max(delay_by_device.values()) < 2


def test_sigkill_in_mid_stream_loses_no_event_and_no_state(new_pipeline):
    pipeline, simulation = new_pipeline(checkpoint_seconds=2), SimulatedSite(device_count=200)
    worker = pipeline.start_worker()
    pipeline.client.teach(simulation.shots)
    (first_frames, _), (last_frames, _) = simulation.simulate_walk(10), simulation.simulate_walk(40)
    with pipeline.client.events() as subscription, pipeline.client.events() as progress_subscription:
        for frame in first_frames:
            pipeline.client.send(frame)
        wait_until(lambda: count_committed_records(pipeline, pipeline.topics.scans) == len(first_frames))
        for index, frame in enumerate(last_frames):
            pipeline.client.send(frame)
            if index == len(last_frames) // 2:
                collect_items(progress_subscription, len(first_frames) + 100)
                worker.kill()
        pipeline.start_worker()
        events, _ = collect_unique_events(subscription, first_frames + last_frames)
    assert_offline_fixes(events, simulation.shots, first_frames + last_frames)
    with pipeline.subscribe_raw(pipeline.topics.filtered) as subscription:
        frames = FrameBatch.from_batches(
            [FrameBatch.from_msgpack(record.value()) for record in subscription.read_to_end()]
        )
    frames = frames.select_rows((frames.ts >= last_frames[0].ts) & ~frames.late).select_measured_readings()
    assert len(frames) >= len(last_frames)
    min_variances = np.minimum.reduceat(frames.readings["variance"], frames.start[:-1])
    assert min_variances.max() < kalman.MEASUREMENT_VARIANCE / 2  # a reset filter would give the full variance


def test_graceful_join_and_leave_produce_no_duplicates(new_pipeline):
    pipeline, simulation, frames = new_pipeline(), SimulatedSite(device_count=50), []
    first_worker = pipeline.start_worker()
    pipeline.producer.produce(pipeline.topics.shots, b"{oops")
    pipeline.producer.flush()
    pipeline.client.teach(simulation.shots)
    with pipeline.client.events() as subscription:
        for change_membership in (pipeline.start_worker, first_worker.terminate, first_worker.wait):
            frames += (new_frames := simulation.simulate_walk(10)[0])
            for frame in new_frames:
                pipeline.client.send(frame)
            change_membership()
        events, duplicate_count = collect_unique_events(subscription, frames)
    assert_offline_fixes(events, simulation.shots, frames)
    assert (duplicate_count, first_worker.returncode) == (0, 0)
    assert pipeline.client.teach([Shot(label="lab", rssi={"a": -80, "b": -40})]).versions == {"default": 5}
    with pipeline.subscribe_raw(pipeline.topics.rejects) as rejects:
        assert len(list(rejects.read_to_end())) == 1


def test_output_rejected_by_kafka_terminates_the_worker_without_a_commit(new_pipeline):
    pipeline = new_pipeline(checkpoint_seconds=0.1)
    worker = pipeline.start_worker()
    alter_topic_config(pipeline.admin, pipeline.topics.filtered, {"max.message.bytes": "100"})
    pipeline.client.send(Frame(device="cart", rssi={"a": -50}))
    assert worker.wait(60) == 1
    assert count_committed_records(pipeline, pipeline.topics.scans) == 0


def test_worker_adopts_existing_topics_and_logs_no_faust_messages(new_pipeline, capfd):
    pipeline = new_pipeline(log_level="info", log_format="json")
    topics = [NewTopic(pipeline.topics.scans, 3), NewTopic(pipeline.topics.shots, 1, config={"retention.ms": "1000"})]
    for future in pipeline.admin.create_topics(topics).values():
        future.result()
    worker = pipeline.start_worker()
    assert get_topic_config(pipeline.admin, pipeline.topics.shots)["retention.ms"] == "-1"
    assert wait_until(pipeline.get_assignments) == [{0, 1, 2}]
    worker.terminate()
    worker.wait()
    entries = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert [entry["event"] for entry in entries if entry["level"] == "info"] == ["worker ready", "worker stopped"]
