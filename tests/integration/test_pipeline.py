"""One worker, end to end, with the client and with plain Kafka producers."""

import json
import time
from itertools import batched

import msgpack
import numpy as np
import pytest

from fewfix.models.inference.releases import Release
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.serialization.chunks import split_into_chunks
from tests.support.pipeline import collect_items, sort_by_frame_order
from tests.support.simulation import (
    START_TIME,
    SimulatedSite,
    build_model,
    compute_fixes,
    compute_position_errors,
    get_fix_coordinates,
)


def teach_simulated_site(pipeline, site, **options):
    simulation = SimulatedSite(site, **options)
    pipeline.client.teach(simulation.shots)
    return simulation


def rename_devices(frames, suffix):
    return [frame.model_copy(update={"device": frame.device + suffix}) for frame in frames]


def produce_and_collect(pipeline, site, values, event_count, **produce_options):
    with pipeline.client.events() as events:
        for value in values:
            pipeline.producer.produce(pipeline.topics.scans, value, **produce_options)
        return collect_items(events, event_count, lambda event: event.site == site)


def test_site_is_untrained_until_its_first_shot(pipeline, site):
    [event_before] = pipeline.locate_frames([Frame(site=site, device="cart", ts=START_TIME, rssi={"a": -50})])
    receipt = pipeline.client.teach([Shot(site=site, label="<script>=1+1 厨房", rssi={"a": -50})])
    [event_after] = pipeline.locate_frames([Frame(site=site, device="cart", ts=START_TIME + 1, rssi={"a": -51})])
    assert (event_before.status, event_before.label, event_before.model) == ("untrained", None, None)
    assert (event_after.status, event_after.label, event_after.model) == (
        "located",
        "<script>=1+1 厨房",
        receipt.versions[site],
    )


def test_stream_matches_the_offline_fixes(pipeline, site):
    simulation = teach_simulated_site(pipeline, site)
    frames, true_positions = simulation.simulate_walk(40)
    events, offline_fixes = pipeline.locate_frames(frames), compute_fixes(build_model(simulation.shots), frames)
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(offline_fixes), atol=0.005)
    assert compute_position_errors(events, true_positions).mean() < 2.5
    assert len({event.id for event in events}) == len(frames)


def test_keyed_third_party_producer_gets_the_same_fixes_as_the_client(pipeline, site):
    client_frames, _ = teach_simulated_site(pipeline, site).simulate_walk(30)
    expected_events, frames = pipeline.locate_frames(client_frames), rename_devices(client_frames, "-keyed")
    with pipeline.client.events() as subscription:
        for frame in frames:
            message = {"site": site, "device": frame.device, "ts": frame.ts, "rssi": frame.rssi}
            pipeline.producer.produce(pipeline.topics.scans, json.dumps(message), key=frame.device)
        events = sort_by_frame_order(frames, collect_items(subscription, len(frames), lambda event: event.site == site))
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(expected_events), atol=0.002)


def test_lists_of_mixed_devices_on_one_partition_get_the_same_fixes_as_the_client(pipeline, site):
    client_frames, _ = teach_simulated_site(pipeline, site).simulate_walk(30)
    expected_events, frames = pipeline.locate_frames(client_frames), rename_devices(client_frames, "-listed")
    values = [msgpack.packb([frame.model_dump() for frame in chunk]) for chunk in batched(frames, 20, strict=False)]
    events = sort_by_frame_order(frames, produce_and_collect(pipeline, site, values, len(frames), partition=1))
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(expected_events), atol=0.002)
    assert len({event.id for event in events}) == len(events)


def test_paced_unkeyed_frames_are_as_accurate_as_keyed_frames(pipeline, site):
    device_count, speedup = 40, 3
    keyed_frames, true_positions = teach_simulated_site(pipeline, site, device_count=device_count).simulate_walk(12)
    expected_error = compute_position_errors(pipeline.locate_frames(keyed_frames), true_positions).mean()
    frames = rename_devices(keyed_frames, "-unkeyed")
    with pipeline.client.events() as subscription:
        for frame in frames:
            pipeline.producer.produce(pipeline.topics.scans, frame.model_dump_json())
            time.sleep(1 / device_count / speedup)
        events = sort_by_frame_order(frames, collect_items(subscription, len(frames), lambda event: event.site == site))
    assert compute_position_errors(events, true_positions).mean() == pytest.approx(expected_error, rel=0.05)


