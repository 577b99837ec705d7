"""Generators of malformed and oversized records."""

import json
from collections.abc import Callable
from random import Random
from typing import Any

import msgpack

RecordGenerator = Callable[[Random], bytes | None]

_VALID_MESSAGE = {"device": "cart", "label": "hall", "rssi": {"a": -50}}  # valid as a frame and as a shot
_INVALID_VALUES: dict[str, list[Any]] = {
    "rssi": [7, "loud", [], [-50], {"a": "loud"}, {"a": [-50]}, {"": -50}],
    "site": ["", "s" * 201, None, [], {}],
    "ts": ["yesterday", -1, 1e300, [], {}],
    "csi": [1, {"amplitude": [[[1], [1, 2]]]}, {"amplitude": "none"}, {"shape": [2**31] * 3}],
}
_LENGTH_PREFIXES = (b"\xdd", b"\xdf", b"\x91\xdb", b"\x91\xc6", b"\x91\xc9")  # array, map, str, bin and ext


def _encode_randomly(random: Random, content: Any) -> bytes:
    return msgpack.Packer().pack(content) if random.random() < 0.5 else json.dumps(content).encode()


def _generate_invalid_field(random: Random) -> bytes:
    field = random.choice(list(_INVALID_VALUES))
    return _encode_randomly(random, _VALID_MESSAGE | {field: random.choice(_INVALID_VALUES[field])})


def _generate_truncated_record(random: Random) -> bytes:
    record = _encode_randomly(random, _VALID_MESSAGE)
    return record[: random.randrange(len(record))]


SMALL_GENERATORS: dict[str, RecordGenerator] = {
    "noise": lambda random: random.choice([b"{{", b"\x81\xc1", b"\xff"]) + random.randbytes(random.randrange(200)),
    "truncated": _generate_truncated_record,
    "wrong type": _generate_invalid_field,
    "no object": lambda random: _encode_randomly(random, random.choice([7, "text", None, True, [None], [[]], {}])),
    "unknown op": lambda random: _encode_randomly(random, {"op": random.choice(["", "encoder", "plan", 7, [], {}])}),
    "null": lambda _: None,
    "not UTF-8": lambda random: random.choice(
        [b'{"device": "\xff\xfe"}', b"\x81\xa2\xff\xfe\x01", b'{"site": "\\ud800"}']
    ),
    "deep": lambda random: random.choice([b"[", b'{"a":', b"\x91", b"\x81\xa1a"]) * random.randint(100, 1500),
    "huge declared length": lambda random: random.choice(_LENGTH_PREFIXES) + b"\xff\xff\xff\xff" + random.randbytes(8),
    "huge number": lambda random: b'{"ts": ' + b"9" * random.randint(400, 5000) + b"}",
}

LARGE_GENERATORS: dict[str, RecordGenerator] = {
    "too many anchors": lambda random: _encode_randomly(
        random, _VALID_MESSAGE | {"rssi": {f"ap-{n}": -50 for n in range(20_000)}}
    ),
    "too many items": lambda random: _encode_randomly(random, [_VALID_MESSAGE] * 10_001),
    "many bad items": lambda random: _encode_randomly(random, [0] * 1000),
    "many empty lists": lambda _: b"\xdd" + (990_000).to_bytes(4) + b"\x90" * 990_000,
    "nested declared lengths": lambda _: (b"\xdd" + (900_000).to_bytes(4)) * 190_000,
    "a megabyte deep": lambda random: random.choice([b"[", b"\x91"]) * 990_000,
    "a megabyte of name": lambda random: _encode_randomly(random, _VALID_MESSAGE | {"site": "s" * 990_000}),
    "a megabyte of noise": lambda random: b"{{" + random.randbytes(990_000),
}


def create_compression_bomb(megabytes: int) -> bytes:
    """Return an unterminated, highly compressible JSON list of `megabytes` MB."""
    return b"[" + b"0," * (megabytes * 500_000)
