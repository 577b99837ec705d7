"""Retention, pseudonyms and erasure. The cases that need a secured broker are in test_security.py."""

# ruff: noqa: F811

import base64
import json

import pytest
from confluent_kafka import TopicPartition

from fewfix.gateways.admission.allow_list import AllowList
from fewfix.gateways.admission.device_discovery import discover_devices
from fewfix.gateways.admission.device_filter import DeviceFilter
from fewfix.schemas.control_messages import SiteLiveness
from fewfix.schemas.corrections import Stop
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.schemas.serialization.encoding import encode_msgpack
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from fewfix.streams.kafka.admin import prepare_topics
from fewfix.streams.startup import announce_worker
from tests.integration.test_bridge import build_sighting, mosquitto, stopped_mosquitto  # noqa: F401
from tests.support.mqtt import find_free_port, run_bridge
from tests.support.pipeline import collect_items, wait_until
from tests.support.secured_kafka import alter_topic_config, get_topic_config
from tests.support.simulation import START_TIME
from tests.support.web import HALL, MERAKI, ROOMS, api, create_stationary_frames, run_web_server  # noqa: F401

HOUR_MS = 3_600_000


def get_retention_hours(pipeline, *names):
    return [int(get_topic_config(pipeline.admin, getattr(pipeline.topics, n))["retention.ms"]) / HOUR_MS for n in names]


def test_only_shots_models_and_registry_have_unlimited_retention(new_pipeline):
    pipeline = new_pipeline(partitions=1, retention_hours=2)
    prepare_topics(pipeline.settings)
    hours = {}
    for name, topic in vars(pipeline.topics).items():
        config = get_topic_config(pipeline.admin, topic)
        is_finite = "delete" in config["cleanup.policy"] and config["retention.ms"] != "-1"
        hours[name] = (int(config["retention.ms"]) + int(config["segment.ms"])) / HOUR_MS if is_finite else None
    assert {name for name, duration in hours.items() if duration is None} == {"shots", "models", "registry"}
    assert {name for name, duration in hours.items() if duration and duration > 2.2} == {"control", "erasures"}


def test_existing_retention_is_preserved_unless_unlimited_or_configured(new_pipeline):
    pipeline = new_pipeline(partitions=1)
    prepare_topics(pipeline.settings)
    for topic, duration in ((pipeline.topics.scans, HOUR_MS), (pipeline.topics.zones, 1000 * HOUR_MS)):
        alter_topic_config(pipeline.admin, topic, {"retention.ms": str(duration)})
    alter_topic_config(pipeline.admin, pipeline.topics.locations, {"retention.ms": "-1", "cleanup.policy": "compact"})
    prepare_topics(pipeline.settings)
    wait_until(lambda: get_retention_hours(pipeline, "locations") == [168])
    assert get_retention_hours(pipeline, "scans", "zones") == [1, 1000]
    assert get_topic_config(pipeline.admin, pipeline.topics.locations)["cleanup.policy"] == "delete"
    prepare_topics(pipeline.settings.copy_with(retention_hours=24))
    wait_until(lambda: get_retention_hours(pipeline, "scans", "zones", "locations") == [24, 24, 24])
    assert get_topic_config(pipeline.admin, pipeline.topics.shots)["retention.ms"] == "-1"


def test_replication_above_the_broker_count_gives_a_one_line_error(new_pipeline):
    with pytest.raises(FewfixError, match=r"^topic .*scans cannot be created .*replication factor.*$"):
        prepare_topics(new_pipeline(replication=3).settings)


def test_forget_with_a_wrong_device_key_fails_and_writes_nothing(new_pipeline):
    pipeline = new_pipeline()
    prepare_topics(pipeline.settings)
    fingerprint = pipeline.settings.copy_with(device_key="the workers' own key").device_key_fingerprint
    key, value = SiteLiveness(site="ward", time=1, lagging=False, key_check=fingerprint).to_record()
    pipeline.producer.produce(pipeline.topics.control, value, key)
    pipeline.producer.flush()
    assert "FEWFIX_DEVICE_KEY is not set as" in pipeline.run_command("forget", "nurse", status=1).stderr
    with pipeline.subscribe_raw([pipeline.topics.scans, pipeline.topics.erasures]) as subscription:
        assert not list(subscription.read_to_end())


def test_forget_without_a_worker_times_out(new_pipeline):
    pipeline = new_pipeline(partitions=1)
    prepare_topics(pipeline.settings)
    pipeline.client.send(Frame(site="ward", device="cart", rssi={"a": -50}))
    with pytest.raises(FewfixError, match="not yet forgotten after 1 s: is a worker running"):
        pipeline.client.forget("cart", "ward", wait=1)


def test_a_worker_starts_on_changelogs_that_retention_has_emptied(new_pipeline):
    pipeline = new_pipeline(partitions=1)
    prepare_topics(pipeline.settings)
    for topic in pipeline.topics.changelogs:
        pipeline.producer.produce(topic, b"expired", encode_msgpack(["ward", "cart"]))
    pipeline.producer.flush()
    end_offsets = [TopicPartition(topic, 0, 1) for topic in pipeline.topics.changelogs]
    assert [deletion.result().low_watermark for deletion in pipeline.admin.delete_records(end_offsets).values()] == [
        1
    ] * 5
    pipeline.start_worker()
    assert pipeline.locate_frames([Frame(device="cart", ts=1, rssi={"a": -50})])[0].status == "untrained"


