"""Decoding of the scans topic. Each record takes the fastest of three decoders that accepts all of its items.

1. `decode_json_frames`, for JSON frames with only the basic fields.
2. `parse_fast_frames`, for the same frames in msgpack or with unusual numbers.
3. pydantic, for all other records. It also gives the error messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...models.core.frame_batch import FrameBatch
from ...models.core.json_frames import DecodedFrames, decode_json_frames
from ...schemas.frames import Forget, Frame, Heartbeat
from ...schemas.serialization.fast_frames import FastFrame, parse_fast_frames
from ..kafka.record import Record
from ..runtime.batch import Batch
from .common.record_validation import validate_items

type Message = Frame | Heartbeat | Forget


class DecodedScans(NamedTuple):
    frames: FrameBatch
    """The RSSI frames, in the order of their records."""
    records: list[Record]
    item_indices: list[int]
    """Row i of `frames` is item `item_indices[i]` of `records[i]`."""
    partitions: NDArray[np.int64]
    """[frames] of their records."""
    original_levels: NDArray[np.object_]
    dropped_reading_count: int
    other_messages: list[tuple[Message, Record, int]]
    """Each with its record, and its index in that record."""

    def list_anchor_names(self, rows: list[int]) -> set[str]:
        """Return the anchor names in `rows`, of which `frames` has only the ids."""
        levels = self.original_levels[rows]
        return {name for rssi in levels for name in (rssi if type(rssi) is dict else msgspec.json.decode(rssi))}


def format_frame_ids(id_prefix: str, records: Sequence[Record], item_indices: Sequence[int]) -> list[str]:
    """Return the id of the item at each of `item_indices` in the corresponding one of `records`."""
    prefixes = {partition: f"{id_prefix}-{partition}-" for partition in {record.partition for record in records}}
    return [
        f"{prefixes[record.partition]}{record.offset}-{index or '0'}"  # a string is formatted faster than a number
        for record, index in zip(records, item_indices, strict=True)
    ]


def decode_scans(batch: Batch, topic: str, id_prefix: str, validate_message: Callable[[Any], Message]) -> DecodedScans:
    """Decode the records of `topic`, and reject the invalid ones. A frame without `ts` gets its record's time."""
    records, other_messages = list(batch.iter_records(topic)), []
    decoded_frames, other_indices = decode_json_frames([record.value for record in records])
    general_frames: list[tuple[Frame | FastFrame, int, int]] = []
    for record_index in other_indices:
        fast_result = parse_fast_frames((record := records[record_index]).value)
        for index, message in (
            validate_items(batch, record, validate_message)
            if fast_result is None
            else enumerate(fast_result if isinstance(fast_result, list) else [fast_result])
        ):
            if isinstance(message, FastFrame) or (type(message) is Frame and message.csi is None):
                general_frames.append((message, record_index, index))
            else:
                other_messages.append((message, record, index))
    frames, record_indices, item_indices, reading_counts, original_levels = _merge_frames(
        decoded_frames, general_frames
    )
    records, item_indices = list(map(records.__getitem__, record_indices.tolist())), item_indices.tolist()
    frames = replace(
        frames,
        id=format_frame_ids(id_prefix, records, item_indices),
        ts=frames.ts if frames.ts.all() else np.where(frames.ts, frames.ts, [r.timestamp / 1000 for r in records]),
    )
    partitions = np.array([record.partition for record in records], np.int64)
    dropped_count = int(reading_counts.sum()) - len(frames.readings)
    return DecodedScans(frames, records, item_indices, partitions, original_levels, dropped_count, other_messages)


def _merge_frames(first: DecodedFrames, messages: list[tuple[Frame | FastFrame, int, int]]) -> DecodedFrames:
    """Add `messages`, each with its record index and item index, to `first` in the order of the records."""
    if not messages:
        return first
    frames, record_indices, item_indices = zip(*messages, strict=True)
    second = FrameBatch.from_messages(frames, [""] * len(frames), [0.0] * len(frames))
    levels = np.fromiter((frame.rssi for frame in frames), object, len(frames))
    second_columns = record_indices, item_indices, list(map(len, levels)), levels
    columns = [np.concatenate(pair) for pair in zip(first[1:], second_columns, strict=True)]
    order = columns[0].argsort(kind="stable")
    merged_frames = FrameBatch.from_batches([first.frames, second]).select_rows(order)
    return DecodedFrames(merged_frames, *(column[order] for column in columns))
