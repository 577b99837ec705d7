"""The Prometheus metrics of the HTTP API, and the inputs of its liveness and readiness probes."""

import asyncio
import math
from collections.abc import Callable
from functools import cache

from prometheus_client import Counter

from ...schemas.errors import FewfixError
from ...streams.monitoring.probes import Probes
from .app_state import AppState

_PROGRESS_INTERVAL_SECONDS = 1.0


def register_metrics(app_state: AppState, probes: Probes) -> Callable[[int], None]:
    """Return a function that counts a response by its status."""

    def get_lag_seconds() -> float:
        try:
            return app_state.lag_monitor.get_lag().seconds
        except FewfixError:
            return math.nan

    responses = Counter("fewfix_http_responses", "HTTP responses sent", ["status"], registry=probes.registry)
    probes.add_gauge("http_stream_readers", "Open event streams", lambda: app_state.subscriber_count)
    probes.add_gauge("group_lag_seconds", "Consumer lag of the workers, even if none runs", get_lag_seconds)
    get_status_counter = cache(responses.labels)
    return lambda status: get_status_counter(status).inc()


async def report_progress(app_state: AppState, probes: Probes) -> None:
    """Report from the event loop, so that liveness fails if either the loop or the Kafka reader is blocked."""
    probes.get_unready_reason = lambda: "stopping" if app_state.is_stopping else None
    while True:
        probes.record_progress(app_state.last_poll_time)
        await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)