def test_allow_list_accepts_pseudonyms_and_rejects_patterns_for_events():
    settings = Settings(device_key="0123456789abcdef")
    device_filter = DeviceFilter(AllowList(["tile:*", "h*", settings.device_id("cart")]), settings)
    admitted = device_filter.admit_frames(
        [Frame(device=name, rssi={"a": -50}) for name in ("tile:1", "cart", "unlisted")]
    )
    assert [message.device for message in admitted if isinstance(message, Frame)] == [
        *map(settings.device_id, ("tile:1", "cart"))
    ]
    with pytest.raises(FewfixError, match="no pattern can match an event"):
        AllowList(["tile:*"]).to_event_allow_list(settings)


def test_without_the_deployments_key_no_process_starts_or_publishes_a_name(new_pipeline, tmp_path):
    pipeline = new_pipeline(partitions=1)
    prepare_topics(pipeline.settings)
    announce_worker(pipeline.settings.copy_with(device_key="the workers' own key"))
    (scans := tmp_path / "scans.csv").write_text("device,a\nnurse,-50\n")
    bridge_command = "bridge", "--mqtt", f"mqtt://127.0.0.1:{find_free_port()}"
    for command in (["worker"], ["web", "--port=0"], bridge_command, ["replay", scans], ["record", "nurse", "desk"]):
        assert "FEWFIX_DEVICE_KEY is not set" in pipeline.run_command(*command, status=1).stderr
    with pytest.raises(FewfixError, match="differs from the workers' key"):
        Client(settings=pipeline.settings.copy_with(device_key="some other long key")).send(
            Frame(device="nurse", rssi=HALL)
        )
    assert find_topics_containing(pipeline, b"nurse") == set()
    announce_worker(pipeline.settings.copy_with(remove_device_key=True))
    pipeline.client.check_device_key()


def find_topics_containing(pipeline, text):
    with pipeline.subscribe_raw(list(vars(pipeline.topics).values())) as records:
        return {record.topic() for record in records.read_to_end() if text in (record.value() or b"")}


@pytest.mark.usefixtures("kafka")
def test_recording_stores_no_device_name_and_forget_clears_all_listings(pipeline, api, site):
    device = "surveyors-phone"
    api.post("/api/shots", ROOMS, site=site)
    api.post("/api/corrections", {"op": "record", "device": device, "label": "desk"}, site=site)
    frames = iter(create_stationary_frames(device, HALL, seconds=2000))
    wait_until(
        lambda: api.post("/api/frames", next(frames), site=site) and api.get("/api/shots", site=site, label="desk")
    )
    pipeline.client.correct(Stop(site=site, device=device))
    pipeline.producer.produce(pipeline.topics.scans, json.dumps({"site": site, "device": device}))
    pipeline.producer.flush()

    def count_mentions():
        rejects = [base64.urlsafe_b64decode(reject["original"]) for reject in api.get("/api/rejects")]
        return str([api.get("/api/devices", site=site), rejects, discover_devices(pipeline.settings, 0.5)]).count(
            device
        )

    wait_until(lambda: count_mentions() == 3)
    remains = api.post("/api/forget", device=device)
    assert pipeline.topics.shots not in find_topics_containing(pipeline, device.encode()) | remains["until"].keys()
    assert None not in remains["until"].values()
    wait_until(lambda: count_mentions() == 0)
    api.post("/api/frames", create_stationary_frames(device, HALL, start=START_TIME + 5000, seconds=1), site=site)
    with pipeline.client.events(from_start=True) as events:
        assert collect_items(events, 1, lambda event: event.device == device)[0].ts == START_TIME + 5000


def test_passively_detected_devices_are_listed_but_not_tracked_by_default(new_pipeline, mosquitto):
    pipeline = new_pipeline(partitions=1)
    prepare_topics(pipeline.settings)
    observation = {"clientMac": "0A:00:00:00:00:01", "latestRecord": {"nearestApMac": "a", "nearestApRssi": "-44"}}
    with run_web_server(pipeline.settings, **MERAKI) as server, run_bridge(pipeline.settings, "--mqtt", mosquitto.url):
        mosquitto.publish_messages(
            build_sighting("unlisted-1"), ("fewfix/scans", json.dumps({"device": "own-1", "rssi": HALL})), qos=1
        )
        server.post("/passive", {"f": "default", "d": "door", "s": {"bluetooth": {"unlisted-2": -50}}})
        server.post("/meraki", {"version": "3.0", "secret": "change-me", "data": {"observations": [observation]}})
        server.post("/data", {"f": "default", "d": "own-2", "s": {"wifi": HALL}})
        listing = pipeline.run_command("devices", "--seconds", 2)
    tracked = {row["device"]: row["tracked"] for row in map(json.loads, listing.stdout.splitlines())}
    assert tracked == dict.fromkeys(["unlisted-1", "unlisted-2", "0a:00:00:00:00:01"], False) | {
        "own-1": True,
        "own-2": True,
    }
    assert "--allow NAME" in listing.stderr
    with pipeline.subscribe_raw(pipeline.topics.scans) as scans:
        topic_content = b"".join(record.value() for record in scans.read_to_end())
    assert [name for name in tracked if name.encode() in topic_content] == [name for name in tracked if tracked[name]]
