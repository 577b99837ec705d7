"""A flood of transient devices must not evict a persistent one: `python -m chaos.flood [ADDRESSES]`.

The device limit is a fifth of the addresses, which for the default million equals the default limit. The persistent
devices send nothing during the flood.
"""

import sys
from collections import Counter
from collections.abc import Iterable

from .cluster import CheckError, Cluster, Process, run_cluster
from .history import read_topic
from .soak import check_memory_plateau
from .traffic import ROOMS, Gateway

_PERSISTENT_DEVICES = [f"cart-{number}" for number in range(200)]
_STEP_COUNT, _FRAMES_PER_RECORD = 100, 100
_STATE_TIMEOUT_SECONDS = 3600  # longer than the run, so that only the device limit removes state


def _send_stationary_frames(gateway: Gateway, devices: Iterable[str], times: Iterable[int]) -> None:
    for ts in times:
        for device in devices:
            gateway.send_frames(gateway.create_frame(device, ROOMS[0], ts), device)
    gateway.flush_records()


def _send_random_devices(cluster: Cluster, worker: Process, gateway: Gateway, addresses: int) -> list[float]:
    """Send `addresses` random devices in steps, without consumer lag. Return the worker's memory after each step."""
    megabytes = []
    for _ in range(_STEP_COUNT):
        for _ in range(addresses // _STEP_COUNT // _FRAMES_PER_RECORD):
            devices = (gateway.random.randbytes(6).hex(":") for _ in range(_FRAMES_PER_RECORD))
            gateway.send_frames([gateway.create_frame(address, gateway.random.choice(ROOMS)) for address in devices])
        gateway.flush_records()
        cluster.wait_until("the step was read", lambda: worker.read_metric("fewfix_lag_records") == 0)
        megabytes.append(worker.get_resident_megabytes())
    return megabytes


def _check_state_retained(cluster: Cluster) -> None:
    """A `late` event proves that the filter state survived, and a single `enter` that the presence state did."""
    brokers, topics, expected_devices = cluster.settings.brokers, cluster.topics, set(_PERSISTENT_DEVICES)
    events = (record.content for record in read_topic(brokers, topics.locations))
    retained_devices = {event["device"] for event in events if event["late"]}
    zone_event_counts = Counter(record.content["device"] for record in read_topic(brokers, topics.zones))
    if retained_devices != expected_devices or zone_event_counts != Counter(expected_devices):
        counts = len(retained_devices), zone_event_counts.total()
        raise CheckError(f"expected {len(expected_devices)} filter states and zone events, got {counts}")


def main() -> None:
    addresses = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    limit = addresses // 5
    timeouts = {"idle_seconds": _STATE_TIMEOUT_SECONDS, "away_min_seconds": _STATE_TIMEOUT_SECONDS}
    with run_cluster(max_devices=limit, checkpoint_seconds=5, **timeouts) as (cluster, _):
        worker, gateway = cluster.start_process("worker"), Gateway(cluster)
        cluster.wait_until_ready()
        gateway.teach_labels(*ROOMS)
        gateway.flush_records()
        cluster.wait_until_committed()
        _send_stationary_frames(gateway, _PERSISTENT_DEVICES, range(100, 105))
        _send_stationary_frames(gateway, ["first-transient"], [100])
        cluster.wait_until_committed()
        megabytes = _send_random_devices(cluster, worker, gateway, addresses)
        cluster.wait_until_committed()
        _send_stationary_frames(gateway, [*_PERSISTENT_DEVICES, "first-transient"], [99])
        _send_stationary_frames(gateway, _PERSISTENT_DEVICES, range(105, 110))
        cluster.wait_until_committed()
        events, device_count = (
            worker.read_metric("fewfix_events_total"),
            worker.read_metric("fewfix_devices", table="windows"),
        )
        print(f"{events:,.0f} events; the worker holds {device_count:,.0f} devices, and its limit is {limit:,}")
        _check_state_retained(cluster)
        print("All persistent devices kept their state, and the first transient device was evicted")
        check_memory_plateau(megabytes)


if __name__ == "__main__":
    main()
