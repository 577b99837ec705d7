"""Runs each component of `fewfix bridge` in its own thread, so that a blocked output delays no other component."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from hashlib import blake2b
from threading import Event

import structlog

from ...schemas.errors import FewfixError
from ...schemas.events import Alert, Location, ZoneEvent
from ...schemas.frames import DEFAULT_SITE
from ...schemas.settings import Settings
from ...streams.client.control_log import DeviceKeyCheck
from ...streams.client.device_registry import RegistryReader
from ...streams.client.erasure_notices import ErasureIndex
from ...streams.monitoring.probes import serve_probes
from ...streams.monitoring.problems import ProblemReporter
from ..admission.allow_list import ENROLMENT_ADVICE, AllowList
from ..admission.device_discovery import serve_discovery_requests
from ..admission.device_filter import DeviceFilter
from ..settings import GatewaySettings
from .event_consumer import EventConsumer
from .home_assistant import HomeAssistantPublisher
from .metrics import MqttIngestMetrics, WebhookMetrics
from .mqtt_alerts import MqttAlertPublisher
from .mqtt_ingest import MqttIngest
from .webhooks import MAX_EVENTS_PER_POST, WebhookSender

type Component = Callable[[Callable[[], None]], None]
"""Runs until the bridge stops, and calls its `on_ready` argument once."""

log = structlog.get_logger("fewfix.bridge")


def run_bridge(
    settings: Settings,
    gateway_settings: GatewaySettings,
    allow_list: AllowList,
    *,
    site: str | None,
    home_assistant: bool,
    mqtt_alerts: bool = False,
    webhook_topics: Collection[str],
    stop_event: Event,
    on_ready: Callable[[], None],
) -> None:
    """Run until `stop_event` is set or a component fails. `webhook_topics` are among zones, locations and alerts."""
    if not (gateway_settings.mqtt_url or gateway_settings.webhook_url):
        raise FewfixError("nothing to bridge: pass --mqtt or --webhook")
    if home_assistant and not gateway_settings.mqtt_url:
        raise FewfixError("--home-assistant needs --mqtt")
    if mqtt_alerts and not gateway_settings.mqtt_url:
        raise FewfixError("--alerts needs --mqtt")
    bridge_name = gateway_settings.bridge_name or (blake2b(site.encode(), digest_size=4).hexdigest() if site else "all")
    client_id = f"{settings.topic_prefix}bridge-{bridge_name}"
    event_allow_list = (
        allow_list.to_event_allow_list(settings) if home_assistant or gateway_settings.webhook_url else allow_list
    )
    aliased_devices = set(map(settings.device_id, allow_list.alias_by_id.values()))

    def is_event_forwarded(event: Location | ZoneEvent | Alert) -> bool:
        return site in (None, event.site) and (
            event.device is None or event.device in event_allow_list or registry.is_enrolled(event.site, event.device)
        )

    def has_sensor(event: Location | ZoneEvent | Alert) -> bool:
        """Without an allow-list, every device in range would get a sensor, so only the named ones do."""
        device = event.device or ""
        is_selected = allow_list.is_configured or device in aliased_devices or registry.is_enrolled(event.site, device)
        return is_selected and is_event_forwarded(event)

    consumer_by_topic = {
        "zones": EventConsumer(settings, settings.topics.zones, ZoneEvent, is_event_forwarded, stop_event),
        "locations": EventConsumer(settings, settings.topics.locations, Location, is_event_forwarded, stop_event),
        "alerts": EventConsumer(settings, settings.topics.alerts, Alert, is_event_forwarded, stop_event),
    }
    components: list[Component] = []
    mqtt_ingest: MqttIngest | None = None
    with ExitStack() as exit_stack:
        probes = exit_stack.enter_context(serve_probes(settings))
        problem_reporter, key_check = ProblemReporter(settings, client_id), DeviceKeyCheck(settings)
        key_check.require_same_key()
        registry = exit_stack.enter_context(closing(RegistryReader(settings)))
        has_tracked_devices = allow_list.is_configured or aliased_devices or len(registry)
        if gateway_settings.webhook_url:
            webhook_sender = WebhookSender(gateway_settings, stop_event, problem_reporter)
            probes.registry.register(WebhookMetrics(webhook_sender))
            for topic in sorted(set(webhook_topics)):
                send_batch = partial(webhook_sender.send_events, topic)
                components.append(
                    partial(
                        consumer_by_topic[topic].deliver_batches,
                        f"{client_id}-webhook-{topic}",
                        MAX_EVENTS_PER_POST,
                        send_batch,
                    )
                )
        if home_assistant:
            if not has_tracked_devices:
                raise FewfixError(
                    "--home-assistant needs enrolled devices or --allow, or every device in range would get a sensor; "
                    "--allow '*' allows all"
                )
            sensor_consumer = EventConsumer(settings, settings.topics.zones, ZoneEvent, has_sensor, stop_event)
            components.append(
                HomeAssistantPublisher(
                    gateway_settings, client_id, sensor_consumer, ErasureIndex(settings)
                ).publish_states
            )
        if mqtt_alerts:
            alert_publisher = MqttAlertPublisher(gateway_settings, client_id, consumer_by_topic["alerts"], stop_event)
            components.append(alert_publisher.publish_alerts)
        if gateway_settings.mqtt_url:
            device_filter = DeviceFilter(allow_list, settings, registry.is_enrolled)
            mqtt_ingest = MqttIngest(
                settings, gateway_settings, client_id, site or DEFAULT_SITE, device_filter, problem_reporter, stop_event
            )
            components.append(mqtt_ingest.ingest_messages)
            probes.registry.register(MqttIngestMetrics(mqtt_ingest))
            exit_stack.enter_context(serve_discovery_requests(settings, device_filter.recent_devices))

        def report_ready() -> None:
            if gateway_settings.mqtt_url and not has_tracked_devices:
                log.warning(f"passively detected devices are not tracked. {ENROLMENT_ADVICE}")
            probes.get_unready_reason = lambda: (
                "stopping" if stop_event.is_set() else mqtt_ingest and mqtt_ingest.get_unready_reason()
            )
            on_ready()

        def report_state() -> None:
            # A restart cannot fix a webhook receiver that is down, so liveness depends on MQTT ingestion only.
            probes.record_progress(mqtt_ingest and mqtt_ingest.last_poll_time)
            problem_reporter.publish_report()
            key_check.require_any_key()
            registry.poll_changes()

        _run_components(components, stop_event, report_ready, report_state)


def _run_components(
    components: list[Component], stop_event: Event, on_ready: Callable[[], None], on_tick: Callable[[], None]
) -> None:
    """Run `components` until one ends. Once all are ready, call `on_ready`, and then `on_tick` every second."""
    with ThreadPoolExecutor(len(components)) as executor:
        ready_events = [Event() for _ in components]
        futures = [
            executor.submit(component, ready_event.set)
            for component, ready_event in zip(components, ready_events, strict=True)
        ]
        try:
            for future in futures:
                future.add_done_callback(lambda _: stop_event.set())
            while not stop_event.wait(0.02):
                if all(ready_event.is_set() for ready_event in ready_events):
                    on_ready()
                    while not stop_event.wait(1):
                        on_tick()
        except KeyboardInterrupt:
            pass
        finally:
            stop_event.set()
    for future in futures:
        future.result()
