"""A Kafka outage that exceeds the liveness timeout: `python -m chaos.outage [SECONDS]`.

The worker, the web server and the bridge must stay live, report that they are not ready, and recover unaided.
"""

import json
import os
import sys
import time
from secrets import token_hex

from fewfix.streams.monitoring.probes import STALL_TIMEOUT_SECONDS

from .brokers import find_free_port
from .cluster import CheckError, Cluster, Process, run_cluster, send_request
from .run import verify_history
from .traffic import ROOMS, Workload
from .webhook_receiver import serve_webhook


def _check_probes_during_outage(cluster: Cluster, processes: list[Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    cluster.wait_until(
        "all were unready", lambda: not any(process.passes_probe("/readyz") for process in processes), 20
    )
    while time.monotonic() < deadline:
        cluster.wait_seconds(1)
        for process in processes:
            if process.passes_probe("/readyz") or not process.passes_probe("/healthz"):
                raise CheckError(f"{process.name} must be live and not ready during the outage")


def main() -> None:
    seconds, posts, api_port = float(sys.argv[1]) if sys.argv[1:] else STALL_TIMEOUT_SECONDS + 10, [], find_free_port()
    os.environ["FEWFIX_WEBHOOK_SECRET"] = token_hex()
    with run_cluster() as (cluster, broker), serve_webhook(posts) as url:
        processes = [cluster.start_process("worker")]
        cluster.wait_until_ready()
        processes += [
            cluster.start_process("web", f"--port={api_port}"),
            cluster.start_process("bridge", f"--webhook={url}"),
        ]
        cluster.wait_until_ready()
        workload = Workload(cluster, seed=1)
        with workload.generate_traffic():
            cluster.wait_until("the webhook was called", lambda: posts)
            broker.close()
            _check_probes_during_outage(cluster, processes, seconds)
            broker.start_nodes()
            restart_time = time.monotonic()
            cluster.wait_until_ready()
            body = json.dumps([workload.gateway.create_frame("visitor", ROOMS[1], ts) for ts in range(1, 6)]).encode()
            cluster.wait_until("the API accepted frames", lambda: send_request(api_port, "/api/frames", body)[0] == 200)
            cluster.wait_until(
                "the API listed the device", lambda: ROOMS[1] in send_request(api_port, "/api/device?device=visitor")[1]
            )
            cluster.wait_until(
                "the webhook received its event", lambda: any(post["device"] == "visitor" for post in posts)
            )
            print(f"Recovered {time.monotonic() - restart_time:.0f} s after an outage of {seconds:.0f} s")
        verify_history(cluster, workload)


if __name__ == "__main__":
    main()
