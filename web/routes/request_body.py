"""Reading a request body with a timeout, a size limit and decompression according to its `Content-Encoding`."""

import asyncio
import zlib
from codecs import BOM_UTF8
from compression import zstd

from fastapi import Request
from starlette.requests import ClientDisconnect

from ..responses import ApiError

_BODY_TIMEOUT_SECONDS = 60
_MAX_MEMBER_COUNT = 128  # concatenated gzip members or zstd frames; each one copies the remaining input


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the decompressed body without a BOM. `max_bytes` applies both before and after decompression."""
    body, encoding = bytearray(), request.headers.get("content-encoding", "").lower()
    try:
        _check_size(int(request.headers.get("content-length", 0)), max_bytes)
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body), max_bytes)
        if body and encoding in ("gzip", "deflate", "zstd"):
            body = _decompress_body(bytes(body), encoding, max_bytes)
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {_BODY_TIMEOUT_SECONDS} s") from None
    except ClientDisconnect, EOFError, zlib.error, zstd.ZstdError:
        raise ApiError(400, "the body is truncated, or does not match its Content-Encoding") from None
    return bytes(body).removeprefix(BOM_UTF8)


def _decompress_body(data: bytes, encoding: str, max_bytes: int) -> bytearray:
    # Some clients omit the zlib header from `deflate`; the low nibble of that header is 8.
    window_bits, body = 31 if encoding == "gzip" else 15 if data[0] & 0xF == 8 else -15, bytearray()
    for _ in range(_MAX_MEMBER_COUNT):
        decompressor = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(window_bits)
        body += decompressor.decompress(data, max_bytes + 1 - len(body))
        _check_size(len(body), max_bytes)
        if not decompressor.eof:
            raise EOFError
        if not (data := decompressor.unused_data):
            return body
    raise ApiError(400, f"a compressed body may consist of at most {_MAX_MEMBER_COUNT} concatenated streams")


def _check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise ApiError(413, f"the body exceeds the limit of {max_bytes:,} bytes")
