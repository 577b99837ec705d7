"""Serialization of the forwarded and filtered topics: many frames per record, partitioned by device."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import batched
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ....models.core.csi_batch import CsiBatch
from ....models.core.frame_batch import DeviceKey, FrameBatch
from ....models.core.protocols import SignalBatch
from ....models.filtering.csi_packets import CsiPackets
from ....schemas.serialization.encoding import decode_record, encode_msgpack
from ....schemas.topics import get_partitions, group_by_partition
from ...runtime.batch import Batch
from .frame_cache import FrameCache

_MAX_RECORD_BYTES = 900_000  # Kafka's default limit is 1 MB
_MAX_ERASURES_PER_RECORD = 500
# The record key is the record type. Any other key marks a batch of RSSI frames.
_TYPE_KEYS = _CSI_KEY, _ERASURES_KEY, _APPEND_TIMES_KEY = b"csi", b"forget", b"times"


class _Erasures(BaseModel):
    """The (site, device) keys whose state is to be deleted."""

    format: Literal[1] = 1
    devices: list[tuple[str, str]]


class _AppendTimes(BaseModel):
    """The log append times of the forwarded frames of a recorded device, by frame id."""

    format: Literal[1] = 1
    times: dict[str, float]


def send_append_time(batch: Batch, topic: str, partition: int, frame_id: str, append_time: float) -> None:
    value = encode_msgpack(_AppendTimes(times={frame_id: append_time}).model_dump())
    batch.output.add_records(topic, partition, [(_APPEND_TIMES_KEY, value)])


def send_scans(
    batch: Batch, topic: str, scans: SignalBatch, partition_count: int, cache: FrameCache | None = None
) -> None:
    row_partitions = np.array(get_partitions(scans.device, partition_count))
    key = _CSI_KEY if isinstance(scans, CsiBatch) else None
    for partition in set(row_partitions.tolist()):
        rows = scans.select_rows(row_partitions == partition)
        values = list(rows.to_msgpack(_MAX_RECORD_BYTES))
        if cache is not None and isinstance(rows, FrameBatch) and len(values) == 1:
            cache.add_frames(values[0], rows)
        batch.output.add_records(topic, partition, [(key, value) for value in values])


def send_erasures(batch: Batch, topic: str, device_keys: Collection[DeviceKey], partition_count: int) -> None:
    for partition, keys in group_by_partition([key[1] for key in device_keys], device_keys, partition_count).items():
        chunks = batched(keys, _MAX_ERASURES_PER_RECORD, strict=False)
        batch.output.add_records(
            topic, partition, [(_ERASURES_KEY, encode_msgpack({"format": 1, "devices": chunk})) for chunk in chunks]
        )


def send_packets(batch: Batch, topic: str, partition: int, packets: CsiPackets) -> None:
    batch.output.add_records(topic, partition, [(_CSI_KEY, packets.to_msgpack())])


def receive_append_times(batch: Batch, topic: str) -> dict[str, float]:
    messages = _decode_records(
        batch, topic, _APPEND_TIMES_KEY, lambda value: _AppendTimes.model_validate(decode_record(value))
    )
    return {frame_id: time for message in messages for frame_id, time in message.times.items()}


def receive_frames(
    batch: Batch, topic: str, decode: Callable[[bytes | None], FrameBatch] = FrameBatch.from_msgpack
) -> FrameBatch:
    return FrameBatch.from_batches(list(_decode_records(batch, topic, None, decode)))


def receive_packets(batch: Batch, topic: str) -> list[CsiPackets]:
    return list(_decode_records(batch, topic, _CSI_KEY, CsiPackets.from_msgpack))


def receive_erasures(batch: Batch, topic: str) -> list[DeviceKey]:
    messages = _decode_records(
        batch, topic, _ERASURES_KEY, lambda value: _Erasures.model_validate(decode_record(value))
    )
    return [key for message in messages for key in message.devices]


def receive_filtered(batch: Batch, topic: str, cache: FrameCache) -> list[SignalBatch]:
    """Return one batch of RSSI frames, unless it is empty, and one batch of CSI samples per receiver and shape."""
    csi_groups: defaultdict[tuple, list[CsiBatch]] = defaultdict(list)
    for samples in _decode_records(batch, topic, _CSI_KEY, CsiBatch.from_msgpack):
        csi_groups[samples.receiver, samples.shape].append(samples)
    frames = receive_frames(batch, topic, cache.decode_frames)
    return list(filter(None, (frames, *map(CsiBatch.from_batches, csi_groups.values()))))


def _decode_records[Item](
    batch: Batch, topic: str, type_key: bytes | None, decode: Callable[[bytes | None], Item]
) -> Iterator[Item]:
    """Decode the records of `topic` that have `type_key`, and reject the malformed ones."""
    for record in batch.iter_records(topic):
        if (record.key if record.key in _TYPE_KEYS else None) == type_key:
            try:
                yield decode(record.value)
            except ValueError as error:
                batch.reject_record(record, error)
