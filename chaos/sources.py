"""Additional frame sources: a transactional producer, HTTP and MQTT. Each records the acknowledged frames."""

import getpass
import json
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException, Producer
from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.streams.local_broker.server import HOST, is_listening

from .brokers import find_free_port
from .cluster import Cluster, send_request
from .history import get_client_config
from .traffic import ROOMS, Workload

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin")

_TRANSACTION_TIMEOUT_SECONDS = 20
_TICKS_PER_TRANSACTIONAL_SHOT = 15  # odd, so that they are committed and aborted in turn


class TransactionalSource:
    """Aborts every second transaction, after its records have reached the broker."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._workload, self._producer = cluster, workload, None

    def send_tick(self, tick: int) -> None:
        frame = self._workload.gateway.create_frame("aborted" if tick % 2 else "committed", ROOMS[0])
        try:
            self._run_transaction(frame, tick)
        except KafkaException:  # its outcome is unknown. A new producer fences the old one, and ends its transaction.
            self._producer = None

    def close(self) -> None:
        """End a transaction that a fault has left open."""
        self._create_producer()

    def _run_transaction(self, frame: dict[str, Any], tick: int) -> None:
        producer = self._producer = self._producer or self._create_producer()
        producer.begin_transaction()
        producer.produce(self._cluster.topics.scans, json.dumps(frame), key=frame["device"])
        if tick % _TICKS_PER_TRANSACTIONAL_SHOT == 0:
            producer.produce(self._cluster.topics.shots, self._workload.create_label(f"transactional-{tick}"))
        producer.flush(_TRANSACTION_TIMEOUT_SECONDS)
        if tick % 2:
            producer.abort_transaction(_TRANSACTION_TIMEOUT_SECONDS)
        else:
            producer.commit_transaction(_TRANSACTION_TIMEOUT_SECONDS)
            self._workload.acknowledged.append(frame)

    def _create_producer(self) -> Producer:
        transactions = {"transactional.id": "ward", "transaction.timeout.ms": _TRANSACTION_TIMEOUT_SECONDS * 1000}
        producer = Producer(get_client_config(self._cluster.settings.brokers) | transactions)
        producer.init_transactions(_TRANSACTION_TIMEOUT_SECONDS)
        return producer


class HttpSource:
    def __init__(self, port: int, workload: Workload) -> None:
        self._port, self._workload = port, workload

    def send_tick(self, tick: int) -> None:
        """Post one frame, and make one read request, as the console does."""
        frame = self._workload.gateway.create_frame("http-walker", ROOMS[tick // 20 % len(ROOMS)])
        if send_request(self._port, "/api/frames", json.dumps(frame).encode())[0] == 200:
            self._workload.acknowledged.append(frame)
        send_request(self._port, ("/api/status", "/api/labels")[tick % 2])

    def close(self) -> None:
        """There is no connection to close."""


class Mosquitto(ExitStack):
    """An MQTT broker with persistence, as in deploy/mosquitto.conf. `close` shuts it down gracefully."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.port, self._config = find_free_port(), directory / "mosquitto.conf"
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} {HOST}",
            "allow_anonymous true",
            "persistence true",
        ]
        self._config.write_text(
            "\n".join([*lines, f"persistence_location {directory}/", "max_queued_messages 100000\n"])
        )

    def start_server(self, cluster: Cluster) -> None:
        if MOSQUITTO is None:
            raise FileNotFoundError("the chaos run needs mosquitto")
        self.enter_context(run_child_process([MOSQUITTO, "-c", self._config], stderr=subprocess.DEVNULL))
        cluster.wait_until("Mosquitto listened", lambda: is_listening(self.port))


class MqttSource:
    def __init__(self, port: int, workload: Workload) -> None:
        self._workload, self._client = workload, Client(CallbackAPIVersion.VERSION2)
        self._published_messages: list[tuple[MQTTMessageInfo, dict[str, Any]]] = []
        self._client.connect(HOST, port)
        self._client.loop_start()

    def send_tick(self, tick: int) -> None:
        frame = self._workload.gateway.create_frame("mqtt-walker", ROOMS[tick // 20 % len(ROOMS)])
        self._published_messages.append((self._client.publish("fewfix/scans", json.dumps(frame), qos=1), frame))

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()
        for message, frame in self._published_messages:
            with suppress(RuntimeError):  # it was published without a connection
                self._workload.acknowledged.extend([frame] * message.is_published())
