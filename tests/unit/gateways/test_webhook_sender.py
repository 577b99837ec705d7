"""`WebhookSender`, against a receiver on loopback."""

import hashlib
import hmac
import json
import logging
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Event, Thread
from unittest.mock import Mock

import pytest
from structlog.testing import capture_logs

from fewfix.gateways.bridge.webhooks import WebhookSender
from fewfix.gateways.settings import GatewaySettings

SECRET = "open sesame"


class WebhookHandler(BaseHTTPRequestHandler):
    """Records each POST, and responds with the server's `status`. With None, it echoes the request line."""

    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        is_signed = self.headers["X-Fewfix-Signature"] == hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
        self.server.posts.append((status if is_signed else "invalid signature", json.loads(body)))
        if status is None:
            self.wfile.write(self.raw_requestline + b"\r\n")
        else:
            self.send_status(status)

    def do_GET(self):
        self.send_status(200)

    def send_status(self, status):
        self.send_response(status)
        self.send_header("Location", "/log-in")
        self.send_header("Content-Length", "1000000")  # the body is never sent, so reading it would fail
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.status, server.posts = 204, []
        server.url = f"http://127.0.0.1:{server.server_port}/private-path"
        server.environment = {"FEWFIX_WEBHOOK_URL": server.url, "FEWFIX_WEBHOOK_SECRET": SECRET}
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class StopAfterWaits(Event):
    """A stop event that records each backoff delay without sleeping, and is set by the `wait_count`-th."""

    def __init__(self, wait_count):
        super().__init__()
        self.wait_count, self.delays = wait_count, []

    def wait(self, timeout=None):
        self.delays.append(timeout)
        if len(self.delays) == self.wait_count:
            self.set()
        return self.is_set()


def send_batch(url, stop_event):
    """Return the result of sending one batch, and the messages of the problems that were reported."""
    problem_reporter = Mock()
    sender = WebhookSender(GatewaySettings(webhook_url=url, webhook_secret=SECRET), stop_event, problem_reporter)
    is_delivered = sender.send_events("zones", [{"id": "1"}])
    return is_delivered, [call.args[1] for call in problem_reporter.set_problem.call_args_list]


def test_signed_batch_is_delivered_without_reading_the_response_body(receiver):
    receiver.status = 200
    assert send_batch(receiver.url, StopAfterWaits(1)) == (True, [])
    assert receiver.posts == [(200, {"topic": "zones", "events": [{"id": "1"}]})]


def test_backoff_doubles_up_to_60_seconds_and_ends_at_the_stop_event(receiver):
    receiver.status, stop_event = 500, StopAfterWaits(9)
    assert send_batch(receiver.url, stop_event)[0] is False
    assert stop_event.delays == [0.5, 1, 2, 4, 8, 16, 32, 60, 60]
    assert len(receiver.posts) == 9


@pytest.mark.parametrize(("status", "cause"), [(302, "status 302"), (404, "status 404"), (None, "RemoteProtocolError")])
def test_failure_is_reported_without_the_url_path(receiver, caplog, status, cause):
    receiver.status = status
    with caplog.at_level(logging.DEBUG), capture_logs() as log_entries:
        is_delivered, [problem] = send_batch(receiver.url, StopAfterWaits(1))
    assert not is_delivered
    assert problem.endswith(cause)
    assert "private-path" not in f"{problem}{log_entries}{caplog.text}"


def test_refused_connection_is_retried(closed_address):
    is_delivered, problems = send_batch(f"http://{closed_address}", StopAfterWaits(2))
    assert not is_delivered
    assert ["Connection refused" in problem for problem in problems] == [True, True]
