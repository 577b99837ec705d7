"""Decoding of a batch of JSON records into a `FrameBatch`: the fastest path, for frames with only the basic fields."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import MAX_FRAME_SECONDS, MAX_ITEMS, parse_frame_seconds
from ...schemas.identifiers import normalize_device_names, pack_anchor_ids
from ...schemas.serialization.fast_frames import FrameEnvelope
from ...schemas.serialization.record_items import MAX_INPUT_BYTES
from .byte_planes import split_byte_planes
from .frame_batch import FrameBatch
from .json_levels import parse_json_levels

type _Content = FrameEnvelope | list[FrameEnvelope] | None

_decode_content = msgspec.json.Decoder(
    FrameEnvelope | Annotated[list[FrameEnvelope], msgspec.Meta(max_length=MAX_ITEMS)]
).decode


class DecodedFrames(NamedTuple):
    """Frame i is item `item_indices[i]` of record `record_indices[i]`. It has no id, and `ts` 0 if it had none."""

    frames: FrameBatch
    record_indices: NDArray[np.int64]
    item_indices: NDArray[np.int64]
    reading_counts: NDArray[np.int64]
    """[frames] including the readings that were dropped."""
    original_levels: NDArray[np.object_]
    """[frames] each `rssi` as JSON or as a dictionary, for the anchor names."""


def decode_json_frames(values: Sequence[bytes | None]) -> tuple[DecodedFrames, list[int]]:
    """Return the frames of the record `values`, and the indices of the records that need another decoder."""
    contents = _decode_contents(values)
    if set(map(type, contents)) <= {FrameEnvelope}:
        envelopes: list = contents
        record_indices, item_indices = np.arange(len(values)), np.zeros(len(values), np.int64)
        is_decoded = np.ones(len(values), np.bool_)
    else:
        item_lists = [[content] if isinstance(content, FrameEnvelope) else content or [] for content in contents]
        envelopes = [envelope for items in item_lists for envelope in items]
        record_indices = np.repeat(np.arange(len(values)), list(map(len, item_lists)))
        item_indices = np.arange(len(envelopes)) - record_indices.searchsorted(record_indices)
        is_decoded = np.array([content is not None for content in contents])
    levels = parse_json_levels(level_objects := [envelope.rssi for envelope in envelopes])
    anchor_ids = np.frombuffer(pack_anchor_ids(levels.anchor_names), "<i8").take(levels.name_indices)
    frames = replace(
        FrameBatch.from_readings(levels.start, anchor_ids, levels.levels),
        site=[envelope.site for envelope in envelopes],
        device=normalize_device_names([envelope.device for envelope in envelopes]),
        ts=_convert_timestamps(np.array([envelope.ts or 0.0 for envelope in envelopes], float)),
        partial=np.array([envelope.partial for envelope in envelopes], np.bool_),
    )
    is_decoded[record_indices[~levels.is_regular]] = False
    rows = np.flatnonzero(is_decoded[record_indices])
    columns = (
        record_indices,
        item_indices,
        np.diff(levels.start),
        np.fromiter(level_objects, object, len(envelopes)),
    )
    return DecodedFrames(
        frames.select_rows(rows), *cast(list[NDArray], [column[rows] for column in columns])
    ), np.flatnonzero(~is_decoded).tolist()


def precompile_decoding_kernels() -> None:
    decoded_frames, _ = decode_json_frames([b'{"device": "d", "rssi": {"a": -50}}'])
    split_byte_planes(decoded_frames.frames.readings)


def _decode_contents(values: Sequence[bytes | None]) -> list[_Content]:
    with suppress(msgspec.DecodeError, ValueError, RecursionError, TypeError):  # in a typical batch, none is raised
        if max(map(len, cast(Sequence[bytes], values))) <= MAX_INPUT_BYTES:
            return list(map(_decode_content, cast(Sequence[bytes], values)))
    contents: list[_Content] = []
    for value in values:
        try:
            # A msgpack record starts with a byte above ASCII, and raising an error for each would be slow.
            is_candidate = value and value[0] < 0x80 and len(value) <= MAX_INPUT_BYTES
            contents.append(_decode_content(value) if value and is_candidate else None)
        except msgspec.DecodeError, ValueError, RecursionError:
            contents.append(None)
    return contents


def _convert_timestamps(timestamps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert those of `timestamps` that count fractions of a second to seconds, in place."""
    if (is_fractional := timestamps >= MAX_FRAME_SECONDS).any():
        timestamps[is_fractional] = [parse_frame_seconds(ts) or 0.0 for ts in timestamps[is_fractional].tolist()]
    return timestamps
