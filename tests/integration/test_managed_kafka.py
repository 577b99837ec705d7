"""Topic preparation on brokers that reject some configuration keys, and on topics that already exist."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from fewfix.schemas.errors import FewfixError
from fewfix.streams.kafka import admin
from tests.support.pipeline import wait_until
from tests.support.secured_kafka import alter_topic_config, get_topic_config

READ_ONLY_KEYS = {"segment.ms", "segment.bytes", "max.compaction.lag.ms", "delete.retention.ms"}


def create_failed_future():
    future = Future()
    future.set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION, "this key is read-only")))
    return future


class ManagedAdminClient(AdminClient):
    """Rejects the requests that contain one of `READ_ONLY_KEYS`."""

    def create_topics(self, topics, **options):
        failed_futures = {
            topic.topic: create_failed_future() for topic in topics if READ_ONLY_KEYS & topic.config.keys()
        }
        accepted_topics = [topic for topic in topics if topic.topic not in failed_futures]
        return failed_futures | (super().create_topics(accepted_topics, **options) if accepted_topics else {})

    def incremental_alter_configs(self, resources):
        [resource] = resources
        if any(entry.name in READ_ONLY_KEYS for entry in resource.incremental_configs):
            return {resource: create_failed_future()}
        return super().incremental_alter_configs(resources)


class ReadOnlyAdminClient(AdminClient):
    def incremental_alter_configs(self, resources):
        return {resource: create_failed_future() for resource in resources}


def test_topics_are_created_without_the_config_keys_that_the_broker_rejects(new_pipeline, monkeypatch):
    pipeline = new_pipeline(partitions=1)
    monkeypatch.setattr(admin, "AdminClient", ManagedAdminClient)
    for _ in range(2):
        assert admin.prepare_topics(pipeline.settings) == 1
    shots_config, scans_config = (
        get_topic_config(pipeline.admin, topic) for topic in (pipeline.topics.shots, pipeline.topics.scans)
    )
    assert (shots_config["retention.ms"], scans_config["message.timestamp.type"]) == ("-1", "LogAppendTime")
    assert scans_config["retention.ms"] == scans_config["segment.ms"] == "604800000"


def test_existing_read_only_topics_must_satisfy_only_the_required_constraints(new_pipeline, monkeypatch):
    pipeline = new_pipeline()
    topics = pipeline.topics
    configs = {name: {} for name in vars(topics).values()}
    for name in (topics.scans, topics.forwarded, topics.filtered, topics.shots, topics.transitions):
        configs[name]["message.timestamp.type"] = "LogAppendTime"
    for name in (
        *topics.changelogs,
        topics.models,
        topics.control,
        topics.samples,
        topics.transitions,
        topics.registry,
    ):
        configs[name]["cleanup.policy"] = "compact"
    configs[topics.discovery]["retention.ms"] = "60000"  # it contains the names of untracked devices
    single_partition_topics = topics.shots, topics.alerts, topics.transitions, topics.registry
    requests = [
        NewTopic(name, 1 if name in single_partition_topics else 2, config=config) for name, config in configs.items()
    ]
    for future in pipeline.admin.create_topics(requests).values():
        future.result()
    wait_until(lambda: configs.keys() <= pipeline.admin.list_topics().topics.keys())
    monkeypatch.setattr(admin, "AdminClient", ReadOnlyAdminClient)
    with pytest.raises(FewfixError, match=r"shots needs retention\.ms=-1, and cannot be changed"):
        admin.prepare_topics(pipeline.settings)
    alter_topic_config(pipeline.admin, topics.shots, {"retention.ms": "-1"})
    assert admin.prepare_topics(pipeline.settings) == 2


def test_error_names_the_topic_with_a_wrong_partition_count(new_pipeline):
    pipeline = new_pipeline()
    pipeline.admin.create_topics([NewTopic(pipeline.topics.shots, 2)])[pipeline.topics.shots].result()
    wait_until(lambda: pipeline.topics.shots in pipeline.admin.list_topics().topics)
    with pytest.raises(FewfixError, match=f"^topic {pipeline.topics.shots} has 2 partitions, and needs 1$"):
        admin.prepare_topics(pipeline.settings)
