"""Replay of the control topic (`pulses`), and the device key check that is based on it."""

import time
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from secrets import token_hex
from threading import Lock

from confluent_kafka import OFFSET_BEGINNING, Message

from ...schemas.control_messages import (
    AnchorActivity,
    AnchorName,
    ControlMessage,
    DeviceAlias,
    DeviceKeyFingerprint,
    HistoryFile,
    Problem,
    ProblemReport,
    SiteLiveness,
    parse_control_message,
)
from ...schemas.corrections import Correction, Record, Stop
from ...schemas.errors import FewfixError
from ...schemas.identifiers import compute_anchor_id
from ...schemas.settings import Settings
from ..kafka.reader import Subscription

_INITIAL_SEARCH_RECORDS = 100  # the workers republish their key fingerprint, so the newest records usually have it


@dataclass
class ControlState:
    """The materialized state of the control topic. `aliases` and `reports` are keyed by record key."""

    last_seen_by_site: dict[str, float] = field(default_factory=dict)
    anchor_names: MutableMapping[int, str] = field(default_factory=dict)
    """By anchor id."""
    aliases: dict[bytes | None, DeviceAlias] = field(default_factory=dict)
    reports: dict[bytes | None, ProblemReport] = field(default_factory=dict)
    anchor_times_by_site: dict[str, dict[int, float]] = field(default_factory=dict)
    """By site and anchor id, the time of a registered anchor's last report."""
    history_path: str | None = None

    def apply_message(self, record_key: bytes | None, message: ControlMessage | None) -> None:
        """Apply `message`. None is a tombstone, which a device erasure writes for an alias."""
        match message:
            case SiteLiveness(site=site):
                self.last_seen_by_site[site] = max(message.time, self.last_seen_by_site.get(site, 0))
            case AnchorName():
                self.anchor_names[compute_anchor_id(message.name)] = message.name
            case AnchorActivity(site=site):
                times = self.anchor_times_by_site.get(site, {})
                self.anchor_times_by_site[site] = times | {
                    anchor: max(report_time, times.get(anchor, 0)) for anchor, report_time in message.times
                }
            case HistoryFile():
                self.history_path = message.path
            case DeviceAlias():
                self.aliases[record_key] = message
            case ProblemReport():
                self.reports[record_key] = message
            case None:
                self.aliases.pop(record_key, None)

    def list_problems(self, site: str | None = None) -> list[str]:
        """Return the unexpired problems that bridges report: all of them, or those that concern `site`."""
        return sorted({problem.message for problem in self._iter_problems(site)})

    def list_offline_gateways(self, site: str) -> list[str]:
        return [problem.offline_gateway for problem in self._iter_problems(site) if problem.offline_gateway]

    def list_aliases(self, device: str, site: str | None) -> list[DeviceAlias]:
        return [alias for alias in self.aliases.values() if alias.device == device and site in (None, alias.site)]

    def _iter_problems(self, site: str | None) -> Iterator[Problem]:
        reports = (report for report in self.reports.values() if report.expires > time.time())
        return (entry for report in reports for entry in report.problems if site is None or entry.site in (None, site))


class ControlLog:
    """A blocking, thread-safe reader of the control topic. Calls after the first read only the new records."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock, self._state = settings, Lock(), ControlState()

    def read_state(self) -> ControlState:
        """Read to the end of the topic, and return a copy of the state."""
        with self._lock:
            for record in self._subscription.read_to_end():
                self._state.apply_message(record.key(), _parse_message(record))
            return ControlState(*map(copy, vars(self._state).values()))

    def replace_device(self, correction: Correction) -> tuple[Correction, DeviceAlias | None]:
        """Return `correction` with an alias for its device, and the `DeviceAlias` to publish first, if any.

        The shots topic has unlimited retention, so it must not contain device names. An alias record expires, and a
        device erasure deletes it.
        """
        if not isinstance(correction, Record | Stop):
            return self._settings.pseudonymize_message(correction), None
        site, device = correction.site, self._settings.device_id(correction.device)
        aliases = self.read_state().list_aliases(device, site)
        alias = aliases[0] if aliases else DeviceAlias(site=site, device=device, alias=f"recorded-{token_hex(8)}")
        return correction.model_copy(update={"device": alias.alias}), alias if isinstance(correction, Record) else None

    @cached_property
    def _subscription(self) -> Subscription[bytes]:
        return Subscription(self._settings, self._settings.topics.control, bytes, from_start=True)


class DeviceKeyCheck:
    """Compares the fingerprint of `FEWFIX_DEVICE_KEY` with the workers'.

    The constructor blocks while it searches the control topic backward for the newest fingerprint.
    """

    def __init__(self, settings: Settings) -> None:
        self._local_fingerprint, self._worker_fingerprint = settings.device_key_fingerprint, None
        self._subscription = subscription = Subscription(settings, settings.topics.control, bytes, from_start=False)
        start_offsets, record_count = subscription.query_offsets(OFFSET_BEGINNING), _INITIAL_SEARCH_RECORDS
        is_at_start = subscription.positions == start_offsets
        while self._worker_fingerprint is None and not is_at_start:
            subscription.seek_backward({settings.topics.control: record_count})
            is_at_start = all(subscription.positions[key] <= offset for key, offset in start_offsets.items())
            record_count *= 10
            self._update_fingerprint(subscription.read_to_end())

    @property
    def is_different(self) -> bool:
        return self._worker_fingerprint not in (None, self._local_fingerprint)

    def require_same_key(self) -> None:
        """Raise `FewfixError` if the workers hash device names, and this process has no key or a different one."""
        self.require_any_key()
        if self._worker_fingerprint and self.is_different:
            raise FewfixError("FEWFIX_DEVICE_KEY differs from the workers' key: every device would get a new pseudonym")

    def require_any_key(self) -> None:
        """Raise `FewfixError` if the workers currently hash device names, and this process has no key. Non-blocking."""
        self._update_fingerprint(self._subscription.poll_records(0))
        if self._worker_fingerprint and not self._local_fingerprint:
            raise FewfixError(
                "this deployment hashes device names, and FEWFIX_DEVICE_KEY is not set: set the workers' key"
            )

    def close(self) -> None:
        self._subscription.close()

    def _update_fingerprint(self, records: Iterable[Message]) -> None:
        for record in records:
            if isinstance(message := _parse_message(record), SiteLiveness | DeviceKeyFingerprint):
                self._worker_fingerprint = message.key_check


def _parse_message(record: Message) -> ControlMessage | None:
    with suppress(ValueError):  # a tombstone, or a foreign record
        return parse_control_message(record.value())
    return None
