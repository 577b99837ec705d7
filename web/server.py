"""`fewfix web`: runs the application in uvicorn, together with its Kafka readers, until SIGINT or SIGTERM."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import override

import uvicorn

from ..gateways.admission.allow_list import AllowList
from ..gateways.admission.device_discovery import serve_discovery_requests
from ..models.core.json_frames import precompile_decoding_kernels
from ..schemas.settings import Settings
from ..streams.monitoring.probes import Probes, serve_probes
from ..streams.runtime.memory_tuning import tune_memory
from .app import create_app
from .http_protocol import HttpProtocol
from .listener import LISTEN_BACKLOG, format_url
from .services.app_state import AppState
from .services.metrics import register_metrics, report_progress
from .settings import WebSettings

_SHUTDOWN_TIMEOUT_SECONDS = 5
_KEEP_ALIVE_SECONDS = 3630  # Longer than the idle timeout of common reverse proxies, so that they close first.


class ApiServer(uvicorn.Server):
    def __init__(
        self, app_state: AppState, count_response: Callable[[int], None], on_ready: Callable[[], None]
    ) -> None:
        logging.getLogger("uvicorn.error").disabled = True  # It logs WebSocket URLs, which may hold a token.
        config = uvicorn.Config(
            create_app(app_state, count_response),
            http=HttpProtocol,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=LISTEN_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            ws_max_size=1 << 16,
            ws_ping_interval=60,
            ws_ping_timeout=30,
            ws_per_message_deflate=False,
        )
        super().__init__(config)
        self._app_state, self._on_ready = app_state, on_ready

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    @override
    def handle_exit(self, sig: int = 0, frame: FrameType | None = None) -> None:
        """Start a graceful shutdown. Unlike the base method, do not raise `sig` again, so the exit status is 0."""
        self.should_exit = self._app_state.is_stopping = True


def run_server(
    settings: Settings,
    web_settings: WebSettings,
    allow_list: AllowList,
    listener: socket.socket,
    on_ready: Callable[[str], None],
) -> None:
    """Serve on `listener` until SIGINT or SIGTERM. Call `on_ready` with the URL once requests are accepted."""
    with serve_probes(settings, monitors_kafka=True) as probes:
        app_state = AppState(settings, web_settings, allow_list, probes.kafka)
        server = ApiServer(app_state, register_metrics(app_state, probes), partial(on_ready, format_url(listener)))
        precompile_decoding_kernels()
        tune_memory(gc_threshold=50_000)
        with serve_discovery_requests(settings, app_state.frame_ingest.device_filter.recent_devices):
            asyncio.run(_run_tasks(server, listener, app_state, probes))


async def _run_tasks(server: ApiServer, listener: socket.socket, app_state: AppState, probes: Probes) -> None:
    """Run until the server stops or a background task fails, then shut down and raise that task's exception."""
    await app_state.producer.open_connection()
    coroutines = server.serve([listener]), app_state.run_readers(), report_progress(app_state, probes)
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finished_tasks.pop().result()
    finally:
        server.handle_exit()
        await tasks[0]
        await app_state.producer.close_connection()
