"""The HTTP layer on a loopback socket, with a stub in place of Kafka: framing, limits, errors and the event stream."""

import asyncio
import gzip
import json
import socket
import zlib
from compression import zstd
from http.client import IncompleteRead
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from fewfix.gateways.admission.allow_list import AllowList
from fewfix.schemas.settings import Settings
from fewfix.web.app import build_openapi_document
from fewfix.web.auth import Authenticator
from fewfix.web.listener import create_listener, format_url
from fewfix.web.routes import event_stream, request_body
from fewfix.web.server import ApiServer
from fewfix.web.services.device_view import DeviceView
from fewfix.web.services.frame_ingest import FrameIngest
from fewfix.web.settings import WebSettings
from tests.support.pipeline import wait_until
from tests.support.web import ApiClient

MAX_BODY_BYTES = 4096
BODY = b'[{"device": "cart", "rssi": {"a": -50}}]'
POST_HEAD = b"POST /api/frames HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture
def app_state():
    settings, web_settings = Settings(), WebSettings(http_port=0, http_max_bytes=MAX_BODY_BYTES)
    return SimpleNamespace(
        settings=settings,
        web_settings=web_settings,
        authenticator=Authenticator(web_settings),
        kafka_monitor=SimpleNamespace(is_up=True),
        lag_monitor=SimpleNamespace(require_kafka=lambda: None),
        producer=SimpleNamespace(send_records=lambda records: asyncio.sleep(0)),
        frame_ingest=FrameIngest(settings, 1, AllowList(), is_enrolled=lambda *_: False),
        device_view=DeviceView(120, 100),
        subscriber_count=0,
        is_stopping=False,
        response_statuses=[],
    )


@pytest.fixture
def api(app_state):
    ready_event = Event()
    server = ApiServer(app_state, app_state.response_statuses.append, ready_event.set)
    with create_listener(app_state.web_settings) as listener:
        (thread := Thread(target=server.run, args=([listener],), daemon=True)).start()
        assert ready_event.wait(10)
        yield ApiClient(format_url(listener), None)
        server.handle_exit()
        thread.join()


def send_raw_request(api, data):
    """Return the status of the response to the bytes `data`."""
    with socket.create_connection(("127.0.0.1", api.port), timeout=10) as connection:
        connection.sendall(data)
        return int(connection.recv(100).split()[1])


def test_openapi_document_describes_every_operation_and_parameter():
    operations = [operation for path in build_openapi_document()["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    for operation in operations:
        assert operation["summary"].endswith(".")
        assert all(parameter["description"] for parameter in operation["parameters"])
        assert operation["responses"]["default"]["content"]["application/json"]["schema"]["$ref"].endswith("/Problem")
        assert ("requestBody" in operation) >= operation["operationId"].startswith("post_")


def test_compressed_bodies_are_decoded_within_size_limit(api):
    for encoding, body, expected_status in [
        ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:]), 200),
        ("deflate", zlib.compress(BODY), 200),
        ("deflate", zlib.compress(BODY, wbits=-15), 200),
        ("zstd", zstd.compress(BODY), 200),
        ("zstd", zstd.compress(BODY.ljust(MAX_BODY_BYTES)), 200),
        ("zstd", zstd.compress(BODY.ljust(MAX_BODY_BYTES + 1)), 413),
        ("zstd", BODY, 400),
        ("gzip", gzip.compress(BODY)[:-12], 400),
        ("gzip", gzip.compress(b"") * 128 + gzip.compress(BODY), 400),
    ]:
        api.post("/api/frames", body, expected_status, headers={"Content-Encoding": encoding})


def test_chunked_body_has_size_limit_and_timeout(api, monkeypatch):
    monkeypatch.setattr(request_body, "_BODY_TIMEOUT_SECONDS", 0.2)
    head, large_body = POST_HEAD + b"Transfer-Encoding: chunked\r\n\r\n", BODY.ljust(MAX_BODY_BYTES + 1)
    assert send_raw_request(api, b"%b%x\r\n%b\r\n0\r\n\r\n" % (head, len(BODY), BODY)) == 200
    assert send_raw_request(api, b"%b%x\r\n%b\r\n" % (head, len(large_body), large_body)) == 413
    assert send_raw_request(api, head) == 408


