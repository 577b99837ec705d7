"""Opens an input file as bytes or text within size limits, with errors that name the path and the row."""

import gzip
import io
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

lazy from charset_normalizer import from_bytes

from ...schemas.errors import FewfixError

MAX_FILE_BYTES = 1 << 30
"""After decompression."""
MAX_ROWS = 5_000_000
"""Also limits the lines of a text file and the samples of an archive."""
STREAMED_LIMIT_FACTOR = 32
"""Multiplies both limits for a file whose rows are never all in memory."""
MAX_LINE_LENGTH = 1 << 26

_BLOCK_BYTES = 1 << 20
_CAUSE_EDGE_LENGTH = 300  # characters kept at each end of a long cause
_DIGEST_LENGTH = 16
# In order of precedence, because the statistical ranking takes short UTF-8 files for Windows-1252.
_ENCODINGS = ["ascii", "utf_8", "utf_32", "utf_16", "cp1252"]
_BINARY_FILE_CAUSE = "the file is neither text nor a supported CSI capture: save it as CSV, xlsx, Parquet or JSON Lines"

type NoticeHandler = Callable[[str], None]
"""Receives a notice about data that a reader has inferred or skipped."""


class InvalidFileError(FewfixError):
    def __init__(self, path: Path, cause: str, row_number: int | None = None) -> None:
        cause = " ".join(cause.splitlines())  # it may quote the file
        if len(cause) > 2 * _CAUSE_EDGE_LENGTH:
            cause = f"{cause[:_CAUSE_EDGE_LENGTH]} … {cause[-_CAUSE_EDGE_LENGTH:]}"
        super().__init__(f"{path}, row {row_number}: {cause}" if row_number else f"{path}: {cause}")
        self.cause = cause


class SourceFile:
    """The decompressed content of `path`, which can be read repeatedly, one read at a time."""

    def __init__(self, path: Path, file: IO[bytes], limit_factor: int = 1) -> None:
        self.path, self.limit_factor, self._file = path, limit_factor, file
        self.leading_bytes = self.rewind_file().read(16384)

    def rewind_file(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file

    def read_bytes(self) -> bytes:
        check_size(self.path, byte_count=self._file.seek(0, io.SEEK_END))
        return self.rewind_file().read()

    def compute_digest(self, salt: bytes) -> str:
        digest, file = sha256(), self.rewind_file()
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
        digest.update(salt)
        return digest.hexdigest()[:_DIGEST_LENGTH]

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Yield the content as text with untranslated line ends. Raise `InvalidFileError` if it is not text."""
        encoding = self._select_encoding()
        text_file = io.TextIOWrapper(self.rewind_file(), encoding, newline="")
        try:
            carriage_return_count = line_feed_count = 0
            while text := text_file.read(_BLOCK_BYTES):
                if "\0" in text:
                    raise InvalidFileError(self.path, _BINARY_FILE_CAUSE)
                carriage_return_count += text.count("\r")
                line_feed_count += text.count("\n")
                row_count = max(carriage_return_count, line_feed_count)
                check_size(self.path, row_count=row_count, limit_factor=self.limit_factor)
            text_file.seek(0)
            yield text_file
        except UnicodeError:
            raise InvalidFileError(self.path, f"the file is only in part {encoding} text: save it as UTF-8") from None
        finally:
            if not text_file.closed:
                text_file.detach()

    def _select_encoding(self) -> str:
        """Return the encoding of the first block that is not ASCII."""
        file = self.rewind_file()
        while (block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)).isascii():
            if not block:
                return "utf_8"
        block += file.read(-len(block) % 4 if b"\0" in block else 0)  # completes a line end of UTF-16 or UTF-32
        matches = from_bytes(block, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
        encodings = [encoding for match in matches for encoding in match.could_be_from_charset]
        if not encodings:
            cause = _BINARY_FILE_CAUSE if b"\0" in block else "the file's encoding is not supported: save it as UTF-8"
            raise InvalidFileError(self.path, cause)
        return min(encodings, key=_ENCODINGS.index).replace("utf_8", "utf_8_sig")


@contextmanager
def open_source_file(path: Path, is_streamed: bool = False) -> Iterator[SourceFile]:
    """Open `path`. The content of a gzip file or a pipe is copied to a temporary file."""
    limit_factor, is_compressed = STREAMED_LIMIT_FACTOR if is_streamed else 1, path.suffix.lower() == ".gz"
    with ExitStack() as stack:
        try:
            file: Any = stack.enter_context((gzip.open if is_compressed else open)(path, "rb"))
            if is_compressed or not path.is_file():
                stream, file = file, stack.enter_context(TemporaryFile())
                while block := stream.read(_BLOCK_BYTES):
                    check_size(path, byte_count=file.tell() + len(block), limit_factor=limit_factor)
                    file.write(block)
            check_size(path, byte_count=file.seek(0, io.SEEK_END), limit_factor=limit_factor)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidFileError(path, (getattr(error, "strerror", None) or str(error)).lower()) from None
        yield SourceFile(path, file, limit_factor)


def read_bytes(path: Path) -> bytes:
    with open_source_file(path) as source:
        return source.read_bytes()


def iterate_lines(path: Path, text_file: IO[str]) -> Iterator[str]:
    while line := text_file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InvalidFileError(path, f"a line exceeds the limit of {MAX_LINE_LENGTH:,} characters")
        yield line


def check_size(path: Path, *, byte_count: int = 0, row_count: int = 0, limit_factor: int = 1) -> None:
    if byte_count > (max_bytes := MAX_FILE_BYTES * limit_factor):
        raise InvalidFileError(path, f"the file has more than {max_bytes >> 30} GiB: split it")
    if row_count > (max_rows := MAX_ROWS * limit_factor):
        raise InvalidFileError(path, f"the file has more than {max_rows:,} rows: split it")


def compute_digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:_DIGEST_LENGTH]


def decode_text(path: Path, data: bytes) -> str:
    with SourceFile(path, io.BytesIO(data)).open_text() as text_file:
        return text_file.read()
