"""Single-threaded MQTT connection that reconnects with exponential backoff."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import structlog
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from ...schemas.errors import FewfixError
from ...streams.kafka.tls import create_tls_context
from ..settings import GatewaySettings

_KEEPALIVE_SECONDS = 30
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_MESSAGES_PER_POLL, _MAX_BYTES_PER_POLL = 200, 1 << 20
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 10.0  # after the broker has rejected or closed a connection
_FAST_RETRY_SECONDS = 0.02  # a broker without persistence drops every message published before the bridge reconnects

log = structlog.get_logger("fewfix.bridge")


class MqttConnection:
    """Callbacks run inside `connect_to_broker` and `poll_network`.

    With `topics`, a persistent session queues QoS 1 messages.
    """

    def __init__(
        self,
        settings: GatewaySettings,
        client_id: str,
        *,
        topics: tuple[str, ...] = (),
        on_message: Callable[[MQTTMessage], None] = lambda _: None,
        on_connect: Callable[[bool], None] = lambda _: None,
    ) -> None:
        """`on_connect` receives True if this is a reconnection and the broker no longer has the session."""
        url = urlsplit(settings.mqtt_url or "")
        self._host, self._port = url.hostname or "", url.port or (8883 if url.scheme == "mqtts" else 1883)
        self._broker_description = f"the MQTT broker at {self._host}:{self._port}"
        self._topics, self._on_message, self._on_connect = topics, on_message, on_connect
        self._received_messages: list[MQTTMessage] = []
        self._backoff_seconds, self._next_retry_time, self._failure_cause = _MIN_BACKOFF_SECONDS, 0.0, ""
        self.is_connected = self._has_connected = False
        self.client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=not topics, manual_ack=True)
        self.client.on_connect, self.client.on_subscribe = self._handle_connack, self._handle_suback
        self.client.on_message = lambda _client, _data, message: self._received_messages.append(message)
        password = settings.mqtt_password.get_secret_value() if settings.mqtt_password else None
        if password and not settings.mqtt_username:
            raise FewfixError("FEWFIX_MQTT_PASSWORD needs FEWFIX_MQTT_USERNAME")
        self.client.username_pw_set(settings.mqtt_username, password)
        certificate_files = settings.mqtt_ca_file, settings.mqtt_cert_file, settings.mqtt_key_file
        if url.scheme == "mqtts":
            self.client.tls_set_context(create_tls_context("FEWFIX_MQTT", *certificate_files))
        elif any(certificate_files):
            raise FewfixError("a certificate is set for MQTT, but mqtt:// is not encrypted: use mqtts://")

    def connect_to_broker(self) -> None:
        """Connect for the first time. A failure is raised, not retried, because it usually means a wrong setting."""
        self.client.connect_async(self._host, self._port, _KEEPALIVE_SECONDS)
        deadline = time.monotonic() + _CONNECT_TIMEOUT_SECONDS
        while not (self.is_connected or self._failure_cause) and time.monotonic() < deadline:
            self._run_network_pass(0.05)
        if not self.is_connected:
            raise FewfixError(f"cannot use {self._broker_description}: {self._failure_cause or 'connection timed out'}")

    def poll_network(self, timeout_seconds: float) -> None:
        """Run one I/O pass, blocking for up to `timeout_seconds`, and reconnect if the backoff has elapsed."""
        was_connected, previous_cause = self.is_connected, self._failure_cause
        self._run_network_pass(timeout_seconds)
        if self._failure_cause and self._failure_cause != previous_cause:
            log.warning(f"cannot use {self._broker_description}; retrying", cause=self._failure_cause)
        elif self.is_connected and not was_connected:
            log.info(f"reconnected to {self._broker_description}")

    def close(self) -> None:
        """Flush the queued packets, and disconnect."""
        self.client.disconnect()
        deadline = time.monotonic() + 2
        while self.client.socket() and self.client.want_write() and time.monotonic() < deadline:
            self.client.loop_write()

    def _run_network_pass(self, timeout_seconds: float) -> None:
        if self.client.socket() is not None:
            if self._read_packets(timeout_seconds) != MQTTErrorCode.MQTT_ERR_SUCCESS:
                self._handle_disconnect(self._failure_cause or "connection closed by the broker")
            messages, self._received_messages = self._received_messages, []
            for message in messages:
                self._on_message(message)
        elif (remaining_seconds := self._next_retry_time - time.monotonic()) > 0:
            time.sleep(min(timeout_seconds, remaining_seconds))
        else:
            self.is_connected = False
            try:
                self.client.reconnect()
            except OSError as error:
                self._handle_disconnect(
                    (getattr(error, "verify_message", None) or error.strerror or str(error)).lower()
                )
                if isinstance(error, ConnectionRefusedError):
                    self._next_retry_time = time.monotonic() + _FAST_RETRY_SECONDS
                    self._backoff_seconds = _MIN_BACKOFF_SECONDS

    def _read_packets(self, timeout_seconds: float) -> MQTTErrorCode:
        """Read all available packets, so that Kafka receives them in one request. paho reads one packet per call."""
        result, message_count, payload_bytes = self.client.loop(timeout_seconds), 0, 0
        while (
            not result
            and message_count < len(self._received_messages) < _MAX_MESSAGES_PER_POLL
            and payload_bytes < _MAX_BYTES_PER_POLL
        ):
            message_count = len(self._received_messages)
            payload_bytes += len(self._received_messages[-1].payload)
            result = self.client.loop_read()
        return result

    def _handle_disconnect(self, cause: str) -> None:
        self._next_retry_time = time.monotonic() + (_FAST_RETRY_SECONDS if self.is_connected else self._backoff_seconds)
        self.is_connected, self._failure_cause = False, cause
        self._backoff_seconds = min(2 * self._backoff_seconds, _MAX_BACKOFF_SECONDS)

    def _handle_connack(
        self, _client: Client, _data: Any, flags: Any, reason_code: ReasonCode, _properties: Any
    ) -> None:
        if reason_code.is_failure:
            self._failure_cause = str(reason_code).lower()
            if self._failure_cause in ("not authorized", "bad user name or password"):
                self._failure_cause += " (see FEWFIX_MQTT_USERNAME and FEWFIX_MQTT_PASSWORD)"
            return
        self._on_connect(self._has_connected and not flags.session_present)
        self._has_connected = True
        if self._topics:
            self.client.subscribe([(topic, 1) for topic in self._topics])
        else:
            self._mark_connected()

    def _handle_suback(
        self, _client: Client, _data: Any, _id: int, reason_codes: list[ReasonCode], _properties: Any
    ) -> None:
        denied_topics = [
            topic for topic, reason_code in zip(self._topics, reason_codes, strict=False) if reason_code.is_failure
        ]
        if len(denied_topics) == len(self._topics):
            raise FewfixError(f"{self._broker_description} denied every subscription: check its access control list")
        if denied_topics:
            log.warning(f"{self._broker_description} denied some subscriptions", topics=denied_topics)
        self._mark_connected()

    def _mark_connected(self) -> None:
        self.is_connected, self._failure_cause, self._backoff_seconds = True, "", _MIN_BACKOFF_SECONDS
