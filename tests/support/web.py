"""An HTTP client for `fewfix web`. Import the `api` fixture to share one server among tests."""

import json
import os
from contextlib import closing, contextmanager
from functools import cache
from http.client import HTTPConnection
from subprocess import PIPE
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest

from fewfix.streams.local_broker.child_process import run_child_process
from tests.support.pipeline import FEWFIX, wait_until
from tests.support.simulation import START_TIME

MERAKI = {"FEWFIX_MERAKI_SECRET": "change-me", "FEWFIX_MERAKI_VALIDATOR": "0a1b2c"}
HALL, LAB = {"a": -40, "b": -80, "c": -60}, {"a": -80, "b": -40, "c": -60}
ROOMS = [{"label": "hall", "rssi": HALL}, {"label": "lab", "rssi": LAB}]


def create_stationary_frames(device, levels, start=START_TIME, seconds=10):
    """Return one frame per second. Consecutive frames differ, so that none is deduplicated as a cached scan."""
    scans = [{anchor: level - second % 2 for anchor, level in levels.items()} for second in range(seconds)]
    return [{"device": device, "ts": start + second, "rssi": rssi} for second, rssi in enumerate(scans)]


class Response(NamedTuple):
    status: int
    content: Any
    headers: Any


class ApiClient:
    def __init__(self, url, process):
        self.url, self.process, self.port = url, process, urlsplit(url).port

    def open_connection(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=90))

    def send_request(self, method, path, body=None, headers=None, **query):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with self.open_connection() as connection:
            connection.request(method, f"{path}?{urlencode(query)}" if query else path, data, headers or {})
            response = connection.getresponse()
            text, is_json = response.read(), response.headers.get_content_type() == "application/json"
        return Response(response.status, json.loads(text) if is_json else text, response.headers)

    def get(self, path, status=200, **options):
        return self._check_status(status, self.send_request("GET", path, **options))

    def post(self, path, body=None, status=200, **options):
        return self._check_status(status, self.send_request("POST", path, body, **options))

    def wait_for_device(self, site, device, condition=lambda _: True):
        """Return the status of `device` once it satisfies `condition`."""

        def poll_device():
            response = self.send_request("GET", "/api/device", site=site, device=device)
            return response.status == 200 and condition(response.content) and response.content

        return wait_until(poll_device)

    @contextmanager
    def open_event_stream(self, headers=None, **query):
        """Yield an iterator over the event stream's (name, data) pairs."""
        with self.open_connection() as connection:
            connection.request("GET", f"/api/events?{urlencode(query)}", headers=headers or {})
            with connection.getresponse() as response:
                assert response.status == 200
                lines = (line.partition(b": ")[2] for line in response if line.strip())
                yield ((name.decode().strip(), json.loads(next(lines))) for name in lines)

    @staticmethod
    def _check_status(status, response):
        assert response.status == status, response.content
        return response.content


@contextmanager
def run_web_server(settings, *arguments, stderr=None, **environment):
    environment = os.environ | settings.to_environment() | environment
    with run_child_process(
        [FEWFIX, "web", "--port=0", *arguments], env=environment, stdout=PIPE, stderr=stderr
    ) as process:
        line = process.stdout.readline()
        assert line, "fewfix web did not start"
        yield ApiClient(line.decode().split()[-1], process)


@pytest.fixture(scope="session")
def api(pipeline):
    """A server without tokens, in front of the shared pipeline."""
    return _start_shared_server(pipeline)


@cache  # each module that imports the fixture gets a copy of it
def _start_shared_server(pipeline):
    return pipeline.enter_context(run_web_server(pipeline.settings, "--allow=*", **MERAKI))
