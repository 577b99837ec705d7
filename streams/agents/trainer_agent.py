"""The trainer agent: turns the shots topic into model releases on the models topic, and into receipts.

The shots topic has one partition, so exactly one worker is the trainer. It has no state table: it replays the topic
from offset 0, and a model's version is the number of records up to the site's last change.
"""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, override

import structlog

from ...models.teaching.configuration_checks import list_anchor_problems, list_configuration_problems
from ...models.teaching.confusable_labels import find_confusable_labels
from ...models.teaching.release_builder import ReleaseBuilder
from ...models.teaching.shot_log import ApplyResult, RejectedItem, ShotLog
from ...models.teaching.site_health import list_coordinate_problems
from ...models.teaching.site_state import SiteState
from ...schemas.configuration import SiteConfiguration
from ...schemas.control_messages import Recording
from ...schemas.errors import InputError
from ...schemas.reports import MAX_RECEIPT_ENTRIES, Receipt
from ...schemas.serialization.chunks import split_into_chunks
from ...schemas.settings import Settings
from ...schemas.sources import RSSI, Source
from ..kafka.record import Record
from ..runtime.agent import Agent
from ..runtime.batch import Batch
from .background_training import BackgroundTraining
from .common.model_cache import ModelCache, ModelKey
from .common.record_validation import reject_item

log = structlog.get_logger("fewfix.trainer")

_BUILD_TIMEOUT_SECONDS = 30.0  # After this, a receipt is sent although its model version is still being built.

type _ModelVersions = frozenset[tuple[str, Source | None, int]]


class _RecordResult(NamedTuple):
    """The outcome of applying one record of the shots topic."""

    offset: int
    item_results: list[ApplyResult]
    reject_reasons: Counter[str]

    @property
    def site_states(self) -> set[SiteState]:
        return {item.site_state for item in self.item_results}


