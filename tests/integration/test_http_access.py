"""Authorization and origin checks of the HTTP API, and its FIND3 and Meraki routes."""

# ruff: noqa: F811

import json
import re
import socket

import pytest

from fewfix.gateways.admission.device_discovery import discover_devices
from fewfix.streams.kafka.reader import Subscription
from tests.support.paths import SHARED
from tests.support.pipeline import collect_items, run_fewfix, wait_until
from tests.support.web import HALL, LAB, MERAKI, ROOMS, api, create_stationary_frames, run_web_server  # noqa: F401

TOKENS = {right: f"{right.title()}-0123456789abcdef" for right in ("read", "ingest", "teach")}
FORMATS_PATH = SHARED / "gateway-formats.md"


def get_auth_headers(right):
    return {"Authorization": f"Bearer {TOKENS[right]}"}


def request_websocket_upgrade(api, prefix="", **headers):
    """Return the status of a WebSocket handshake."""
    handshake_headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    }
    return api.send_request("GET", f"{prefix}/ws?family=depot&device=cart", headers=handshake_headers | headers).status


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    return tmp_path_factory.mktemp("web") / "log"


@pytest.fixture(scope="module")
def token_api(pipeline, log_path):
    tokens = {f"FEWFIX_{right.upper()}_TOKEN": token for right, token in TOKENS.items()}
    settings = pipeline.settings.copy_with(log_level="debug")
    with (
        log_path.open("w") as log_file,
        run_web_server(settings, "--allow=cart*", stderr=log_file, **tokens | MERAKI) as server,
    ):
        yield server


def test_startup_rejects_public_host_without_token_weak_token_and_used_port():
    for command in ("web", "up"):
        assert "needs a token: set FEWFIX_TOKEN" in run_fewfix(command, "--host", "0.0.0.0", status=1).stderr
    stderr = run_fewfix("web", status=1, environment={"FEWFIX_TOKEN": "hunter2"}).stderr
    assert "FEWFIX_TOKEN: should be 16" in stderr
    assert "hunter2" not in stderr
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        [line] = run_fewfix("web", "--port", port := occupied_socket.getsockname()[1], status=1).stderr.splitlines()
    assert f"cannot use port {port}" in line


def test_each_route_requires_its_documented_right(token_api):
    public_paths = []
    for path, methods in token_api.get("/openapi.json")["paths"].items():
        for method, operation in methods.items():
            if not (accepted_rights := {scheme["token"][0] for scheme in operation["security"]}):
                public_paths.append(path)
                continue
            assert (method == "get" and path.startswith("/api/")) == (accepted_rights == {"read"})
            assert token_api.send_request(method.upper(), path).status == 401
            assert token_api.send_request(method.upper(), f"/s/{'0' * 20}{path}").status == 401
            for right in TOKENS.keys() - accepted_rights:
                assert token_api.send_request(method.upper(), path, headers=get_auth_headers(right)).status == 403
    assert [path for path in public_paths if path.startswith("/api/")] == ["/api/rights"]
    assert token_api.get("/api/rights", headers=get_auth_headers("teach")) == {"tokens": True, "rights": ["teach"]}
    with token_api.open_event_stream(get_auth_headers("read"), site="nowhere") as stream:
        assert next(stream)[0] == "ready"


