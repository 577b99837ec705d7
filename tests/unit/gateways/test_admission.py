"""Heartbeat rate limiting in `DeviceFilter`, and the retry loop of the discovery responder."""

import time
from threading import Event

from fewfix.gateways.admission import device_discovery, device_filter
from fewfix.gateways.admission.allow_list import AllowList
from fewfix.gateways.admission.recent_devices import RecentDevices
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame, Heartbeat
from fewfix.schemas.settings import Settings


def test_excluded_frames_yield_one_heartbeat_per_site_and_interval(monkeypatch):
    monkeypatch.setattr(device_filter, "_HEARTBEAT_INTERVAL_SECONDS", 0.2)
    admission = device_filter.DeviceFilter(AllowList([]), Settings())
    frames = [Frame(site=site, device="tag", rssi={"a": -50}) for site in ("east", "east", "west")]
    for _ in range(2):
        assert admission.admit_frames(frames) == [Heartbeat(site="east"), Heartbeat(site="west")]
        time.sleep(0.2)
    assert admission.excluded_frame_count == 6


def test_discovery_responder_retries_after_a_kafka_failure(monkeypatch, closed_address):
    attempts, retry_event = [], Event()

    def fail_to_connect(settings):
        attempts.append(settings)
        if len(attempts) == 3:
            retry_event.set()
        raise FewfixError("Kafka is unreachable")

    monkeypatch.setattr(device_discovery, "BlockingProducer", fail_to_connect)
    monkeypatch.setattr(device_discovery, "_RETRY_DELAY_SECONDS", 0.01)
    with device_discovery.serve_discovery_requests(Settings(brokers=closed_address), RecentDevices()):
        assert retry_event.wait(10)
    attempt_count = len(attempts)
    time.sleep(0.05)
    assert len(attempts) == attempt_count
