"""Ingesting, teaching and querying through the HTTP API."""

# ruff: noqa: F811

import gzip
import json
import socket
import time
from itertools import takewhile

import jsonschema
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.frames import Frame
from fewfix.schemas.topics import get_partition
from fewfix.streams.kafka.reader import Subscription
from tests.support.pipeline import collect_items, wait_until
from tests.support.simulation import START_TIME, SimulatedSite
from tests.support.web import HALL, LAB, ROOMS, api, create_stationary_frames  # noqa: F401

SPECIAL_NAMES = ["<script>", "=1+1", "a/b#+", "Küche 厨房", "..", 'x"},{"y\ndata: z']


def get_fix_label(api, site, device):
    return api.wait_for_device(site, device)["fix"]["label"]


def test_get_responses_match_openapi_schemas(api, site):
    document = api.get("/openapi.json")
    receipt = api.post("/api/shots", ROOMS, site=site)
    frames = create_stationary_frames("cart", HALL) + create_stationary_frames("cart", LAB, START_TIME + 10)
    assert api.post("/api/frames", frames, site=site)["frames"] == 20
    cart = api.wait_for_device(
        site, "cart", lambda entry: entry["zone"] == "lab" and entry["fix"]["ts"] == START_TIME + 19
    )
    assert (cart["state"], cart["fix"]["model"]) == ("present", receipt["versions"][site])
    api.post("/api/frames", b"[]")

    content_by_path = {}
    for path, methods in document["paths"].items():
        content = methods.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
        is_history_query = "application/geo+json" in content  # these need the writer of test_history.py
        if (
            path.startswith("/api/")
            and not is_history_query
            and (schema := content.get("application/json", {}).get("schema"))
        ):
            parameters = methods["get"]["parameters"]
            names = {field["name"] for field in parameters if field["required"] or field["name"] == "site"}
            query = {name: "cart" if name == "device" else site for name in names}
            content_by_path[path] = api.send_request("GET", path, **query).content
            jsonschema.validate(content_by_path[path], schema | {"components": document["components"]})
    assert content_by_path["/api/devices"] == [cart]
    assert content_by_path["/api/zones"] == [{"zone": "lab", "count": 1, "devices": ["cart"], "stale": []}]
    zone_events = [(event["event"], event["zone"]) for event in content_by_path["/api/zone-events"]]
    assert zone_events == [("enter", "lab"), ("exit", "hall"), ("enter", "hall")]
    assert [label["label"] for label in content_by_path["/api/labels"]] == ["hall", "lab"]
    assert [batch["batch"] for batch in content_by_path["/api/batches"]] == receipt["batches"]
    assert [shot["rssi"] for shot in content_by_path["/api/shots"]] == [HALL, LAB]
    assert {"site": site, "model": cart["fix"]["model"], "present": 1, "stale": 0} in content_by_path["/api/sites"]
    assert content_by_path["/api/status"]["models"][site] == cart["fix"]["model"]
    assert api.get("/api/zones", site=site, zone="hall")[0]["count"] == 0
    assert api.get("/api/devices", site=site, search="CAR", state="present") == [cart]
    assert api.get("/api/devices", site=site, zone="hall") == []


def test_corrections_return_receipts_and_undo_reverts_last_batch(api, site):
    def post_correction(status=200, **correction):
        return api.post("/api/corrections", correction, status, site=site)

    api.post("/api/shots", [*ROOMS, {"label": "attic", "id": "1", "rssi": {"c": -30}}], site=site)
    api.post("/api/shots", [{"label": name, "batch": name, "rssi": {"d": -30}} for name in "xyz"], site=site)
    assert api.post("/api/undo", site=site)["batches"] == ["z"]
    assert post_correction(op="retract", batch="y")["shots"] == post_correction(op="retract", shot="1")["shots"] == 1
    post_correction(op="delete", label="x")
    post_correction(op="rename", label="hall", to="lobby")
    post_correction(op="move", label="lab", zone="west")
    assert post_correction(op="alias", anchor="a", to="e")["shots"] == 2
    assert [(entry["label"], entry["zone"]) for entry in api.get("/api/labels", site=site)] == [
        ("lab", "west"),
        ("lobby", "lobby"),
    ]
    assert "no trained encoder" in post_correction(422, op="rollback")["message"]
    assert post_correction(422, op="rename", label="lab")["message"] == "to: Field required"
    assert "has no body" in api.post("/api/undo", {"batch": "x"}, 422, site=site)["message"]
    assert "has not been taught" in api.post("/api/undo", status=404, site="nowhere")["message"]