def test_path_token_is_case_insensitive_and_never_logged(token_api, log_path, site):
    ingest_prefix, teach_prefix = (f"/s/{TOKENS[right].lower()}" for right in ("ingest", "teach"))
    scan = {"f": site, "d": "cart-1", "s": {"wifi": HALL}}
    assert "no right to teach" in token_api.post(f"{ingest_prefix}/data", scan | {"l": "hall"}, 403)["message"]
    assert "no right to ingest" in token_api.post(f"{teach_prefix}/data", scan, 403)["message"]
    assert token_api.post(f"{teach_prefix}/data", scan | {"l": "hall"})["success"]
    assert token_api.post(f"{ingest_prefix}/data", scan)["success"]
    assert token_api.post(f"{ingest_prefix}/data", {"f": site}, 422) == {
        "success": False,
        "message": "d: Field required",
    }
    [device] = wait_until(lambda: token_api.get("/api/devices", site=site, headers=get_auth_headers("read")))
    assert device["fix"]["label"] == "hall"
    assert (request_websocket_upgrade(token_api, ingest_prefix), request_websocket_upgrade(token_api)) == (101, 401)
    with socket.create_connection(("127.0.0.1", token_api.port)) as connection:
        connection.sendall(f"POST {ingest_prefix}/data \x01 HTTP/1.1\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    token_api.get(f"{ingest_prefix}/nothing", 404)
    assert "0123456789abcdef" not in log_path.read_text()


def test_excluded_devices_yield_only_heartbeats_and_are_discoverable(token_api, pipeline, site):
    with Subscription(pipeline.settings, pipeline.topics.scans, json.loads, from_start=False) as scans:
        sighting = {"f": site, "d": "door", "s": {"bluetooth": {"stranger": -50}}}
        assert token_api.post("/passive", sighting, headers=get_auth_headers("ingest"))["kept_out"] == 1
        assert collect_items(scans, 1) == [[{"op": "heartbeat", "site": site}]]
        frames = create_stationary_frames("visitor", HALL) + create_stationary_frames("cart-2", LAB, seconds=1)
        result = token_api.post("/api/frames", frames, site=site, headers=get_auth_headers("ingest"))
        assert (result["frames"], result["kept_out"]) == (1, 10)
        assert [item["device"] for item in collect_items(scans, 1)[0] if "device" in item] == ["cart-2"]
    is_tracked_by_device = wait_until(
        lambda: {
            observation.device: observation.tracked
            for observation in discover_devices(pipeline.settings, 1)
            if observation.site == site
        }
    )
    assert is_tracked_by_device == {"stranger": False, "visitor": False, "cart-2": True}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:80"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_cross_origin_and_proxied_requests_are_forbidden_without_token(api, headers):
    for method, path, body in (
        ("GET", "/api/sites", None),
        ("GET", "/api/events", None),
        ("POST", "/api/shots", ROOMS),
    ):
        response = api.send_request(method, path, body, headers)
        assert response.status == 403
        assert "Access-Control-Allow-Origin" not in response.headers
    assert request_websocket_upgrade(api, **headers) == 403


def test_same_origin_requests_and_navigation_are_allowed(api):
    assert request_websocket_upgrade(api, Origin=api.url) == 101
    api.get("/api/sites", headers={"Origin": api.url, "Sec-Fetch-Site": "same-origin"})
    api.get("/openapi.json", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})


def test_meraki_requires_secret_and_rejects_invalid_observation(api, site):
    observation = {"clientMac": "0A:00:00:00:00:01", "latestRecord": {"nearestApMac": "a", "nearestApRssi": "-44"}}
    payload = {"version": "3.0", "secret": "change-me", "data": {"observations": [{"locations": []}, observation]}}
    assert api.get("/meraki", site=site) == MERAKI["FEWFIX_MERAKI_VALIDATOR"].encode()
    assert api.post("/meraki", payload | {"secret": "guess"}, 403, site=site)["message"].startswith("secret:")
    [refusal] = api.post("/meraki", payload, site=site)["refused"]
    assert refusal["reason"] == "data.observations.0.clientMac: Field required"
    assert api.wait_for_device(site, "0a0000000001")["state"] == "present"
    wait_until(lambda: refusal["reason"] in [reject["reason"] for reject in api.get("/api/rejects")])


@pytest.mark.skipif(not FORMATS_PATH.exists(), reason="needs ../shared/gateway-formats.md")
def test_published_vendor_payloads_are_accepted(api, site):
    find3, meraki = (
        re.search(rf'`(\{{"{first_key}":.*)`', FORMATS_PATH.read_text())[1] for first_key in ("f", "version")
    )
    scan, [observation] = json.loads(find3), json.loads(meraki)["data"]["observations"]
    assert api.post("/data", find3.encode())["success"]
    assert [label["label"] for label in wait_until(lambda: api.get("/api/labels", site=scan["f"]))] == [scan["l"]]
    assert api.post("/passive", find3.encode())["frames"] == 2
    for device in (*scan["s"]["wifi"], *scan["s"]["bluetooth"]):
        assert api.wait_for_device(scan["f"], device)["fix"]["ts"] == scan["t"] / 1000
    assert api.post("/meraki", meraki.encode(), site=site)["frames"] == 1
    assert api.wait_for_device(site, observation["clientMac"])["state"] == "stale"  # Its timestamp is years old.


def test_find3_learning_needs_the_teach_right_and_a_tracked_device(token_api, site):
    settings = {"family": site, "device": "wifi-0a:00:00:00:00:01", "location": "hall"}
    switch = {"t": 1, "f": site, "d": settings["device"], "l": "hall"}
    for path, body in (("/api/v1/settings/passive", settings), ("/passive", switch)):
        token_api.post(path, body, 403, headers=get_auth_headers("ingest"))
        assert "allow-list excludes" in token_api.post(path, body, 422, headers=get_auth_headers("teach"))["message"]
    token_api.post("/passive", {"f": site, "d": "door", "s": {}}, 403, headers=get_auth_headers("teach"))
