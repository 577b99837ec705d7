"""The upper bound: aiokafka forwards each record with its key, unparsed, and commits after Kafka acknowledges it.

Usage: python -m benchmarks.contenders.bare TOPIC
"""

import asyncio
import gc
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from fewfix.schemas.settings import Settings


async def main(source_topic: str) -> None:
    settings = Settings()
    broker_options, target_topic = {"bootstrap_servers": settings.brokers}, settings.topics.locations
    consumer_options = {"group_id": settings.group, "enable_auto_commit": False, "auto_offset_reset": "earliest"}
    async with (
        AIOKafkaConsumer(source_topic, **broker_options, **consumer_options) as consumer,
        AIOKafkaProducer(**broker_options, enable_idempotence=True, max_batch_size=900_000) as producer,
    ):
        gc.freeze()
        gc.set_threshold(200_000)
        while True:
            batches = await consumer.getmany(timeout_ms=1000)
            for delivery in [
                await producer.send(target_topic, record.value, record.key)
                for batch in batches.values()
                for record in batch
            ]:
                await delivery
            await consumer.commit()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