def test_recording_can_be_stopped_and_undone(api, site):
    api.post("/api/shots", ROOMS, site=site)
    [batch] = api.post("/api/corrections", {"op": "record", "device": "me", "label": "desk"}, site=site)["batches"]

    def post_frame_and_list_shots():
        api.post("/api/frames", create_stationary_frames("me", {"c": -35, "d": -50}, time.time(), 1), site=site)
        return api.get("/api/shots", site=site, batch=batch)

    assert wait_until(post_frame_and_list_shots)[0]["label"] == "desk"
    api.post("/api/corrections", {"op": "stop", "device": "me"}, site=site)
    assert api.post("/api/undo", site=site)["batches"] == [batch]
    assert [label["label"] for label in api.get("/api/labels", site=site)] == ["hall", "lab"]


def test_late_frame_does_not_replace_fix(api, pipeline, site):
    api.post("/api/shots", ROOMS, site=site)
    with pipeline.client.events() as events:
        frames = create_stationary_frames("cart", HALL, START_TIME + 20, 1)
        api.post("/api/frames", frames + create_stationary_frames("cart", LAB, START_TIME, 1), site=site)
        assert collect_items(events, 2, lambda event: event.site == site)[1].late
    api.post("/api/frames", create_stationary_frames("cart", LAB), site=f"{site}-after")  # on the same partition
    api.wait_for_device(f"{site}-after", "cart")
    assert get_fix_label(api, site, "cart") == "hall"


def test_out_of_range_rssi_is_dropped_and_other_readings_are_used(api, site):
    api.post("/api/shots", ROOMS, site=site)
    for invalid_level in (0, 62, 127, -128, float("nan"), None):
        api.post("/api/frames", [{"device": f"own{invalid_level}", "rssi": LAB | {"a": invalid_level}}], site=site)
        api.post("/data", {"f": site, "d": f"find{invalid_level}", "s": {"wifi": LAB | {"a": invalid_level}}})
    api.post("/api/frames", {"device": "without", "rssi": {"b": -40, "c": -60}}, site=site)
    entries = wait_until(lambda: len(devices := api.get("/api/devices", site=site)) == 13 and devices)
    assert len({(entry["fix"]["label"], entry["fix"]["confidence"]) for entry in entries}) == 1
    assert entries[0]["fix"]["label"] == "lab"


def test_mac_address_formats_normalize_to_one_device_and_anchor(api, site):
    spellings = ["0A-1B-2C-3D-4E-5F", "0a:1b:2c:3d:4e:5f", "0a1b2c3d4e5f"]
    api.post("/api/shots", [{"label": "near", "rssi": {spellings[0]: -40}}, ROOMS[0]], site=site)
    for second, name in enumerate([*spellings, "000000000101"]):
        frame = {"device": name, "ts": START_TIME + second, "rssi": {spellings[-second]: -41}}
        api.post("/api/frames", [frame], site=site)
        whereabouts = api.wait_for_device(
            site, name, lambda entry, second=second: entry["fix"]["ts"] == START_TIME + second
        )
        assert whereabouts["fix"]["label"] == "near"
    assert {entry["device"] for entry in api.get("/api/devices", site=site)} == {spellings[1], "000000000101"}


def test_clock_skew_neither_blocks_frames_nor_makes_devices_stale(api, site):
    api.post("/api/shots", ROOMS, site=site)
    ts_by_device = {"none": None, "boot": 12.5, "ahead": START_TIME + 3e8, "twin-1": START_TIME, "twin-2": START_TIME}
    api.post("/api/frames", [{"device": name, "ts": ts, "rssi": HALL} for name, ts in ts_by_device.items()], site=site)
    assert {get_fix_label(api, site, name) for name in ts_by_device} == {"hall"}
    api.post("/api/frames", create_stationary_frames("ahead", LAB, START_TIME, 1), site=site)
    assert api.wait_for_device(site, "ahead", lambda entry: entry["fix"]["ts"] == START_TIME)["fix"]["label"] == "lab"
    assert {entry["state"] for entry in api.get("/api/devices", site=site)} == {"present"}


