"""An asyncio reader, without a consumer group, for the single-partition topics that every worker replicates."""

from collections.abc import Callable
from typing import Any, cast

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition

from ...schemas.errors import format_error
from ...schemas.settings import Settings
from .client_config import ISOLATION_LEVEL, build_aiokafka_config
from .record import Record

log = structlog.get_logger("fewfix.worker")


class AsyncTopicReader:
    def __init__(self, settings: Settings, topic: str, on_record: Callable[[Record], None]) -> None:
        """A record for which `on_record` raises `ValueError` is logged and skipped."""
        self._partition, self._on_record = TopicPartition(topic, 0), on_record
        options: dict[str, Any] = {"auto_offset_reset": "earliest", "isolation_level": ISOLATION_LEVEL}
        self._consumer = AIOKafkaConsumer(**build_aiokafka_config(settings) | options)

    async def read_to_end(self) -> None:
        """Connect, and read from the start of the topic to its current end offset."""
        await self._consumer.start()
        self._consumer.assign([self._partition])
        end_offset = (await self._consumer.end_offsets([self._partition]))[self._partition]
        while await self._consumer.position(self._partition) < end_offset:
            await self._poll_records()

    async def read_forever(self) -> None:
        while True:
            await self._poll_records()

    async def close(self) -> None:
        await self._consumer.stop()

    async def _poll_records(self) -> None:
        for record in (await self._consumer.getmany(timeout_ms=1000)).get(self._partition, ()):
            try:
                self._on_record(cast(Record, record))
            except ValueError as error:
                log.error("skipped a record", topic=record.topic, offset=record.offset, reason=format_error(error))
