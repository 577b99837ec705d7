"""The throughput of one worker and of three baseline programs, on the same backlog of one JSON frame per record.

Usage: python -m benchmarks.throughput [PLOT.png]
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from fewfix.schemas.settings import Settings
from fewfix.surveys.datasets.model_directory import save_site

from . import backlog, job
from .backlog import Cost

DEVICE_COUNT, FRAME_COUNT, RUN_COUNT = 10_000, 1_500_000, 3
WARMUP_FRAME_COUNT = 10 * DEVICE_COUNT
"""These fill the Kalman windows."""
FAUST_FRAME_COUNT = 10_000
"""Plain Faust consumes only the start of the backlog, to keep a run short."""
MAX_WRITTEN_BYTES = 600
"""Per frame: half of what uncompressed internal records and float32 Kalman windows take on this job."""

QUIX_INTERPRETER = Path(sys.prefix, "quix", "bin", "python")
"""`make bench` creates this Python 3.14 environment, because Quix Streams needs rocksdict, which has no 3.15 build."""
QUIX_MODES = {
    "Quix Streams, count windows": "window",
    "Quix Streams, sink every 0.25 s": "0.25",
    "Quix Streams, sink every 5 s": "5",
}
FEWFIX, FAUST, BARE = "fewfix", "Faust, one event a frame", "Bare aiokafka"


def measure_programs(
    base_settings: Settings, site: job.SimulatedSite, directory: Path
) -> tuple[dict[str, Cost], float]:
    """Return the cost of each program, and the bytes that fewfix writes to Kafka per frame."""
    site_directory = directory / "site"

    def measure_contender(module: str, source_topic: str, *arguments: str | Path) -> Cost:
        command = (f"benchmarks.contenders.{module}", source_topic, *arguments)
        with (
            job.create_temporary_topics(base_settings) as settings,
            backlog.run_programs(
                settings, [command], QUIX_INTERPRETER if module == "quix" else sys.executable
            ) as processes,
        ):
            if module == "plain_faust":
                return backlog.measure_whole_run(settings, source_topic, processes, FAUST_FRAME_COUNT)
            return backlog.measure_steady_state(settings, source_topic, processes, WARMUP_FRAME_COUNT, FRAME_COUNT)

    with job.create_temporary_topics(base_settings) as settings:
        job.produce_records(settings, site.generate_records(DEVICE_COUNT, FAUST_FRAME_COUNT))
        costs = {FAUST: measure_contender("plain_faust", settings.topics.scans, site_directory)}
    with job.create_temporary_topics(base_settings) as settings:
        site.deploy_model(settings)
        job.produce_records(settings, site.generate_records(DEVICE_COUNT, FRAME_COUNT))
        with backlog.run_programs(settings, [backlog.WORKER_COMMAND]) as workers:
            costs[FEWFIX] = backlog.measure_steady_state(
                settings, settings.topics.scans, workers, WARMUP_FRAME_COUNT, FRAME_COUNT
            )
        written_bytes = backlog.measure_written_bytes(settings, directory)
        for name, mode in QUIX_MODES.items():
            costs[name] = measure_contender("quix", settings.topics.scans, site_directory, mode)
        return costs | {BARE: measure_contender("bare", settings.topics.scans)}, written_bytes


def plot_rates(cpu_seconds: dict[str, float], path: Path) -> None:
    """Plot the inverse of `cpu_seconds`, each program's CPU time per frame."""
    rates = {name: 1 / cpu_seconds[name] for name in sorted(cpu_seconds, key=cpu_seconds.__getitem__, reverse=True)}
    axes = (figure := Figure(figsize=(8, 3), layout="constrained")).subplots()
    bars = axes.barh(
        list(rates), list(rates.values()), color=["#1f6feb" if name == FEWFIX else "#9aa4af" for name in rates]
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(xlabel="Simulated frames for each second of CPU time", xmargin=0.12)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main() -> None:
    site, runs, byte_counts = job.SimulatedSite(), defaultdict[str, list[Cost]](list), list[float]()
    with job.run_kafka() as (settings, directory):
        save_site(directory / "site", site.model, site.shots)
        for _ in range(RUN_COUNT):
            costs, written_bytes = measure_programs(settings, site, directory)
            byte_counts.append(written_bytes)
            for name, cost in costs.items():
                runs[name].append(cost)
    print(
        f"Throughput: {DEVICE_COUNT:,} devices, {len(site.model.places)} labels, "
        f"{job.ANCHORS_PER_SCAN} of 100 anchors; {RUN_COUNT} runs"
    )
    print(*(backlog.format_costs(name, costs) for name, costs in runs.items()), sep="\n")
    cpu_seconds = {name: backlog.compute_median_cost(costs).cpu_seconds for name, costs in runs.items()}
    speedups = {name: seconds / cpu_seconds[FEWFIX] for name, seconds in cpu_seconds.items()}
    targets = {FAUST: 35, **dict.fromkeys(QUIX_MODES, 2), BARE: 0.65}
    for name, target in targets.items():
        print(f"  Per CPU second, fewfix does {speedups[name]:5.2f} times as much as {name} (target: {target})")
    print(f"  fewfix writes {median(byte_counts):.0f} bytes per frame to Kafka (at most {MAX_WRITTEN_BYTES})")
    if sys.argv[1:]:
        plot_rates(cpu_seconds, Path(sys.argv[1]))
    sys.exit(
        median(byte_counts) > MAX_WRITTEN_BYTES or any(speedups[name] < target for name, target in targets.items())
    )


if __name__ == "__main__":
    main()