def test_device_query_responds_while_600_places_are_taught(api, site):
    simulator = SimulatedSite(site, shot_count=2, rooms_per_side=30, floor_count=2, anchor_count=60)
    shots = [shot.model_dump(exclude_none=True) for shot in simulator.shots]
    api.post("/api/shots", shots[:4])
    api.post("/api/frames", [frame.model_dump(exclude_none=True) for frame in simulator.simulate_walk(1)[0]])
    initial_entry = wait_until(lambda: api.get("/api/devices", site=site))[0]
    with api.open_connection() as connection:
        connection.request("POST", "/api/shots", json.dumps(shots[4:]))
        assert api.get("/api/device", site=site, device=initial_entry["device"])["fix"] == initial_entry["fix"]
        assert json.load(connection.getresponse())["shots"] == len(shots) - 4
    assert len(api.get("/api/labels", site=site)) >= 600


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_names_with_special_characters_round_trip(api, name):
    api.post("/api/shots", [{"label": name, "rssi": HALL}, ROOMS[1]], site=name)
    with api.open_event_stream(site=name) as stream:
        assert next(stream)[0] == "ready"
        api.post("/api/frames", create_stationary_frames(name, HALL), site=name)
        [enter_event] = next(data for event, data in stream if event == "zones")
    assert (enter_event["site"], enter_event["device"], enter_event["zone"]) == (name, name, name)
    response = api.send_request("GET", "/api/zones", site=name, zone=name)
    assert response.content[0]["devices"] == [name]
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_stalled_subscriber_blocks_no_other_and_gets_coalesced_updates(api, site):
    names, seconds = [f"{number:0200}" for number in range(1000)], 12

    def count_updates_until_newest(stream):
        ts_by_device, count = {}, 0
        while len(ts_by_device) < len(names) or min(ts_by_device.values()) < START_TIME + seconds:
            event, data = next(stream)
            for entry in data if event == "devices" else ():
                ts_by_device[entry["device"]], count = entry["fix"]["ts"], count + 1
        return count

    with api.open_event_stream(site=site) as stalled_stream:
        for second in range(seconds + 1):
            frames = [{"device": name, "ts": START_TIME + second, "rssi": HALL} for name in names]
            api.post("/api/frames", frames, site=site)
            api.wait_for_device(site, names[-1], lambda entry, second=second: entry["fix"]["ts"] == START_TIME + second)
        with api.open_event_stream(site=site) as new_stream:
            assert sum(len(data) for _, data in takewhile(lambda pair: pair[0] != "ready", new_stream)) == len(names)
        assert count_updates_until_newest(stalled_stream) < len(names) * (seconds + 1)


def test_valid_items_are_stored_and_invalid_items_are_listed(api, site):
    frames = [{"device": "good", "rssi": HALL}, {"device": "bad", "rssi": {"a": "loud"}}, 7]
    problem = api.post("/api/frames", frames, 422, site=site)
    assert problem["message"].startswith("item 1: rssi.a: Input should be a valid number")
    assert ([entry["index"] for entry in problem["refused"]], problem["frames"]) == ([1, 2], 1)
    assert api.wait_for_device(site, "good")["fix"]["status"] == "untrained"
    problem = api.post("/api/shots", [ROOMS[0], {"rssi": LAB}], 422, site=site)
    assert (problem["refused"], problem["receipt"]["shots"]) == ([{"index": 1, "reason": "label: Field required"}], 1)


def test_body_may_be_msgpack_or_gzip_and_has_size_limits(api, site):
    frame, gzip_headers = {"site": site, "device": "cart", "rssi": HALL}, {"Content-Encoding": "gzip"}
    assert api.post("/api/frames", msgpack.packb([frame]))["frames"] == 1
    assert api.post("/api/frames", gzip.compress(json.dumps(frame).encode()), headers=gzip_headers)["frames"] == 1
    assert "not valid JSON" in api.post("/api/frames", b"{", 400)["message"]
    assert api.send_request("POST", "/api/frames", b"no gzip at all", gzip_headers).status == 400
    assert "4,194,304 bytes" in api.post("/data", gzip.compress(b" " * (5 << 20)), 413, headers=gzip_headers)["message"]
    assert "4,194,304 bytes" in api.post("/data", status=413, headers={"Content-Length": str(1 << 30)})["message"]
    assert "10,000 items" in api.post("/api/frames", [frame] * 10_001, 413)["message"]
    oversized_item = {"device": "cart", "label": "x", "rssi": {f"{number}{'厨' * 190}": -50 for number in range(2000)}}
    for path in ("/api/frames", "/api/shots"):
        assert "Kafka record" in api.post(path, oversized_item, 413, site=site)["message"]
    assert api.get("/api/labels", 422, sight=site)["message"].startswith("sight: Extra inputs")
    assert api.send_request("PUT", "/api/frames").headers["Allow"] == "POST"


