"""The workload: simulated devices and shots at a site where each place has its own anchors."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from random import Random
from threading import Event
from typing import Any
from zlib import crc32

import msgpack
from confluent_kafka import KafkaError, Message, Producer

from .cluster import CheckError, Cluster
from .history import POISON_HEADER, StoredRecord, get_client_config, to_record_metadata

ROOMS = [f"room-{number}" for number in range(4)]

_DEVICE_COUNT, _TICK_SECONDS = 100, 0.5
_TICKS_PER_SHOT = 6
_ACTIVE_TICKS, _TICKS_PER_CYCLE = 40, 80  # the duty cycle of the intermittent devices
_FLUSH_TIMEOUT_SECONDS = 120


class Gateway:
    """An idempotent producer that retries indefinitely."""

    def __init__(self, cluster: Cluster, seed: int = 0, options: dict[str, Any] | None = None) -> None:
        retry_config = {"enable.idempotence": True, "message.timeout.ms": 0}
        self._producer = Producer(get_client_config(cluster.settings.brokers) | retry_config | (options or {}))
        self._topics, self._failure, self.random = cluster.topics, None, Random(seed)
        self.acknowledged_count = 0
        self.poison: list[StoredRecord] = []

    def sample_levels(self, label: str) -> dict[str, int]:
        return {f"{label}-ap-{number}": self.random.randint(-2, 2) - 45 - 10 * number for number in range(3)}

    def create_frame(self, device: str, label: str, ts: float | None = None) -> dict[str, Any]:
        return {"device": device, "ts": ts or round(time.time(), 3), "rssi": self.sample_levels(label)}

    def send_frames(self, content: Any, key: str | None = None) -> None:
        value = msgpack.packb(content) if self.random.random() < 0.2 else json.dumps(content).encode()
        self._produce_record(self._topics.scans, value, key=key)

    def create_shots(self, label: str) -> bytes:
        return json.dumps([{"label": label, "rssi": self.sample_levels(label)} for _ in range(3)]).encode()

    def teach_labels(self, *labels: str) -> None:
        for label in labels:
            self._produce_record(self._topics.shots, self.create_shots(label))

    def send_poison(self, topic: str, value: bytes | None) -> None:
        self._produce_record(topic, value, is_poison=True, key=self.random.randbytes(4), headers={POISON_HEADER: b""})

    def flush_records(self) -> None:
        if self._producer.flush(_FLUSH_TIMEOUT_SECONDS) or self._failure:
            raise CheckError(f"Kafka did not acknowledge all records: {self._failure or 'timeout'}")

    def _produce_record(self, topic: str, value: bytes | None, is_poison: bool = False, **options: Any) -> None:
        def handle_delivery(error: KafkaError | None, record: Message) -> None:
            self._failure = self._failure or error
            self.acknowledged_count += 1
            if is_poison:
                self.poison.append(to_record_metadata(record))

        if len(self._producer) > 50_000:
            self.flush_records()
        self._producer.produce(topic, value, on_delivery=handle_delivery, **options)
        self._producer.poll(0)


class Workload:
    """Devices that change rooms every few seconds, some of them intermittent, and a new label every few seconds."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.gateway, self._partition_count = Gateway(cluster, seed), cluster.settings.partitions
        self._labels, self._rooms = list(ROOMS), [ROOMS[0]] * _DEVICE_COUNT
        self.acknowledged: list[dict[str, Any]] = []
        """The acknowledged frames of the additional sources."""
        self.gateway.teach_labels(*ROOMS)

    @contextmanager
    def generate_traffic(self, *senders: Callable[[int], None]) -> Iterator[None]:
        """Run the workload during the block. Call each of `senders` with the tick number, in its own thread."""
        stop = Event()

        def run_ticks(send: Callable[[int], None]) -> None:
            for tick in count():
                send(tick)
                if stop.wait(_TICK_SECONDS):
                    return

        with ThreadPoolExecutor(1 + len(senders)) as threads:
            futures = [threads.submit(run_ticks, send) for send in (self._send_tick, *senders)]
            try:
                yield
            finally:
                stop.set()
        for future in futures:
            future.result()

    def create_label(self, label: str) -> bytes:
        """Return the shots of the new `label`, and include it in the probe frames."""
        self._labels.append(label)
        return self.gateway.create_shots(label)

    def send_probe_frames(self) -> None:
        """Send one frame per label and partition, so that every worker's model is checked."""
        for label in self._labels:
            for partition in range(self._partition_count):
                names = (f"{label}-probe-{number}" for number in count())
                device = next(name for name in names if crc32(name.encode()) % self._partition_count == partition)
                self.gateway.send_frames(self.gateway.create_frame(device, label) | {"expect": label}, device)
        self.gateway.flush_records()

    def _send_tick(self, tick: int) -> None:
        self._send_device_frames(tick)
        if tick % _TICKS_PER_SHOT == 0:
            self._labels.append(label := f"bay-{tick}")
            self.gateway.teach_labels(label)

    def _send_device_frames(self, tick: int) -> None:
        """Of every ten devices, two send without a key, and one in a list that also contains an invalid item."""
        gateway, list_items = self.gateway, [{"rssi": {}}]
        for number in range(_DEVICE_COUNT):
            if gateway.random.random() < 0.08:
                self._rooms[number] = gateway.random.choice(ROOMS)
            frame, variant = gateway.create_frame(f"walker-{number}", self._rooms[number]), number % 10
            if variant == 0:
                list_items.append(frame)
            elif variant < 9 or tick % _TICKS_PER_CYCLE < _ACTIVE_TICKS:
                gateway.send_frames(frame, frame["device"] if variant > 2 else None)
        gateway.send_frames(list_items)
