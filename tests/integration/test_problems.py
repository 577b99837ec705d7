"""Deployment problems, as reported by `fewfix health`, the HTTP API and the metrics."""

# ruff: noqa: F811

import shutil

import pytest

from chaos.cluster import read_metric
from fewfix.schemas.events import ZoneEvent
from fewfix.streams.kafka import disk_usage
from tests.integration.test_bridge import build_allow_all_options, build_sighting, mosquitto, stopped_mosquitto  # noqa: F401
from tests.integration.test_webhooks import receiver  # noqa: F401
from tests.support.in_process import invoke_command
from tests.support.mqtt import find_free_port, run_bridge
from tests.support.pipeline import wait_until
from tests.support.web import ROOMS, api  # noqa: F401

pytestmark = pytest.mark.usefixtures("kafka")


def test_failing_webhook_is_reported_until_it_recovers(pipeline, api, receiver, site):
    api.post("/api/shots", ROOMS, site=site)
    port, receiver.status = find_free_port(), 500
    with run_bridge(pipeline.settings.copy_with(metrics_port=port), "--site", site, **receiver.environment):
        event = ZoneEvent(id="1", site=site, device="cart", ts=1, event="enter", zone="hall", sequence=1)
        pipeline.producer.produce(pipeline.topics.zones, event.model_dump_json(), key="cart")
        pipeline.producer.flush()
        [problem] = wait_until(lambda: [text for text in api.get("/api/status")["problems"] if "status 500" in text])
        assert "private-path" not in problem
        assert problem in api.get("/api/health", site=site)["problems"]
        output = invoke_command("health", "--site", site, environment=pipeline.settings.to_environment())
        assert f"Problem: {problem}" in output
        assert read_metric(port, "fewfix_webhook_failing") == 1 <= read_metric(port, "fewfix_webhook_failures_total")
        receiver.status = 204
        wait_until(lambda: problem not in api.get("/api/status")["problems"])
        assert read_metric(port, "fewfix_webhook_failing") == 0
        assert wait_until(lambda: read_metric(port, "fewfix_kafka_disk_free_bytes")) > 1e6


def test_nearly_full_disk_is_reported_in_health(pipeline, api, site, monkeypatch, tmp_path):
    api.post("/api/shots", ROOMS, site=site)
    [disk] = disk_usage.query_disk_usage(pipeline.settings)
    assert disk.total_bytes == shutil.disk_usage(tmp_path).total
    monkeypatch.setattr(disk_usage, "MIN_FREE_BYTES", disk.total_bytes)
    monkeypatch.setattr(disk_usage, "MIN_FREE_FRACTION", 1)
    assert any("the disk of Kafka broker 1 has" in text for text in pipeline.client.sites.health(site).problems)


def test_offline_gateway_is_reported_while_another_gateway_has_sightings(pipeline, api, mosquitto, site):
    def list_offline_gateways():
        return [text for text in api.get("/api/health", site=site)["problems"] if "offline" in text]

    api.post("/api/shots", ROOMS, site=site)
    with run_bridge(pipeline.settings, *build_allow_all_options(mosquitto, site)):
        mosquitto.publish_messages(build_sighting("tag", "hall"), ("espresense/rooms/lab/status", "offline"), qos=1)
        assert wait_until(list_offline_gateways) == ["gateway lab is offline"]
        mosquitto.publish_messages(("espresense/rooms/lab/status", "online"), qos=1)
        wait_until(lambda: not list_offline_gateways())
