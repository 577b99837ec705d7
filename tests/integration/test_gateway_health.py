"""The rejects and heartbeats of gateways reach the routes that the console's health screen reads."""

# ruff: noqa: F811

import base64
import time

import pytest

from tests.integration.test_bridge import mosquitto, stopped_mosquitto  # noqa: F401
from tests.support.mqtt import run_bridge
from tests.support.pipeline import wait_until
from tests.support.web import HALL, MERAKI, ROOMS, api  # noqa: F401

pytestmark = pytest.mark.usefixtures("kafka")


def wait_for_reject(api, source, min_time):
    """Return the newest reject of `source` after `min_time`."""
    return wait_until(
        lambda: [reject for reject in api.get("/api/rejects") if reject["topic"] == source and reject["ts"] >= min_time]
    )[0]


def wait_for_heartbeat(api, site, min_time):
    status = wait_until(lambda: site in (status := api.get("/api/status"))["active_sites"] and status)
    assert min_time <= status["last_heard"][site] <= time.time()


def test_mqtt_status_is_a_heartbeat_and_an_invalid_message_is_listed(pipeline, api, mosquitto, site):
    api.post("/api/shots", ROOMS, site=site)
    start_time = time.time()
    with run_bridge(pipeline.settings, "--mqtt", mosquitto.url, "--site", site):
        assert site not in api.get("/api/status")["active_sites"]
        mosquitto.publish_messages(
            ("espresense/rooms/lab/status", "online"), ("espresense/devices/tag/lab", "{"), qos=1
        )
        wait_for_heartbeat(api, site, start_time)
        reject = wait_for_reject(api, "mqtt:espresense/devices/tag/lab", start_time)
    assert (reject["code"], base64.urlsafe_b64decode(reject["original"])) == ("undecodable", b"{")
    assert "Send JSON" in reject["advice"]


def test_meraki_post_is_a_heartbeat_and_its_errors_are_listed_without_the_secret(api, site):
    api.post("/api/shots", ROOMS, site=site)
    start_time = time.time() - 0.001  # Kafka's timestamps are truncated to milliseconds
    payload = {"version": "3.0", "secret": MERAKI["FEWFIX_MERAKI_SECRET"], "data": {"observations": [{}]}}
    api.post("/meraki", payload, site=site)
    wait_for_heartbeat(api, site, start_time)
    reject = wait_for_reject(api, "http:/meraki", start_time)
    assert reject["reason"] == "data.observations.0.clientMac: Field required"

    start_time = time.time() - 0.001
    api.post("/meraki", payload | {"version": "2.0"}, 422, site=site)
    reject = wait_for_reject(api, "http:/meraki", start_time)
    assert (reject["reason"].split(":")[0], reject["original"]) == ("version", "")
    assert "version 3" in reject["advice"]


def test_invalid_http_item_is_listed_with_its_index_and_without_a_secret(api, site):
    start_time = time.time() - 0.001
    frames = [{"device": "cart", "rssi": HALL}, {"device": "irk:00112233445566778899aabbccddeeff"}]
    assert api.post("/api/frames", frames, 422, site=site)["frames"] == 1
    reject = wait_for_reject(api, "http:/api/frames", start_time)
    assert (reject["index"], reject["original"]) == (1, "")
    assert "may contain a secret" in reject["reason"]
