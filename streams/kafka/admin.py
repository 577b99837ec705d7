"""Cluster metadata, and the creation and reconciliation of topics against their `TopicSpec`."""

# confluent_kafka.admin documents these classes, but does not declare them as exports.
# pyright: reportPrivateImportUsage=false

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
    ResourceType,
)

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from .client_config import build_librdkafka_config
from .connection_errors import create_unreachable_error, wait_for_broker
from .polling import poll_until
from .topic_specs import ConfigConstraints, ConfigValue, TopicSpec, build_topic_specs

CONNECT_TIMEOUT_SECONDS = 10.0

_FIRST_ATTEMPT_TIMEOUT_SECONDS = 1.0

log = structlog.get_logger("fewfix.worker")


def fetch_cluster_metadata(client: Any, settings: Settings) -> ClusterMetadata:
    """Query `client`, any librdkafka client. Raise `FewfixError` with a diagnosis if the cluster is unreachable."""
    with suppress(KafkaException):
        return client.list_topics(timeout=_FIRST_ATTEMPT_TIMEOUT_SECONDS)
    wait_for_broker(settings)
    try:
        return client.list_topics(timeout=CONNECT_TIMEOUT_SECONDS)
    except KafkaException:
        raise create_unreachable_error(settings) from None


def wait_for_topics(client: Any, settings: Settings, *topics: str) -> ClusterMetadata:
    """Wait up to `CONNECT_TIMEOUT_SECONDS` for `topics`, which a starting worker may still be creating."""
    metadata = poll_until(
        lambda: fetch_cluster_metadata(client, settings),
        CONNECT_TIMEOUT_SECONDS,
        predicate=lambda metadata: metadata.topics.keys() >= set(topics),
    )
    if missing_topics := set(topics) - metadata.topics.keys():
        acl_hint = "" if settings.protocol == "PLAINTEXT" else ", or grant this user the Describe permission on it"
        raise FewfixError(
            f"there is no topic {min(missing_topics)} at {settings.brokers}: start `fewfix worker` first{acl_hint}"
        )
    return metadata


def is_mock_cluster(metadata: ClusterMetadata) -> bool:
    """Return whether this is librdkafka's mock cluster, whose topics are pre-created and have no configuration."""
    return str(metadata.cluster_id).startswith("mockCluster")


def prepare_topics(settings: Settings) -> int:
    """Create the missing topics and reconcile the others. Return the partition count of the per-device topics."""
    admin, topics = AdminClient(build_librdkafka_config(settings)), settings.topics
    metadata = fetch_cluster_metadata(admin, settings)
    partition_counts = {name: len(topic.partitions) for name, topic in metadata.topics.items()}
    partition_count = partition_counts.get(topics.scans, settings.partitions)
    if is_mock_cluster(metadata):
        return partition_count
    specs = build_topic_specs(settings, partition_count, partition_counts.get(topics.rejects, 1))
    for name, spec in specs.items():
        if partition_counts.get(name, spec.partition_count) != spec.partition_count and not spec.allows_more_partitions:
            raise FewfixError(f"topic {name} has {partition_counts[name]} partitions, and needs {spec.partition_count}")
    incomplete_topics = _create_topics(
        admin, {name: spec for name, spec in specs.items() if name not in partition_counts}, settings.replication
    )
    wait_for_topics(admin, settings, *specs)
    unchecked_topics = [name for name in specs if name in partition_counts or name in incomplete_topics]
    for name, config in fetch_topic_configs(admin, unchecked_topics).items():
        _reconcile_config(admin, name, config, specs[name].constraints)
    check_group_access(settings)
    return partition_count


def check_group_access(settings: Settings) -> None:
    """Raise `FewfixError` if the workers' consumer group is denied, since a consumer would just hang.

    Any other failure may be transient, and is left to the consumer.
    """
    if settings.protocol != "PLAINTEXT":
        admin = AdminClient(build_librdkafka_config(settings))
        [future] = admin.describe_consumer_groups([settings.group], request_timeout=CONNECT_TIMEOUT_SECONDS).values()
        if (error := future.exception()) and error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise FewfixError(f"this user is not authorized to use the consumer group {settings.group}")


