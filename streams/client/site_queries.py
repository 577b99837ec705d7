"""Read-only queries about sites. They replay the topics, so they need no running worker."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock

from ...models.inference.site_model import SiteModel
from ...models.teaching.configuration_checks import list_configuration_problems
from ...models.teaching.release_builder import ReleaseBuilder
from ...models.teaching.shot_log import ShotLog
from ...models.teaching.site_health import add_health_findings
from ...models.teaching.site_state import SiteState
from ...schemas.configuration import SiteConfiguration
from ...schemas.control_messages import HealthSample, Recording
from ...schemas.errors import FewfixError
from ...schemas.frames import Shot
from ...schemas.identifiers import compute_anchor_id
from ...schemas.plans import Plan
from ...schemas.registry import AnchorStatus, RegisteredDevice
from ...schemas.reports import BatchSummary, ChangeSummary, Health, LabelSummary
from ...schemas.serialization.chunks import Upload
from ...schemas.settings import Settings
from ...schemas.sources import RSSI, Source
from ..kafka.disk_usage import describe_full_disks, query_disk_usage
from ..kafka.reader import Subscription
from .control_log import ControlLog
from .device_registry import RegistryReader
from .sample_log import SampleLog


class UnknownSiteError(FewfixError):
    """The site has no taught data."""


class NothingToUndoError(FewfixError):
    """The site has no batch and no change."""


class Sites:
    """Thread-safe queries. Each reads the topics to their current end; only the first reads from the start."""

    def __init__(self, settings: Settings, control_log: ControlLog | None = None) -> None:
        self._settings, self._lock, self._shot_log = settings, Lock(), ShotLog()
        self._control_log = control_log or ControlLog(settings)
        self._sample_log = SampleLog(settings, HealthSample)

    def names(self) -> list[str]:
        """Return the sorted site names."""
        return sorted(self.get_model_versions())

    def get_model_versions(self) -> dict[str, int]:
        """Return, by site, the model version that includes all of its changes."""
        with self._read_site_states() as site_states:
            return {site: site_state.version for site, site_state in site_states.items()}

    def shots(self, site: str) -> list[Shot]:
        """Return the shots of `site` with all corrections applied, grouped by label."""
        with self._read_site_state(site) as site_state:
            return [shot.model_copy() for shot in site_state]

    def list_encoders(self, site: str) -> list[Upload]:
        """Return the active trained encoders of `site`."""
        with self._read_site_state(site) as site_state:
            return [
                Upload(site=site, source=source, release=release)
                for source, survey in site_state.surveys.items()
                if survey.shots_by_label and (release := site_state.encoders.get_active_release(source))
            ]

    def build_model(self, site: str, source: Source = RSSI) -> SiteModel:
        """Return the model that the workers use for `source`, rebuilt from the shots topic."""
        with self._read_site_state(site) as site_state:
            if source not in site_state.versions:
                raise UnknownSiteError(f"site {site!r} has no model for {source}")
            return ReleaseBuilder(site_state, source).build_model()

    def plans(self, site: str) -> list[Plan]:
        with self._read_site_state(site) as site_state:
            return [plan.model_copy() for plan in site_state.plans.values()]

    def get_configuration(self, site: str) -> SiteConfiguration:
        """Return the polygon zones, rules, registered anchors and control points of `site`."""
        with self._read_site_state(site) as site_state:
            return site_state.configuration.current

    def list_zone_names(self, site: str) -> list[str]:
        """Return the sorted zones of `site`: its polygons or, if it has none, those of its labels."""
        with self._read_site_state(site) as site_state:
            return sorted(site_state.configuration.current.zones or site_state.list_label_zones())

    def list_devices(self, site: str | None = None) -> list[RegisteredDevice]:
        """Return the enrolled devices of `site`, or of all sites."""
        return self._registry_reader.list_devices(site)

    def list_anchors(self, site: str) -> list[AnchorStatus]:
        """Return the registered anchors and gateways of `site`, with their last report and status."""
        anchors, control_state = self.get_configuration(site).anchors, self._control_log.read_state()
        offline_ids = set(map(compute_anchor_id, control_state.list_offline_gateways(site)))
        min_active_time, statuses = time.time() - self._settings.away_min_seconds, []
        for name, anchor in sorted(anchors.items()):
            last_report = control_state.anchor_times_by_site.get(site, {}).get(anchor_id := compute_anchor_id(name))
            is_active = last_report is not None and last_report >= min_active_time
            status = "offline" if anchor_id in offline_ids else "active" if is_active else "silent"
            statuses.append(AnchorStatus(**anchor.model_dump(), last_report=last_report, status=status))
        return statuses

    def batches(self, site: str) -> list[BatchSummary]:
        """Return the batches of `site`, ordered by the time of their last shot."""
        with self._read_site_state(site) as site_state:
            return [
                BatchSummary(
                    batch=batch, shots=len(shots), labels=sorted({shot.label for shot in shots}), ts=last_position.time
                )
                for batch, (last_position, shots) in site_state.group_by_batch().items()
            ]

    def changes(self, site: str) -> list[ChangeSummary]:
        """Return the changes of `site`, other than batches, that an undo can revert, oldest first."""
        with self._read_site_state(site) as site_state:
            return [
                ChangeSummary(
                    id=change.id,
                    op=change.op,
                    summary=change.summary,
                    shots=change.shot_count,
                    ts=change.log_position.time,
                )
                for change in site_state.changes.values()
            ]

    def list_recordings(self, site: str, min_end_time: float) -> list[tuple[Recording, int]]:
        """Return each device's newest recording and its shot count, newest first, unless a correction has closed it."""
        with self._read_site_states():  # a site that has only a recording is not among the yielded ones
            if (site_state := self._shot_log.site_states.get(site)) is None:
                return []
            recordings = [
                recording
                for recording in site_state.recordings.recording_by_device.values()
                if recording.end >= min_end_time and not site_state.recordings.is_closed(recording.batch, time.time())
            ]
            shot_counts = Counter(shot.batch for shot in site_state) if recordings else {}
        recordings.sort(key=lambda recording: -recording.start)
        return [(recording, shot_counts.get(recording.batch, 0)) for recording in recordings]

    def find_newest_change(self, site: str) -> str:
        with self._read_site_state(site) as site_state:
            if (change := site_state.find_newest_change()) is None:
                raise NothingToUndoError(f"site {site!r} has no shots and no change to undo")
            return change

    def labels(self, site: str) -> list[LabelSummary]:
        summaries: dict[str, LabelSummary] = {}
        with self._read_site_state(site) as site_state:
            for survey in site_state.surveys.values():
                for label, shots in survey.shots_by_label.items():
                    summaries.setdefault(
                        label, LabelSummary(**survey.compute_place(label)._asdict(), shots=0)
                    ).shots += len(shots)
        return [summaries[label] for label in sorted(summaries)]

    def health(self, site: str) -> Health:
        """Return the report that `fewfix health` prints for `site`."""
        control_state = self._control_log.read_state()
        problems = describe_full_disks(query_disk_usage(self._settings)) + control_state.list_problems(site)
        with self._read_site_state(site) as site_state:
            problems += list_configuration_problems(site_state)
            last_seen_time = control_state.last_seen_by_site.get(site)
            is_silent = last_seen_time is None or last_seen_time < time.time() - self._settings.away_min_seconds
            health = Health(site=site, last_heard=last_seen_time, silent=is_silent, problems=problems)
            return add_health_findings(
                health, site_state, self._sample_log.read_samples(site), control_state.anchor_names
            )

    @contextmanager
    def _read_site_state(self, site: str) -> Iterator[SiteState]:
        with self._read_site_states() as site_states:
            if site not in site_states:
                hint = f": the known sites are {', '.join(map(repr, sorted(site_states))):.200}" if site_states else ""
                raise UnknownSiteError(f"site {site!r} has not been taught{hint}")
            yield site_states[site]

    @contextmanager
    def _read_site_states(self) -> Iterator[dict[str, SiteState]]:
        with self._lock:
            for record in self._shots_subscription.read_to_end():
                self._shot_log.apply_record(record.offset() or 0, record.timestamp()[1] / 1000, record.value())
            yield {
                site: state
                for site, state in self._shot_log.site_states.items()
                if state.versions or state.plans or state.changes or not state.configuration.current.is_empty
            }

    @cached_property
    def _registry_reader(self) -> RegistryReader:
        return RegistryReader(self._settings)

    @cached_property
    def _shots_subscription(self) -> Subscription[bytes]:
        return Subscription(self._settings, self._settings.topics.shots, bytes, from_start=True)
