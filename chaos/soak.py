"""A soak test: under constant device churn, memory must plateau. `python -m chaos.soak [SECONDS]`."""

import sys
import time
from statistics import median

from .cluster import CheckError, run_cluster
from .traffic import ROOMS, Gateway

_ACTIVE_DEVICE_COUNT, _DEVICE_LIFETIME_SECONDS, _DWELL_SECONDS = 1000, 10, 5
_MAX_GROWTH = 0.02


def check_memory_plateau(megabytes: list[float]) -> None:
    """Raise `CheckError` if the last quarter of `megabytes` exceeds the third by more than `_MAX_GROWTH`."""
    quarters = [median(megabytes[len(megabytes) * n // 4 : len(megabytes) * (n + 1) // 4]) for n in range(4)]
    print("Resident memory by quarter, in MB:", *(f"{quarter:.0f}" for quarter in quarters))
    if quarters[3] > quarters[2] * (1 + _MAX_GROWTH):
        raise CheckError(f"memory grew by more than {_MAX_GROWTH:.0%} in the last quarter")


def main() -> None:
    seconds, megabytes = int(sys.argv[1]) if sys.argv[1:] else 600, []
    with run_cluster(idle_seconds=20, away_min_seconds=5) as (cluster, _):
        worker, gateway = cluster.start_process("worker"), Gateway(cluster)
        cluster.wait_until_ready()
        gateway.teach_labels(*ROOMS)
        start, new_devices_per_second = time.monotonic(), _ACTIVE_DEVICE_COUNT // _DEVICE_LIFETIME_SECONDS
        for second in range(seconds):
            for number in range(
                second * new_devices_per_second, second * new_devices_per_second + _ACTIVE_DEVICE_COUNT
            ):
                device, room = f"visitor-{number}", ROOMS[(number + second // _DWELL_SECONDS) % len(ROOMS)]
                gateway.send_frames(gateway.create_frame(device, room), device if number % 4 else None)
            megabytes.append(worker.get_resident_megabytes())
            cluster.wait_seconds(max(start + second + 1 - time.monotonic(), 0))
        gateway.flush_records()
        cluster.wait_until_committed()
        events, retained_count = (
            worker.read_metric("fewfix_events_total"),
            worker.read_metric("fewfix_devices", table="presence"),
        )
        devices = (seconds - 1) * new_devices_per_second + _ACTIVE_DEVICE_COUNT
        print(
            f"{seconds} s, {events:,.0f} events, {devices:,} devices, of which {retained_count:,.0f} still have state"
        )
        if events != seconds * _ACTIVE_DEVICE_COUNT:
            raise CheckError(f"expected {seconds * _ACTIVE_DEVICE_COUNT:,} events, one per frame")
        check_memory_plateau(megabytes)


if __name__ == "__main__":
    main()
