from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .mqtt_ingest import MqttIngest
from .webhooks import WebhookSender

_DESCRIPTION_BY_COUNTER = {
    "received": "MQTT messages received",
    "stored": "Records acknowledged by Kafka",
    "dropped": "QoS 0 records dropped because the buffer was full",
    "rejected": "Messages and list items rejected as invalid",
    "kept_out": "Frames excluded by the allow-list",
    "retained": "Retained sightings skipped",
    "sessions_lost": "Reconnections at which the MQTT broker no longer had the bridge's session",
}


@dataclass(eq=False)  # a registry hashes its collectors
class MqttIngestMetrics(Collector):
    mqtt_ingest: MqttIngest

    def collect(self) -> Iterator[Metric]:
        counters = self.mqtt_ingest.get_counters()
        for name, description in _DESCRIPTION_BY_COUNTER.items():
            yield CounterMetricFamily(f"fewfix_mqtt_{name}", description, counters[name])
        yield GaugeMetricFamily("fewfix_mqtt_waiting", "Records not yet acknowledged by Kafka", counters["waiting"])


@dataclass(eq=False)
class WebhookMetrics(Collector):
    sender: WebhookSender

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("fewfix_webhook_failures", "Failed POST requests", self.sender.failure_count)
        yield GaugeMetricFamily(
            "fewfix_webhook_failing", "Whether a POST request is being retried", bool(self.sender.failing_topics)
        )