def test_post_above_record_size_is_split_in_order(api, pipeline, site):
    levels = {f"{number:0100}": -50 for number in range(100)}
    with pipeline.client.events() as events:
        frames = [{"device": "cart", "ts": START_TIME + second, "rssi": levels} for second in range(250)]
        api.post("/api/frames", frames, site=site)
        locations = collect_items(events, 250, lambda event: event.site == site)
    assert [event.ts - START_TIME for event in locations] == list(range(250))


@pytest.mark.parametrize(
    "target", [b"/api/device?device=\xff", b"/api/labels?\xff=%ff", b"/\xff", b"/s/\xff/api/rights"]
)
def test_invalid_utf8_in_url_never_causes_500(api, target):
    with socket.create_connection(("127.0.0.1", api.port)) as connection:
        connection.sendall(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % target)
        assert int(connection.recv(100).split()[1]) < 500


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
FIELD_NAMES = st.sampled_from(
    ["device", "rssi", "ts", "op", "label", "x", "batch", "csi", "f", "d", "t", "l", "s", "wifi", "secret", "data"]
)
SPECIAL_VALUES = st.sampled_from(
    ["heartbeat", "rename", "retract", "stop", "change-me", "3.0", "\ud800", 10**400, 1e19, 9e10]
)
JSON_VALUES = st.recursive(
    SCALARS | SPECIAL_VALUES, lambda values: st.lists(values, max_size=3) | st.dictionaries(FIELD_NAMES, values)
)
VALID_BODY_BY_PATH = {
    "/api/frames": {"device": "d", "rssi": HALL},
    "/api/shots": {"label": "l", "rssi": HALL},
    "/api/corrections": {"op": "delete", "label": "l"},
    "/data": {"f": "fuzz", "d": "d", "l": "l", "s": {"wifi": HALL}},
    "/passive": {"f": "fuzz", "d": "d", "s": {}},
    "/api/v1/settings/passive": {"family": "fuzz", "device": "wifi-d", "location": "l"},
    "/meraki": {"version": "3.0", "secret": "change-me", "data": {"observations": []}},
}


@given(content=JSON_VALUES, overrides=st.dictionaries(FIELD_NAMES, JSON_VALUES, max_size=2))
def test_fuzzed_body_never_causes_500(api, content, overrides):
    for path, valid_body in VALID_BODY_BY_PATH.items():
        query = {"site": "fuzz"} | ({"wait": 0} if path in ("/api/shots", "/api/corrections") else {})
        for body in (content, valid_body | overrides):
            response = api.send_request("POST", path, json.dumps(body).encode(), **query)
            assert response.status < 300 or (response.status < 500 and response.content["message"]), path


NAMES = st.sampled_from(["cart", "0A-1B-2C-3D-4E-5F", "}, {", "},{", "{", "}", "irk:00ff", "Küche", ""])
BOUNDARY_FRAMES = st.fixed_dictionaries(
    {"device": NAMES, "rssi": st.dictionaries(NAMES, st.integers(-99, 9) | st.none(), max_size=2)},
    optional={"site": NAMES, "ts": st.sampled_from([None, 0, -1, 1e20, START_TIME, 1e12]), "partial": st.booleans()},
)


def test_fast_path_stores_same_frames_as_general_path(api, pipeline, site):
    partition_count = len(pipeline.admin.list_topics().topics[pipeline.topics.scans].partitions)

    def post_and_read_back(body):
        response = api.send_request("POST", "/api/frames", body, site=site)
        frames, frame_count = [], response.content.get("frames", 0)
        while len(frames) < frame_count:
            for record in scans.poll_records(1):
                record_frames = [Frame.model_validate(item) for item in json.loads(record.value())]
                assert {get_partition(frame.device, partition_count) for frame in record_frames} == {record.partition()}
                frames += record_frames
        return response.status, sorted((frame.model_dump() for frame in frames), key=lambda frame: frame["device"])

    @given(st.lists(BOUNDARY_FRAMES, max_size=4), st.sampled_from([None, 1]))
    def assert_same_result(frames, indent):
        assert post_and_read_back(json.dumps(frames, indent=indent).encode()) == post_and_read_back(
            msgpack.packb(frames)
        )

    with Subscription(pipeline.settings, pipeline.topics.scans, bytes, from_start=False) as scans:
        assert_same_result()
