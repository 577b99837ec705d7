"""Each site's newest model and layout, replicated from the models topic and built while the old ones serve."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import structlog

from ....models.inference.releases import Release
from ....models.inference.site_layout import SiteLayout
from ....models.inference.site_model import SiteModel
from ....schemas.configuration import SiteConfiguration
from ....schemas.errors import format_error
from ....schemas.serialization.chunks import Chunk, ChunkAssembler
from ....schemas.serialization.encoding import decode_record
from ....schemas.sources import Source
from ...kafka.async_reader import AsyncTopicReader
from ...kafka.record import Record

log = structlog.get_logger("fewfix.worker")

_BUILD_THREAD_COUNT = 8  # one per concurrent build, so that a large site delays no other

type ModelKey = tuple[str, Source | None]
"""Site and signal source. None stands for the site's configuration."""


class ModelCache:
    def __init__(self) -> None:
        self.sites: set[str] = set()
        self.layouts: dict[str, SiteLayout] = {}
        """By site, for those that have a configuration. A change replaces the dictionary."""
        self._models_by_source: dict[Source, dict[str, SiteModel]] = {}
        self._versions_by_record_key: dict[bytes | None, tuple[ModelKey, int]] = {}  # of records without a tombstone
        self._assembler, self._executor = ChunkAssembler(), ThreadPoolExecutor(_BUILD_THREAD_COUNT, "model-build")
        self._queued_releases = defaultdict[ModelKey, list[tuple[int, bytes]]](list)  # version and release
        self._active_builds: set[ModelKey] = set()
        self._processed_versions = defaultdict[ModelKey, int](int)
        self._build_condition = asyncio.Condition()
        self._build_tasks: asyncio.TaskGroup | None = None

    async def build_queued_models(self) -> None:
        """Build the newest version of each model from the records applied before `follow_topic`."""
        await asyncio.gather(*map(self._build_queued_releases, list(self._queued_releases)))

    async def follow_topic(self, reader: AsyncTopicReader) -> None:
        """Run `reader`, which calls `apply_record`, and build each release as it arrives."""
        async with asyncio.TaskGroup() as self._build_tasks:
            await reader.read_forever()

    def get_models(self, source: Source) -> dict[str, SiteModel]:
        """Return a snapshot of the built models of `source`, by site. Later versions do not mutate it."""
        return self._models_by_source.get(source, {})

    def get_version(self, site: str, source: Source | None) -> int:
        if source is None:
            return layout.configuration.version if (layout := self.layouts.get(site)) else 0
        return model.version if (model := self.get_models(source).get(site)) else 0

    def get_site_versions(self) -> dict[str, int]:
        """Return each site's highest model version over all sources. Thread-safe."""
        models = [model for by_site in list(self._models_by_source.values()) for model in by_site.values()]
        return {model.site: model.version for model in sorted(models, key=lambda model: model.version)}

    def list_superseded_keys(self, site: str, source: Source | None, version: int) -> list[bytes | None]:
        """Return the keys of the records that a snapshot release of `version` supersedes."""
        return [
            record_key
            for record_key, (model_key, record_version) in self._versions_by_record_key.items()
            if model_key == (site, source) and record_version < version
        ]

    async def wait_for_version(self, site: str, source: Source | None, version: int) -> None:
        """Return once this worker has built, or skipped as invalid, the release of `version` or a later one."""
        async with self._build_condition:
            await self._build_condition.wait_for(lambda: self._processed_versions[site, source] >= version)

    def apply_record(self, record: Record) -> None:
        """Apply one record of the models topic. Raise `ValueError` if it is malformed."""
        if record.value is None:
            self._versions_by_record_key.pop(record.key, None)
            return
        chunk = Chunk.model_validate(decode_record(record.value))
        model_key = chunk.site, None if chunk.op == "configuration" else chunk.source
        self._versions_by_record_key[record.key] = model_key, chunk.version
        if release := self._assembler.add_chunk(chunk):
            self._queued_releases[model_key].append((chunk.version, release))
            if self._build_tasks and model_key not in self._active_builds:
                self._active_builds.add(model_key)
                self._build_tasks.create_task(self._build_queued_releases(model_key))

    async def _build_queued_releases(self, model_key: ModelKey) -> None:
        """Build until the queue of `model_key` is empty. Releases that arrive during a build share the next one."""
        site, source = model_key
        while queue := self._queued_releases.pop(model_key, None):
            versions, releases = zip(*queue, strict=True)
            if source is not None:
                await self._update_model(site, source, releases)
            elif max(versions) > self.get_version(site, None):
                await self._update_layout(site, max(queue)[1])
            async with self._build_condition:
                self._processed_versions[model_key] = max(self._processed_versions[model_key], *versions)
                self._build_condition.notify_all()
        self._active_builds.discard(model_key)

    async def _update_model(self, site: str, source: Source, releases: tuple[bytes, ...]) -> None:
        loop = asyncio.get_running_loop()
        current_model, start_time = self.get_models(source).get(site), loop.time()
        if model := await loop.run_in_executor(self._executor, _build_model, site, current_model, releases):
            self._models_by_source[source] = self.get_models(source) | {site: model}
            self.sites.add(site)
            log.info("model built", site=site, version=model.version, seconds=round(loop.time() - start_time, 3))

    async def _update_layout(self, site: str, configuration_json: bytes) -> None:
        try:
            layout = await asyncio.get_running_loop().run_in_executor(
                self._executor, lambda: SiteLayout(SiteConfiguration.model_validate_json(configuration_json))
            )
            self.layouts = self.layouts | {site: layout}
        except ValueError as error:
            log.error("skipped a configuration", site=site, reason=format_error(error))


def _build_model(site: str, current_model: SiteModel | None, releases: tuple[bytes, ...]) -> SiteModel | None:
    """Apply the valid `releases` to `current_model`, and build the lookup tables of the result."""
    model = current_model
    for release in releases:
        try:
            model = Release.from_bytes(release).apply_to_model(model)
        except ValueError as error:
            log.error("skipped a release", site=site, reason=format_error(error))
    try:
        return model and model.build_lookup_tables()
    except ValueError as error:
        log.error("skipped a model version", site=site, reason=format_error(error))
        return current_model
