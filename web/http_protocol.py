"""uvicorn's HTTP/1.1 protocol, extended by header size limits and support for requests that offer an h2c upgrade."""

import asyncio
import socket
from itertools import chain
from typing import override

from httptools import HttpParserError, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_COUNT = 128
_MAX_FIELD_BYTES = 8190  # of the request target, a header name or a header value
_MAX_INCOMPLETE_HEAD_BYTES = 1 << 20


class HttpProtocol(HttpToolsProtocol):
    """Also exposes the transport as `request.state.transport`, because ASGI has no message that aborts a connection."""

    _bytes_since_progress = 0

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self.app_state = self.app_state | {"transport": transport}
        # uvicorn writes the head and the body separately, and Nagle's algorithm would delay the body.
        for level, option in ((socket.IPPROTO_TCP, socket.TCP_NODELAY), (socket.SOL_SOCKET, socket.SO_KEEPALIVE)):
            transport.get_extra_info("socket").setsockopt(level, option, 1)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        """Bound the memory of an incomplete head or trailer, which httptools buffers without a limit."""
        self._bytes_since_progress += len(data)
        super().data_received(data)
        if self._bytes_since_progress > _MAX_INCOMPLETE_HEAD_BYTES:
            self.send_400_response("Request headers too large.")

    @override
    def on_headers_complete(self) -> None:
        self._bytes_since_progress = 0
        if len(self.headers) > _MAX_HEADER_COUNT or max(map(len, chain([self.url], *self.headers))) > _MAX_FIELD_BYTES:
            raise HttpParserError  # uvicorn responds with 400.
        if not self._is_unsupported_upgrade():
            super().on_headers_complete()

    @override
    def on_body(self, body: bytes) -> None:
        self._bytes_since_progress = 0
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        """Parse an unsupported upgrade request again without its `Upgrade` header, or httptools would skip its body.

        Java's `HttpClient` and `curl --http2` send `Upgrade: h2c` with ordinary posts.
        """
        if not self._is_unsupported_upgrade():
            return super().on_message_complete()
        header_lines = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (self.parser.get_method(), self.url, header_lines)
        self.parser = HttpRequestParser(self)
        return self.parser.feed_data(head)

    def _is_unsupported_upgrade(self) -> bool:
        return self.parser.should_upgrade() and dict(self.headers).get(b"upgrade", b"websocket").lower() != b"websocket"
