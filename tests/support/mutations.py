"""Fuzzing mutations of valid input: of its bytes, a nested value, an archive member, or a tensor."""

import gzip
import json
import math
from contextlib import suppress
from io import BytesIO
from zipfile import ZipFile

import msgpack
import numpy as np
import safetensors.numpy

from fewfix.schemas.serialization.encoding import decode_record, detect_encoding

_TOKENS = [
    *(bytes([byte]) for byte in b"\0\xff\x80\n\r\t ,;\"'[]{}<>:-.09"),
    *b"nan inf -inf 1e999 -1e308 1e308 99999999999999999999 -50 null =1 \\u0000 \\ud800 \xef\xbb\xbf \xff\xfe".split(),
    *b"0001-01-01 9999-12-31T23:59:59-23:59 24:61 31/02/2026 +99:99 \xd9\xa3 \xc2\xb2 label x ts rssi file".split(),
]
_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 2**31, 2**63 - 1, -(2**63), 2**64 - 1),
    *(-0.0, 0.5, -50.5, 1e-320, 1e19, 1e39, 1e308, -1e308, math.inf, -math.inf, math.nan),
    *("", " ", "a", "\0", "a\nb", "厨" * 200, "x" * 201, "1e999", "0001-01-01T00:00+23:59", "9999-12-31T23:59-23:59"),
    *([], [[]], [1], [[[1]]], [None, "a"], {}, {"": {}}, {"a": -50}, json.loads("[" * 190 + "]" * 190)),
]
_MSGPACK_VALUES = [b"", b"\xff" * 8, msgpack.ExtType(5, b"a"), msgpack.Timestamp(2**40), {1: 2}]
_ARRAY_MUTATIONS = [
    lambda array: array[:-1],
    lambda array: array[:0],
    lambda array: array[::-1],
    lambda array: array[None],
    lambda array: array.ravel()[:1].reshape(()),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.full(array.shape, -1, np.int64),
    lambda array: np.zeros_like(array),
    lambda array: np.zeros(array.shape, bool),
    lambda array: np.concatenate([array, array]),
]


def mutate_input(data, random):
    """Return a mutation of `data` that usually leaves the container format valid."""
    if random.randrange(4):
        if data.startswith(b"PK"):
            return _mutate_archive(data, random)
        if data.startswith(b"\x1f\x8b"):
            return gzip.compress(_splice_bytes(gzip.decompress(data), random))
        if data[8:10] == b'{"':
            return _mutate_tensors(data, random)
        with suppress(ValueError):
            return _mutate_document(data, random)
    return _splice_bytes(data, random)


def _splice_bytes(data, random):
    for _ in range(random.randint(1, 4)):
        start = random.randint(0, len(data))
        end = start + random.choice([0, 1, 1, 2, 8, 40, len(data)])
        origin = random.randint(0, len(data))
        choices = b"", random.choice(_TOKENS), bytes([random.randrange(256)]), data[origin : origin + 20]
        data = data[:start] + random.choice([*choices, data[start:end] * 3]) + data[end:]
    return data


def _mutate_document(data, random):
    value = decode_record(data)
    if detect_encoding(data) == "msgpack":
        return msgpack.packb(_mutate_value(value, random, _VALUES + _MSGPACK_VALUES))
    return json.dumps(_mutate_value(value, random, _VALUES)).encode()


def _mutate_value(value, random, replacements):
    """Return `value` with one nested element replaced by one of `replacements`, or deleted."""
    if not (isinstance(value, dict | list) and value and random.randrange(8)):
        return random.choice(replacements)
    key, value = random.choice(list(value) if isinstance(value, dict) else range(len(value))), value.copy()
    if random.randrange(8):
        value[key] = _mutate_value(value[key], random, replacements)
    else:
        del value[key]
    return value


def _mutate_archive(data, random):
    with ZipFile(BytesIO(data)) as source, ZipFile(file := BytesIO(), "w") as archive:
        target_member = max(random.choices(source.infolist(), k=2), key=lambda member: "sheet" in member.filename)
        for member in source.infolist():
            archive.writestr(
                member.filename,
                _splice_bytes(source.read(member), random) if member is target_member else source.read(member),
            )
    return file.getvalue()


def _mutate_tensors(data, random):
    tensors = safetensors.numpy.load(data)
    if (name := random.choice([*sorted(tensors), "description"])) == "description":
        tensors[name] = np.frombuffer(mutate_input(tensors[name].tobytes(), random), np.uint8)
    else:
        tensors[name] = random.choice(_ARRAY_MUTATIONS)(tensors[name]).copy()
    return safetensors.numpy.save(tensors)
