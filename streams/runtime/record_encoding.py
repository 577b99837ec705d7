"""Compiled encoding of the records in a Kafka record batch (message format 2), a whole batch per call."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ...models.core.jit import njit_no_alloc

type Field = bytes | None

_MAX_OVERHEAD_BYTES = 24  # of a record: its length, attributes, timestamp delta, offset delta and field lengths


def encode_records(
    keys: Sequence[Field], values: Sequence[Field], encoded_headers: bytes, max_bytes: int
) -> Iterator[tuple[int, bytes]]:
    """Yield the record count and the encoded records of each batch, which has at most `max_bytes` or one record.

    All records have `encoded_headers`, and the timestamp of their batch.
    """
    lengths = np.array(
        [[-1 if field is None else len(field) for field in fields] for fields in (keys, values)], np.int64
    )
    max_ends = np.cumsum(lengths.sum(0) + len(encoded_headers) + _MAX_OVERHEAD_BYTES)
    start = start_bytes = 0
    while start < len(keys):
        stop = max(int(max_ends.searchsorted(start_bytes + max_bytes, "right")), start + 1)
        key_data, value_data = (b"".join(filter(None, fields[start:stop])) for fields in (keys, values))
        arrays = (np.frombuffer(data, np.uint8) for data in (key_data, value_data, encoded_headers))
        output = np.empty(max_ends[stop - 1] - start_bytes, np.uint8)
        byte_count = _write_records(lengths[0, start:stop], lengths[1, start:stop], *arrays, output)
        yield stop - start, output[:byte_count].tobytes()
        start, start_bytes = stop, max_ends[stop - 1]


def precompile_encoding_kernels() -> None:
    list(encode_records([b"key"], [b"value"], b"\0", 0))


@njit_no_alloc
def _write_records(
    key_lengths: NDArray, value_lengths: NDArray, keys: NDArray, values: NDArray, headers: NDArray, output: NDArray
) -> int:
    """Write the records whose concatenated `keys` and `values` have these lengths, -1 for null. Return the size."""
    position = key_start = value_start = 0
    for offset_delta in range(len(key_lengths)):
        key_length, value_length = key_lengths[offset_delta], value_lengths[offset_delta]
        key_end, value_end = key_start + max(key_length, 0), value_start + max(value_length, 0)
        varint_bytes = (
            _count_varint_bytes(offset_delta) + _count_varint_bytes(key_length) + _count_varint_bytes(value_length)
        )
        field_bytes = key_end - key_start + value_end - value_start + len(headers)
        position = _write_varint(output, position, 2 + varint_bytes + field_bytes)
        output[position], output[position + 1] = 0, 0  # attributes and timestamp delta
        position = _write_varint(output, position + 2, offset_delta)
        position = _write_bytes(output, _write_varint(output, position, key_length), keys[key_start:key_end])
        position = _write_bytes(output, _write_varint(output, position, value_length), values[value_start:value_end])
        position, key_start, value_start = _write_bytes(output, position, headers), key_end, value_end
    return position


@njit_no_alloc
def _count_varint_bytes(value: int) -> int:
    return 1 + (value >= 1 << 6) + (value >= 1 << 13) + (value >= 1 << 20) + (value >= 1 << 27)


@njit_no_alloc
def _write_varint(output: NDArray, position: int, value: int) -> int:
    zigzag = (value << 1) ^ (value >> 63)
    while zigzag >= 0x80:
        output[position] = zigzag & 0x7F | 0x80
        zigzag, position = zigzag >> 7, position + 1
    output[position] = zigzag
    return position + 1


@njit_no_alloc
def _write_bytes(output: NDArray, position: int, data: NDArray) -> int:
    target = output[position : position + len(data)]
    for index in range(len(data)):
        target[index] = data[index]
    return position + len(data)
