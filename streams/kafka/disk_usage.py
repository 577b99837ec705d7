"""The free space on the brokers' disks, by Kafka's DescribeLogDirs request, which neither client library offers."""

# aiokafka declares the constants of a response as properties.
# pyright: reportIncompatibleMethodOverride=false, reportAssignmentType=false

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

from ...schemas.settings import Settings
from .client_config import build_aiokafka_config

MIN_FREE_BYTES, MIN_FREE_FRACTION = 1 << 30, 0.05
"""A disk is nearly full if its free space is below both the byte count and the fraction of its size."""

_TIMEOUT_SECONDS = 3.0
_API_KEY, _API_VERSION = 35, 4
_STRING = CompactString("utf-8")
_PARTITIONS = CompactArray(("index", Int32), ("size", Int64), ("lag", Int64), ("is_future", Boolean), tagged_fields=())
_TOPICS = CompactArray(("name", _STRING), ("partitions", _PARTITIONS), tagged_fields=())
_DIRECTORIES = CompactArray(
    ("error_code", Int16), ("path", _STRING), ("topics", _TOPICS), ("total", Int64), ("usable", Int64), tagged_fields=()
)


class DiskUsage(NamedTuple):
    name: str
    total_bytes: int
    free_bytes: int


class _DescribeLogDirsResponse(Response):
    API_KEY, API_VERSION = _API_KEY, _API_VERSION
    SCHEMA = Schema(("throttle_time_ms", Int32), ("error_code", Int16), ("directories", _DIRECTORIES), tagged_fields=())


class _DescribeLogDirsStruct(RequestStruct):
    API_KEY, API_VERSION = _API_KEY, _API_VERSION
    RESPONSE_TYPE = _DescribeLogDirsResponse
    SCHEMA = Schema(
        ("topics", CompactArray(("topic", _STRING), ("partitions", CompactArray(Int32)), tagged_fields=())),
        tagged_fields=(),
    )


class _DescribeLogDirsRequest(Request[_DescribeLogDirsStruct]):
    API_KEY = _API_KEY

    def build(self, request_struct_class: type[_DescribeLogDirsStruct]) -> _DescribeLogDirsStruct:
        return request_struct_class([])


def query_disk_usage(settings: Settings) -> list[DiskUsage]:
    """Block until the brokers report their disks. Managed Kafka and an unauthorized user get an empty list."""
    return asyncio.run(_query_brokers(settings))


def describe_full_disks(disks: list[DiskUsage]) -> list[str]:
    return [
        f"the disk of {name} has {free_bytes / 1e6:,.0f} MB free of {total_bytes / 1e6:,.0f} MB: "
        "Kafka stops when it is full"
        for name, total_bytes, free_bytes in disks
        if free_bytes < min(MIN_FREE_BYTES, MIN_FREE_FRACTION * total_bytes)
    ]


async def _query_brokers(settings: Settings) -> list[DiskUsage]:
    client, disks = AIOKafkaClient(**build_aiokafka_config(settings)), list[DiskUsage]()

    async def query_broker(node_id: int) -> None:
        response: Any = await client.send(node_id, _DescribeLogDirsRequest())
        disks.extend(
            DiskUsage(f"Kafka broker {node_id}", total_bytes, free_bytes)
            for error_code, _, _, total_bytes, free_bytes in response.directories
            if not error_code and total_bytes > 0
        )

    with suppress(KafkaError, OSError):  # TimeoutError is an OSError
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await client.bootstrap()
            await asyncio.gather(
                *(query_broker(broker.nodeId) for broker in client.cluster.brokers()), return_exceptions=True
            )
    await client.close()
    return sorted(disks)