def test_frame_without_ts_gets_the_log_append_time(pipeline, site):
    send_time, value = time.time(), json.dumps({"site": site, "device": "cart", "rssi": {"a": -50}})
    [event] = produce_and_collect(pipeline, site, [value], 1)
    assert send_time - 0.01 <= event.ts <= time.time()


def test_sightings_from_separate_gateways_give_one_event_without_further_traffic(pipeline, site):
    simulation = teach_simulated_site(pipeline, site, device_count=1)
    [frame], _ = simulation.simulate_walk(1)
    with pipeline.client.events() as subscription:
        for index, reading in enumerate(frame.rssi.items()):
            sighting = frame.model_copy(update={"rssi": dict([reading]), "partial": True})
            pipeline.producer.produce(pipeline.topics.scans, sighting.model_dump_json(), partition=index % 2)
        events = collect_items(subscription, 1, lambda event: event.site == site)
    offline_fixes = compute_fixes(build_model(simulation.shots), [frame])
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(offline_fixes), atol=0.005)


def test_invalid_records_are_rejected_and_valid_frames_are_located(pipeline, site):
    valid_frame = {"site": site, "device": "cart", "rssi": {"a": -50}}
    reason_by_value = {
        b"{oops": "not valid JSON",
        b"\x81\xa1": "not valid msgpack",
        b"": "the record is empty",
        b"[" * 5000: "limit of 200 levels",
        b"7": "valid dictionary",
        json.dumps([0] * 10_001).encode(): "limit of 10,000 items",
        json.dumps([valid_frame, {"rssi": {}}, valid_frame | {"device": "bed"}]).encode(): "device: Field required",
    }
    with pipeline.client.rejects() as subscription:
        events = produce_and_collect(
            pipeline, site, [*reason_by_value, json.dumps(valid_frame | {"device": "drip"})], 3, partition=1
        )
        rejects = collect_items(subscription, len(reason_by_value))
    assert {event.device for event in events} == {"cart", "bed", "drip"}
    for expected_reason, reject in zip(reason_by_value.values(), rejects, strict=True):
        assert expected_reason in reject.reason
    assert [reject.offset - rejects[0].offset for reject in rejects] == list(range(len(reason_by_value)))
    assert (rejects[0].topic, rejects[0].partition, rejects[0].original) == (pipeline.topics.scans, 1, b"{oops")
    assert len(rejects[3].original) == 4096
    assert (rejects[-1].index, rejects[-1].original) == (1, b'{"rssi":{}}')


def test_malformed_records_on_other_topics_do_not_stop_the_worker(pipeline, site):
    topics, desk_shot = pipeline.topics, Shot(site=site, label="desk", rssi={"a": -50})
    uploads = [b"no model", Release(site, 1, {}).to_bytes()]
    chunks = [msgpack.packb(split_into_chunks("encoder", site, upload)[0].model_dump()) for upload in uploads]
    with pipeline.client.rejects() as rejects:
        for value in (json.dumps([{"site": site, "rssi": {"a": -50}}, desk_shot.model_dump()]), *chunks):
            pipeline.producer.produce(topics.shots, value, partition=0)
        for topic in (topics.forwarded, topics.filtered, topics.models):
            pipeline.producer.produce(topic, msgpack.packb({"format": 1, "start": b""}), key="k", partition=0)
        reasons = sorted(reject.reason[:18] for reject in collect_items(rejects, 5))
    assert reasons == ["label: Field requi", "not a fewfix model", *["not a frame batch "] * 2, "the upload contain"]
    pipeline.client.teach([desk_shot.model_copy(update={"label": "hall", "rssi": {"b": -50}})])
    assert pipeline.locate_frames([Frame(site=site, device="cart", ts=START_TIME, rssi={"a": -50})])[0].label == "desk"
