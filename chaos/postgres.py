"""A temporary PostgreSQL server on loopback, for tests and benchmarks."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import psycopg
from tenacity import Retrying, stop_after_delay, wait_fixed

from .brokers import find_free_port

_DEBIAN_PATH = os.pathsep.join(map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)))
INITDB = shutil.which("initdb") or shutil.which("initdb", path=_DEBIAN_PATH)

_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root


class PostgresServer:
    def __init__(self, directory: Path, options: tuple[str, ...]) -> None:
        self._directory, self._options, self.port = directory, options, find_free_port()
        self.password, self._database_numbers = token_hex(16), count()
        (password_file := directory / "password").write_text(self.password)
        arguments = "--username=fewfix", "--auth=password", f"--pwfile={password_file}", "--encoding=UTF8", "--locale=C"
        command = [INITDB or "initdb", "--no-sync", *arguments, "data"]
        subprocess.run(command, cwd=directory, user=_USER, check=True, stdout=subprocess.DEVNULL)

    def start_server(self) -> None:
        options = f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *self._options
        command = [Path(INITDB or "").resolve().with_name("postgres"), "-D", "data", *(f"--{item}" for item in options)]
        self._process = subprocess.Popen(command, cwd=self._directory, user=_USER, stderr=subprocess.DEVNULL)
        Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.1), reraise=True)(self._execute_statement, "SELECT 1")

    def stop_server(self) -> None:
        """Stop at once, without a checkpoint."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def create_database(self) -> str:
        """Return the URL of a new, empty database."""
        self._execute_statement(f"CREATE DATABASE {(name := f'history{next(self._database_numbers)}')}")
        return self._format_url(name)

    def _execute_statement(self, statement: str) -> None:
        with psycopg.connect(self._format_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _format_url(self, database: str) -> str:
        return f"postgresql://fewfix:{self.password}@127.0.0.1:{self.port}/{database}"


@contextmanager
def run_postgres(*options: str) -> Iterator[PostgresServer]:
    """Yield a running server. Each of `options` is `NAME=VALUE`."""
    with TemporaryDirectory(prefix="fewfix-postgres-") as directory:
        if _USER:
            shutil.chown(directory, _USER)
        server = PostgresServer(Path(directory), options)
        try:
            server.start_server()
            yield server
        finally:
            server.stop_server()
