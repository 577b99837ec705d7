"""`fewfix bridge` and `fewfix devices`, between a real Mosquitto and Kafka."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import msgpack
import pytest

from chaos.cluster import read_metric, send_request
from fewfix.schemas.events import ZoneEvent
from fewfix.schemas.frames import Frame
from fewfix.streams.kafka.reader import Subscription
from fewfix.streams.local_broker.child_process import run_child_process
from tests.support.mqtt import MOSQUITTO, Mosquitto, find_free_port, run_bridge
from tests.support.pipeline import collect_items, run_fewfix, wait_until
from tests.unit.gateways.test_adapters import IRK, read_published_examples


@pytest.fixture
def stopped_mosquitto(tmp_path):
    if MOSQUITTO is None:
        (pytest.fail if os.environ.get("REQUIRE_KAFKA") else pytest.skip)("needs mosquitto")
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def mosquitto(stopped_mosquitto):
    return stopped_mosquitto.start_server()


def build_sighting(device, node="hall", rssi=-60):
    return f"espresense/devices/{device}/{node}", json.dumps({"id": device, "rssi": rssi})


def build_allow_all_options(mosquitto, site):
    return "--mqtt", mosquitto.url, "--site", site, "--allow=*"


def subscribe_to_scans(pipeline):
    return Subscription(pipeline.settings, pipeline.topics.scans, json.loads, from_start=False)


def is_frame(message):
    return "device" in message


def test_bridge_exports_counters_and_is_unready_without_mqtt(pipeline, mosquitto, site):
    port = find_free_port()
    with run_bridge(pipeline.settings.copy_with(metrics_port=port), *build_allow_all_options(mosquitto, site)):
        mosquitto.publish_messages(
            build_sighting("tag"), build_sighting("tag", "lab"), build_sighting("tag", rssi="loud")
        )
        wait_until(
            lambda: read_metric(port, "fewfix_mqtt_received_total") == 3 and send_request(port, "/readyz")[0] == 200
        )
        assert read_metric(port, "fewfix_mqtt_rejected_total") == 1
        mosquitto.close()
        wait_until(lambda: send_request(port, "/readyz") == (503, "not connected to the MQTT broker\n"))
        assert send_request(port, "/healthz")[0] == 200


def test_messages_of_every_gateway_type_are_located_and_invalid_ones_rejected(pipeline, mosquitto, site):
    native_frames = [
        {"device": "own-1", "rssi": {"a": -50, "b": 127}},
        {"device": "bad"},
        {"device": "own-2", "rssi": {}},
    ]
    mosquitto.publish_messages(build_sighting("long-gone"), qos=1, retain=True)
    with (
        pipeline.client.events() as events,
        pipeline.client.rejects() as rejects,
        subscribe_to_scans(pipeline) as scans_subscription,
        run_bridge(pipeline.settings, *build_allow_all_options(mosquitto, site), FEWFIX_LOG_LEVEL="debug") as bridge,
    ):
        mosquitto.publish_messages(
            ("espresense/devices/tag/hall", b"\xff{"),
            (f"espresense/devices/irk:{IRK}/hall", f'{{"id":"irk:{IRK}","rssi":"loud"}}'),
            ("espresense/devices/phone/hall", f'{{"id":"phone","irk":"{IRK}'),
            ("fewfix/scans", b" " * 1_000_001),
            (f"espresense/devices/irk:{IRK}/hall", json.dumps({"id": f"irk:{IRK}", "irk": IRK, "rssi": -61.5})),
            ("home/shed/BTtoMQTT/0A0000000007", '{"id":"0A:00:00:00:00:07","rssi":-80}'),
            ("fewfix/scans", json.dumps(native_frames)),
            ("fewfix/scans/any/level", msgpack.packb({"device": "own-3", "ts": 17, "rssi": {"a": -50}, "irk": IRK})),
        )
        located_devices = {event.device for event in collect_items(events, 5, lambda event: event.site == site)}
        bridge_rejects = collect_items(rejects, 5, lambda reject: reject.topic.startswith("mqtt:"))
        scan_messages, log = collect_items(scans_subscription, 5, is_frame), bridge.log()
    assert {name.partition("-")[0] if name.startswith("irk") else name for name in located_devices} == {
        "irk", "0a:00:00:00:00:07", "own-1", "own-2", "own-3",
    }  # fmt: skip
    causes = ["not valid JSON", "rssi: ", "not valid JSON", "the payload has", "rssi or csi is required"]
    assert [reject.reason[: len(cause)] for reject, cause in zip(bridge_rejects, causes, strict=True)] == causes
    assert (bridge_rejects[0].topic, bridge_rejects[0].original) == ("mqtt:espresense/devices/tag/hall", b"\xff{")
    assert (bridge_rejects[4].index, json.loads(bridge_rejects[4].original)) == (1, native_frames[1])
    assert IRK[:12] not in f"{bridge_rejects}{scan_messages}{log}"


def test_published_mqtt_examples_are_located_unmodified(pipeline, mosquitto, site):
    examples = read_published_examples()
    with pipeline.client.events() as events, run_bridge(pipeline.settings, *build_allow_all_options(mosquitto, site)):
        mosquitto.publish_messages(("espresense/devices/d/n", examples[0]), ("home/g/BTtoMQTT/a", examples[1]))
        located_devices = sorted(event.device for event in collect_items(events, 2, lambda event: event.site == site))
    assert located_devices[0].startswith("iBeacon:")
    assert located_devices[1] == json.loads(examples[0])["id"]


def test_excluded_devices_are_discoverable_but_produce_only_a_heartbeat(pipeline, mosquitto, site):
    arguments = "--mqtt", mosquitto.url, "--site", site
    with (
        subscribe_to_scans(pipeline) as scans_subscription,
        run_bridge(pipeline.settings, *arguments, FEWFIX_ALLOW="tag-*"),
    ):
        excluded_sightings = [build_sighting(f"excluded-{index}", rssi=-70 - index) for index in range(20)]
        mosquitto.publish_messages(
            *excluded_sightings, build_sighting("excluded-7", "door", -35), build_sighting("tag-1")
        )
        scan_messages = collect_items(scans_subscription, 2, lambda message: message["site"] == site)
        device_listing = pipeline.run_command("devices", "--site", site, "--seconds", 2).stdout
        scan_messages += scans_subscription.poll(0)
    assert [message for message in scan_messages if not is_frame(message)] == [{"op": "heartbeat", "site": site}]
    assert [message["device"] for message in scan_messages if is_frame(message)] == ["tag-1"]
    rows = [
        (row["device"], row["rssi"], row["anchor"], row["tracked"])
        for row in map(json.loads, device_listing.splitlines())
    ]
    assert rows[:3] == [
        ("excluded-7", -35, "door", False),
        ("tag-1", -60, "hall", True),
        ("excluded-0", -70, "hall", False),
    ]
    assert len(rows) == 21


def test_discovery_lists_devices_that_produce_directly_to_kafka(pipeline, site):
    command = [sys.executable, "-m", "fewfix.cli.main", "devices", "--site", site, "--seconds", "1"]
    with run_child_process(
        command, env=os.environ | pipeline.settings.to_environment(), stdout=subprocess.PIPE
    ) as devices_process:
        frame = Frame(site=site, device="cart", rssi={"far": -80, "near": -41, "broken": 127})
        wait_until(lambda: pipeline.client.send(frame) or devices_process.poll() is not None)
        [row] = map(json.loads, devices_process.stdout)
    assert (row["device"], row["anchor"], row["rssi"], row["tracked"]) == ("cart", "near", -41, True)


def test_bridge_reconnects_to_mqtt_and_online_gateways_produce_heartbeats(pipeline, mosquitto, site):
    with (
        subscribe_to_scans(pipeline) as scans_subscription,
        run_bridge(pipeline.settings, *build_allow_all_options(mosquitto, site)) as bridge,
    ):
        mosquitto.close()
        wait_until(lambda: "; retrying" in bridge.log())
        mosquitto.start_server().publish_messages(("espresense/rooms/hall/status", "online"), qos=1, retain=True)
        assert collect_items(scans_subscription, 1, lambda message: message["site"] == site) == [
            {"op": "heartbeat", "site": site}
        ]
        mosquitto.publish_messages(build_sighting("tag"))
        assert collect_items(scans_subscription, 1, is_frame)[0]["rssi"] == {"hall": -60}


def test_no_acknowledged_message_is_lost_across_restarts_of_mosquitto(pipeline, stopped_mosquitto, site, tmp_path):
    options = "allow_anonymous true", "persistence true", f"persistence_location {tmp_path}/"
    stopped_mosquitto.start_server(*options)
    with (
        subscribe_to_scans(pipeline) as scans_subscription,
        run_bridge(pipeline.settings, *build_allow_all_options(stopped_mosquitto, site)),
    ):
        for restart in range(3):
            stopped_mosquitto.publish_messages(
                *(build_sighting(f"tag-{restart}-{index}") for index in range(200)), qos=1
            )
            stopped_mosquitto.close()
            stopped_mosquitto.start_server(*options)
        devices = set()
        wait_until(
            lambda: (
                devices.update(message["device"] for message in scans_subscription.poll(0.2) if is_frame(message))
                or len(devices) == 600
            )
        )


def test_lost_mqtt_session_is_reported(pipeline, mosquitto, site):
    port = find_free_port()
    with run_bridge(
        pipeline.settings.copy_with(metrics_port=port), *build_allow_all_options(mosquitto, site)
    ) as bridge:
        mosquitto.close()
        mosquitto.start_server()
        wait_until(lambda: read_metric(port, "fewfix_mqtt_sessions_lost_total") == 1)
        assert "turn its persistence on" in bridge.log()


_MOCK_BROKER_SCRIPT = """
import signal
from fewfix.schemas.settings import Settings
from fewfix.streams.local_broker.server import start_mock_broker
with start_mock_broker(Settings().topics) as brokers:
    print(brokers, flush=True)
    signal.pause()