class TrainerAgent(Agent):
    name, replays_from_start, is_concurrent = "trainer", True, True

    def __init__(self, settings: Settings, model_cache: ModelCache) -> None:
        self.input_topics, self._topics, self._model_cache = (settings.topics.shots,), settings.topics, model_cache
        self._background_training = BackgroundTraining(settings)
        self._reset_state()

    @override
    async def process_batch(self, batch: Batch) -> None:
        results = await asyncio.to_thread(self._apply_records, batch) if batch.records_by_partition else []
        if results or batch.is_caught_up:  # an intermediate version of a replay is never published
            while self._changed_sites:
                await self._publish_site(batch, site_state := self._changed_sites.pop())
                self._background_training.schedule_site(site_state)
            await batch.output.deliver_records()
            if results:
                await self._schedule_receipts(batch, results)
            self._background_training.poll_jobs(batch)

    @override
    def on_lease_lost(self) -> None:
        self._reset_state()

    def _reset_state(self) -> None:
        """Reset to the initial state, so that the next assignment replays the whole shots topic."""
        self._shot_log, self._next_offset, self._has_cancelled_receipts = ShotLog(), 0, False
        self._release_builders: dict[ModelKey, ReleaseBuilder] = {}
        self._published_versions: dict[ModelKey, int] = {}
        self._published_recordings: dict[tuple[str, str], Recording] = {}  # by site and device
        self._changed_sites: set[SiteState] = set()
        self._background_training.clear_schedule()

    @override
    def on_partitions_assigned(self) -> None:
        """Make each model's next release a snapshot, since another trainer may have published meanwhile."""
        if self._has_cancelled_receipts:  # The rebalance cancelled them, and only a replay recreates them.
            self._reset_state()
        self._release_builders.clear()

    def _apply_records(self, batch: Batch) -> list[_RecordResult]:
        """Apply the unseen records of `batch`, and return the results of those that still need a receipt."""
        records = [record for record in batch.iter_records(self._topics.shots) if record.offset >= self._next_offset]
        results = [self._apply_record(batch, record) for record in records]
        return [result for record, result in zip(records, results, strict=True) if batch.is_new(record)]

    def _apply_record(self, batch: Batch, record: Record) -> _RecordResult:
        result, self._next_offset = _RecordResult(record.offset, [], Counter()), record.offset + 1
        for item in self._shot_log.apply_record(record.offset, record.timestamp / 1000, record.value):
            if isinstance(item, RejectedItem):
                reason = InputError.from_error(item.error).format_text(is_redacted=not batch.include_payload)
                result.reject_reasons[reason] += 1
                reject_item(batch, record, *item)
            else:
                result.item_results.append(item)
        self._changed_sites |= result.site_states
        return result

    async def _publish_site(self, batch: Batch, site_state: SiteState) -> None:
        """Emit the model versions, configuration and recordings of `site_state` that the workers do not have yet."""
        for source, version in _list_versions(site_state):
            model_key = site_state.site, source
            if version > max(self._published_versions.get(model_key, 0), self._model_cache.get_version(*model_key)):
                if source is None:
                    await self._publish_configuration(batch, site_state.configuration.current)
                else:
                    await self._publish_release(batch, site_state, source, version)
        for device, recording in site_state.recordings.recording_by_device.items():
            device_key = site_state.site, device
            if recording.is_recent(time.time()) and self._published_recordings.get(device_key) != recording:
                self._published_recordings[device_key] = recording
                batch.output.add_records(self._topics.control, 0, [recording.to_record()])

    async def _publish_configuration(self, batch: Batch, configuration: SiteConfiguration) -> None:
        site, version = configuration.site, configuration.version
        value = (await asyncio.to_thread(configuration.model_dump_json)).encode()
        self._published_versions[site, None] = version
        records = [(chunk.key, chunk.to_bytes()) for chunk in split_into_chunks("configuration", site, value, version)]
        tombstones = [(key, None) for key in self._model_cache.list_superseded_keys(site, None, version)]
        batch.output.add_records(self._topics.models, 0, [*records, *tombstones])

    async def _publish_release(self, batch: Batch, site_state: SiteState, source: Source, version: int) -> None:
        site, start_time = site_state.site, time.monotonic()
        builder = self._release_builders.setdefault((site, source), ReleaseBuilder(site_state, source))
        release, is_snapshot = await asyncio.to_thread(builder.build_release)
        self._published_versions[site, source] = version
        chunks = split_into_chunks("release", site, release, version, source)
        batch.output.add_records(self._topics.models, 0, [(chunk.key, chunk.to_bytes()) for chunk in chunks])
        if is_snapshot:
            tombstones = [(key, None) for key in self._model_cache.list_superseded_keys(site, source, version)]
            batch.output.add_records(self._topics.models, 0, tombstones)
        elapsed_seconds = round(time.monotonic() - start_time, 3)
        log.info("model published", site=site, source=str(source), version=version, seconds=elapsed_seconds)

    async def _schedule_receipts(self, batch: Batch, results: list[_RecordResult]) -> None:
        """Defer each receipt until this worker has built the model versions that it reports."""
        receipts_by_versions = defaultdict[_ModelVersions, list[Receipt]](list)
        for result, receipt in zip(results, await asyncio.to_thread(self._create_receipts, results), strict=True):
            versions = frozenset((state.site, *item) for state in result.site_states for item in _list_versions(state))
            receipts_by_versions[versions].append(receipt)
        for versions, receipts in receipts_by_versions.items():
            batch.deferred_tasks.append(task := asyncio.create_task(self._send_receipts(batch, versions, receipts)))
            task.add_done_callback(self._record_cancellation)

    def _record_cancellation(self, task: asyncio.Task[None]) -> None:
        self._has_cancelled_receipts |= task.cancelled()

    async def _send_receipts(self, batch: Batch, versions: _ModelVersions, receipts: list[Receipt]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_BUILD_TIMEOUT_SECONDS):
                for site, source, version in versions:
                    await self._model_cache.wait_for_version(site, source, version)
        batch.output.add_records(
            self._topics.receipts, 0, [(None, receipt.model_dump_json().encode()) for receipt in receipts]
        )
        await batch.output.deliver_records()

    def _create_receipts(self, results: list[_RecordResult]) -> list[Receipt]:
        taught_labels_by_site = defaultdict[SiteState, set[str]](set)
        configured_sites = set[SiteState]()
        for item in (item for result in results for item in result.item_results):
            if item.change and item.change.op in ("configure", "remove"):
                configured_sites.add(item.site_state)
            if item.shot_count:
                taught_labels_by_site[item.site_state].add(item.label or "")
        findings_by_site = {
            state: self._collect_findings(state, labels) for state, labels in taught_labels_by_site.items()
        }
        for state in configured_sites:
            findings_by_site.setdefault(state, Receipt()).warnings += list_configuration_problems(state)
        return [_create_receipt(result, findings_by_site) for result in results]

    def _collect_findings(self, site_state: SiteState, taught_labels: set[str]) -> Receipt:
        """Return a partial receipt with the warnings, confusable labels and anchor changes of the newest release."""
        findings = Receipt(warnings=list_coordinate_problems(site_state))
        if builder := self._release_builders.get((site_state.site, RSSI)):
            findings.warnings += list_anchor_problems(site_state.surveys[RSSI], site_state.anchor_positions.values())
            findings.confusable = find_confusable_labels(builder.shots_by_place, taught_labels)
            findings.anchor_changes = builder.new_anchor_changes
        return findings


def _list_versions(site_state: SiteState) -> list[tuple[Source | None, int]]:
    """Return the version of the site's configuration, with the source None, and of each of its models."""
    return [(None, site_state.configuration.current.version), *site_state.versions.items()]


def _create_receipt(result: _RecordResult, findings_by_site: dict[SiteState, Receipt]) -> Receipt:
    items, site_states = result.item_results, result.site_states
    findings = sum((findings_by_site[state] for state in site_states & findings_by_site.keys()), Receipt())
    confusable_labels = {
        label: findings.confusable[label] for item in items if (label := item.label) and label in findings.confusable
    }
    return Receipt(
        offset=result.offset,
        versions={state.site: state.version for state in islice(site_states, MAX_RECEIPT_ENTRIES)},
        shots=sum(item.shot_count for item in items),
        repeats=sum(item.duplicate_count for item in items),
        batches=list(dict.fromkeys(item.batch for item in items if item.batch))[:MAX_RECEIPT_ENTRIES],
        changes=[item.change.id for item in items if item.change][:MAX_RECEIPT_ENTRIES],
        undone=[item.undone_change.summary for item in items if item.undone_change][:MAX_RECEIPT_ENTRIES],
        refused=dict(result.reject_reasons.most_common(MAX_RECEIPT_ENTRIES)),
        confusable=dict(islice(confusable_labels.items(), MAX_RECEIPT_ENTRIES)),
        anchor_changes=findings.anchor_changes[:MAX_RECEIPT_ENTRIES],
        warnings=findings.warnings[:MAX_RECEIPT_ENTRIES],
    )
