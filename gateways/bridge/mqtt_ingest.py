"""MQTT ingestion: parses gateway messages, applies the allow-list, and produces frames and rejects to Kafka."""

import time
from collections.abc import Callable, Sequence
from threading import Event

import structlog
from paho.mqtt.client import MQTTMessage, topic_matches_sub
from pydantic_core import to_json

from ...schemas.errors import InputError
from ...schemas.frames import MAX_NAME_LENGTH, Frame, Heartbeat
from ...schemas.settings import Settings
from ...streams.monitoring.problems import ProblemReporter
from .. import espresense, native, theengs
from ..admission.device_filter import DeviceFilter
from ..rejects import build_reject
from ..settings import GatewaySettings
from .kafka_buffer import KafkaBuffer, OutgoingRecord
from .mqtt_connection import MqttConnection
from .shared_topic import SharedTopicDetector

MAX_PAYLOAD_BYTES = 1_000_000
TOPIC_FILTERS = (
    espresense.SIGHTING_TOPIC_FILTER,
    espresense.STATUS_TOPIC_FILTER,
    theengs.SIGHTING_TOPIC_FILTER,
    theengs.STATUS_TOPIC_FILTER,
    native.SCAN_TOPIC_FILTER,
)

_DEFAULT_TOPIC_PREFIX = f"{theengs.DEFAULT_TOPIC}/"
_MAX_GATEWAYS = 10_000
_SESSION_LOST_MESSAGE = "the MQTT broker restarted and lost the bridge's session and queue: turn its persistence on"
_WARNING_INTERVAL_SECONDS, _COUNTER_LOG_INTERVAL_SECONDS = 5, 60
_DRAIN_TIMEOUT_SECONDS = 5

log = structlog.get_logger("fewfix.bridge")


