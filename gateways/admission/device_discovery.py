"""Request and response protocol through which `fewfix devices` lists the devices that an allow-list excludes.

An excluded device exists only in the memory of the process that filters it. `discover_devices` produces a request
to a topic with a short retention, and each such process responds there. Without a request, Kafka stores nothing
about these devices.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import batched
from threading import Event, Thread

import structlog
from confluent_kafka import KafkaException
from pydantic_core import to_json
from tenacity import RetryCallState, Retrying, retry_if_exception_type, sleep_using_event, wait_fixed

from ...schemas.errors import FewfixError
from ...schemas.frames import MAX_ITEMS, Frame
from ...schemas.serialization.encoding import decode_record
from ...schemas.settings import Settings
from ...streams.client.erasure_notices import ErasureIndex
from ...streams.kafka.admin import CONNECT_TIMEOUT_SECONDS
from ...streams.kafka.producer import BlockingProducer
from ...streams.kafka.reader import Subscription
from .recent_devices import DeviceObservation, RecentDevices

MAX_REPORTED_DEVICES = 2000
"""Per process and request. The devices with the highest RSSI are reported."""

_DISCOVERY_REQUEST = b'{"op":"who"}'
_DEVICES_PER_RECORD = 200
_RETRY_DELAY_SECONDS = 5

log = structlog.get_logger("fewfix.gateways")


def discover_devices(settings: Settings, duration_seconds: float) -> list[DeviceObservation]:
    """Return the recent devices of all bridges and APIs, and those on the scans topic within `duration_seconds`."""
    recent_devices, producer = RecentDevices(), BlockingProducer(settings)
    topic = settings.topics.discovery
    with Subscription(settings, [settings.topics.scans, topic], bytes, from_start=False) as subscription:
        producer.produce_and_flush(topic, _DISCOVERY_REQUEST, partition=0)
        deadline = time.monotonic() + duration_seconds
        while time.monotonic() < deadline:
            for record in subscription.poll(0.2):
                _add_record(record, recent_devices)
    return recent_devices.list_by_rssi()


@contextmanager
def serve_discovery_requests(settings: Settings, recent_devices: RecentDevices) -> Iterator[None]:
    """Respond from `recent_devices` in a background thread. A Kafka failure is logged and retried, never raised."""
    stop_event, ready_event = Event(), Event()

    def report_failure(retry_state: RetryCallState) -> None:
        error = retry_state.outcome and retry_state.outcome.exception()
        log.warning("device discovery failed: `fewfix devices` cannot list excluded devices", cause=str(error))
        ready_event.set()

    retry_policy = Retrying(
        retry=retry_if_exception_type((FewfixError, KafkaException)),
        wait=wait_fixed(_RETRY_DELAY_SECONDS),
        sleep=sleep_using_event(stop_event),
        before_sleep=report_failure,
    )
    arguments = _respond_to_requests, settings, recent_devices, ready_event, stop_event
    thread = Thread(target=retry_policy, args=arguments, name="device discovery", daemon=True)
    thread.start()
    try:
        ready_event.wait(CONNECT_TIMEOUT_SECONDS)
        yield
    finally:
        stop_event.set()
        thread.join(2)


def _respond_to_requests(
    settings: Settings, recent_devices: RecentDevices, ready_event: Event, stop_event: Event
) -> None:
    if stop_event.is_set():  # it has interrupted the retry delay
        return
    topic, producer, erasure_index = settings.topics.discovery, BlockingProducer(settings), ErasureIndex(settings)
    with Subscription(settings, topic, bytes, from_start=False) as subscription:
        ready_event.set()
        while not stop_event.is_set():
            has_request = _DISCOVERY_REQUEST in subscription.poll(0.2)
            recent_devices.evict_expired()
            for notice in erasure_index.poll_notices():
                recent_devices.erase_devices(notice.matches_device)
            observations = recent_devices.list_by_rssi()[:MAX_REPORTED_DEVICES] if has_request else []
            for batch in batched(observations, _DEVICES_PER_RECORD, strict=False):
                producer.produce_record(topic, to_json(batch))
            producer.flush_records()


def _add_record(record: bytes, recent_devices: RecentDevices) -> None:
    """Add a discovery response or a record of frames. Invalid items are skipped: the worker rejects them."""
    with suppress(ValueError):
        content = decode_record(record)
        for item in content[:MAX_ITEMS] if isinstance(content, list) else [content]:
            with suppress(ValueError):
                if isinstance(item, dict) and "last_heard" in item:
                    recent_devices.add_observation(DeviceObservation.model_validate(item))
                else:
                    recent_devices.record_frame(Frame.model_validate(item), is_tracked=True)
