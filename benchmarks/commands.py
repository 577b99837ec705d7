"""The CPU time and peak memory of each command and of the client, on a small input and on one ten times larger."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from fewfix.cli.commands.serve import start_worker
from fewfix.schemas.frames import Frame
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from tests.support.simulation import write_scans, write_survey

from . import job

SIZES = ((100, 10_000), (1_000, 100_000))
"""The label count (with five shots each) and the scan count."""

# A process inherits its parent's peak memory, so each command is started from this small intermediate process.
_MEASURE_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def measure_command(settings: Settings, *arguments: str | Path) -> tuple[float, float]:
    """Return the CPU seconds and the peak memory in MB of `fewfix` with `arguments`."""
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURE_SCRIPT, Path(sys.executable).with_name("fewfix"), *arguments],
        env=os.environ | settings.to_environment(),
    )
    seconds, megabytes = map(float, output.split())
    return seconds, megabytes


def measure_client(settings: Settings, frames: list[Frame]) -> tuple[float, float]:
    start_time = time.process_time()
    with Client(settings=settings) as client:
        for frame in frames:
            client.send(frame)
    return time.process_time() - start_time, float("nan")


def measure_commands(
    settings: Settings, directory: Path, label_count: int, scan_count: int
) -> dict[str, tuple[float, float]]:
    building, shots = job.simulate_survey(label_count, anchor_count=label_count // 5, seed=label_count)
    frames = list(job.generate_frames(building, scan_count // 100, 100))
    survey_path, scans_path = (
        write_survey(directory / "survey.csv", shots),
        write_scans(directory / "scans.csv", frames),
    )
    results = {
        "fit": measure_command(settings, "fit", survey_path, "-o", directory / "site"),
        "locate": measure_command(settings, "locate", directory / "site", scans_path, "-o", directory / "fixes.csv"),
        "evaluate": measure_command(settings, "evaluate", survey_path, "-o", directory / "report.html"),
    }
    with start_worker(settings.copy_with(train_after_seconds=0), settings.brokers) as worker:
        start_cpu_seconds = sum(psutil.Process(worker.pid).cpu_times()[:2])
        results["teach"] = measure_command(settings, "teach", survey_path)
        results["its trainer"] = sum(psutil.Process(worker.pid).cpu_times()[:2]) - start_cpu_seconds, float("nan")
        results["publish"] = measure_command(settings, "publish", directory / "site")
    return results | {
        "replay": measure_command(settings, "replay", scans_path),
        "Client.send": measure_client(settings, frames),
    }


def main() -> None:
    with job.run_kafka() as (settings, directory):
        small_results, large_results = (
            measure_commands(settings.copy_with(topic_prefix=f"n{size[0]}."), directory, *size) for size in SIZES
        )
    print("Commands, in CPU seconds: {} labels and {:,} scans, then {:,} and {:,}".format(*SIZES[0], *SIZES[1]))
    for name in small_results:
        (seconds, memory_mb), (large_seconds, large_memory_mb) = small_results[name], large_results[name]
        line = f"  {name:<12}{seconds:6.2f} s {large_seconds:6.2f} s  x{large_seconds / seconds:4.1f}"
        print(
            line
            + (
                f"{memory_mb:8.0f} MB{large_memory_mb:6.0f} MB  x{large_memory_mb / memory_mb:4.1f}"
                if memory_mb > 0
                else ""
            )
        )


if __name__ == "__main__":
    main()
