"""Stateless locating of posted frames, with the live models."""

import asyncio
import time
from collections.abc import Sequence

from aiokafka.errors import KafkaError

from ...models.inference.location_events import Event, add_degrees
from ...models.inference.offline_pipeline import locate_frames, precompile_kernels
from ...schemas.frames import Frame
from ...schemas.settings import Settings
from ...streams.agents.common.model_cache import ModelCache
from ...streams.kafka.async_reader import AsyncTopicReader
from ..responses import ApiError

_MAX_INLINE_FRAMES = 16  # more are located in a thread, so that they do not block other requests
_MAX_CONCURRENT_REQUESTS = 2  # in threads
_VERSION_TIMEOUT_SECONDS = 5.0


class Locator:
    """It replicates the models topic from the first request on, so a server that gets none holds no models."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._model_cache = settings, ModelCache()
        self._load_task: asyncio.Task[None] | None = None
        self._follow_task: asyncio.Task[None] | None = None
        self._thread_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
        self.pending_versions: dict[str, int] = {}
        """By site, the model version of the newest receipt, which the next request waits for."""

    async def locate_frames(self, frames: Sequence[Frame]) -> list[Event]:
        """Return the events of each site in turn. Raise ValueError if a CSI shape differs from the model's."""
        if self._follow_task is None or self._follow_task.done():
            await self._wait_until_loaded()
        if self.pending_versions:
            await self._wait_for_versions({frame.site for frame in frames})
        if len(frames) <= _MAX_INLINE_FRAMES and not any(frame.csi for frame in frames):
            return self._compute_events(frames)
        async with self._thread_semaphore:
            return await asyncio.to_thread(self._compute_events, frames)

    def _compute_events(self, frames: Sequence[Frame]) -> list[Event]:
        events = list(locate_frames(frames, self._model_cache.get_models, self._settings.window, time.time()))
        for site in self._model_cache.layouts.keys() & {frame.site for frame in frames}:
            if georeference := self._model_cache.layouts[site].georeference:
                add_degrees(events, site, georeference)
        return events

    async def _wait_until_loaded(self) -> None:
        if self._load_task is None or self._load_task.done():
            self._load_task = asyncio.create_task(self._load_models())
        try:
            await asyncio.shield(self._load_task)
        except KafkaError as error:
            raise ApiError(503, f"the models cannot be read from Kafka ({type(error).__name__}): try again") from None

    async def _load_models(self) -> None:
        model_cache = ModelCache()
        reader = AsyncTopicReader(self._settings, self._settings.topics.models, model_cache.apply_record)
        await asyncio.to_thread(precompile_kernels)
        try:
            await reader.read_to_end()
        except KafkaError:
            await reader.close()
            raise
        await model_cache.build_queued_models()
        self._model_cache, self._follow_task = model_cache, asyncio.create_task(_follow_topic(model_cache, reader))

    async def _wait_for_versions(self, sites: set[str]) -> None:
        deadline = time.monotonic() + _VERSION_TIMEOUT_SECONDS
        for site in sites & self.pending_versions.keys():
            version = self.pending_versions.get(site, 0)
            while self._model_cache.get_site_versions().get(site, 0) < version and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            if self.pending_versions.get(site) == version:
                del self.pending_versions[site]


async def _follow_topic(model_cache: ModelCache, reader: AsyncTopicReader) -> None:
    try:
        await model_cache.follow_topic(reader)
    finally:
        await reader.close()
