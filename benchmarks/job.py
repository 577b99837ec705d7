"""The simulated workload that the speed benchmarks share, and the Kafka broker and topics to run it on."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import nlargest
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from fewfix.cli.commands.serve import start_worker
from fewfix.models.encoders.registry import get_encoder_class
from fewfix.models.inference.releases import Release
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from fewfix.streams.kafka.admin import prepare_topics
from fewfix.streams.kafka.reader import query_topic_end_offsets
from fewfix.streams.local_broker.server import run_local_kafka
from fewfix.surveys.simulation.building import Building
from fewfix.surveys.simulation.devices import DeviceSimulator

ANCHORS_PER_SCAN = 20
START_TIME = 1_800_000_000

_WALK_COUNT, _WALK_SECONDS = 1000, 50
_prefixes = (f"bench{index}." for index in itertools.count())


def simulate_survey(
    label_count: int = 500, anchor_count: int = 100, shot_count: int = 5, seed: int = 0
) -> tuple[Building, list[Shot]]:
    building = Building(rooms_per_side=label_count // 20, floor_count=2, anchor_count=anchor_count, seed=seed)
    survey = [shot for area in building.areas for shot in building.simulate_survey(area, shot_count)]
    selected_labels = set(list(dict.fromkeys(shot.label for shot in survey))[:label_count])
    for shot in survey:
        shot.rssi = select_strongest(shot.rssi)
    return building, [shot for shot in survey if shot.label in selected_labels]


def generate_frames(building: Building, device_count: int, seconds: int) -> Iterator[Frame]:
    paths = {f"device-{index}": building.simulate_walk(building.rooms) for index in range(device_count)}
    simulator = DeviceSimulator(building, paths, start_time=START_TIME)
    for _ in range(seconds):
        for frame in simulator.advance_one_second()[0]:
            frame.rssi = select_strongest(frame.rssi)
            yield frame


class SimulatedSite:
    """A simulated building with its trained model, and scans for any number of devices."""

    def __init__(self, label_count: int = 500, anchor_count: int = 100) -> None:
        building, self.shots = simulate_survey(label_count, anchor_count)
        self.model = SiteModel.train_on_shots("default", get_encoder_class("auto"), self.shots)
        scans = [_format_scan(frame.rssi) for frame in generate_frames(building, _WALK_COUNT, _WALK_SECONDS)]
        self._walks = [
            (walk := scans[n::_WALK_COUNT]) + walk[-2:0:-1] for n in range(_WALK_COUNT)
        ]  # forward, then reversed

    def generate_scans(self, device_count: int) -> Iterator[tuple[str, str]]:
        """Yield each device in turn with its next scan as JSON. Devices share the walks, at different offsets."""
        for second in itertools.count():
            for device in range(device_count):
                walk = self._walks[device % _WALK_COUNT]
                yield f"device-{device}", walk[(second + device // _WALK_COUNT * 7) % len(walk)]

    def generate_records(self, device_count: int, record_count: int) -> Iterator[tuple[str, str]]:
        """Yield `record_count` Kafka records, in which each device scans once a second."""
        for index, (device, scan) in zip(range(record_count), self.generate_scans(device_count), strict=False):
            yield format_record(device, float(START_TIME + index // device_count), scan)

    def deploy_model(self, settings: Settings) -> None:
        with start_worker(settings, settings.brokers), Client(settings=settings) as client:
            client.teach(self.shots, wait=300)
            client.upload_encoder("default", Release("default", 1, {}, self.model.encoder).to_bytes(), wait=300)


def format_record(device: str, ts: float | None, scan: str) -> tuple[str, str]:
    """Return the key and value that a gateway would produce."""
    return device, f'{{"device": "{device}", "ts": {ts}, "rssi": {scan}}}'


def to_record(frame: Frame) -> tuple[str, str]:
    return format_record(frame.device, frame.ts, _format_scan(frame.rssi))


def create_producer(settings: Settings) -> Producer:
    """Return a connected producer with the default settings."""
    producer = Producer({"bootstrap.servers": settings.brokers})
    producer.list_topics(timeout=30)
    return producer


def produce_records(settings: Settings, records: Iterable[tuple[str, str | bytes]]) -> None:
    producer, topic = create_producer(settings), settings.topics.scans
    for index, (key, value) in enumerate(records):
        producer.produce(topic, value, key)
        if index % 50_000 == 0:  # its queue holds 100,000
            producer.flush()
    producer.flush()


@contextmanager
def run_kafka() -> Iterator[tuple[Settings, Path]]:
    """Start a local Kafka, and yield its settings and a temporary directory."""
    with TemporaryDirectory(prefix="fewfix-bench-") as directory, run_local_kafka(Path(directory)) as brokers:
        yield Settings(brokers=brokers, log_level="warning", train_after_seconds=0), Path(directory)


@contextmanager
def create_temporary_topics(base_settings: Settings) -> Iterator[Settings]:
    """Yield the settings for a new set of topics, which are deleted afterwards."""
    prepare_topics(settings := base_settings.copy_with(topic_prefix=next(_prefixes)))
    query_topic_end_offsets(settings, settings.topics.locations)  # waits until the new partitions are available
    yield settings
    admin = AdminClient({"bootstrap.servers": settings.brokers})
    topic_names = [
        name
        for name in admin.list_topics(timeout=30).topics
        if name.removeprefix("changelog__").startswith(settings.topic_prefix)
    ]
    for deletion in admin.delete_topics(topic_names).values():
        deletion.result()


def _format_scan(rssi: dict[str, float | None]) -> str:
    return json.dumps({anchor: round(level or 0) for anchor, level in rssi.items()})


def select_strongest(rssi: dict[str, float | None]) -> dict[str, float | None]:
    return dict(nlargest(ANCHORS_PER_SCAN, rssi.items(), key=lambda reading: reading[1] or 0))
