"""Lossless packing of readings for compression: anchor ids become small indices, and the bytes are transposed.

A byte plane has the same byte of every reading. The planes of exponents, indices and flags are nearly constant.
"""

import numpy as np
from numpy.typing import NDArray

from .jit import njit_no_alloc

_ID_BYTES = 8


def split_byte_planes(readings: NDArray[np.void]) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Return the distinct anchor ids, which are the first field of `readings`, and the planes [planes, readings]."""
    rows = readings.view(np.uint8).reshape(len(readings), readings.itemsize)
    anchor_ids, indices = np.empty(len(rows), np.int64), np.empty(len(rows), "<u4")
    hash_table = np.zeros(2 << len(rows).bit_length(), np.uint32)
    anchor_count = _encode_dictionary(readings["anchor"].copy(), hash_table, anchor_ids, indices)
    index_bytes = _count_index_bytes(anchor_count)
    planes = np.empty((index_bytes + readings.itemsize - _ID_BYTES, len(rows)), np.uint8)
    planes[:index_bytes] = indices.view(np.uint8).reshape(-1, 4)[:, :index_bytes].T
    planes[index_bytes:] = rows[:, _ID_BYTES:].T
    return anchor_ids[:anchor_count], planes


def join_byte_planes(anchor_ids: NDArray[np.int64], planes: NDArray[np.uint8], dtype: np.dtype) -> NDArray[np.void]:
    """The inverse of `split_byte_planes`, from flat `planes`. Raise ValueError or IndexError if they are malformed."""
    index_bytes = _count_index_bytes(len(anchor_ids))
    planes = planes.reshape(index_bytes + dtype.itemsize - _ID_BYTES, -1)
    rows, indices = np.empty((planes.shape[1], dtype.itemsize), np.uint8), np.zeros((planes.shape[1], 4), np.uint8)
    indices[:, :index_bytes], rows[:, _ID_BYTES:] = planes[:index_bytes].T, planes[index_bytes:].T
    readings = rows.ravel().view(dtype)
    readings["anchor"] = anchor_ids[indices.view("<u4").ravel()]
    return readings


def _count_index_bytes(anchor_count: int) -> int:
    return anchor_count.bit_length() // 8 + 1


@njit_no_alloc
def _encode_dictionary(ids: NDArray, hash_table: NDArray, distinct_ids: NDArray, indices: NDArray) -> int:
    """Fill `distinct_ids`, and `indices` with each id's index in it. Return the number of distinct ids.

    `hash_table` is zeroed, has a power-of-two size above that of `ids`, and gets index + 1. An id is its own hash.
    """
    distinct_count, mask = 0, len(hash_table) - 1
    for row, anchor_id in enumerate(ids):
        bucket = anchor_id & mask
        while hash_table[bucket] and distinct_ids[hash_table[bucket] - 1] != anchor_id:
            bucket = (bucket + 1) & mask
        if not hash_table[bucket]:
            distinct_ids[distinct_count] = anchor_id
            distinct_count += 1
            hash_table[bucket] = distinct_count
        indices[row] = hash_table[bucket] - 1
    return distinct_count
