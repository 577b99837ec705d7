"""`fewfix worker`, `web`, `history-writer` and `up`, and the supervision of child processes."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Annotated
lazy import asyncio

import typer
lazy import structlog
lazy from platformdirs import user_data_path

from ...schemas.errors import FewfixError
from ..options import AllowOption
from ..output import print_notice, print_result, show_progress
lazy from ...gateways.admission.allow_list import AllowList
lazy from ...history.settings import HistorySettings, get_default_database_path
lazy from ...history.storage.database import create_sqlite_url, resolve_database_url
lazy from ...history.writer import run_history_writer
lazy from ...schemas.settings import Settings
lazy from ...schemas.settings.logging_config import configure_logging
lazy from ...streams.local_broker.child_process import run_child_process
lazy from ...streams.local_broker.server import describe_exit, is_disk_full, is_listening, run_local_kafka
lazy from ...streams.worker import run_worker
lazy from ...web.listener import create_listener
lazy from ...web.server import run_server
lazy from ...web.settings import WebSettings

_HISTORY_NICENESS = 5  # it writes in bursts, which must not delay the live events of a worker on the same host

HostOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="The listen address of the HTTP API. Any but a loopback address requires a token. Overrides "
        "`FEWFIX_HTTP_HOST`. Default: 127.0.0.1.",
    ),
]
PortOption = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=65535,
        help="The port of the HTTP API; 0 selects a free port. Overrides `FEWFIX_HTTP_PORT`. Default: 8003.",
    ),
]


def run_worker_process() -> None:
    """Run the filter, locate, trainer and alert agents against `FEWFIX_BROKERS`. Workers share the partitions.

    Creates missing topics, prints `Worker ready` once it consumes frames, and logs its counters every minute. On
    SIGINT or SIGTERM it saves its state and releases its partitions. On an unexpected error it exits with status 1,
    so run it under a supervisor that restarts it.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # one core per worker; must precede the lazy import of numpy
    settings = Settings.from_environment()
    configure_logging(settings)
    exit_status = 1
    try:
        asyncio.new_event_loop().run_until_complete(run_worker(settings, on_ready=lambda: print_result("Worker ready")))
        exit_status = 0
    except FewfixError as error:
        print_notice(f"fewfix: {error}")
    except Exception:
        structlog.get_logger("fewfix.worker").exception("worker failed; uncommitted records will be reprocessed")
    os._exit(exit_status)  # a normal exit would join Faust's threads, which block on a broker that may be unreachable


def run_web_process(host: HostOption = None, port: PortOption = None, allow: AllowOption = None) -> None:
    """Serve the HTTP API and the console against `FEWFIX_BROKERS`."""
    settings, web_settings = Settings.from_environment(), WebSettings.from_environment(http_host=host, http_port=port)
    allow_list = AllowList.from_options(allow)
    configure_logging(settings)
    with create_listener(web_settings) as listener:
        run_server(
            settings, web_settings, allow_list, listener, on_ready=lambda url: print_result(f"The HTTP API is at {url}")
        )


def run_history_process(
    data_directory: Annotated[
        Path | None,
        typer.Option(
            "--data",
            metavar="DIR",
            help="The directory of the SQLite file, unless `FEWFIX_DATABASE_URL` is set. Default: as for `fewfix up`.",
        ),
    ] = None,
) -> None:
    """Store the location and zone events of `FEWFIX_BROKERS` in the history database. Run one per deployment.

    Creates or migrates the tables, prints `History writer ready`, and runs until SIGINT or SIGTERM. While the
    database is down, it retries, and it then catches up from Kafka.
    """
    settings, history_settings = Settings.from_environment(), HistorySettings.from_environment()
    configure_logging(settings)
    os.nice(_HISTORY_NICENESS)
    default_path = get_default_database_path(settings, data_directory or user_data_path("fewfix"))
    url = resolve_database_url(history_settings) or create_sqlite_url(default_path)
    run_history_writer(settings, history_settings, url, on_ready=lambda: print_result("History writer ready"))


