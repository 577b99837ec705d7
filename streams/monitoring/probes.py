"""`/metrics`, `/healthz` and `/readyz`, served from a thread, so that they respond even if the main loop is blocked."""

import math
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from socketserver import ThreadingMixIn
from threading import Event, Thread
from time import monotonic
from typing import Any, override
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from confluent_kafka import KafkaException, Producer
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics, make_wsgi_app

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from ..kafka.client_config import build_librdkafka_config
from ..kafka.disk_usage import DiskUsage, describe_full_disks, query_disk_usage

STALL_TIMEOUT_SECONDS = 120.0
"""Time without progress after which liveness fails. It exceeds the rebalance timeout."""

_STARTUP_TIMEOUT_SECONDS = 600.0  # until the first progress; a first start compiles the kernels
_POLL_INTERVAL_SECONDS, _DISK_POLL_INTERVAL_SECONDS = 1.0, 10.0
_REQUEST_TIMEOUT_SECONDS = 5.0


class KafkaMonitor:
    """Polls Kafka's availability and disk usage. It has its own client, since the others may be blocked."""

    def __init__(self) -> None:
        self.is_up = True
        self.disks: list[DiskUsage] = []
        """The last known values, so that a full disk is still reported after its broker has stopped."""

    def list_problems(self) -> list[str]:
        return describe_full_disks(self.disks)

    def poll_cluster(self, settings: Settings, stop_event: Event, on_result: Callable[[bool], None]) -> None:
        client, next_disk_poll_time = Producer(build_librdkafka_config(settings)), 0.0
        while not stop_event.is_set():
            try:
                client.list_topics(settings.topics.scans, _REQUEST_TIMEOUT_SECONDS)
                self.is_up = True
            except KafkaException:
                self.is_up, client = False, Producer(build_librdkafka_config(settings))  # drop stale connections
            on_result(self.is_up)
            client.poll(0)  # drains its log queue
            if self.is_up and monotonic() > next_disk_poll_time:
                self.disks = query_disk_usage(settings) or self.disks
                next_disk_poll_time = monotonic() + _DISK_POLL_INTERVAL_SECONDS
            stop_event.wait(_POLL_INTERVAL_SECONDS)


class Probes:
    """The liveness, readiness and metric registry of a process. Thread-safe."""

    def __init__(self) -> None:
        disable_created_metrics()
        self.registry, self.kafka = CollectorRegistry(), KafkaMonitor()
        self.get_unready_reason: Callable[[], str | None] = lambda: "starting"
        """Returns why the process is not ready, or None."""
        self._progress_deadline, self._is_kafka_up = monotonic() + _STARTUP_TIMEOUT_SECONDS, False
        self._outage_grace_deadline = 0.0
        ProcessCollector(registry=self.registry)
        self.add_gauge("kafka_up", "Whether Kafka answers", lambda: self._is_kafka_up)
        self.add_gauge(
            "kafka_disk_free_bytes",
            "Free bytes on the fullest broker disk",
            lambda: min((disk.free_bytes for disk in self.kafka.disks), default=math.nan),
        )
        self.add_gauge("ready", "Whether /readyz passes", lambda: self.get_readiness_failure() is None)
        self.add_gauge("live", "Whether /healthz passes", lambda: self.get_liveness_failure() is None)

    def add_gauge(self, name: str, description: str, get_value: Callable[[], float]) -> None:
        Gauge(f"fewfix_{name}", description, registry=self.registry).set_function(get_value)

    def record_progress(self, time: float | None = None) -> None:
        """Record that all work has progressed since the monotonic `time`, by default now."""
        self._progress_deadline = (monotonic() if time is None else time) + STALL_TIMEOUT_SECONDS

    def record_kafka_status(self, is_up: bool) -> None:
        """Record Kafka's availability. An outage does not count as a stall, since a restart would not help."""
        self._is_kafka_up = is_up
        if not is_up:
            self._outage_grace_deadline = monotonic() + STALL_TIMEOUT_SECONDS

    def get_liveness_failure(self) -> str | None:
        is_stalled = monotonic() > max(self._progress_deadline, self._outage_grace_deadline)
        return f"no progress for {STALL_TIMEOUT_SECONDS:.0f} s, though Kafka answers" if is_stalled else None

    def get_readiness_failure(self) -> str | None:
        reason = self.get_unready_reason()
        if not self._is_kafka_up and reason not in ("starting", "stopping"):  # the outage causes any other reason
            return "; ".join(["Kafka does not respond", *self.kafka.list_problems()])
        return reason or self.get_liveness_failure()


@contextmanager
def serve_probes(settings: Settings, monitors_kafka: bool = False) -> Iterator[Probes]:
    """Serve the probes during the block if `settings.metrics_port` is set, which also implies `monitors_kafka`."""
    probes, stop_event = Probes(), Event()
    with ExitStack() as exit_stack:
        exit_stack.callback(stop_event.set)
        if settings.metrics_port is not None:
            server = exit_stack.enter_context(_ProbeServer(settings.metrics_host, settings.metrics_port))
            server.set_app(_create_wsgi_app(probes))
            Thread(target=server.serve_forever, args=(0.1,), name="probes", daemon=True).start()
            exit_stack.callback(server.shutdown)
        if monitors_kafka or settings.metrics_port is not None:
            Thread(
                target=probes.kafka.poll_cluster,
                args=(settings, stop_event, probes.record_kafka_status),
                name="Kafka monitor",
                daemon=True,
            ).start()
        yield probes


def _create_wsgi_app(probes: Probes) -> Callable[[dict, Callable], Any]:
    metrics_app = make_wsgi_app(probes.registry)
    checks = {"/healthz": probes.get_liveness_failure, "/readyz": probes.get_readiness_failure}

    def handle_request(request: dict, start_response: Callable) -> Any:
        if (path := request["PATH_INFO"]) == "/metrics":
            return metrics_app(request, start_response)
        if path not in checks:
            status, text = "404 Not Found", "the available paths are /metrics, /healthz and /readyz"
        else:
            status, text = ("503 Service Unavailable", reason) if (reason := checks[path]()) else ("200 OK", "ok")
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    return handle_request


class _ProbeRequestHandler(WSGIRequestHandler):
    timeout = _REQUEST_TIMEOUT_SECONDS

    @override
    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log."""


class _ProbeServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _ProbeRequestHandler)
        except OSError as error:
            cause = str(error.strerror).lower()
            advice = "choose another with FEWFIX_METRICS_PORT or FEWFIX_METRICS_HOST"
            raise FewfixError(f"cannot serve metrics on port {port} of {host} ({cause}): {advice}") from None

    @override
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore client disconnects and timeouts."""
