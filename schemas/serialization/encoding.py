"""JSON and msgpack encoding of record values."""

from collections.abc import Sequence
from typing import Any, Literal

import msgpack
import msgspec
from pydantic_core import from_json

from ..errors import InputError

Encoding = Literal["json", "msgpack"]

MAX_NESTING: dict[Encoding, int] = {"json": 200, "msgpack": 1024}
"""The nesting limits that the parsers impose."""

# The first byte of a msgpack map or array. None of them can start a JSON text.
_MSGPACK_FIRST_BYTES = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
_encode_json_lines = msgspec.json.Encoder().encode_lines


def encode_msgpack(value: Any) -> bytes:
    return msgpack.Packer().pack(value)


def encode_values(values: Sequence[Any], encoding: Encoding) -> list[bytes]:
    """Encode each of `values`. Splitting one buffer of JSON lines is faster than growing a buffer for each."""
    if encoding == "json":
        return _encode_json_lines(values).split(b"\n")[:-1]
    return list(map(msgspec.msgpack.encode, values))


def detect_encoding(value: bytes) -> Encoding:
    return "msgpack" if value[0] in _MSGPACK_FIRST_BYTES else "json"


def decode_record(value: bytes | None) -> Any:
    """Decode `value` as JSON or msgpack. Raise `InputError` if it is neither."""
    if not value:
        raise InputError("the record is empty", "undecodable")
    is_msgpack = (encoding := detect_encoding(value)) == "msgpack"
    try:
        return msgpack.unpackb(value, timestamp=1) if is_msgpack else from_json(value)
    except (ValueError, TypeError) as error:
        name = "msgpack" if is_msgpack else "JSON"
        # pydantic_core has no exception type for its nesting limit.
        if isinstance(error, msgpack.StackError) or str(error).startswith("recursion limit"):
            message = f"not valid {name}: nesting exceeds the limit of {MAX_NESTING[encoding]:,} levels"
            raise InputError(message, "too_large") from None
        raise InputError(t"not valid {name}: {error}", "undecodable") from None
