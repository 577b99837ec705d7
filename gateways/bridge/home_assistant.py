"""Home Assistant MQTT discovery: one sensor per device, whose state is the device's zone."""

import re
from collections.abc import Callable
from hashlib import blake2b
from urllib.parse import quote

import structlog
from pydantic_core import to_json

from ...schemas.events import ZoneEvent
from ...streams.client.erasure_notices import ErasureIndex, ErasureNotice
from ..settings import GatewaySettings
from .event_consumer import EventConsumer
from .mqtt_connection import MqttConnection

MAX_SENSORS = 10_000

log = structlog.get_logger("fewfix.bridge")


def encode_topic_level(text: str) -> str:
    """Percent-encode the characters of `text` that MQTT reserves or forbids in a topic level."""
    return "".join(
        quote(character, safe="") if character in "/+#%" or not character.isprintable() else character
        for character in text
    )


def _build_discovery_message(site: str, device: str, availability_topic: str) -> tuple[str, bytes]:
    """Return the topic and payload that announce the sensor of `device`."""
    # A sensor id has a restricted alphabet. The digest distinguishes names that collide after substitution.
    digest = blake2b(to_json([site, device]), digest_size=6).hexdigest()
    sensor_id = f"fewfix_{re.sub('[^A-Za-z0-9]+', '_', device)[:40]}_{digest}"
    config = {
        "name": f"{device} zone",
        "unique_id": sensor_id,
        "state_topic": f"{_get_topic_prefix(site, device)}/zone",
        "json_attributes_topic": f"{_get_topic_prefix(site, device)}/attributes",
        "availability_topic": availability_topic,
        "icon": "mdi:map-marker",
    }
    return f"homeassistant/sensor/{sensor_id}/config", to_json(config)


def _build_state_messages(event: ZoneEvent) -> list[tuple[str, bytes]]:
    """Return the topics and payloads of the sensor's attributes and state after `event`."""
    zone = "not_home" if event.event == "away" else next(iter(event.current_zones), "unknown")
    topic_prefix = _get_topic_prefix(event.site, event.device)
    return [(f"{topic_prefix}/attributes", to_json(event)), (f"{topic_prefix}/zone", zone.encode())]


def _build_removal_messages(site: str, device: str) -> list[tuple[str, bytes]]:
    """Return empty payloads, which delete the retained messages and make Home Assistant remove the sensor."""
    (config_topic, _), topic_prefix = _build_discovery_message(site, device, ""), _get_topic_prefix(site, device)
    return [(topic, b"") for topic in (config_topic, f"{topic_prefix}/attributes", f"{topic_prefix}/zone")]


def _get_topic_prefix(site: str, device: str) -> str:
    return f"fewfix/devices/{encode_topic_level(site)}/{encode_topic_level(device)}"


class HomeAssistantPublisher:
    """Mirrors each device's latest zone event in retained MQTT messages.

    The zones topic is replayed from its start, and all states are republished on every connection. This needs no
    commits or acknowledgements, and restores an MQTT broker that has lost its retained messages.
    """

    def __init__(
        self,
        settings: GatewaySettings,
        client_id: str,
        event_consumer: EventConsumer[ZoneEvent],
        erasure_index: ErasureIndex,
    ) -> None:
        self._event_consumer, self._erasure_index = event_consumer, erasure_index
        self._availability_topic = f"fewfix/bridges/{encode_topic_level(client_id)}/status"
        self._connection = MqttConnection(settings, f"{client_id}-out", on_connect=lambda _: self._schedule_republish())
        self._connection.client.will_set(self._availability_topic, "offline", qos=1, retain=True)
        self._latest_event_by_key: dict[tuple[str, str], ZoneEvent] = {}
        self._announced_keys: set[tuple[str, str]] = set()
        self._changed_keys: set[tuple[str, str]] = set()
        self._erased_keys: set[tuple[str, str]] = set()
        self._is_online_published = self._is_limit_logged = False

    def publish_states(self, on_ready: Callable[[], None]) -> None:
        self._connection.connect_to_broker()
        on_ready()
        self._apply_erasures(self._erasure_index.list_notices())
        for events, is_caught_up in self._event_consumer.replay_events():
            self._apply_erasures(self._erasure_index.poll_notices())
            for event, offset in events:
                if not self._erasure_index.is_erased(event, offset):
                    self._apply_event(event)
            if is_caught_up and self._connection.is_connected:  # replayed events must not trigger automations
                self._publish_changes()
            self._connection.poll_network(0 if events else 0.05)
        self._connection.client.publish(self._availability_topic, "offline", retain=True)
        self._connection.close()

    def _schedule_republish(self) -> None:
        self._announced_keys.clear()
        self._changed_keys = self._erased_keys | set(self._latest_event_by_key)
        self._is_online_published = False

    def _apply_erasures(self, notices: list[ErasureNotice]) -> None:
        """Remove the sensors in `notices`, regardless of the allow-list. A later event recreates a sensor."""
        for key in ((site, notice.device) for notice in notices for site in notice.seen_at):
            self._latest_event_by_key.pop(key, None)
            self._announced_keys.discard(key)
            self._erased_keys.add(key)
            self._changed_keys.add(key)

    def _apply_event(self, event: ZoneEvent) -> None:
        key = event.site, event.device
        if key in self._latest_event_by_key or len(self._latest_event_by_key) < MAX_SENSORS:
            self._latest_event_by_key[key] = event
            self._changed_keys.add(key)
        elif not self._is_limit_logged:
            self._is_limit_logged = True
            log.warning(f"sensor limit of {MAX_SENSORS:,} reached, so new devices get none: narrow the allow-list")

    def _publish_changes(self) -> None:
        changed_keys, self._changed_keys, messages = self._changed_keys, set(), []
        for key in changed_keys - self._latest_event_by_key.keys():
            messages += _build_removal_messages(*key)
        for key in changed_keys & self._latest_event_by_key.keys():
            if key not in self._announced_keys:
                self._announced_keys.add(key)
                messages.append(_build_discovery_message(*key, self._availability_topic))
            messages += _build_state_messages(self._latest_event_by_key[key])
        if not self._is_online_published:
            self._is_online_published = True
            messages.append((self._availability_topic, b"online"))
        for topic, payload in messages:
            self._connection.client.publish(topic, payload, retain=True)
