"""The services of docker-compose.yml and of the Kubernetes manifests, run as processes on loopback."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.mqtt import find_free_port
from tests.support.paths import ROOT
from tests.support.web import ApiClient

KUBERNETES = ROOT / "deploy" / "kubernetes"
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
MANIFESTS = [
    document
    for name in ("worker", "web", "history-writer", "postgres", "bridge")
    for document in yaml.safe_load_all((KUBERNETES / f"{name}.yaml").read_text())
]
TOKEN = "a-token-for-the-tests"


class ServiceSpec(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    probes: list[tuple[int, str] | list[str]]
    """Each a port and a path, or a command."""
    ports: list[int]
    """The published ports."""


def load_compose_services():
    return {
        name: ServiceSpec(
            service["command"],
            {key: re.sub(r"\$\{FEWFIX_TOKEN:.*\}", TOKEN, value) for key, value in service["environment"].items()},
            [service["healthcheck"]["test"][1:]],
            [int(published.rpartition(":")[2]) for published in service.get("ports", [])],
        )
        for name, service in COMPOSE["services"].items()
        if "build" in service
    }


def load_kubernetes_services(secrets):
    """`secrets` is the directory that substitutes for the mounted secret."""
    (secrets / "fewfix_token").write_text(TOKEN)
    lines = (KUBERNETES / "settings.env").read_text().splitlines()
    common_environment = dict(line.split("=") for line in lines if not line.startswith("#"))
    services = [manifest["spec"] for manifest in MANIFESTS if manifest["kind"] == "Service"]
    specs = {}
    for pod in (manifest["spec"]["template"] for manifest in MANIFESTS if manifest["kind"] == "Deployment"):
        [container] = pod["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        [mount_path] = [mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "secrets"]
        environment = common_environment | {
            variable["name"]: variable["value"] for variable in container.get("env", [])
        }
        probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
        pod_services = [
            service for service in services if service["selector"].items() <= pod["metadata"]["labels"].items()
        ]
        specs[container["name"]] = ServiceSpec(
            container["args"],
            {key: str(secrets) if value == mount_path else value for key, value in environment.items()},
            [(ports[probe["port"]], probe["path"]) for probe in probes],
            [ports[port["targetPort"]] for service in pod_services for port in service["ports"]],
        )
    return specs


class Container:
    """Emulates a container's network by mapping each of its ports to a free loopback port."""

    def __init__(self, hosts):
        """`hosts` maps each other service's HOST:PORT to its loopback address."""
        self._hosts, self.ports = hosts, defaultdict(find_free_port)

    def build_environment(self, service):
        """Return the environment of `service`, with the test's `python` and `fewfix` first on PATH."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = {
            key: str(self.ports[int(v)]) if key.endswith("_PORT") else self._map_addresses(v)
            for key, v in service.environment.items()
        }
        return os.environ | variables | {"PATH": path}

    def passes_probe(self, service, probe):
        if isinstance(probe, list):
            command = [
                re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(self.ports[int(port[0])]), word) for word in probe
            ]
            return subprocess.run(command, env=self.build_environment(service), capture_output=True).returncode == 0
        port, path = probe
        try:
            return self.create_api_client(port).send_request("GET", path).status == 200
        except ConnectionError:
            return False

    def create_api_client(self, port):
        return ApiClient(f"http://127.0.0.1:{self.ports[port]}", None)

    def _map_addresses(self, value):
        return re.sub(r"[a-z-]+:\d+", lambda address: self._hosts[address[0]], value).replace("0.0.0.0", "127.0.0.1")
