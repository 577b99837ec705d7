"""The CPU time per scan of real surveys, through the command line, the library, HTTP and a worker.

Usage: python -m benchmarks.surveys DIR..., where each DIR has `survey.csv.gz` and `scans.csv.gz`. The scans are
repeated under new device names.
"""

import sys
import time
from itertools import batched
from pathlib import Path

import httpx
import pandas as pd
import psutil

from fewfix.cli.commands.serve import start_web_server, start_worker
from fewfix.schemas.settings import Settings
from fewfix.surveys import Locator
from fewfix.surveys.datasets.readers import read_scans, read_survey

from . import backlog, job
from .commands import measure_command

CELL_COUNT, MAX_SCAN_COUNT = 40_000_000, 100_000
"""The limits on the size of the repeated table."""
FRAMES_PER_POST = 100


def repeat_scans(path: Path) -> pd.DataFrame:
    scans = pd.read_csv(path, dtype={"device": str})
    copy_count = max(min(CELL_COUNT // scans.size, MAX_SCAN_COUNT // len(scans)), 1)
    return pd.concat([scans.assign(device=scans["device"] + f"-{index}") for index in range(copy_count)])


def measure_posts(settings: Settings, frames: list[str]) -> float:
    """Post `frames`, and return the CPU seconds of the web server."""
    with start_web_server(settings, settings.brokers, "--port=0") as (server, url), httpx.Client() as client:
        start_seconds = sum((process := psutil.Process(server.pid)).cpu_times()[:2])
        for items in batched(frames, FRAMES_PER_POST, strict=False):
            client.post(f"{url}/api/frames", content=f"[{','.join(items)}]").raise_for_status()
        return sum(process.cpu_times()[:2]) - start_seconds


def measure_survey(settings: Settings, task_directory: Path, output_directory: Path) -> None:
    survey_path, site_directory = task_directory / "survey.csv.gz", output_directory / "site"
    (scans := repeat_scans(task_directory / "scans.csv.gz")).to_csv(path := output_directory / "scans.csv", index=False)
    frames = [frame.model_dump_json(exclude_defaults=True) for frame in read_scans(path)]
    fit_seconds, _ = measure_command(settings, "fit", survey_path, "-o", site_directory)
    seconds = {"locate": measure_command(settings, "locate", site_directory, path, "-o", path.with_stem("fixes"))[0]}
    locator, start_time = Locator.load(site_directory), time.process_time()
    event_count = len(locator.locate(scans))
    seconds["Locator"] = time.process_time() - start_time
    with start_worker(settings, settings.brokers):
        measure_command(settings, "publish", site_directory)
    seconds["HTTP"] = measure_posts(settings, frames)
    with backlog.run_programs(settings, [backlog.WORKER_COMMAND]) as workers:
        cost = backlog.measure_whole_run(settings, settings.topics.scans, workers, int(0.95 * event_count))
    seconds["worker"] = cost.cpu_seconds * event_count
    anchor_count = len({anchor for shot in read_survey(survey_path) for anchor in shot.rssi})
    print(f"{task_directory.name}: {anchor_count:,} anchors, {len(frames):,} frames; fit takes {fit_seconds:.1f} s")
    print(*(f"  {name} {value / len(frames) * 1e6:.1f} µs" for name, value in seconds.items()), flush=True)


def main() -> None:
    with job.run_kafka() as (base_settings, directory):
        for task_directory in map(Path, sys.argv[1:]):
            with job.create_temporary_topics(base_settings) as settings:
                measure_survey(settings, task_directory, directory)


if __name__ == "__main__":
    main()
