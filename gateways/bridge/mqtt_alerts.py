"""Publishing of alerts to MQTT, at least once."""

from collections.abc import Callable
from threading import Event

from pydantic_core import to_json

from ...schemas.events import Alert
from ..settings import GatewaySettings
from .event_consumer import EventConsumer
from .home_assistant import encode_topic_level
from .mqtt_connection import MqttConnection

_MAX_ALERTS_PER_BATCH = 100


class MqttAlertPublisher:
    """Publishes each alert on `fewfix/alerts/SITE/RULE` with QoS 1, and commits it once the broker has it."""

    def __init__(
        self, settings: GatewaySettings, client_id: str, event_consumer: EventConsumer[Alert], stop_event: Event
    ) -> None:
        self._group_id, self._event_consumer, self._stop_event = f"{client_id}-mqtt-alerts", event_consumer, stop_event
        self._connection, self._unacknowledged_ids = MqttConnection(settings, f"{client_id}-alerts"), set[int]()
        self._connection.client.on_publish = lambda _client, _data, message_id, *_: self._unacknowledged_ids.discard(
            message_id
        )

    def publish_alerts(self, on_ready: Callable[[], None]) -> None:
        self._connection.connect_to_broker()
        self._event_consumer.deliver_batches(
            self._group_id,
            _MAX_ALERTS_PER_BATCH,
            self._send_alerts,
            on_ready,
            on_idle=lambda: self._connection.poll_network(0),
        )
        self._connection.close()

    def _send_alerts(self, alerts: list[Alert]) -> bool:
        """Return False if the bridge stops first. The MQTT client resends the messages after a reconnection."""
        for alert in alerts:
            topic = f"fewfix/alerts/{encode_topic_level(alert.site)}/{encode_topic_level(alert.rule)}"
            self._unacknowledged_ids.add(self._connection.client.publish(topic, to_json(alert), qos=1).mid)
        while self._unacknowledged_ids and not self._stop_event.is_set():
            self._connection.poll_network(0.1)
        return not self._unacknowledged_ids
