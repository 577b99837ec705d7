"""The stream of server-sent events (SSE) with the device changes and zone events of a site."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from itertools import batched
from typing import Annotated, override

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from ...schemas.frames import Device
from ..responses import ApiError
from ..services.app_state import AppState
from ..services.device_view import DeviceView
from .dependencies import ApiRequest, SiteQuery, create_router, describe_operation
from .devices import serialize_entries

MAX_SUBSCRIBERS = 100

_POLL_INTERVAL_SECONDS, _PING_INTERVAL_SECONDS, _WRITE_TIMEOUT_SECONDS = 0.1, 5.0, 60.0
_MAX_ITEMS_PER_EVENT = 500  # devices or zone events

router = create_router()


class EventStreamQuery(SiteQuery):
    device: Device | None = None
    """Only the changes and zone events of this device."""


class _EventStreamResponse(StreamingResponse):
    """Counts as a subscriber while it is sent, and aborts the connection of a client that stops reading."""

    @override
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            await asyncio.wait_for(send(message), _WRITE_TIMEOUT_SECONDS)  # `send` blocks while the socket is full.
            await asyncio.sleep(0)  # Let other requests run between the events of a large snapshot.

        app_state: AppState = scope["app_state"]
        if app_state.subscriber_count >= MAX_SUBSCRIBERS:
            raise ApiError(429, f"the event stream already has its maximum of {MAX_SUBSCRIBERS} subscribers")
        app_state.subscriber_count += 1
        try:
            await self.stream_response(send_with_timeout)
        except TimeoutError:
            scope["state"]["transport"].abort()
        finally:
            app_state.subscriber_count -= 1


@router.get("/api/events", **describe_operation("events", "read", media_type="text/event-stream"))
async def stream_events(request: ApiRequest, query: Annotated[EventStreamQuery, Query()]) -> Response:
    """Stream the device changes and zone events of a site as server-sent events.

    Each event has one line of JSON:

    - `devices`: a list of `Whereabouts`; first all devices, then those that changed, up to ten times a second.
    - `ready`: the complete list has been sent.
    - `zones`: a list of new `ZoneEvent`, oldest first.
    - `gap`: the client was so slow that it may have missed zone events.
    - `reset`: a device was forgotten. Discard all earlier data; all devices and `ready` are sent again.
    - `ping`: the server's `time`, every 5 s.

    A slow client receives only the newest state of each device. It is disconnected if it reads nothing for 60 s after
    its socket is full. The stream also ends when Kafka goes down. With 100 open streams, the status is 429.
    """
    events = _generate_events(request, request.app_state.settings.pseudonymize_message(query))
    return _EventStreamResponse(events, headers={"X-Accel-Buffering": "no", "Content-Type": "text/event-stream"})


async def _generate_events(request: ApiRequest, query: EventStreamQuery) -> AsyncIterator[bytes]:
    """Yield events until shutdown, disconnect or a Kafka outage. A client that reconnects then gets a 503."""
    app_state, view, transport = request.app_state, request.app_state.device_view, request.state.transport
    sent_sequence, next_ping_time, erasure_count = None, 0.0, view.erasure_count
    while app_state.kafka_monitor.is_up and not (app_state.is_stopping or transport.is_closing()):
        if erasure_count != view.erasure_count:
            sent_sequence, erasure_count = None, view.erasure_count
            yield _format_event("reset")
        sequence = view.sequence
        for event in _generate_changes(view, query, sent_sequence):
            yield event
        sent_sequence = sequence
        if time.monotonic() > next_ping_time:
            yield _format_event("ping", to_json({"time": time.time()}))
            next_ping_time = time.monotonic() + _PING_INTERVAL_SECONDS
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


def _generate_changes(view: DeviceView, query: EventStreamQuery, sent_sequence: int | None) -> Iterator[bytes]:
    """Yield the changes after `sent_sequence`, or a snapshot if it is None.

    The entries are selected before the first yield but serialized lazily, so each one is sent in its newest state.
    """
    changed_entries = view.iter_entries(query.site, sent_sequence or 0)
    entries = [entry for entry in changed_entries if query.device in (None, entry.device)]
    zone_events = [] if sent_sequence is None else list(view.iter_zone_events(query.site, query.device, sent_sequence))
    if sent_sequence is not None and view.last_evicted_sequence > sent_sequence:
        yield _format_event("gap")
    for batch in batched(entries, _MAX_ITEMS_PER_EVENT, strict=False):
        yield _format_event("devices", serialize_entries(batch))
    for batch in batched(reversed(zone_events), _MAX_ITEMS_PER_EVENT, strict=False):
        yield _format_event("zones", to_json(batch))
    if sent_sequence is None:
        yield _format_event("ready")


def _format_event(name: str, data: bytes = b"{}") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)