"""


def test_without_kafka_qos_1_stays_unacknowledged_and_qos_0_is_bounded(pipeline, mosquitto, site):
    arguments, environment = build_allow_all_options(mosquitto, site), pipeline.settings.to_environment()
    with run_child_process(
        [sys.executable, "-c", _MOCK_BROKER_SCRIPT], env=os.environ | environment, stdout=subprocess.PIPE
    ) as broker_process:
        settings = pipeline.settings.copy_with(
            brokers=broker_process.stdout.readline().decode().strip(), log_format="json"
        )
        with run_bridge(settings, *arguments, FEWFIX_MQTT_BUFFER="15") as bridge:
            broker_process.kill()
            broker_process.wait()
            mosquitto.publish_messages(*(build_sighting(f"qos1-{index}") for index in range(10)), qos=1)
            mosquitto.publish_messages(*(build_sighting(f"qos0-{index}") for index in range(30)))
            wait_until(lambda: '"dropped": 25' in bridge.log())
            bridge.kill()
    with subscribe_to_scans(pipeline) as scans_subscription:
        with run_bridge(pipeline.settings, *arguments) as bridge:
            redelivered_frames = collect_items(scans_subscription, 10, is_frame)
            bridge.send_signal(signal.SIGTERM)
            assert bridge.wait() == 0
        # This exceeds the broker's in-flight window, so all messages arrive only if they are acknowledged.
        mosquitto.publish_messages(*(build_sighting(f"queued-{index}") for index in range(50)), qos=1)
        with run_bridge(pipeline.settings, *arguments):
            queued_frames = collect_items(scans_subscription, 50, is_frame)
    assert {frame["device"] for frame in redelivered_frames} == {f"qos1-{index}" for index in range(10)}
    assert {frame["device"] for frame in queued_frames} == {f"queued-{index}" for index in range(50)}


def test_tls_and_password_settings_are_read_from_the_environment(pipeline, stopped_mosquitto, tmp_path):
    key, certificate, password_file = (tmp_path / name for name in ("key.pem", "certificate.pem", "users"))
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*openssl.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", password_file, "anna", "sesame-1"], check=True)
    stopped_mosquitto.start_server(f"keyfile {key}", f"certfile {certificate}", f"password_file {password_file}")
    valid_environment = {
        "FEWFIX_MQTT_URL": stopped_mosquitto.url.replace("mqtt", "mqtts"),
        "FEWFIX_MQTT_USERNAME": "anna",
        "FEWFIX_MQTT_PASSWORD": "sesame-1",
        "FEWFIX_MQTT_CA_FILE": str(certificate),
    }
    with run_bridge(pipeline.settings, FEWFIX_LOG_LEVEL="debug", **valid_environment) as bridge:
        assert "sesame" not in bridge.log()
    for overrides, cause in (
        ({"FEWFIX_MQTT_PASSWORD": "sesame-2"}, "not authorized"),
        ({"FEWFIX_MQTT_CA_FILE": ""}, "signed"),
    ):
        error = run_fewfix(
            "bridge", status=1, environment=pipeline.settings.to_environment() | valid_environment | overrides
        ).stderr
        assert re.fullmatch(f"fewfix: cannot use the MQTT broker at .*{cause}.*\n", error)
        assert "sesame" not in error


def test_home_assistant_discovers_each_allowed_device_and_its_zone(pipeline, mosquitto, site):
    def produce_zone_event(device, event, zone):
        zone_event = ZoneEvent(id="1", site=site, device=device, ts=1, event=event, zone=zone, sequence=1)
        pipeline.producer.produce(pipeline.topics.zones, zone_event.model_dump_json(), key=device)
        pipeline.producer.flush()

    def get_sensor_states(payload_by_topic):
        configs = [
            json.loads(payload_by_topic[topic])
            for topic in list(payload_by_topic)
            if re.fullmatch(r"homeassistant/sensor/[\w-]+/config", topic)
        ]
        return {config["name"]: payload_by_topic.get(config["state_topic"]) for config in configs}

    names = ["<script>", "=1+1", "a/b#+", "a_b__", "Küche 厨房", "nul\0"]
    for name in ["excluded", *names]:
        produce_zone_event(name, "enter", name)
    expected_states = {f"{name} zone": name for name in names}
    arguments = "--mqtt", mosquitto.url, "--site", site, "--home-assistant"
    with run_bridge(pipeline.settings, *arguments, "--allow", ",".join(names[:-1]), "--allow", "nul*"):
        payload_by_topic = mosquitto.mirror_topics()
        wait_until(lambda: get_sensor_states(payload_by_topic) == expected_states)
        assert payload_by_topic[f"fewfix/devices/{site}/a%2Fb%23%2B/zone"] == "a/b#+"
        assert json.loads(payload_by_topic[f"fewfix/devices/{site}/Küche 厨房/attributes"])["zone"] == "Küche 厨房"
        produce_zone_event("=1+1", "exit", "=1+1")
        produce_zone_event("<script>", "away", "<script>")
        expected_states |= {"=1+1 zone": "unknown", "<script> zone": "not_home"}
        wait_until(lambda: get_sensor_states(payload_by_topic) == expected_states)
        mosquitto.close()
        payload_by_topic = mosquitto.start_server().mirror_topics()
        wait_until(lambda: get_sensor_states(payload_by_topic) == expected_states)
        [status_topic] = wait_until(
            lambda: [topic for topic in list(payload_by_topic) if topic.startswith("fewfix/bridges/")]
        )
        assert payload_by_topic[status_topic] == "online"
    wait_until(lambda: payload_by_topic[status_topic] == "offline")


def test_refused_mqtt_connection_is_reported_in_one_line(pipeline):
    with socket.socket() as closed_socket:  # bound, but not listening
        closed_socket.bind(("127.0.0.1", 0))
        url = f"mqtt://127.0.0.1:{closed_socket.getsockname()[1]}"
        [line] = pipeline.run_command("bridge", "--mqtt", url, status=1).stderr.splitlines()
    assert "connection refused" in line