def fetch_topic_configs(admin: AdminClient, topics: Collection[str]) -> dict[str, dict[str, ConfigValue]]:
    resources, configs_by_topic = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics], {}
    for resource, future in admin.describe_configs(resources).items() if resources else ():
        if error := future.exception():
            raise FewfixError(f"the configuration of topic {resource.name} cannot be read: {_format_cause(error)}")
        configs_by_topic[resource.name] = {
            key: ConfigValue(entry.value, ConfigSource(entry.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG)
            for key, entry in future.result().items()
        }
    return configs_by_topic


def _create_topics(admin: AdminClient, specs: dict[str, TopicSpec], replication_factor: int | None) -> Collection[str]:
    """Return the topics that were created without their optional configuration, which managed Kafka may reject."""
    replica_config = {"min.insync.replicas": "2"} if (replication_factor or 0) >= 3 else {}
    failed_topics = _send_create_request(admin, specs, replication_factor, replica_config)
    minimal_specs = {name: specs[name].drop_optional_constraints() for name in failed_topics}
    for name, error in _send_create_request(admin, minimal_specs, replication_factor, {}).items():
        spec = minimal_specs[name]
        raise FewfixError(
            f"topic {name} cannot be created ({_format_cause(error)}): "
            f"it needs {spec.partition_count} partitions and {_format_config(spec.constraints)}"
        )
    return failed_topics.keys()


def _send_create_request(
    admin: AdminClient, specs: dict[str, TopicSpec], replication_factor: int | None, extra_config: dict[str, str]
) -> dict[str, BaseException]:
    """Return the errors by topic. A topic that another worker has created first is not an error."""
    topics = [
        NewTopic(
            name,
            spec.partition_count,
            replication_factor or -1,
            config={key: constraint.value for key, constraint in spec.constraints.items()} | extra_config,
        )
        for name, spec in specs.items()
    ]
    futures = admin.create_topics(topics, operation_timeout=CONNECT_TIMEOUT_SECONDS) if topics else {}
    errors = {name: error for name, future in futures.items() if (error := future.exception())}
    return {name: error for name, error in errors.items() if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS}


def _reconcile_config(
    admin: AdminClient, topic: str, config: dict[str, ConfigValue], constraints: ConfigConstraints
) -> None:
    """Alter `config` to satisfy `constraints`, one key per request, since a broker may reject some keys.

    A key that the broker does not report is skipped.
    """
    updates = {
        key: entry for key, entry in constraints.items() if key in config and not entry.is_satisfied(config[key])
    }
    errors = {key: error for key, entry in updates.items() if (error := _alter_config(admin, topic, key, entry.value))}
    if applied_updates := {key: entry for key, entry in updates.items() if key not in errors}:
        old_config = _format_config({key: config[key] for key in applied_updates})
        log.warning("changed a topic's configuration", topic=topic, was=old_config, now=_format_config(applied_updates))
    if violations := {key: updates[key] for key in errors if updates[key].is_violated(config[key])}:
        cause = _format_cause(errors[next(iter(violations))])
        raise FewfixError(f"topic {topic} needs {_format_config(violations)}, and cannot be changed ({cause})")
    if errors:
        failed_updates = _format_config({key: updates[key] for key in errors})
        cause = _format_cause(next(iter(errors.values())))
        log.warning("a topic may retain its records too long", topic=topic, needs=failed_updates, cause=cause)


def _alter_config(admin: AdminClient, topic: str, key: str, value: str) -> BaseException | None:
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    return admin.incremental_alter_configs([resource])[resource].exception()


def _format_config(entries: ConfigConstraints | dict[str, ConfigValue]) -> str:
    return " ".join(f"{key}={entry.value}" for key, entry in entries.items())


def _format_cause(error: BaseException) -> str:
    return error.args[0].str().removeprefix("Broker: ").rstrip(".")
