"""The listening socket of the HTTP API. An address other than loopback requires a token."""

import os
import socket
from ipaddress import ip_address

from ..schemas.errors import FewfixError
from .settings import WebSettings

LISTEN_BACKLOG = 1024


def create_listener(web_settings: WebSettings) -> socket.socket:
    host, port = web_settings.http_host, web_settings.http_port
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 sorts first.
    except OSError, ValueError:
        raise FewfixError(f"cannot listen on {host!r}: set --host to an address of this machine") from None
    if not (web_settings.has_token or ip_address(address[0]).is_loopback):
        raise FewfixError(f"{host} is not a loopback address, so it needs a token: set FEWFIX_TOKEN")
    try:
        return socket.create_server(address, family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise FewfixError(f"cannot use port {port} on {host} ({cause}): choose another with --port or --host") from None


def format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
