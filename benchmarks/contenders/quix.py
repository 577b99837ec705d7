"""The same pipeline in Quix Streams, with fewfix's decoder and model, and state in Quix's store and changelog.

Usage: python -m benchmarks.contenders.quix TOPIC DIR MODE, where DIR is a fitted site, and MODE is one of:

- `window`: a count window collects each partition's records, and a stateful step processes the batch. This is how
  Quix Streams batches within a pipeline.
- A number of seconds: a batching sink processes the records at each checkpoint, so events are delayed this long.
  Sinks have no state, but they are flushed before the changelogs, so they can use an earlier step's state handles.

Quix Streams cannot be installed on Python 3.15, so this module and all that it imports must also run on 3.14.
"""

import gc
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import msgspec
from quixstreams import Application, State, message_context
from quixstreams.dataframe.windows import Collect
from quixstreams.kafka import Producer
from quixstreams.models.serializers import Deserializer
from quixstreams.sinks import BatchingSink, SinkBatch

from fewfix.models.core.frame_batch import DeviceKey
from fewfix.models.core.json_frames import decode_json_frames, precompile_decoding_kernels
from fewfix.models.filtering import kalman
from fewfix.models.inference.location_events import compute_location_events
from fewfix.models.inference.offline_pipeline import precompile_kernels
from fewfix.models.inference.releases import Release
from fewfix.schemas.settings import Settings

from .presence_store import PresenceStore

WINDOW_RECORDS = 500
BATCH_FRAMES = 4000


class QuixStateStore:
    """A state store for the keys with `prefix`, in the Quix state that `get_handle` returns for a device."""

    def __init__(self, prefix: str, get_handle: Callable[[str], State]) -> None:
        self._prefix, self._get_handle = prefix, get_handle

    def get(self, key: DeviceKey) -> bytes | None:
        return self._get_handle(key[1]).get_bytes(self._prefix + key[1])

    def update(self, states: Iterable[tuple[DeviceKey, bytes]]) -> None:
        for (_, device), state in states:
            self._get_handle(device).set_bytes(self._prefix + device, state)


class LocationPipeline:
    def __init__(
        self, site_directory: Path, settings: Settings, get_handle: Callable[[str], State], producer: Producer
    ) -> None:
        model = Release.from_bytes((site_directory / "model.safetensors").read_bytes()).apply_to_model(None)
        self._models, self._topics, self._producer = {"default": model}, settings.topics, producer
        self._windows, self._tracks = QuixStateStore("window/", get_handle), QuixStateStore("track/", get_handle)
        self._presence = PresenceStore(QuixStateStore("presence/", get_handle), settings)

    def process_records(self, values: list[Any], ids: list[str]) -> None:
        frames = replace(decode_json_frames(values)[0].frames, id=ids)
        events = compute_location_events(kalman.filter_frames(frames, self._windows), self._models, self._tracks)
        for event in events:
            self._producer.produce(self._topics.locations, msgspec.json.encode(event), event.device)
        for event in self._presence.compute_zone_events(events, self._models):
            self._producer.produce(self._topics.zones, msgspec.json.encode(event), event["device"])

    def flush_events(self) -> None:
        if self._producer.flush():
            raise RuntimeError("Kafka has not acknowledged all events")


class LocationSink(BatchingSink):
    def __init__(self, site_directory: Path, settings: Settings, producer: Producer) -> None:
        super().__init__()
        self._handles: dict[str, State] = {}
        self._pipeline = LocationPipeline(site_directory, settings, self._handles.__getitem__, producer)

    def store_handle(self, value: bytes, key: str, timestamp: int, headers: Any, state: State) -> None:
        self._handles[key] = state

    def write(self, batch: SinkBatch) -> None:
        for chunk in map(list, batch.iter_chunks(BATCH_FRAMES)):
            self._pipeline.process_records(
                [item.value for item in chunk], [f"{batch.partition}-{item.offset}" for item in chunk]
            )

    def flush(self) -> None:
        super().flush()
        self._pipeline.flush_events()


class ConstantKeyDeserializer(Deserializer):
    """Gives all records one key, so that windows and state are per partition without a repartition topic."""

    def __call__(self, value: bytes, ctx: Any) -> str:
        return "all"


def add_window_pipeline(app: Application, source_topic: str, site_directory: Path, settings: Settings) -> None:
    handles: list[State] = []
    pipeline = LocationPipeline(site_directory, settings, lambda _: handles[0], app.get_producer())

    def process_window(window: dict, state: State) -> None:
        handles[:], context, values = [state], message_context(), window["values"]
        pipeline.process_records(
            [value.encode() for value in values],
            [f"{context.partition}-{context.offset}-{n}" for n in range(len(values))],
        )
        pipeline.flush_events()

    records = app.dataframe(
        app.topic(source_topic, key_deserializer=ConstantKeyDeserializer(), value_deserializer="str")
    )
    records.tumbling_count_window(WINDOW_RECORDS).agg(values=Collect()).final().update(process_window, stateful=True)


def add_sink_pipeline(app: Application, source_topic: str, site_directory: Path, settings: Settings) -> None:
    sink = LocationSink(site_directory, settings, app.get_producer())
    records = app.dataframe(app.topic(source_topic, key_deserializer="str", value_deserializer="bytes"))
    records.update(sink.store_handle, stateful=True, metadata=True).sink(sink)


def main(source_topic: str, site_directory: Path, mode: str) -> None:
    settings = Settings()
    app = Application(
        settings.brokers,
        consumer_group=settings.group,
        auto_offset_reset="earliest",
        commit_interval=settings.checkpoint_seconds if mode == "window" else float(mode),
        state_dir=mkdtemp(dir=site_directory.parent),
        loglevel="WARNING",
    )
    (add_window_pipeline if mode == "window" else add_sink_pipeline)(app, source_topic, site_directory, settings)
    precompile_kernels()
    precompile_decoding_kernels()
    gc.freeze()
    gc.set_threshold(200_000)
    app.run()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
