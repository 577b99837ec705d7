"""The cost of sightings, CSI, startup and state recovery in a worker, on a small input and one ten times larger."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from fewfix.cli.commands.serve import start_worker
from fewfix.schemas.serialization.encoding import encode_msgpack
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from tests.support import csi_simulation
from tests.support.pipeline import wait_until

from . import backlog, job

GATEWAY_COUNT, SIGHTING_COUNT, SAMPLE_COUNT = 6, 600_000, 20_000


def measure_sightings(base_settings: Settings, site: job.SimulatedSite, device_count: int) -> float:
    """Return the CPU µs per sighting, when a device's six nearest gateways each report it in a separate record."""

    def generate_records() -> Iterator[tuple[str, str]]:
        for index, (device, scan) in enumerate(
            islice(site.generate_scans(device_count), SIGHTING_COUNT // GATEWAY_COUNT)
        ):
            header = {"device": device, "ts": job.START_TIME + index // device_count, "partial": True}
            for anchor, level in islice(json.loads(scan).items(), GATEWAY_COUNT):
                yield device, json.dumps(header | {"rssi": {anchor: level}})

    with job.create_temporary_topics(base_settings) as settings:
        site.deploy_model(settings)
        job.produce_records(settings, generate_records())
        with backlog.run_programs(settings, [backlog.WORKER_COMMAND]) as workers:
            frame_count = (
                SIGHTING_COUNT // GATEWAY_COUNT - device_count
            )  # each device's last window waits for its timeout
            return (
                backlog.measure_whole_run(settings, settings.topics.scans, workers, frame_count).cpu_seconds
                / GATEWAY_COUNT
                * 1e6
            )


def measure_csi(base_settings: Settings, label_count: int) -> float:
    """Return the CPU µs per msgpack frame of 30 packets, 2 links and 24 subcarriers."""
    signals = [
        csi_simulation.create_csi_frame(csi_simulation.simulate_channel(n, seed=1)).model_dump(include={"csi"})
        for n in range(label_count)
    ]
    frames = (
        signals[n % label_count] | {"device": f"d{n % 100}", "ts": job.START_TIME + n // 100}
        for n in range(SAMPLE_COUNT)
    )
    with job.create_temporary_topics(base_settings) as settings:
        with start_worker(settings, settings.brokers), Client(settings=settings) as client:
            client.teach(map(csi_simulation.create_csi_shot, range(label_count)))
        job.produce_records(settings, ((frame["device"], encode_msgpack(frame)) for frame in frames))
        with backlog.run_programs(settings, [backlog.WORKER_COMMAND]) as workers:
            return backlog.measure_whole_run(settings, settings.topics.scans, workers, SAMPLE_COUNT).cpu_seconds * 1e6


def measure_startup(base_settings: Settings, site: job.SimulatedSite, device_count: int) -> float:
    """Return the seconds from launch to the first event, with full windows for `device_count` devices in Kafka."""
    with (
        job.create_temporary_topics(base_settings) as settings,
        closing(backlog.ProgressReader(settings, settings.topics.scans)) as progress,
    ):
        site.deploy_model(settings)
        *earlier_records, last_record = site.generate_records(max(device_count, 1), 10 * device_count + 1)
        job.produce_records(settings, earlier_records)
        with start_worker(settings, settings.brokers):
            wait_until(lambda: progress.count_events() == len(earlier_records), 600)
        job.produce_records(settings, [last_record])
        start_time = time.perf_counter()
        with backlog.run_programs(settings, [backlog.WORKER_COMMAND]):
            wait_until(lambda: progress.count_events() > len(earlier_records), 600)
            return time.perf_counter() - start_time


def main() -> None:
    site, large_site = job.SimulatedSite(), job.SimulatedSite(label_count=5_000, anchor_count=1_000)
    with job.run_kafka() as (base_settings, _):
        results = {
            "Sightings, 1,000 and 10,000 devices, µs each": [
                measure_sightings(base_settings, site, n) for n in (1_000, 10_000)
            ],
            "CSI, 50 and 500 labels, µs a frame": [
                measure_csi(base_settings, label_count) for label_count in (50, 500)
            ],
            "Start, 500 and 5,000 labels, s": [
                measure_startup(base_settings, test_site, 0) for test_site in (site, large_site)
            ],
            "Recovery, 10,000 and 100,000 devices, s": [
                measure_startup(base_settings, site, n) for n in (10_000, 100_000)
            ],
        }
    print("Width: small, then ten times larger")
    for name, (small_value, large_value) in results.items():
        print(f"  {name:<48}{small_value:8.1f}{large_value:8.1f}  x{large_value / small_value:4.1f}")


if __name__ == "__main__":
    main()
