"""Topic names, and the partitioning of devices."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from typing import Self
from zlib import crc32

_SUFFIX_BY_FIELD = {"control": "pulses", "discovery": "roll-call", "erasures": "forgotten"}
"""The topics whose name differs from their field's name."""


@dataclass(frozen=True)
class Topics:
    scans: str
    shots: str
    locations: str
    zones: str
    receipts: str
    rejects: str
    alerts: str
    # Internal:
    forwarded: str
    filtered: str
    models: str
    control: str
    samples: str
    discovery: str
    erasures: str
    registry: str
    transitions: str
    sightings_changelog: str
    packets_changelog: str
    windows_changelog: str
    tracks_changelog: str
    presence_changelog: str

    @property
    def changelogs(self) -> list[str]:
        return [getattr(self, field.name) for field in fields(self) if field.name.endswith("_changelog")]

    @classmethod
    @cache
    def with_prefix(cls, prefix: str) -> Self:
        return cls(*(prefix + _SUFFIX_BY_FIELD.get(field.name, field.name.replace("_", "-")) for field in fields(cls)))


def get_partitions(devices: Iterable[str], partition_count: int) -> list[int]:
    """Return the partition that owns the state of each of `devices`.

    This is librdkafka's default partitioner, so most producers that key by device need no forwarding.
    """
    return [checksum % partition_count for checksum in map(crc32, map(str.encode, devices))]


def get_partition(device: str, partition_count: int) -> int:
    return get_partitions([device], partition_count)[0]


def group_by_partition[Item](
    devices: Iterable[str], items: Iterable[Item], partition_count: int
) -> dict[int, list[Item]]:
    """Group `items` by the partition of the corresponding element of `devices`."""
    items_by_partition = [list[Item]() for _ in range(partition_count)]
    for checksum, item in zip(map(crc32, map(str.encode, devices)), items, strict=True):
        items_by_partition[checksum % partition_count].append(item)
    return {partition: items for partition, items in enumerate(items_by_partition) if items}
