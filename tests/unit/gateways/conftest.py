import socket

import pytest


@pytest.fixture
def closed_address():
    """A loopback `HOST:PORT` that refuses connections: it is bound, but not listening."""
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed_socket.getsockname()[1]}"
