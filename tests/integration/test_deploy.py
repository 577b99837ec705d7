"""docker-compose.yml and deploy/, as far as they can be tested without a container engine."""

import json
import re
import time
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from fewfix.history.settings import HistorySettings
from fewfix.schemas.settings import Settings
from fewfix.schemas.settings.base import SECRETS_DIR
from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.web.settings import WebSettings
from tests.support.deployments import (
    COMPOSE,
    KUBERNETES,
    MANIFESTS,
    ROOT,
    TOKEN,
    Container,
    load_compose_services,
    load_kubernetes_services,
)
from tests.support.mqtt import MOSQUITTO, Mosquitto
from tests.support.pipeline import wait_until
from tests.support.web import LAB, ROOMS, create_stationary_frames

KAFKA = COMPOSE["services"]["kafka"]


@pytest.mark.parametrize(
    "manifest", MANIFESTS, ids=lambda manifest: f"{manifest['kind']}-{manifest['metadata']['name']}"
)
def test_manifests_are_valid_and_a_misspelled_field_is_detected(manifest):
    kubernetes_validate.validate(manifest, "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifest | {"spec": manifest["spec"] | {"selektor": {}}}, "1.33", strict=True)


def test_compose_publishes_on_loopback_only_and_keeps_kafkas_data_in_a_volume():
    published_ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in published_ports} == {"127.0.0.1"}
    assert f"kafka:{KAFKA['environment']['KAFKA_LOG_DIRS']}" in KAFKA["volumes"]


def test_the_images_have_the_versions_that_are_tested():
    jars = (ROOT / "streams" / "local_broker" / "kafka-jars.txt").read_text()
    assert KAFKA["image"].partition(":")[2] == re.search(r"kafka-server:(\S+)", jars)[1]
    assert yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["images"][0]["newTag"] == version("fewfix")


def passes_all_probes(container, service):
    time.sleep(0.2)  # a compose probe starts a process
    return all(container.passes_probe(service, probe) for probe in service.probes)


@pytest.mark.skipif(not MOSQUITTO, reason="needs Mosquitto")
@pytest.mark.parametrize("kind", ["compose", "kubernetes"])
def test_services_pass_their_probes_locate_a_device_and_shut_down_gracefully(kind, kafka, postgres, tmp_path):
    services = load_compose_services() if kind == "compose" else load_kubernetes_services(tmp_path)
    known_variables = {
        SECRETS_DIR,
        *(
            f"FEWFIX_{name.upper()}"
            for name in Settings.model_fields | WebSettings.model_fields | HistorySettings.model_fields
        ),
    }
    assert {name for spec in services.values() for name in spec.environment} <= known_variables
    internal_address = re.search(r"kafka:\d+", KAFKA["environment"]["KAFKA_ADVERTISED_LISTENERS"])[0]
    with ExitStack() as stack:
        mosquitto = stack.enter_context(Mosquitto(tmp_path).start_server())
        hosts = {
            internal_address if kind == "compose" else "kafka:9092": kafka,
            "postgres:5432" if kind == "compose" else "fewfix-postgres:5432": f"127.0.0.1:{postgres.port}",
            "mosquitto:1883": f"127.0.0.1:{mosquitto.port}",
        }
        database_name = postgres.create_database().rpartition("/")[2]
        containers, processes = {name: Container(hosts) for name in services}, []
        for name, spec in services.items():
            container = containers[name]
            environment = container.build_environment(spec) | {
                "FEWFIX_TOPIC_PREFIX": f"{kind}.",
                "FEWFIX_PARTITIONS": "1",
                "FEWFIX_DATABASE_PASSWORD": postgres.password,
            }
            environment["FEWFIX_DATABASE_URL"] = re.sub("fewfix$", database_name, environment["FEWFIX_DATABASE_URL"])
            assert not any(container.passes_probe(spec, probe) for probe in spec.probes)
            processes.append(stack.enter_context(run_child_process(["fewfix", *spec.arguments], env=environment)))
            wait_until(partial(passes_all_probes, container, spec), 200)

        [port], token = services["web"].ports, {"Authorization": f"Bearer {TOKEN}"}
        api = containers["web"].create_api_client(port)
        api.post("/api/shots", ROOMS, status=401)
        api.post("/api/shots", ROOMS, headers=token)
        mosquitto.publish_messages(("fewfix/scans", json.dumps(create_stationary_frames("cart", LAB))), qos=1)
        assert wait_until(lambda: api.get("/api/zone-events", headers=token))[0]["zone"] == "lab"
        assert wait_until(lambda: api.get("/api/visits", headers=token)["items"])[0]["zone"] == "lab"

        for process in processes:
            process.terminate()
        assert [process.wait(30) for process in processes] == [0, 0, 0, 0]
