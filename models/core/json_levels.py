"""Compiled parsing of the `rssi` objects of many JSON frames into arrays, without a Python object per reading.

A dictionary of strings and floats for each frame costs more than filtering and locating it. msgspec has checked the
syntax of the objects, and it also decodes each distinct anchor name, so this parser only finds names and reads numbers.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import MAX_ANCHORS
from ...schemas.serialization.fast_frames import FastName
from .jit import Records, njit_cached, njit_no_alloc

_QUOTE, _BACKSLASH, _COMMA, _MINUS, _POINT, _ZERO, _NULL, _OPENING_BRACE, _CLOSING_BRACE, _SPACE = b'"\\,-.0n{} '
_WORD_BYTES = 8
_ONES = np.uint64(0x0101010101010101)
_MIN_READING_BYTES = len('"":0,')
_MAX_DIGITS = 18  # they fit an int64
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_DIGITS + 1)
_HASH_MULTIPLIER = np.uint64(secrets.randbits(64) | 1)  # secret, so that no input can be made to collide
_NAME = np.dtype([("start", "i4"), ("end", "i4"), ("last_reading", "i4")])
_decode_names = msgspec.json.Decoder(list[FastName]).decode


class ParsedLevels(NamedTuple):
    """The readings of n objects. Object i has those from `start[i]` to `start[i + 1]`."""

    anchor_names: list[str]
    start: NDArray[np.int64]
    name_indices: NDArray[np.int32]
    levels: NDArray[np.float64]
    """NaN for null."""
    is_regular: NDArray[np.bool_]
    """[n] False for an object that has no readings here, because it needs the general decoder."""


class _Text(NamedTuple):
    characters: NDArray[np.uint8]
    words: NDArray[np.uint64]
    """The 8 characters from each position on."""
    hash_multiplier: np.uint64


class _NameTable(NamedTuple):
    buckets: NDArray[np.int32]
    """Open addressing with linear probing. 0 if empty, else 1 + the index into `names`."""
    names: Records
    json_list: NDArray[np.uint8]
    """Each distinct name, with its quotes and a comma."""
    counts: NDArray[np.int64]
    """The used entries of `names` and of `json_list`."""


def parse_json_levels(objects: Sequence[msgspec.Raw]) -> ParsedLevels:
    """Parse `objects`, which are valid JSON. A regular one has valid names, and numbers without exponent or null."""
    data = b"".join([*objects, bytes(2 * _WORD_BYTES)])
    words = np.ndarray(len(data) - _WORD_BYTES, np.uint64, data, strides=(1,))
    lengths = np.fromiter(map(len, objects), np.int64, len(objects))
    start, name_indices, levels, is_regular, name_list = _parse_text(data, words, lengths, _HASH_MULTIPLIER)
    try:
        anchor_names = _decode_names(b"[%b]" % name_list.tobytes())
    except msgspec.DecodeError, ValueError:
        anchor_names, start[:], is_regular[:] = [], 0, False
    return ParsedLevels(anchor_names, start, name_indices[: start[-1]], levels[: start[-1]], is_regular)


@njit_cached()
def _parse_text(data: bytes, words: NDArray, lengths: NDArray, hash_multiplier: np.uint64) -> tuple[NDArray, ...]:
    """Allocate the buffers for `_parse_objects`. For a small request, doing so in Python takes longer than parsing."""
    capacity, bucket_count = len(data) // _MIN_READING_BYTES, 1
    while bucket_count < 2 * capacity:
        bucket_count *= 2
    start, is_regular = np.zeros(len(lengths) + 1, np.int64), np.empty(len(lengths), np.bool_)
    name_indices, levels, json_list = np.empty(capacity, np.int32), np.empty(capacity), np.empty(len(data), np.uint8)
    table = _NameTable(np.zeros(bucket_count, np.int32), np.empty(capacity, _NAME), json_list, np.zeros(2, np.int64))
    text = _Text(np.frombuffer(data, np.uint8), words, hash_multiplier)
    _parse_objects(text, lengths.cumsum(), table, start, name_indices, levels, is_regular)
    return start, name_indices, levels, is_regular, json_list[: max(table.counts[1] - 1, 0)]


@njit_no_alloc
def _parse_objects(
    text: _Text,
    ends: NDArray,
    table: _NameTable,
    start: NDArray,
    name_indices: NDArray,
    levels: NDArray,
    is_regular: NDArray,
) -> None:
    characters, position = text.characters, 0
    for row, end in enumerate(ends):
        first_reading = next_reading = start[row]
        is_object, position = characters[position] == _OPENING_BRACE, _skip_whitespace(characters, position + 1)
        while is_object and characters[position] == _QUOTE:
            name_end, name_hash = _scan_name(text, position + 1)
            name_index = _intern_name(text, table, position + 1, name_end, name_hash)
            colon_position = _skip_whitespace(characters, name_end + 1)
            level, position = _parse_number(characters, _skip_whitespace(characters, colon_position + 1))
            name = table.names[name_index]
            reading = name.last_reading
            if not (first_reading <= reading < next_reading and name_indices[reading] == name_index):
                reading, next_reading = (
                    next_reading,
                    next_reading + 1,
                )  # else the name repeats, and the last value counts
            name.last_reading, name_indices[reading], levels[reading] = reading, name_index, level
            position = _skip_whitespace(characters, position)
            if characters[position] != _COMMA:
                break
            position = _skip_whitespace(characters, position + 1)
        is_regular[row] = (
            position == end - 1
            and characters[position] == _CLOSING_BRACE
            and next_reading - first_reading <= MAX_ANCHORS
        )
        start[row + 1], position = next_reading if is_regular[row] else first_reading, end


@njit_no_alloc
def _skip_whitespace(characters: NDArray, position: int) -> int:
    while 0 < characters[np.uint64(position)] <= _SPACE:
        position += 1
    return position


@njit_no_alloc
def _has_character(word: np.uint64, character: int) -> bool:
    difference = word ^ (_ONES * np.uint64(character))
    return bool((difference - _ONES) & ~difference & (_ONES << np.uint64(7)))


@njit_no_alloc
def _scan_name(text: _Text, position: int) -> tuple[int, np.uint64]:
    """Return the position of the quote that ends the string at `position`, and a hash of the string."""
    name_hash, word = np.uint64(0), text.words[np.uint64(position)]
    while not (_has_character(word, _QUOTE) | _has_character(word, _BACKSLASH)):
        name_hash = (name_hash ^ word) * text.hash_multiplier
        name_hash, position = name_hash ^ (name_hash >> np.uint64(32)), position + _WORD_BYTES
        word = text.words[np.uint64(position)]
    while text.characters[np.uint64(position)] != _QUOTE:
        character = text.characters[np.uint64(position)]
        name_hash = (name_hash ^ np.uint64(character)) * text.hash_multiplier
        position += 2 if character == _BACKSLASH else 1
    return position, name_hash * text.hash_multiplier


@njit_no_alloc
def _intern_name(text: _Text, table: _NameTable, start: int, end: int, name_hash: np.uint64) -> int:
    """Return the index in `table.names` of the name from `start` to `end`, which is added if it is new."""
    mask = len(table.buckets) - 1
    bucket = np.int64(name_hash >> np.uint64(32)) & mask
    while table.buckets[np.uint64(bucket)]:
        index = table.buckets[np.uint64(bucket)] - 1
        name = table.names[np.uint64(index)]
        if name.end - name.start == end - start and _is_equal_text(text, name.start, start, end - start):
            return index
        bucket = (bucket + 1) & mask
    index, list_position = table.counts[0], table.counts[1]
    table.buckets[bucket], name = index + 1, table.names[index]
    name.start, name.end, name.last_reading = start, end, -1
    for offset in range(end - start + 2):
        table.json_list[list_position + offset] = text.characters[start - 1 + offset]
    table.json_list[list_position + end - start + 2] = _COMMA
    table.counts[0], table.counts[1] = index + 1, list_position + end - start + 3
    return index


@njit_no_alloc
def _is_equal_text(text: _Text, first: int, second: int, length: int) -> bool:
    while length >= _WORD_BYTES:
        if text.words[np.uint64(first)] != text.words[np.uint64(second)]:
            return False
        first, second, length = first + _WORD_BYTES, second + _WORD_BYTES, length - _WORD_BYTES
    difference = text.words[np.uint64(first)] ^ text.words[np.uint64(second)]
    return not difference & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1))  # little-endian


@njit_no_alloc
def _parse_number(characters: NDArray, position: int) -> tuple[float, int]:
    """Return the decimal number or null at `position`, and the position after it. Stop early at any other value."""
    if characters[np.uint64(position)] == _NULL:
        return np.nan, position + len("null")
    is_negative = characters[np.uint64(position)] == _MINUS
    position, mantissa, digit_count, integer_digit_count = position + is_negative, 0, 0, -1
    while digit_count < _MAX_DIGITS:
        character = np.int64(characters[np.uint64(position)])
        if _ZERO <= character <= _ZERO + 9:
            mantissa, digit_count = 10 * mantissa + character - _ZERO, digit_count + 1
        elif character == _POINT:
            integer_digit_count = digit_count
        else:
            break
        position += 1
    value = mantissa / _POWERS_OF_TEN[digit_count - integer_digit_count] if integer_digit_count >= 0 else 1.0 * mantissa
    return -value if is_negative else value, position