def test_post_that_offers_h2c_upgrade_keeps_its_body(api):
    with api.open_connection() as connection:
        for _ in range(2):
            connection.request("POST", "/api/frames", BODY, {"Connection": "Upgrade", "Upgrade": "h2c"})
            assert json.load(connection.getresponse())["frames"] == 1


def test_header_size_and_count_are_limited(api):
    api.get("/", headers={"X-Padding": "a" * 8190})
    api.get("/", 400, headers={"X-Padding": "a" * 8191})
    api.get("/", 400, headers={f"X-{index}": "a" for index in range(128)})
    api.get("/", 400, padding="a" * 8190)
    assert send_raw_request(api, (POST_HEAD + b"X-Padding: ").ljust((1 << 20) + 1, b"a")) == 400


def test_routing_and_query_errors_return_problem_with_security_headers(api, app_state):
    cases = [
        ("GET", "/docs", 404, "not found", None),
        ("GET", "/api/zones/", 404, "not found", None),
        ("GET", "/static/..%2fapp.py", 404, "not found", None),
        ("PUT", "/s/token/api/plan", 405, "method not allowed", "DELETE,GET,POST"),
        ("GET", "/api/devices?limit=0", 422, "limit: Input should be greater than or equal to 1 (got '0')", None),
        ("GET", "/api/device", 422, "device: Field required", None),
        ("POST", "/api/frames?sight=a", 422, "sight: Extra inputs", None),
        ("GET", "/ws", 400, "this path accepts only WebSocket", None),
    ]
    for method, path, expected_status, expected_message, expected_allow in cases:
        status, problem, headers = api.send_request(method, path)
        assert (status, problem["success"], headers["Allow"]) == (expected_status, False, expected_allow)
        assert problem["message"].startswith(expected_message)
        assert headers["X-Content-Type-Options"] == "nosniff"
    assert app_state.response_statuses == [case[2] for case in cases]
    assert send_raw_request(api, b"HEAD /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n") == 405


def test_unhandled_exception_returns_problem_and_logs_no_token(api, app_state, monkeypatch):
    log_entries = []
    monkeypatch.setattr("fewfix.web.app.log", SimpleNamespace(error=lambda _, **fields: log_entries.append(fields)))
    app_state.device_view = app_state.frame_ingest = None
    for method, path, body in (("GET", "/api/zones", None), ("POST", "/api/frames", BODY)):
        status, problem, headers = api.send_request(method, f"/s/secret-token{path}", body, site="a")
        assert (status, problem["success"], headers["X-Frame-Options"]) == (500, False, "DENY")
        assert log_entries.pop()["path"] == path


def test_console_page_has_its_own_content_security_policy(api):
    [policy] = api.send_request("GET", "/s/token/").headers.get_all("Content-Security-Policy")
    assert policy.startswith("default-src 'none'")


def test_subscriber_limit_returns_429_until_a_client_disconnects(api, app_state, monkeypatch):
    monkeypatch.setattr(event_stream, "MAX_SUBSCRIBERS", 1)
    with api.open_event_stream():
        api.get("/api/events", 429)
    wait_until(lambda: app_state.subscriber_count == 0, 3)
    with api.open_event_stream() as stream:
        assert next(stream)[0] == "ready"


def test_subscriber_that_stops_reading_is_disconnected(api, app_state, monkeypatch):
    monkeypatch.setattr(event_stream, "_WRITE_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(event_stream, "_generate_changes", lambda *_: [bytes(1 << 20)] * 64)
    with api.open_connection() as connection:
        connection.request("GET", "/api/events")
        with connection.getresponse() as response:
            wait_until(lambda: app_state.subscriber_count == 0, 10)
            with pytest.raises((IncompleteRead, ConnectionError)):
                response.read()


@pytest.mark.parametrize("cause", ["shutdown", "kafka_outage"])
def test_event_stream_ends_on_shutdown_and_kafka_outage(api, app_state, cause):
    with api.open_event_stream() as stream:
        assert next(stream)[0] == "ready"
        app_state.is_stopping, app_state.kafka_monitor.is_up = (cause == "shutdown",) * 2
        assert [name for name, _ in stream if name != "ping"] == []
