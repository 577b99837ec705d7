"""Evaluation of alert rules against the presence of all devices. It does no I/O and reads no clock.

An alert is identified by its site, rule and device, and alternates between firing and resolved. Each method appends
its state changes to `pending_alerts`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b

from cachetools import FIFOCache

from ...schemas.configuration import Rule
from ...schemas.events import Alert
from ...schemas.registry import RegisteredDevice
from ..core.frame_delay import MIN_UNIX_TIME
from .presence_reports import PresenceReport, PresenceSnapshot, Transition

SETTLING_SECONDS = 10.0
"""After a start or a change of rules, the time for all workers to report. `below` and `missing` rules wait for it."""

_MAX_REMEMBERED_TRANSITIONS = 200_000

type _AlertKey = tuple[str, str, str | None]
"""Site, rule name and device. The device is None for a count rule."""


@dataclass(slots=True)
class _Presence:
    ts: float = 0.0
    entered_ts_by_zone: dict[str, float] = field(default_factory=dict)
    last_zone: str | None = None


class AlertEvaluator:
    def __init__(self, registry: Mapping[tuple[str, str], RegisteredDevice], min_away_seconds: float) -> None:
        self._registry, self._min_away_seconds = registry, min_away_seconds
        self._rules_by_site: dict[str, Mapping[str, Rule]] = {}
        self._settled_time_by_site: dict[str, float] = {}
        self._presence_by_key: dict[tuple[str, str], _Presence] = {}  # by site and device
        self._last_seen_by_away_key: dict[tuple[str, str], float] = {}
        self._devices_by_zone = defaultdict[tuple[str, str], set[str]](set)  # by site and zone
        self._transition_ids = FIFOCache[tuple[str, str], None](_MAX_REMEMBERED_TRANSITIONS)
        self._firing_alerts: dict[_AlertKey, Alert] = {}
        self.pending_alerts: list[Alert] = []

    def restore_alert(self, alert: Alert) -> None:
        """Apply an `alert` that was sent earlier."""
        if alert.state == "firing":
            self._firing_alerts[alert.site, alert.rule, alert.device] = alert
        else:
            self._firing_alerts.pop((alert.site, alert.rule, alert.device), None)

    def set_rules(self, site: str, rules: Mapping[str, Rule], now: float) -> None:
        """Activate `rules`, and resolve the alerts of the site's rules that were removed or changed."""
        self._rules_by_site[site], self._settled_time_by_site[site] = rules, now + SETTLING_SECONDS
        id_prefixes = tuple(_compute_id_prefix(site, rule) for rule in rules.values())
        for key, alert in list(self._firing_alerts.items()):
            if alert.site == site and not alert.id.startswith(id_prefixes):
                self._resolve_alert(key, now)

    def apply_report(self, site: str, device: str, report: PresenceReport, time: float, is_replay: bool) -> None:
        """Apply `report`, which Kafka appended at `time`. If it `is_replay`, update only the presence."""
        if isinstance(report, Transition):
            if (device, report.id) in self._transition_ids:  # a locate agent resent it after a crash
                return
            self._transition_ids[device, report.id] = None
        presence = self._presence_by_key.setdefault((site, device), _Presence())
        rules = [] if is_replay else self._list_matching_rules(site, device)
        is_present = report.is_present if isinstance(report, PresenceSnapshot) else report.event != "away"
        if is_present:
            self._handle_return(site, device, rules, report.ts)
        else:
            has_real_clock = MIN_UNIX_TIME <= report.ts <= time
            self._last_seen_by_away_key[site, device] = report.ts if has_real_clock else time - self._min_away_seconds
        presence.ts = report.ts
        if isinstance(report, PresenceSnapshot):
            changed_zones = self._set_zones(site, device, report.entered_ts_by_zone)
        else:
            changed_zones = self._apply_transition(site, device, rules, report)
        for rule in rules:
            self._check_device_rule(site, device, rule)
            if rule.count is not None and rule.zone in changed_zones:
                self._check_count_rule(site, rule, report.ts if report.ts >= MIN_UNIX_TIME else time, time)

    def erase_device(self, site: str, device: str, now: float, is_replay: bool) -> None:
        """Drop the presence of `device`, and resolve its alerts."""
        if (site, device) in self._presence_by_key:
            self._set_zones(site, device, {})
            del self._presence_by_key[site, device]
            self._last_seen_by_away_key.pop((site, device), None)
        for name in () if is_replay else self._rules_by_site.get(site, ()):
            self._resolve_alert((site, name, device), now)

    def check_devices(self, now: float) -> None:
        """Evaluate every device, as is necessary after a change of the rules or the registry."""
        for key, alert in list(self._firing_alerts.items()):
            rule = self._rules_by_site.get(alert.site, {}).get(alert.rule)
            if rule and alert.device and not self._matches_device(rule, alert.site, alert.device):
                self._resolve_alert(key, now)
        for site, device in self._presence_by_key:
            for rule in self._list_matching_rules(site, device):
                self._check_device_rule(site, device, rule)

    def check_timers(self, now: float) -> None:
        """Evaluate the count and `missing` rules. An away device is dropped once no rule can fire for it."""
        for site, rules in self._rules_by_site.items():
            for rule in rules.values():
                if rule.count is not None:
                    self._check_count_rule(site, rule, now, now)
        for site, device in list(self._last_seen_by_away_key):
            rules = self._list_matching_rules(site, device)
            if now >= self._settled_time_by_site.get(site, 0) and self._check_missing(site, device, rules, now):
                del self._last_seen_by_away_key[site, device], self._presence_by_key[site, device]

    def _apply_transition(self, site: str, device: str, rules: list[Rule], transition: Transition) -> set[str]:
        presence, zone, ts = self._presence_by_key[site, device], transition.zone, transition.ts
        presence.last_zone = zone
        if zone is None or transition.event == "away":
            return self._set_zones(site, device, {})
        is_entry, entered_ts_by_zone = transition.event == "enter", dict(presence.entered_ts_by_zone)
        entered_ts = ts if is_entry else entered_ts_by_zone.pop(zone, ts - (transition.dwell or 0))
        for rule in rules:
            if rule.zone == zone and rule.when == ("enters" if is_entry else "leaves"):
                self._fire_alert(site, rule, device, zone, ts, transition.id)
            elif rule.zone == zone and rule.when == "stays":  # delayed frames may report a whole visit at once
                self._check_stay(site, device, rule, entered_ts, ts)
        return self._set_zones(site, device, entered_ts_by_zone | ({zone: ts} if is_entry else {}))

    def _handle_return(self, site: str, device: str, rules: list[Rule], ts: float) -> None:
        if (site, device) in self._last_seen_by_away_key:  # delayed frames may report a whole absence at once
            gap_seconds = ts - self._presence_by_key[site, device].ts
            self._check_missing(site, device, rules, self._last_seen_by_away_key[site, device] + gap_seconds)
            del self._last_seen_by_away_key[site, device]
        for rule in rules:
            if rule.when == "missing":
                self._resolve_alert((site, rule.name, device), ts)

    def _check_missing(self, site: str, device: str, rules: list[Rule], now: float) -> bool:
        """Fire the `missing` rules that are due. Return whether all are."""
        presence, last_seen_time = self._presence_by_key[site, device], self._last_seen_by_away_key[site, device]
        due_times = [(rule, last_seen_time + (rule.seconds or 0)) for rule in rules if rule.when == "missing"]
        for rule, due_time in due_times:
            if due_time <= now:
                self._fire_alert(site, rule, device, presence.last_zone, due_time, presence.ts)
        return all(due_time <= now for _, due_time in due_times)

    def _check_device_rule(self, site: str, device: str, rule: Rule) -> None:
        presence = self._presence_by_key[site, device]
        entered_ts = presence.entered_ts_by_zone.get(rule.zone or "")
        if rule.when in (("enters", "stays") if entered_ts is None else ("leaves",)):
            self._resolve_alert((site, rule.name, device), presence.ts)
        elif rule.when == "stays" and entered_ts is not None:
            self._check_stay(site, device, rule, entered_ts, presence.ts)

    def _check_stay(self, site: str, device: str, rule: Rule, entered_ts: float, ts: float) -> None:
        if ts > (due_ts := entered_ts + (rule.seconds or 0)):
            self._fire_alert(site, rule, device, rule.zone, due_ts, entered_ts)

    def _check_count_rule(self, site: str, rule: Rule, ts: float, now: float) -> None:
        devices, threshold = self._devices_by_zone.get((site, rule.zone or ""), ()), rule.count or 0
        has_filter = rule.device or rule.kind or rule.tag
        count = sum(self._matches_device(rule, site, device) for device in devices) if has_filter else len(devices)
        if count <= threshold if rule.when == "above" else count >= threshold:
            self._resolve_alert((site, rule.name, None), ts, count)
        elif rule.when == "above" or now >= self._settled_time_by_site[site]:
            self._fire_alert(site, rule, None, rule.zone, ts, (ts, now), count)

    def _set_zones(self, site: str, device: str, entered_ts_by_zone: dict[str, float]) -> set[str]:
        """Replace the zones of `device`, and return those that it has entered or exited."""
        presence = self._presence_by_key[site, device]
        changed_zones = presence.entered_ts_by_zone.keys() ^ entered_ts_by_zone.keys()
        for zone in changed_zones:
            self._devices_by_zone[site, zone] ^= {device}
        presence.entered_ts_by_zone = entered_ts_by_zone
        return changed_zones

    def _list_matching_rules(self, site: str, device: str) -> list[Rule]:
        return [rule for rule in self._rules_by_site.get(site, {}).values() if self._matches_device(rule, site, device)]

    def _matches_device(self, rule: Rule, site: str, device: str) -> bool:
        entry = self._registry.get((site, device))
        return (
            rule.device in (None, device)
            and rule.kind in (None, entry and entry.kind)
            and (rule.tag is None or (entry is not None and rule.tag in entry.tags))
        )

    def _fire_alert(
        self,
        site: str,
        rule: Rule,
        device: str | None,
        zone: str | None,
        ts: float,
        occurrence: object,
        count: int | None = None,
    ) -> None:
        """Fire the alert, unless it is firing. `occurrence` distinguishes its id from that of the earlier ones."""
        if (key := (site, rule.name, device)) not in self._firing_alerts:
            alert_id = _compute_id_prefix(site, rule) + _compute_digest(repr((device, occurrence)))
            fields = {"site": site, "rule": rule.name, "when": rule.when, "device": device, "zone": zone}
            self._firing_alerts[key] = alert = Alert(id=alert_id, ts=ts, state="firing", count=count, **fields)
            self.pending_alerts.append(alert)

    def _resolve_alert(self, key: _AlertKey, ts: float, count: int | None = None) -> None:
        if alert := self._firing_alerts.pop(key, None):
            self.pending_alerts.append(alert.model_copy(update={"state": "resolved", "ts": ts, "count": count}))


def _compute_id_prefix(site: str, rule: Rule) -> str:
    """An alert's id starts with a digest of its rule, which shows whether the rule has changed since it fired."""
    return f"{_compute_digest(site + rule.model_dump_json(exclude_defaults=True))}-"


def _compute_digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()
