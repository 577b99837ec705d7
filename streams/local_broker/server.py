"""Local brokers: an Apache Kafka node on loopback, or librdkafka's in-memory mock cluster."""

import errno
import fcntl
import os
import shutil
import socket
import subprocess
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from uuid import uuid4

from confluent_kafka import Producer

from ...schemas.errors import FewfixError
from ...schemas.topics import Topics
from ..kafka.polling import poll_until
from .child_process import run_child_process
from .jars import find_java, resolve_class_path

HOST = "127.0.0.1"

_START_TIMEOUT_SECONDS = 90
_LOG_FILE = "kafka.log"
_MIN_FREE_BYTES = 20 << 20
_JAVA_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}{listeners}
log.dirs=kafka
log.flush.interval.ms=1000
log.flush.scheduler.interval.ms=1000
log.cleaner.dedupe.buffer.size=33554432
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.retention.minutes=5256000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
"""


@contextmanager
def run_local_kafka(
    data_directory: Path,
    port: int = 0,
    on_download_progress: Callable[[float], None] = lambda _: None,
    *,
    listeners: Mapping[str, int] = {},
    properties: str = "",
) -> Iterator[str]:
    """Run one Kafka node that stores its topics in `data_directory`, and yield its address. Port 0 picks a free port.

    `listeners` maps the names of additional loopback listeners to ports. `properties` is appended to the configuration.
    """
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _lock_directory(data_directory):
        with _reserve_port(port) as client_socket, _reserve_port(0) as controller_socket:
            port, controller_port = client_socket.getsockname()[1], controller_socket.getsockname()[1]
        extra_listeners = "".join(f",{name}://{HOST}:{listener_port}" for name, listener_port in listeners.items())
        with run_kafka_node(
            data_directory,
            format_properties(port, controller_port, extra_listeners) + properties,
            on_download_progress=on_download_progress,
        ) as node:
            wait_for_listener(node, port, data_directory)
            yield f"{HOST}:{port}"


def format_properties(port: int, controller_port: int, listeners: str = "") -> str:
    """Return the configuration of a single node. Appended lines override it."""
    return _PROPERTIES.format(host=HOST, port=port, controller_port=controller_port, listeners=listeners)


def create_cluster_id() -> str:
    return urlsafe_b64encode(uuid4().bytes).decode().rstrip("=")


@contextmanager
def run_kafka_node(
    data_directory: Path,
    properties: str,
    cluster_id: str | None = None,
    on_download_progress: Callable[[float], None] = lambda _: None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start Kafka in `data_directory`, formatting it on first use. This does not wait for the node to listen."""
    command = [find_java(), *_JAVA_OPTIONS, "-cp", resolve_class_path(on_download_progress)]
    (data_directory / "kafka.properties").write_text(properties)
    with (data_directory / _LOG_FILE).open("wb") as log_file:
        options = {"cwd": data_directory, "stdout": log_file, "stderr": subprocess.STDOUT}
        if not (data_directory / "kafka" / "meta.properties").exists():
            format_arguments = ["format", f"--cluster-id={cluster_id or create_cluster_id()}", "-c", "kafka.properties"]
            with run_child_process(
                [*command, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", *format_arguments], **options
            ) as storage_tool:
                storage_tool.wait()
        log_level_option = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        with run_child_process([*command, log_level_option, "kafka.Kafka", "kafka.properties"], **options) as node:
            yield node


@contextmanager
def start_mock_broker(topics: Topics) -> Iterator[str]:
    """Run librdkafka's mock cluster. It retains a few megabytes in memory, and supports only one worker."""
    mock_client = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    for name in astuple(topics):
        mock_client.list_topics(name, timeout=10)  # a metadata request creates the topic
    [broker] = mock_client.list_topics(timeout=10).brokers.values()
    yield f"{broker.host}:{broker.port}"
    del mock_client


@contextmanager
def _lock_directory(data_directory: Path) -> Iterator[None]:
    with (data_directory / "lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FewfixError(
                f"another fewfix is using {data_directory}: stop it, or choose a directory with --data"
            ) from None
        yield


def _reserve_port(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise FewfixError(f"cannot use port {port} ({cause}): choose another with --kafka-port") from None


def wait_for_listener(node: subprocess.Popen[bytes], port: int, data_directory: Path) -> None:
    poll_until(lambda: node.poll() is not None or is_listening(port), _START_TIMEOUT_SECONDS)
    if node.poll() is not None or not is_listening(port):
        raise FewfixError(f"Kafka did not start: {describe_exit(data_directory)}")


def is_listening(port: int) -> bool:
    """Return false only if `port` refuses connections, so a suspended or overloaded node counts as listening."""
    with socket.socket() as probe_socket:
        probe_socket.settimeout(1)
        return probe_socket.connect_ex((HOST, port)) != errno.ECONNREFUSED


def describe_exit(data_directory: Path) -> str:
    """Return the reason why the node in `data_directory` has exited."""
    if is_disk_full(data_directory):  # its log is then truncated too
        return f"the disk of {data_directory} is full"
    exception_lines = [
        line for line in (data_directory / _LOG_FILE).read_text(errors="replace").splitlines() if "Exception" in line
    ]
    return f"{exception_lines[-1].strip() if exception_lines else 'no cause given'} (see {data_directory / _LOG_FILE})"


def is_disk_full(data_directory: Path) -> bool:
    return shutil.disk_usage(data_directory).free < _MIN_FREE_BYTES
