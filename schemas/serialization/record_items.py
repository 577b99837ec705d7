"""Decoding of records that contain one item or a list of items."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from ..errors import InputError
from ..frames import MAX_ITEMS
from .encoding import decode_record, detect_encoding, encode_msgpack

MAX_INPUT_BYTES = 1 << 20
"""Limit on a decompressed record. The broker's limit applies to the compressed size."""


def decode_items(value: bytes | None) -> Iterable[tuple[int | None, Any]]:
    """Decode `value` into (index, item) pairs. Raise `InputError` if it is undecodable or too large."""
    if value and len(value) > MAX_INPUT_BYTES:
        raise InputError(t"record of {len(value):,} bytes exceeds the limit of {MAX_INPUT_BYTES:,} bytes", "too_large")
    return enumerate_items(decode_record(value))


def enumerate_items(content: Any) -> Iterable[tuple[int | None, Any]]:
    """Return the (index, item) pairs of decoded `content`. The index is None if `content` is not a list."""
    if not isinstance(content, list):
        return ((None, content),)
    if len(content) > MAX_ITEMS:
        raise InputError(t"list of {len(content):,} items exceeds the limit of {MAX_ITEMS:,} items", "too_large")
    return enumerate(content)


def reencode_item(item: Any, record: bytes) -> bytes:
    """Return `item` in the encoding of `record`, or empty bytes if it is nested too deeply to encode."""
    try:
        return (to_json if detect_encoding(record) == "json" else encode_msgpack)(item)
    except ValueError:
        return b""
