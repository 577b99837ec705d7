"""Process management and health checks for a fewfix deployment on loopback."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from os import environ
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
from confluent_kafka import Consumer, KafkaException, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from fewfix.schemas.settings import Settings
from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.streams.local_broker.server import HOST

from .brokers import Brokers, find_free_port
from .history import get_client_config

CLI_MODULE = "fewfix.cli.main"

_TIMEOUT_SECONDS = 180  # a first start compiles the kernels
_SHUTDOWN_TIMEOUT_SECONDS = 20
_OPENER_WITHOUT_PROXY = build_opener(ProxyHandler({}))


class CheckError(Exception):
    """A guarantee was violated."""


def send_request(port: int, path: str, body: bytes | None = None) -> tuple[int, str]:
    """Return the status and the body of the response. The status is 0 if the connection fails."""
    try:
        with _OPENER_WITHOUT_PROXY.open(f"http://{HOST}:{port}{path}", body, timeout=15) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def read_metric(port: int, name: str, **labels: str) -> float:
    """Return the sum of the series of metric `name` that have `labels`."""
    samples = (
        s for family in text_string_to_metric_families(send_request(port, "/metrics")[1]) for s in family.samples
    )
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


class Process(ExitStack):
    """A fewfix process with a metrics port."""

    def __init__(self, command: Sequence[str], settings: Settings, log_path: Path) -> None:
        super().__init__()
        self.name, self.port = log_path.stem, find_free_port()
        environment = environ | settings.copy_with(metrics_port=self.port).to_environment()
        output = {"stdout": self.enter_context(log_path.open("wb")), "stderr": subprocess.STDOUT}
        self.child = self.enter_context(
            run_child_process(command, env=environment, cwd=Path(__file__).parents[1], **output)
        )
        self.callback(self.child.send_signal, signal.SIGCONT)

    def passes_probe(self, probe: str) -> bool:
        return send_request(self.port, probe)[0] == 200

    def read_metric(self, name: str, **labels: str) -> float:
        return read_metric(self.port, name, **labels)

    def get_resident_megabytes(self) -> float:
        return psutil.Process(self.child.pid).memory_info().rss / 1e6


class Cluster(ExitStack):
    """The running processes. None is restarted automatically, and an unexpected exit raises `CheckError`."""

    def __init__(self, settings: Settings, log_directory: Path) -> None:
        super().__init__()
        self.settings, self.topics, self.directory, self._process_numbers = (
            settings,
            settings.topics,
            log_directory,
            count(1),
        )
        self.workers: list[Process] = []
        self._processes: list[Process] = []

    def start_process(
        self, *arguments: str, module: str = CLI_MODULE, memory_limit_megabytes: int | None = None
    ) -> Process:
        """Run `python -m module arguments`, with `memory_limit_megabytes` as its RLIMIT_DATA."""
        limit_prefix = []
        if memory_limit_megabytes:
            limit_prefix = ["sh", "-c", f'ulimit -d {memory_limit_megabytes * 1_000_000 // 1024} && exec "$@"', "sh"]
        log_path = self.directory / f"{arguments[0]}-{next(self._process_numbers)}.log"
        process = self.enter_context(
            Process([*limit_prefix, sys.executable, "-m", module, *arguments], self.settings, log_path)
        )
        self._processes.append(process)
        if arguments[0] == "worker":
            self.workers.append(process)
        return process

    def stop_worker(self, worker: Process, stop_signal: signal.Signals) -> None:
        self._check_processes()
        self._processes.remove(worker)
        self.workers.remove(worker)
        worker.child.send_signal(stop_signal)
        with suppress(subprocess.TimeoutExpired):
            worker.child.wait(_SHUTDOWN_TIMEOUT_SECONDS)
        if stop_signal != signal.SIGKILL and worker.child.returncode != 0:
            raise CheckError(f"{worker.name} did not shut down gracefully: exit status {worker.child.returncode}")
        worker.close()

    def wait_until(
        self, description: str, condition: Callable[[], Any], timeout_seconds: float = _TIMEOUT_SECONDS
    ) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            self._check_processes()
            if time.monotonic() > deadline:
                raise CheckError(f"timed out after {timeout_seconds:.0f} s waiting until {description}")
            time.sleep(0.1)

    def wait_seconds(self, seconds: float) -> None:
        time.sleep(seconds)
        self._check_processes()

    def wait_until_ready(self) -> None:
        """Wait until all processes are ready, and all partitions are assigned."""

        def is_ready() -> bool:
            if not all(process.passes_probe("/readyz") for process in self._processes):
                return False
            partition_counts = [worker.read_metric("fewfix_partitions", topic="scans") for worker in self.workers]
            return sum(partition_counts) == self.settings.partitions

        self.wait_until("all processes were ready", is_ready)

    def wait_until_committed(self, timeout_seconds: float = _TIMEOUT_SECONDS) -> None:
        """Wait until the workers have committed all that they read."""
        topics, partitions = self.topics, range(self.settings.partitions)
        inputs = [
            TopicPartition(topic, n) for topic in (topics.scans, topics.forwarded, topics.filtered) for n in partitions
        ]
        inputs.append(TopicPartition(topics.shots, 0))

        def is_committed() -> bool:
            with suppress(KafkaException):  # read the committed offsets first: their records produce further input
                committed_offsets = [max(partition.offset, 0) for partition in reader.committed(inputs, 10)]
                return committed_offsets == [reader.get_watermark_offsets(partition, 10)[1] for partition in inputs]
            return False

        with closing(Consumer(get_client_config(self.settings.brokers) | {"group.id": self.settings.group})) as reader:
            self.wait_until("all input was committed", is_committed, timeout_seconds)

    def _check_processes(self) -> None:
        for process in self._processes:
            if (status := process.child.poll()) is not None:
                raise CheckError(f"{process.name} exited unexpectedly with status {status}")


@contextmanager
def run_cluster(broker_count: int = 1, **settings: Any) -> Iterator[tuple[Cluster, Brokers]]:
    """Start `broker_count` brokers and no worker. After a failure, keep the logs and Kafka's data."""
    directory = Path(mkdtemp(prefix="fewfix-chaos-"))
    try:
        with closing(Brokers(directory / "brokers", broker_count)) as broker:
            broker.start_nodes()
            overrides = {"brokers": broker.address, "checkpoint_seconds": 2, "train_after_seconds": 0}
            overrides |= {"replication": broker_count} | settings
            with Cluster(Settings.model_construct().copy_with(**overrides), directory) as cluster:
                yield cluster, broker
    except Exception as error:
        error.add_note(f"The logs are in {directory}")
        raise
    rmtree(directory)
