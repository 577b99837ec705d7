"""Mosquitto on loopback, MQTT clients for it, and `fewfix bridge` as a subprocess."""

import getpass
import os
import subprocess
from contextlib import ExitStack, contextmanager
from tempfile import NamedTemporaryFile
from threading import Event

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from chaos.brokers import find_free_port
from chaos.sources import MOSQUITTO
from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.streams.local_broker.server import is_listening
from tests.support.pipeline import FEWFIX, wait_until


class Mosquitto(ExitStack):
    """An MQTT broker without persistence. `close` stops it and its clients."""

    def __init__(self, directory):
        super().__init__()
        self._directory, self.port = directory, find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start_server(self, *lines):
        config = self._directory / "mosquitto.conf"
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", *(lines or ["allow_anonymous true"])]
        config.write_text("\n".join(lines) + "\n")
        self.enter_context(run_child_process([MOSQUITTO, "-c", config], stderr=subprocess.DEVNULL))
        wait_until(lambda: is_listening(self.port))
        return self

    def connect_client(self):
        client, connected = Client(CallbackAPIVersion.VERSION2), Event()
        client.on_connect = lambda *_: connected.set()
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self.callback(client.loop_stop)
        self.callback(client.disconnect)
        assert connected.wait(30)
        return client

    def publish_messages(self, *messages, qos=0, retain=False):
        client = self.connect_client()
        for message_info in [client.publish(topic, payload, qos, retain) for topic, payload in messages]:
            message_info.wait_for_publish(30)

    def mirror_topics(self):
        """Return a dict that is updated with the latest payload of every topic."""
        client, payload_by_topic = self.connect_client(), {}
        client.on_message = lambda _client, _data, message: payload_by_topic.update(
            {message.topic: message.payload.decode()}
        )
        client.subscribe("#")
        return payload_by_topic


@contextmanager
def run_bridge(settings, *arguments, **environment):
    """Yield the bridge's process once it is ready. Its `log()` returns its standard error so far."""
    environment = os.environ | settings.to_environment() | environment
    with (
        NamedTemporaryFile() as log,
        run_child_process(
            [FEWFIX, "bridge", *arguments], env=environment, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):
        process.log = lambda: os.pread(log.fileno(), 1 << 20, 0).decode()
        assert process.stdout.readline() == b"Bridge ready\n", process.log()
        yield process