def run_local_services(
    data_directory: Annotated[
        Path | None,
        typer.Option(
            "--data",
            metavar="DIR",
            help="The data directory, which persists the shots, events and history. Only one `fewfix up` can use it "
            "at a time. Default: `~/.local/share/fewfix` (macOS: `~/Library/Application Support/fewfix`).",
        ),
    ] = None,
    host: HostOption = None,
    port: PortOption = None,
    allow: AllowOption = None,
    kafka_port: Annotated[
        int, typer.Option(min=0, max=65535, help="Kafka's port on 127.0.0.1; 0 selects a free port.")
    ] = 9092,
    worker_count: Annotated[
        int,
        typer.Option(
            "--workers",
            min=1,
            help="The number of worker processes, each of which uses about one core and 0.4 GB. Those beyond the "
            "partition count (`FEWFIX_PARTITIONS`) stay idle.",
        ),
    ] = 1,
) -> None:
    """Run a single-node Apache Kafka, workers, the web server and the history writer on this host, until Ctrl-C.

    Requires Java, and downloads Kafka's jars on first use. The broker listens on loopback only, without TLS or
    authentication. If it stops, as on a full disk, it is restarted once the disk has free space.
    """
    environment_settings, data_directory = Settings.from_environment(), data_directory or user_data_path("fewfix")
    settings = environment_settings.copy_with(kafka_protocol="PLAINTEXT", replication=1)  # as the local broker requires
    web_settings = WebSettings.from_environment(http_host=host, http_port=port)
    AllowList.from_options(allow)  # validate the options before Kafka's slow start
    HistorySettings.from_environment()
    create_listener(web_settings).close()
    web_arguments = [
        f"--host={web_settings.http_host}",
        f"--port={web_settings.http_port}",
        *(f"--allow={entry}" for entry in allow or ()),
    ]
    with (
        ExitStack() as kafka_stack,
        start_workers(
            settings, brokers := kafka_stack.enter_context(start_kafka(data_directory, kafka_port)), worker_count
        ) as workers,
        start_history_writer(settings, brokers, data_directory) as history_writer,
        start_web_server(settings, brokers, *web_arguments) as (server, url),
    ):
        print_result(
            f"fewfix is up at {url}. Kafka is at {brokers}, with its data in {data_directory}. Ctrl-C stops it."
        )
        protocol_override = (
            "" if environment_settings.protocol == settings.protocol else " FEWFIX_KAFKA_PROTOCOL=PLAINTEXT"
        )
        if protocol_override or brokers != environment_settings.brokers:
            print_result(f"For the other commands: export FEWFIX_BROKERS={brokers}{protocol_override}")
        processes = [
            *(("worker", worker) for worker in workers),
            ("HTTP API", server),
            ("history writer", history_writer),
        ]
        try:
            while True:
                for name, process in processes:
                    if process.poll() is not None:
                        raise FewfixError(f"the {name} exited with status {process.returncode}")
                _restart_stopped_kafka(kafka_stack, data_directory, int(brokers.rpartition(":")[2]))
                time.sleep(0.5)
        except KeyboardInterrupt:
            print_result("Stopping")


def _restart_stopped_kafka(kafka_stack: ExitStack, data_directory: Path, port: int) -> None:
    """Restart Kafka if it has exited, as it does on a full disk. The other processes reconnect."""
    if not is_listening(port):
        kafka_stack.close()
        print_notice(f"Kafka has stopped: {describe_exit(data_directory)}. It restarts once its disk has free space.")
        while is_disk_full(data_directory):
            time.sleep(1)
        kafka_stack.enter_context(start_kafka(data_directory, port))
        print_result("Kafka is running again")


@contextmanager
def start_kafka(data_directory: Path, port: int) -> Iterator[str]:
    """Start the local broker with a progress bar, and yield its address."""
    with ExitStack() as stack:
        with show_progress("Starting Kafka") as report_progress:
            brokers = stack.enter_context(run_local_kafka(data_directory, port, report_progress))
        yield brokers


@contextmanager
def start_worker(settings: Settings, brokers: str) -> Iterator[Popen[bytes]]:
    """Start `fewfix worker` as a child process, and yield it once it is ready for frames."""
    with _start_command("worker", settings, brokers, "worker") as (process, _):
        yield process


@contextmanager
def start_workers(settings: Settings, brokers: str, worker_count: int) -> Iterator[list[Popen[bytes]]]:
    """Start the workers in turn. The metrics ports of all but the first follow those of the other two processes."""
    with ExitStack() as stack:
        port = settings.metrics_port
        ports = [port, *(port and port + 2 + index for index in range(1, worker_count))]
        yield [stack.enter_context(start_worker(settings.copy_with(metrics_port=port), brokers)) for port in ports]


@contextmanager
def start_web_server(settings: Settings, brokers: str, *arguments: str) -> Iterator[tuple[Popen[bytes], str]]:
    """Start `fewfix web` as a child process, and yield it with its URL once it is ready."""
    if settings.metrics_port:  # the worker uses the configured port
        settings = settings.copy_with(metrics_port=settings.metrics_port + 1)
    with _start_command("HTTP API", settings, brokers, "web", *arguments) as (process, ready_line):
        yield process, ready_line.split()[-1]


@contextmanager
def start_history_writer(settings: Settings, brokers: str, data_directory: Path) -> Iterator[Popen[bytes]]:
    """Start `fewfix history-writer` as a child process, and yield it once it is ready."""
    if settings.metrics_port:
        settings = settings.copy_with(metrics_port=settings.metrics_port + 2)
    with _start_command("history writer", settings, brokers, "history-writer", f"--data={data_directory}") as (
        process,
        _,
    ):
        yield process


@contextmanager
def _start_command(name: str, settings: Settings, brokers: str, *arguments: str) -> Iterator[tuple[Popen[bytes], str]]:
    """Start `fewfix` with `arguments`, and yield the process and its first output line, which signals readiness."""
    environment = os.environ | settings.to_environment() | {"FEWFIX_BROKERS": brokers}
    command = [sys.executable, "-m", "fewfix.cli.main", *arguments]
    with run_child_process(command, env=environment, stdout=PIPE) as process:
        with show_progress(f"Starting the {name}"):
            if not (ready_line := process.stdout and process.stdout.readline()):
                raise FewfixError(f"the {name} did not start, and exited with status {process.wait()}")
        yield process, ready_line.decode()
