"""The same pipeline and model in idiomatic Faust: one event, one table write and one send per frame.

Usage: python -m benchmarks.contenders.plain_faust TOPIC DIR, where DIR is a fitted site.
"""

import asyncio
import sys
from collections.abc import Iterable
from pathlib import Path

import faust
from msgspec.json import encode

from fewfix.models.core.frame_batch import DeviceKey, FrameBatch
from fewfix.models.filtering import kalman
from fewfix.models.inference.location_events import compute_location_events
from fewfix.models.inference.offline_pipeline import precompile_kernels
from fewfix.schemas.serialization.fast_frames import parse_fast_frames
from fewfix.schemas.settings import Settings
from fewfix.surveys.datasets.model_directory import load_model

from .presence_store import PresenceStore


class TableStateStore:
    """A state store in which every update is a write to a Faust table, and so to its changelog."""

    def __init__(self, app: faust.App, changelog: str) -> None:
        topic = app.topic(changelog, value_serializer="raw", acks=False, allow_empty=True, internal=True)
        self._table = app.Table(changelog, changelog_topic=topic, value_type=bytes)

    def get(self, key: DeviceKey) -> bytes | None:
        return self._table.get("/".join(key))

    def update(self, states: Iterable[tuple[DeviceKey, bytes]]) -> None:
        for key, state in states:
            self._table["/".join(key)] = state


async def main(source_topic: str, site_directory: Path) -> None:
    settings, model = Settings(), load_model(site_directory)
    topics = settings.topics
    app = faust.App(
        settings.group,
        broker=f"kafka://{settings.brokers}",
        key_serializer="raw",
        value_serializer="raw",
        producer_linger=0.02,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        web_bind="127.0.0.1",
        web_tables_enabled=False,
    )
    filtered_topic, locations_topic, zones_topic = map(app.topic, (topics.filtered, topics.locations, topics.zones))
    windows, tracks = TableStateStore(app, topics.windows_changelog), TableStateStore(app, topics.tracks_changelog)
    presence, models = PresenceStore(TableStateStore(app, topics.presence_changelog), settings), {model.site: model}

    @app.agent(app.topic(source_topic))
    async def filter_frames(stream: faust.Stream) -> None:
        async for event in stream.events():
            message = event.message
            frame = FrameBatch.from_messages(
                [parse_fast_frames(event.value)], [f"{message.partition}-{message.offset}"], [0]
            )
            [value] = kalman.filter_frames(frame, windows).to_msgpack(1 << 20)
            await filtered_topic.send(key=event.key, value=value, partition=message.partition)

    @app.agent(filtered_topic)
    async def locate_frames(stream: faust.Stream) -> None:
        async for key, value in stream.items():
            [location] = compute_location_events(FrameBatch.from_msgpack(value), models, tracks)
            await locations_topic.send(key=key, value=encode(location))
            for event in presence.compute_zone_events([location], models):
                await zones_topic.send(key=key, value=encode(event))

    precompile_kernels()
    await app.start()
    await app.wait_until_stopped()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
