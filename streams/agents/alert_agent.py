"""The alert agent: evaluates the rules against the transitions topic, and writes each alert exactly once.

Its topics have one partition, so one worker sees all devices, which count rules require. It has no state table: at
every assignment, it replays the presence from the transitions topic, and the firing alerts from the alerts topic. The
key of an alert's record is the offset of the transition that caused it. So the alerts topic itself tells which
transitions have been evaluated, even if the worker was killed before it committed their offsets.
"""

from contextlib import suppress
from typing import override

from ...models.inference.alert_rules import AlertEvaluator
from ...models.inference.presence_reports import decode_presence_report
from ...schemas.configuration import Rule
from ...schemas.events import Alert
from ...schemas.registry import DeviceRegistry, decode_device_key
from ...schemas.settings import Settings
from ..kafka.record import Record
from ..runtime.agent import Agent
from ..runtime.batch import Batch
from .common.control_state import WorkerControlState
from .common.model_cache import ModelCache

_TIMER_INTERVAL_SECONDS = 1.0


class AlertAgent(Agent):
    name, replays_from_start, is_concurrent = "alert", True, True

    def __init__(self, settings: Settings, model_cache: ModelCache, control_state: WorkerControlState) -> None:
        self._settings, self._topics = settings, settings.topics
        self._model_cache, self._control_state = model_cache, control_state
        self.input_topics = self._topics.transitions, self._topics.registry, self._topics.alerts
        self.on_partitions_assigned()

    @override
    def on_partitions_assigned(self) -> None:
        self._registry = DeviceRegistry()
        self._evaluator = AlertEvaluator(self._registry, self._settings.away_min_seconds)
        self._rules_by_site: dict[str, dict[str, Rule]] = {}
        self._is_recovered, self._next_timer_time = False, 0.0
        self._deferred_records: list[Record] = []  # uncommitted transitions that were read during the recovery
        self._offset = -1  # of the last applied transition
        self._last_alert_offset = -1
        self._last_alerts: set[tuple[str, str]] = set()  # id and state of those with `_last_alert_offset`

    @override
    async def process_batch(self, batch: Batch) -> None:
        registry_records = list(batch.iter_records(self._topics.registry))
        for record in registry_records:
            self._registry.apply_record(record.key, record.value)
        records = list(batch.iter_records(self._topics.transitions))
        if not self._is_recovered and (records := self._recover_state(batch, records)) is None:
            batch.next_offsets = {}  # the deferred records must stay uncommitted
            return
        has_new_rules = self._update_rules(batch)
        for record in records:
            self._apply_transition(batch, record, is_replay=False)
        if has_new_rules or registry_records:
            self._evaluator.check_devices(batch.now)
        if batch.now >= self._next_timer_time and batch.is_caught_up and self._control_state.is_caught_up(batch):
            self._evaluator.check_timers(batch.now)
            self._next_timer_time = batch.now + _TIMER_INTERVAL_SECONDS
        self._emit_alerts(batch)

    def _recover_state(self, batch: Batch, records: list[Record]) -> list[Record] | None:
        """Replay `batch`. Once all topics are read to their end, return the transitions that need evaluation."""
        for record in batch.iter_records(self._topics.alerts):
            with suppress(ValueError):  # a foreign record
                self._restore_alert(Alert.model_validate_json(record.value or b""), int(record.key or b""))
        for record in records:
            if batch.is_new(record):
                self._deferred_records.append(record)
            else:
                self._apply_transition(batch, record, is_replay=True)
        if not batch.is_caught_up:
            return None
        records, self._deferred_records, self._is_recovered = self._deferred_records, [], True
        for record in records:
            if record.offset < self._last_alert_offset:
                self._apply_transition(batch, record, is_replay=True)
        return [record for record in records if record.offset >= self._last_alert_offset]

    def _restore_alert(self, alert: Alert, transition_offset: int) -> None:
        if transition_offset != self._last_alert_offset:
            self._last_alert_offset, self._last_alerts = transition_offset, set()
        self._last_alerts.add((alert.id, alert.state))
        self._evaluator.restore_alert(alert)

    def _update_rules(self, batch: Batch) -> bool:
        """Pass the rules that have changed to the evaluator. Return whether any have."""
        changed_rules = {
            site: rules
            for site, layout in self._model_cache.layouts.items()
            if layout.configuration.has_had_rules
            and (rules := layout.configuration.rules) is not self._rules_by_site.get(site)
        }
        for site, rules in changed_rules.items():
            self._evaluator.set_rules(site, rules, batch.now)
        self._rules_by_site |= changed_rules
        self._emit_alerts(batch)
        return bool(changed_rules)

    def _apply_transition(self, batch: Batch, record: Record, is_replay: bool) -> None:
        self._offset, time = record.offset, record.timestamp / 1000
        try:
            site, device = decode_device_key(record.key)
            if record.value is None:
                self._evaluator.erase_device(site, device, time, is_replay)
            else:
                self._evaluator.apply_report(site, device, decode_presence_report(record.value), time, is_replay)
        except ValueError as error:
            batch.reject_record(record, error)
        if record.offset == self._last_alert_offset:  # some of its alerts may not have been sent before a crash
            pending_alerts = self._evaluator.pending_alerts
            pending_alerts[:] = [alert for alert in pending_alerts if (alert.id, alert.state) not in self._last_alerts]
        self._emit_alerts(batch)

    def _emit_alerts(self, batch: Batch) -> None:
        alerts, self._evaluator.pending_alerts = self._evaluator.pending_alerts, []
        records = [(b"%d" % self._offset, alert.model_dump_json().encode()) for alert in alerts]
        batch.output.add_records(self._topics.alerts, 0, records)