class MqttIngest:
    def __init__(
        self,
        settings: Settings,
        gateway_settings: GatewaySettings,
        client_id: str,
        site: str,
        device_filter: DeviceFilter,
        problem_reporter: ProblemReporter,
        stop_event: Event,
    ) -> None:
        self._topics, self._site, self._stop_event = settings.topics, site, stop_event
        self._device_filter, self._problem_reporter = device_filter, problem_reporter
        self._connection = MqttConnection(
            gateway_settings,
            client_id,
            topics=TOPIC_FILTERS,
            on_message=self._handle_message,
            on_connect=self._handle_connect,
        )
        self._online_status_topics, self._offline_status_topics = set[str](), set[str]()
        self._kafka_buffer = KafkaBuffer(
            settings, gateway_settings.mqtt_buffer, self._build_oversized_reject, stop_event
        )
        self._shared_topic_detector = SharedTopicDetector(site, problem_reporter)
        self._has_device_key = settings.device_key is not None
        self._received_count = self._rejected_count = self._retained_count = self._lost_session_count = 0
        self._counts_at_last_warning = (0, 0)
        self.last_poll_time = time.monotonic()
        """Monotonic time of the latest iteration of `ingest_messages`, for the liveness probe."""

    def ingest_messages(self, on_ready: Callable[[], None]) -> None:
        self._connection.connect_to_broker()
        on_ready()
        next_warning_time = time.monotonic() + _WARNING_INTERVAL_SECONDS
        next_counter_log_time = time.monotonic() + _COUNTER_LOG_INTERVAL_SECONDS
        while not self._stop_event.is_set():
            self._connection.poll_network(0 if self._kafka_buffer.has_pending_acknowledgements else 0.1)
            self._acknowledge_delivered()
            if self._online_status_topics and self._connection.is_connected:
                self._kafka_buffer.send_best_effort(
                    self._encode_records(self._device_filter.emit_heartbeat(self._site))
                )
            self.last_poll_time = now = time.monotonic()
            if now > next_warning_time:
                self._log_new_losses()
                self._shared_topic_detector.expire_problem()
                next_warning_time = now + _WARNING_INTERVAL_SECONDS
            if now > next_counter_log_time:
                self._log_counters()
                next_counter_log_time = now + _COUNTER_LOG_INTERVAL_SECONDS
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        while self._kafka_buffer.in_flight_count and time.monotonic() < deadline:
            self._acknowledge_delivered(0.05)
        self._connection.close()
        self._log_new_losses()
        if self._kafka_buffer.in_flight_count:
            log.warning(
                "stopping with undelivered records: those of QoS 0 are lost", records=self._kafka_buffer.in_flight_count
            )
        self._log_counters()

    def get_unready_reason(self) -> str | None:
        return None if self._connection.is_connected else "not connected to the MQTT broker"

    def get_counters(self) -> dict[str, int]:
        return {
            "received": self._received_count,
            "stored": self._kafka_buffer.stored_count,
            "waiting": self._kafka_buffer.in_flight_count,
            "dropped": self._kafka_buffer.dropped_count,
            "rejected": self._rejected_count,
            "kept_out": self._device_filter.excluded_frame_count,
            "retained": self._retained_count,
            "sessions_lost": self._lost_session_count,
        }

    def _handle_connect(self, is_session_lost: bool) -> None:
        self._kafka_buffer.discard_pending_acknowledgements()
        self._online_status_topics.clear()  # the broker resends the retained status messages
        if is_session_lost:
            self._lost_session_count += 1
            log.warning(_SESSION_LOST_MESSAGE)
            self._problem_reporter.set_problem("session", _SESSION_LOST_MESSAGE)
        else:
            self._problem_reporter.clear_problem("session")

    def _update_gateway_status(self, topic: str, status: bytes) -> None:
        """Record a gateway's `status`. Its MQTT last will reports it offline, whether or not a device is in range."""
        self._online_status_topics.discard(topic)
        self._offline_status_topics.discard(topic)
        self._problem_reporter.clear_problem(topic)
        if len(self._online_status_topics) + len(self._offline_status_topics) >= _MAX_GATEWAYS:
            return
        if status == b"online":
            self._online_status_topics.add(topic)
        elif status:
            self._offline_status_topics.add(topic)
            gateway = topic.split("/")[-2][:MAX_NAME_LENGTH]
            self._problem_reporter.set_problem(topic, f"gateway {gateway} is offline", self._site, gateway)

    def _handle_message(self, message: MQTTMessage) -> None:
        self._received_count += 1
        topic, payload, rejects = message.topic, bytes(message.payload), []

        def add_reject(error: ValueError, original: bytes, index: int | None = None) -> None:
            rejects.append(self._build_reject(error, topic, original, index))

        try:
            records = self._encode_records(self._parse_and_filter(topic, payload, message.retain, add_reject))
        except ValueError as error:
            records = []
            add_reject(error, payload)
        if message.qos:
            self._kafka_buffer.send_acknowledged(records + rejects, message.mid)
        else:
            self._kafka_buffer.send_best_effort(records + rejects)

    def _parse_and_filter(
        self, topic: str, payload: bytes, is_retained: bool, add_reject: native.ItemErrorHandler
    ) -> Sequence[Frame | Heartbeat]:
        if topic.startswith("espresense/rooms/") or (topic.startswith("home/") and topic.count("/") == 2):
            self._update_gateway_status(topic, payload.strip().lower())
            return self._device_filter.emit_heartbeat(self._site) if topic in self._online_status_topics else []
        if is_retained or not payload:  # a stale sighting that every connection would replay, or its deletion
            self._retained_count += is_retained
            return []
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise InputError(
                t"the payload has {len(payload):,} bytes, and the limit is {MAX_PAYLOAD_BYTES:,}", "too_large"
            )
        if topic.startswith("fewfix/"):
            messages: list[Frame | Heartbeat] = []
            for message in native.parse_messages(payload, add_reject, self._site, time.time()):
                messages += (
                    self._device_filter.emit_heartbeat(message.site)
                    if isinstance(message, Heartbeat)
                    else self._device_filter.admit_frames([message])
                )
            return messages
        adapter = espresense if topic.startswith("espresense/") else theengs
        for sighting in adapter.parse_sightings(topic, payload, self._site, time.time()):
            if not topic.startswith(_DEFAULT_TOPIC_PREFIX) or self._shared_topic_detector.accept_frame(
                sighting.frame, self._reject_default_topic
            ):
                return self._device_filter.admit_sighting(sighting)
        return self._device_filter.emit_heartbeat(self._site)

    def _reject_default_topic(self, error: ValueError) -> None:
        """The reject names no device, since the allow-list may exclude it."""
        self._kafka_buffer.send_best_effort([self._build_reject(error, f"{_DEFAULT_TOPIC_PREFIX}+", b"")])

    def _encode_records(self, messages: Sequence[Frame | Heartbeat]) -> list[OutgoingRecord]:
        return [
            OutgoingRecord(self._topics.scans, message.model_dump_json(exclude_unset=True).encode(), message.device)
            if isinstance(message, Frame)
            else OutgoingRecord(self._topics.scans, to_json(message))
            for message in messages
        ]

    def _build_reject(self, error: ValueError, topic: str, payload: bytes, index: int | None = None) -> OutgoingRecord:
        self._rejected_count += 1
        if self._has_device_key:
            topic = next((pattern for pattern in TOPIC_FILTERS if topic_matches_sub(pattern, topic)), "")
        reject = build_reject(error, payload, f"mqtt:{topic}", index, self._has_device_key)
        return OutgoingRecord(self._topics.rejects, to_json(reject))

    def _build_oversized_reject(self, frame_json: bytes) -> OutgoingRecord:
        error = InputError(
            f"the frame has {len(frame_json):,} bytes as JSON, above Kafka's record size limit", "too_large"
        )
        return self._build_reject(error, native.SCAN_TOPIC_FILTER, frame_json)

    def _acknowledge_delivered(self, timeout_seconds: float = 0) -> None:
        for message_id in self._kafka_buffer.poll_delivered_ids(timeout_seconds):
            if self._connection.client.is_connected():
                self._connection.client.ack(message_id, 1)

    def _log_new_losses(self) -> None:
        previous_dropped_count, previous_rejected_count = self._counts_at_last_warning
        if self._kafka_buffer.dropped_count > previous_dropped_count:
            log.warning("QoS 0 buffer is full: Kafka is unreachable or slow", dropped=self._kafka_buffer.dropped_count)
        if self._rejected_count > previous_rejected_count:
            log.warning("messages were rejected: see `fewfix watch --rejects`", rejected=self._rejected_count)
        self._counts_at_last_warning = self._kafka_buffer.dropped_count, self._rejected_count

    def _log_counters(self) -> None:
        log.info("MQTT counts", **self.get_counters())
