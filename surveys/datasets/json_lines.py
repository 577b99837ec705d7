"""Reads the values of JSON Lines, or of one JSON array, one at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from ..files.source_file import MAX_LINE_LENGTH, InvalidFileError, SourceFile, check_size, iterate_lines
from ..tables.row_chunk import RowItem

_OBJECT_START_PATTERN = re.compile(rb'(?:^|\r)[\xef\xbb\xbf\xfe\xff]*[ \t]*(\[\s*){0,2}\{\s*"', re.MULTILINE)
_COMMENT_PREFIXES = ("//", "```")
_LEADING_COMMENTS_PATTERN = re.compile(r"(?:\s|//[^\r\n]*|```[^\r\n]*)*+")
_MULTILINE_START_PATTERN = re.compile(r"\[|\{[ \t]*[\r\n]")
_BLOCK_LENGTH = 1 << 20


def is_json(data: bytes) -> bool:
    """Return whether a line in the first 1,000 bytes starts an object. Removing NUL bytes also covers UTF-16."""
    return bool(_OBJECT_START_PATTERN.search(data[:1000].replace(b"\0", b"")))


def read_json_values(source: SourceFile) -> Iterator[tuple[int, Any]]:
    """Yield each value with its row number: its line, or its 1-based position in an array or in indented JSON."""
    with source.open_text() as text_file:
        leading_text = _LEADING_COMMENTS_PATTERN.sub("", text_file.read(4096), count=1)
        text_file.seek(0)
        if not _MULTILINE_START_PATTERN.match(leading_text):
            yield from _parse_lines(source.path, text_file)
            return
        for row_number, value in enumerate(_ValueScanner(source.path, text_file).iterate_values(), 1):
            check_size(source.path, row_count=row_number, limit_factor=source.limit_factor)
            yield row_number, value


def require_objects(path: Path, values: Iterable[tuple[int, Any]]) -> Iterator[RowItem]:
    for row_number, value in values:
        if not isinstance(value, dict):
            raise InvalidFileError(path, "expected a JSON object", row_number)
        yield row_number, value


def _parse_lines(path: Path, text_file: IO[str]) -> Iterator[tuple[int, Any]]:
    for row_number, line in enumerate(iterate_lines(path, text_file), 1):
        if line.isspace() or line.startswith(_COMMENT_PREFIXES):
            continue
        try:
            value = from_json(line.rstrip("\r\n"))
        except ValueError as error:
            raise InvalidFileError(path, f"not valid JSON: {str(error).replace('line 1 ', '')}", row_number) from None
        yield row_number, value


class _ValueScanner:
    """Decodes values that span lines from a sliding buffer."""

    def __init__(self, path: Path, text_file: IO[str]) -> None:
        self._path, self._text_file, self._decode = path, text_file, json.JSONDecoder().raw_decode
        self._buffer, self._position, self._skipped_line_count = "", 0, 0

    def iterate_values(self) -> Iterator[Any]:
        """Yield the elements of the file if it is one array, and otherwise each of its values."""
        if self._peek_character() == "[" and not self._is_followed_by_array():
            yield from self._iterate_elements()
            if self._peek_character():
                raise self._create_error("trailing characters", self._position)
        while self._peek_character():
            yield self._decode_value()

    def _is_followed_by_array(self) -> bool:
        """Return whether the file is JSON Lines of arrays."""
        return bool(re.compile(r"[^\r\n]*\][ \t]*[\r\n]+\[").match(self._buffer, self._position))

    def _iterate_elements(self) -> Iterator[Any]:
        self._position += 1
        while self._peek_character() != "]":
            yield self._decode_value()
            if (separator := self._peek_character()) not in (",", "]"):
                raise self._create_error("expected `,` or `]`", self._position)
            self._position += separator == ","
        self._position += 1

    def _peek_character(self) -> str:
        """Skip whitespace and comments. Return the next character, or "" at the end of the file."""
        while True:
            skipped_text = _LEADING_COMMENTS_PATTERN.match(self._buffer, self._position)
            end = skipped_text.end() if skipped_text else self._position
            if end < len(self._buffer) - len("```") or not self._extend_buffer():
                self._position = end
                return self._buffer[self._position : self._position + 1]

    def _decode_value(self) -> Any:
        while True:
            try:
                value, self._position = self._decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if not (is_near_end and self._extend_buffer()):
                    raise self._create_error(error.msg.lower(), error.pos) from None
            except (RecursionError, ValueError) as error:
                raise self._create_error(str(error), self._position) from None
            else:
                return value

    def _extend_buffer(self) -> bool:
        if (pending_length := len(self._buffer) - self._position) > MAX_LINE_LENGTH:
            raise InvalidFileError(self._path, f"a JSON value exceeds the limit of {MAX_LINE_LENGTH:,} characters")
        if text := self._text_file.read(max(_BLOCK_LENGTH, pending_length)):
            self._skipped_line_count += self._buffer.count("\n", 0, self._position)
            self._buffer, self._position = self._buffer[self._position :] + text, 0
        return bool(text)

    def _create_error(self, cause: str, position: int) -> InvalidFileError:
        line_number = self._skipped_line_count + self._buffer.count("\n", 0, position) + 1
        return InvalidFileError(self._path, f"not valid JSON: {cause.removesuffix(' at')} at line {line_number}")
