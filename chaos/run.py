"""A full deployment under constant load and a seeded schedule of faults: `python -m chaos.run [SEED]`."""

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from random import Random
from secrets import token_hex
from typing import Any, NamedTuple

from fewfix.streams.local_broker.server import HOST

from .brokers import find_free_port
from .checker import check_zone_events_posted, find_violations, measure_recovery_seconds
from .cluster import CLI_MODULE, CheckError, Cluster, run_cluster, send_request
from .faults import Fault, FaultInjector
from .history import History, read_history
from .sources import HttpSource, Mosquitto, MqttSource, TransactionalSource
from .traffic import Workload
from .webhook_receiver import serve_webhook

MAX_FAILOVER_SECONDS = 15
MAX_RECOVERY_SECONDS = 30

BROKER_COUNT = 3

_FAULT_SEQUENCES: dict[tuple[Fault, ...], int] = {
    (FaultInjector.kill_worker,): 3,
    (FaultInjector.kill_trainer,): 4,
    (FaultInjector.pause_worker_briefly,): 4,
    (FaultInjector.pause_trainer_briefly,): 4,
    (FaultInjector.expire_worker_session,): 2,
    (FaultInjector.expire_trainer_session,): 2,
    (FaultInjector.add_worker, FaultInjector.remove_worker): 3,
    (FaultInjector.remove_worker, FaultInjector.add_worker): 2,
    (FaultInjector.add_worker, FaultInjector.remove_workers_during_rebalance, FaultInjector.add_worker): 1,
    (FaultInjector.restart_broker, FaultInjector.elect_preferred_leaders): 5,
    (FaultInjector.kill_broker, FaultInjector.elect_preferred_leaders): 6,
    (FaultInjector.fill_broker_disk, FaultInjector.elect_preferred_leaders): 3,
    (FaultInjector.pause_broker, FaultInjector.elect_preferred_leaders): 7,
    (FaultInjector.pause_all_brokers,): 2,
    (FaultInjector.kill_brokers_during_failover,): 1,
    (FaultInjector.restart_mosquitto,): 8,
    (FaultInjector.send_poison_records,): 15,
}
"""The number of occurrences of each fault sequence. Each sequence ends with two workers."""


class ChaosResult(NamedTuple):
    history: History
    failovers: list[float]
    """Seconds from each kill of a worker until all devices were located again."""
    recoveries: list[float]
    """Seconds from each broker's return until all devices were located again."""


class RuleViolationError(CheckError):
    def __init__(self, violations: dict[str, list[str]]) -> None:
        super().__init__(
            "; ".join(f"{rule}, {len(messages):,} times: {messages[0]}" for rule, messages in violations.items())
        )
        self.violations = violations


def create_fault_schedule(seed: int) -> list[Fault]:
    sequences = list(Counter(_FAULT_SEQUENCES).elements())
    Random(seed).shuffle(sequences)
    return [fault for sequence in sequences for fault in sequence]


def verify_history(
    cluster: Cluster, workload: Workload, grace_seconds: float = 0, posted: list[dict[str, Any]] | None = None
) -> History:
    """Send the probe frames, and apply the rules. Outputs may follow their commits by `grace_seconds`."""
    for step in (workload.gateway.flush_records, workload.send_probe_frames):
        step()
        cluster.wait_until_committed()
        cluster.wait_seconds(grace_seconds)
    history = read_history(cluster.settings.brokers, cluster.settings.topic_prefix)
    history.acknowledged, history.posted = workload.acknowledged, posted
    if len(history.frames + history.shots) < workload.gateway.acknowledged_count:
        raise CheckError("the topics contain fewer records than Kafka acknowledged")
    cluster.wait_until("the webhook received every zone event", lambda: not any(check_zone_events_posted(history)))
    if violations := find_violations(history):
        raise RuleViolationError(violations)
    return history


def run_chaos(
    plan: Sequence[Fault],
    seed: int,
    module: str = CLI_MODULE,
    grace_seconds: float = 0,
    is_full: bool = False,
    **settings: Any,
) -> ChaosResult:
    """Inject the faults in `plan`, and raise `CheckError` if a rule is violated. The caller checks the timings.

    With `is_full`, run `BROKER_COUNT` brokers instead of one, the web server and the bridge.
    """
    with run_cluster(BROKER_COUNT if is_full else 1, away_min_seconds=8, **settings) as (cluster, broker):
        mosquitto, api_port, posted = cluster.enter_context(Mosquitto(cluster.directory)), find_free_port(), []
        faults, random, start = FaultInjector(cluster, broker, seed, module, mosquitto), Random(seed), time.monotonic()
        faults.add_worker()
        faults.add_worker()
        cluster.wait_until_ready()
        if is_full:
            os.environ["FEWFIX_WEBHOOK_SECRET"] = token_hex()
            mosquitto.start_server(cluster)
            webhook_url = cluster.enter_context(serve_webhook(posted))
            cluster.start_process("web", f"--port={api_port}")
            cluster.start_process("bridge", f"--mqtt=mqtt://{HOST}:{mosquitto.port}", f"--webhook={webhook_url}")
            cluster.wait_until_ready()
        workload = Workload(cluster, seed)
        sources = [TransactionalSource(cluster, workload)]
        sources += [HttpSource(api_port, workload), MqttSource(mosquitto.port, workload)] if is_full else []
        with workload.generate_traffic(*(source.send_tick for source in sources)):
            cluster.wait_seconds(3)
            for number, fault in enumerate(plan, 1):
                print(f"{time.monotonic() - start:4.0f} s  {number:3}. {fault.__name__.replace('_', ' ')}", flush=True)
                fault(faults)
                cluster.wait_until_ready()
                if is_full:
                    cluster.wait_until(
                        "the API responded",
                        lambda: send_request(api_port, "/api/status")[0] == 200,
                        MAX_RECOVERY_SECONDS,
                    )
                cluster.wait_seconds(random.uniform(0.5, 2))
        for source in sources:
            source.close()
        history = verify_history(cluster, workload, grace_seconds, posted if is_full else None)
    failovers = [measure_recovery_seconds(history, fault_time) for fault_time in faults.kill_times]
    return ChaosResult(
        history, failovers, [measure_recovery_seconds(history, fault_time) for fault_time in faults.broker_return_times]
    )


def main() -> None:
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    history, failovers, recoveries = run_chaos(
        plan := create_fault_schedule(seed), seed, is_full=True, checkpoint_seconds=5
    )
    print(f"Seed {seed}: all rules hold after {len(plan)} faults")
    for name, events in {"location": history.locations, "zone": history.zones}.items():
        unique_count = len({event.content["id"] for event in events})
        print(f"{unique_count:,} {name} events, and {len(events) - unique_count:,} duplicates")
    print(f"{len(history.acknowledged):,} frames acknowledged by HTTP, MQTT or a commit")
    print(f"{len(history.shots)} shot records, {len(history.poison)} poison records")
    print("Failover after a kill, in s:", *(f"{seconds:.1f}" for seconds in failovers))
    print("Recovery after a broker's return, in s:", *(f"{seconds:.1f}" for seconds in recoveries))
    if max(failovers) > MAX_FAILOVER_SECONDS:
        raise CheckError(f"a failover exceeded {MAX_FAILOVER_SECONDS} s")


if __name__ == "__main__":
    main()
