"""Committed offsets of the workers' consumer group. A committed offset implies that the changelogs have its state."""

from collections.abc import Collection

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaException, TopicPartition

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from .admin import CONNECT_TIMEOUT_SECONDS, wait_for_topics
from .reader import ConsumerHandle, Offsets, Partition


class GroupOffsets:
    """Blocking offset queries that neither join the group nor commit. They raise `FewfixError` on a timeout."""

    def __init__(self, settings: Settings) -> None:
        self._handle = ConsumerHandle(settings, settings.group)
        metadata = wait_for_topics(self._handle.consumer, settings, settings.topics.scans)
        self.partition_count = len(metadata.topics[settings.topics.scans].partitions)

    def query_end_offsets(self, partitions: Collection[Partition]) -> Offsets:
        return self._handle.query_offsets(partitions, OFFSET_END)

    def query_uncommitted(self, end_offsets: Offsets) -> Offsets:
        """Return the first uncommitted offset of each partition in which it precedes `end_offsets`."""
        try:
            commits = self._handle.consumer.committed(
                [TopicPartition(*partition) for partition in end_offsets], CONNECT_TIMEOUT_SECONDS
            )
        except KafkaException as error:
            self._handle.replace_consumer()
            raise FewfixError(f"the workers' committed offsets cannot be read: {error.args[0].str()}") from None
        start_offsets = self._handle.query_offsets(end_offsets, OFFSET_BEGINNING)
        for commit in commits:
            start_offsets[commit.topic, commit.partition] = max(
                start_offsets[commit.topic, commit.partition], commit.offset
            )
        return {partition: offset for partition, offset in start_offsets.items() if offset < end_offsets[partition]}

    def close(self) -> None:
        self._handle.consumer.close()
