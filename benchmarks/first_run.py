"""The time of the first `fit`, `locate` and worker start after a fresh installation, relative to that of the second."""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fewfix.schemas.settings import Settings
from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.streams.local_broker.server import start_mock_broker
from tests.support.paths import ROOT
from tests.support.readme import OFFLINE_COMMANDS, write_example_files

TARGET_RATIO = 2.0
UV = Path(sys.executable).with_name("uv")


def install_requirement(directory: Path, requirement: str, compiles_bytecode: bool) -> Path:
    """Return the `fewfix` executable of a new virtual environment in `directory`."""
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, directory], check=True)
    options = ["--quiet", "--python", directory, "--constraint", ROOT / "constraints.txt", "--refresh-package=fewfix"]
    subprocess.run(
        [UV, "pip", "install", *options, *["--compile-bytecode"] * compiles_bytecode, requirement], check=True
    )
    return directory / "bin" / "fewfix"


def run_command(executable: Path, arguments: tuple[str, ...], directory: Path) -> float:
    start_time = time.perf_counter()
    subprocess.run([executable, *arguments], cwd=directory, check=True, capture_output=True)
    return time.perf_counter() - start_time


def start_worker(executable: Path) -> float:
    """Return the seconds until a worker is ready, and stop it."""
    settings = Settings(log_level="warning")
    with start_mock_broker(settings.topics) as brokers:
        environment, start_time = os.environ | settings.copy_with(brokers=brokers).to_environment(), time.perf_counter()
        with run_child_process([str(executable), "worker"], env=environment, stdout=subprocess.PIPE) as worker:
            if not (worker.stdout and worker.stdout.readline().startswith(b"Worker ready")):
                sys.exit("the worker did not start")
            return time.perf_counter() - start_time


def get_children_cpu_seconds() -> float:
    return (times := os.times()).children_user + times.children_system


def measure_installation(executable: Path, directory: Path) -> float:
    """Print the times of two runs of each command. Return the highest ratio of their CPU times."""
    write_example_files(directory)
    runs = {arguments[0]: partial(run_command, executable, arguments, directory) for arguments in OFFLINE_COMMANDS}
    ratios = []
    for name, run_once in (runs | {"worker": partial(start_worker, executable)}).items():
        elapsed_seconds, cpu_seconds = [], []
        for _ in range(2):
            start_cpu_seconds = get_children_cpu_seconds()
            elapsed_seconds.append(run_once())
            cpu_seconds.append(get_children_cpu_seconds() - start_cpu_seconds)
        ratios.append(cpu_seconds[0] / cpu_seconds[1])
        times = "CPU {:5.2f} s {:5.2f} s, elapsed {:5.2f} s {:5.2f} s".format(*cpu_seconds, *elapsed_seconds)
        print(f"  {name:<8}x{ratios[-1]:5.2f}  {times}")
    return max(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirement", nargs="?", default=str(ROOT), help="a wheel or git URL; default: the checkout")
    parser.add_argument("--no-bytecode", action="store_true", help="install as uv does by default, not as pip does")
    arguments = parser.parse_args()
    for name in ("PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR"):
        os.environ.pop(name, None)
    with TemporaryDirectory() as directory:
        executable = install_requirement(Path(directory, "venv"), arguments.requirement, not arguments.no_bytecode)
        print("After a fresh installation: the first and the second run, on the README's example")
        ratio = measure_installation(executable, Path(directory))
    print(f"  Highest ratio of CPU time: {ratio:.2f} (target: {TARGET_RATIO})")
    sys.exit(ratio > TARGET_RATIO)


if __name__ == "__main__":
    main()
