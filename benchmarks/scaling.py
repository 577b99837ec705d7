"""The cost per frame with more devices, on a larger site, and with two workers."""

import sys
from collections import defaultdict

from . import backlog, job
from .backlog import Cost

RUN_COUNT = 3
MIN_DEVICES, BASE_DEVICES, MANY_DEVICES, MAX_DEVICES = 1_000, 10_000, 100_000, 1_000_000


def main() -> None:
    site, large_site = job.SimulatedSite(), job.SimulatedSite(label_count=5_000, anchor_count=1_000)
    repeated_cases = {
        "1,000 devices": (site, MIN_DEVICES, 1_200_000),
        "100,000 devices": (site, MANY_DEVICES, 2_000_000),
    }
    single_cases = {
        "10,000 devices": (site, BASE_DEVICES, 1_200_000),
        "5,000 labels, 1,000 anchors": (large_site, BASE_DEVICES, 1_200_000),
        "two workers": (site, BASE_DEVICES, 2_500_000, 2),
        "1,000,000 devices": (site, MAX_DEVICES, 11_200_000),  # takes minutes, and 25 GB of Kafka's disk
    }
    runs = defaultdict[str, list[Cost]](list)
    with job.run_kafka() as (settings, _):
        for name, case in [*repeated_cases.items()] * RUN_COUNT + [*single_cases.items()]:
            runs[name].append(backlog.measure_workers(settings.copy_with(max_devices=MAX_DEVICES), *case))
    print(f"Scaling: unless named, one worker, {BASE_DEVICES:,} devices, 500 labels and 100 anchors")
    print(*(backlog.format_costs(name, costs) for name, costs in runs.items()), sep="\n")
    few_devices, many_devices, baseline, many_labels, two_workers, max_devices = map(
        backlog.compute_median_cost, runs.values()
    )
    limits = {
        "CPU a frame, from 1,000 to 100,000 devices": (many_devices.cpu_seconds / few_devices.cpu_seconds, 1.25),
        "CPU a frame, from 1,000 to 1,000,000 devices": (max_devices.cpu_seconds / few_devices.cpu_seconds, 1.6),
        "CPU a frame, on ten times the site": (many_labels.cpu_seconds / baseline.cpu_seconds, 3),
        "CPU a frame, with two workers": (two_workers.cpu_seconds / baseline.cpu_seconds, 1.2),
        "The busier worker's share": (max(two_workers.cpu_shares), 0.55),
        "KB of a worker's memory for each further device": (
            (max_devices.memory_bytes - few_devices.memory_bytes) / (MAX_DEVICES - MIN_DEVICES) / 1000,
            2,
        ),
    }
    for name, (value, limit) in limits.items():
        print(f"  {name}: {value:.2f} (at most {limit})")
    print(
        f"  With 1,000 devices it uses {few_devices.memory_bytes / 1e6:.0f} MB, "
        f"and on the large site {many_labels.memory_bytes / 1e6:.0f} MB"
    )
    sys.exit(any(value > limit for value, limit in limits.values()))


if __name__ == "__main__":
    main()
