"""The required partition count, cleanup policy and retention of each topic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from ...schemas.settings import Settings

_MINUTE_MS, _HOUR_MS = 60_000, 3_600_000
DEFAULT_RETENTION_HOURS = 7 * 24
_MIN_MESSAGE_LIMIT_BYTES, _DEFAULT_MESSAGE_LIMIT_BYTES = 1_000_000, 1_048_588


class ConfigValue(NamedTuple):
    """One configuration value of an existing topic."""

    value: str
    is_topic_override: bool
    """Whether it is set on the topic, as opposed to inherited from the broker."""


@dataclass(frozen=True)
class ConfigConstraint:
    value: str
    """The value for a new topic, and for one that fails `is_satisfied`."""
    is_satisfied: Callable[[ConfigValue], bool]
    is_tolerable: Callable[[ConfigValue], bool] | None = None
    """The weaker condition that correctness needs. If it holds, a failure to alter the topic is only a warning."""

    def is_violated(self, actual: ConfigValue) -> bool:
        return not (self.is_tolerable or self.is_satisfied)(actual)


type ConfigConstraints = dict[str, ConfigConstraint]


class TopicSpec(NamedTuple):
    partition_count: int
    constraints: ConfigConstraints
    allows_more_partitions: bool = False
    """True if its producers write only to partition 0, or its consumers read all partitions."""

    def drop_optional_constraints(self) -> Self:
        return self._replace(
            constraints={key: entry for key, entry in self.constraints.items() if entry.is_tolerable is not _accept_any}
        )


def parse_limit(value: str) -> float:
    """Parse a Kafka limit, in which -1 means unlimited."""
    return math.inf if int(value) < 0 else int(value)


def build_topic_specs(settings: Settings, partition_count: int, reject_partition_count: int) -> dict[str, TopicSpec]:
    topics, retention_ms = settings.topics, (settings.retention_hours or DEFAULT_RETENTION_HOURS) * _HOUR_MS
    is_explicit = settings.retention_hours is not None
    append_time = {"message.timestamp.type": _require_equal("LogAppendTime")}
    delete_policy, compact_delete_policy = _require_policy("delete"), _require_compaction("compact,delete")
    event_config = delete_policy | _require_retention(retention_ms, is_explicit)
    # Kafka never compacts the active segment, so only retention removes the state from an idle partition.
    changelog_retention_ms = max(retention_ms, 2000 * (settings.idle_seconds + settings.away_max_seconds))
    tombstone_config = {
        "max.compaction.lag.ms": _prefer_at_most(_HOUR_MS),
        "delete.retention.ms": _prefer_at_most(24 * _HOUR_MS),
    }
    changelog_config = (
        _require_retention(changelog_retention_ms, is_explicit) | compact_delete_policy | tombstone_config
    )
    # Anchor names are republished once a day, so the control topic must retain them for longer.
    control_config = _require_retention(max(retention_ms, 48 * _HOUR_MS), is_explicit) | compact_delete_policy
    # An erasure notice must outlive the events that it hides.
    erasure_config = delete_policy | _require_retention(retention_ms + 24 * _HOUR_MS, is_explicit)
    unlimited_retention = {"retention.ms": _require_equal("-1"), "retention.bytes": _require_equal("-1")}
    specs = {
        topics.scans: TopicSpec(partition_count, event_config | append_time),
        topics.forwarded: TopicSpec(partition_count, event_config | append_time),
        topics.filtered: TopicSpec(partition_count, event_config | append_time),
        topics.locations: TopicSpec(partition_count, event_config),
        topics.zones: TopicSpec(partition_count, event_config),
        **dict.fromkeys(topics.changelogs, TopicSpec(partition_count, changelog_config)),
        topics.alerts: TopicSpec(1, event_config),
        topics.transitions: TopicSpec(1, changelog_config | append_time),
        topics.registry: TopicSpec(1, _require_compaction("compact") | tombstone_config),
        topics.shots: TopicSpec(1, delete_policy | unlimited_retention | append_time),
        topics.models: TopicSpec(1, _require_compaction("compact"), allows_more_partitions=True),
        topics.control: TopicSpec(1, control_config, allows_more_partitions=True),
        topics.samples: TopicSpec(
            1, _require_retention(retention_ms, is_explicit) | compact_delete_policy, allows_more_partitions=True
        ),
        topics.discovery: TopicSpec(
            1, delete_policy | _require_retention(_MINUTE_MS, is_explicit=True), allows_more_partitions=True
        ),
        topics.receipts: TopicSpec(1, event_config, allows_more_partitions=True),
        topics.rejects: TopicSpec(reject_partition_count, event_config),
        topics.erasures: TopicSpec(1, erasure_config, allows_more_partitions=True),
    }
    message_limit = ConfigConstraint(
        str(_DEFAULT_MESSAGE_LIMIT_BYTES), lambda actual: int(actual.value) >= _MIN_MESSAGE_LIMIT_BYTES
    )
    return {
        name: spec._replace(constraints=spec.constraints | {"max.message.bytes": message_limit})
        for name, spec in specs.items()
    }


def _require_retention(retention_ms: float, is_explicit: bool) -> ConfigConstraints:
    """Require `retention_ms`. Unless it `is_explicit`, also accept a shorter one, or a finite topic override.

    Kafka deletes whole segments, so a record may be retained for one `segment.ms` longer.
    """
    target_ms = round(retention_ms)

    def is_acceptable(actual: ConfigValue) -> bool:
        return (actual_ms := parse_limit(actual.value)) <= target_ms or (
            actual.is_topic_override and actual_ms < math.inf
        )

    return {
        "retention.ms": (
            _require_equal(str(target_ms))
            if is_explicit
            else ConfigConstraint(str(target_ms), is_acceptable, _accept_any)
        ),
        "segment.ms": _prefer_at_most(min(max(target_ms // 10, _MINUTE_MS), _HOUR_MS)),
    }


def _require_compaction(policy: str) -> ConfigConstraints:
    """Require `policy`, with short segments, which let compaction keep up and so bound the table recovery time."""
    return _require_policy(policy) | {
        "segment.ms": _prefer_at_most(10 * _MINUTE_MS),
        "segment.bytes": _prefer_at_most(64 << 20),
    }


def _require_policy(policy: str) -> ConfigConstraints:
    """Require the cleanup `policy`. For `compact,delete`, `compact` alone is tolerable."""

    def match_any(*policies: str) -> Callable[[ConfigValue], bool]:
        return lambda actual: any(set(actual.value.split(",")) == set(option.split(",")) for option in policies)

    return {"cleanup.policy": ConfigConstraint(policy, match_any(policy), match_any(policy, policy.partition(",")[0]))}


def _require_equal(value: str) -> ConfigConstraint:
    return ConfigConstraint(value, lambda actual: actual.value == value)


def _prefer_at_most(limit: int) -> ConfigConstraint:
    return ConfigConstraint(str(limit), lambda actual: parse_limit(actual.value) <= limit, _accept_any)


def _accept_any(_: ConfigValue) -> bool:
    return True
