"""The throughput of `fewfix bridge` and of a bare MQTT-to-Kafka forwarder, on a burst of ESPresense sightings."""

import argparse
import json
import os
import socket
import sys
import time
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE
from threading import Thread

from confluent_kafka import Consumer, Producer
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from fewfix.gateways.espresense import SIGHTING_TOPIC_FILTER
from fewfix.schemas.settings import Settings
from fewfix.streams.kafka.reader import query_topic_end_offsets
from fewfix.streams.local_broker.child_process import run_child_process

MIN_RATE_RATIO = 0.5
DEVICE_COUNT, NODE_COUNT = 1000, 10
CASES = {"QoS 0": (0, 20), "QoS 1, 1,000 in flight": (1, 1000), "QoS 1, 20 in flight": (1, 20)}
"""The QoS, and Mosquitto's `max_inflight_messages`, whose default is 20."""


def run_bare_forwarder(port: int) -> None:
    """Run the baseline, which parses nothing and acknowledges without waiting for Kafka."""
    settings, client = Settings.from_environment(), Client(CallbackAPIVersion.VERSION2)
    producer, topic = Producer({"bootstrap.servers": settings.brokers}), settings.topics.scans
    client.on_message = lambda _client, _data, message: (producer.produce(topic, message.payload), producer.poll(0))
    client.on_subscribe = lambda *_: print("ready", flush=True)
    client.connect("127.0.0.1", port)
    client.subscribe(SIGHTING_TOPIC_FILTER, 1)
    client.loop_forever()


def encode_packet(header: int, body: bytes) -> bytes:
    """Encode an MQTT packet of under 16 kB. A client library would publish more slowly than the bridge reads."""
    high, low = divmod(len(body), 128)
    return bytes([header, low | 128, high] if high else [header, low]) + body


def encode_burst(message_count: int, qos: int) -> bytes:
    packets = [encode_packet(0x10, b"\0\4MQTT\4\2\0\0\0\0")]
    for index in range(message_count):
        address = f"0a000000{index % DEVICE_COUNT:04x}"
        topic = f"espresense/devices/tile:{address}/node-{index // DEVICE_COUNT % NODE_COUNT}".encode()
        report = {"mac": address, "id": f"tile:{address}", "rssi": -50.25 - index % 40, "distance": 2.5, "int": 1000}
        message_id = (index % 65535 + 1).to_bytes(2) * qos
        packets.append(
            encode_packet(0x30 | qos << 1, len(topic).to_bytes(2) + topic + message_id + json.dumps(report).encode())
        )
    return b"".join(packets)


def measure_rate(settings: Settings, command: list[str], port: int, message_count: int, qos: int) -> float:
    """Return the messages per second, from the first publish until Kafka has stored the last message."""
    consumer = Consumer({"bootstrap.servers": settings.brokers, "group.id": "bench"})
    partitions = query_topic_end_offsets(settings, settings.topics.scans)

    def count_stored_records() -> int:
        return sum(consumer.get_watermark_offsets(partition, timeout=30)[1] for partition in partitions)

    expected_count, data, environment = (
        count_stored_records() + message_count,
        encode_burst(message_count, qos),
        os.environ | settings.to_environment(),
    )
    with (
        run_child_process([sys.executable, "-m", *command], env=environment, stdout=PIPE, stderr=DEVNULL) as child,
        socket.create_connection(("127.0.0.1", port)) as gateway,
    ):
        if not (child.stdout and child.stdout.readline()):
            sys.exit(f"{command[0]} did not start")
        start_time = time.perf_counter()
        Thread(target=gateway.sendall, args=[data], daemon=True).start()
        while (missing_count := expected_count - count_stored_records()) > 0:
            if time.perf_counter() - start_time > 120:
                sys.exit(f"{command[0]} did not forward {missing_count:,} messages within 120 s")
            time.sleep(0.05)
        seconds = time.perf_counter() - start_time
    consumer.close()
    return message_count / seconds


def compare_rates(settings: Settings, temporary_directory: Path, message_count: int, run_count: int) -> list[float]:
    from tests.support.mqtt import Mosquitto

    ratios = []
    for case, (qos, max_in_flight) in CASES.items():
        rates_by_program: dict[str, list[float]] = {"bridge": [], "bare": []}
        for name in [*rates_by_program] * run_count:
            with Mosquitto(temporary_directory) as broker:
                broker.start_server(
                    "allow_anonymous true", "max_queued_messages 0", f"max_inflight_messages {max_in_flight}"
                )
                bridge_command = ["fewfix.cli.main", "bridge", "--mqtt", broker.url, "--allow=*"]
                command = bridge_command if name == "bridge" else ["benchmarks.bridge", "--forward", str(broker.port)]
                rates_by_program[name].append(measure_rate(settings, command, broker.port, message_count, qos))
        bridge_rate, bare_rate = map(median, rates_by_program.values())
        ratios.append(bridge_rate / bare_rate)
        print(
            f"  {case:<24}bridge {bridge_rate:7,.0f}/s   bare {bare_rate:7,.0f}/s   ratio {ratios[-1]:.2f}", flush=True
        )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=60_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--forward", type=int, metavar="PORT", help="run as the bare forwarder for this MQTT port")
    options = parser.parse_args()
    if options.forward:
        return run_bare_forwarder(options.forward)
    from fewfix.streams.kafka.admin import prepare_topics

    from . import job

    print(f"MQTT to Kafka: {options.messages:,} sightings; median of {options.runs}; target ratio {MIN_RATE_RATIO}")
    with job.run_kafka() as (settings, temporary_directory):
        prepare_topics(settings)
        ratios = compare_rates(settings, temporary_directory, options.messages, options.runs)
    sys.exit(min(ratios) < MIN_RATE_RATIO)


if __name__ == "__main__":
    main()
