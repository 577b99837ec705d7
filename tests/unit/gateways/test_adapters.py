"""Adapters from third-party payloads to frames and shots, and the allow-list."""

import json
import re
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.gateways import espresense, find3, meraki, theengs, wifi_scanner
from fewfix.gateways.admission.allow_list import AllowList
from fewfix.gateways.bridge.home_assistant import encode_topic_level
from fewfix.schemas.frames import Frame, Shot
from tests.support.paths import SHARED

IRK = "5c1e0f9a7b3d4e62a8c09d17f4b6e2d3"
AP, OTHER_AP, TAG = "0a:00:00:00:0a:01", "0a:00:00:00:0a:02", "0a:00:00:00:0d:01"

FIND3 = {"f": "depot", "d": "van", "t": 1772442000250, "l": "", "s": {"wifi": {AP: -48}, "bluetooth": {TAG: -81}}}
ESPRESENSE = {"mac": "0a0000000d01", "id": "keys:1", "rssi": -66.25, "distance": 1.5}
THEENGS = {"id": TAG.upper(), "rssi": -71, "uuid": "a1" * 16, "major": 7, "minor": 12}
OBSERVATION = {
    "clientMac": TAG,
    "userId": "anna",
    "locations": [
        {
            "time": "2026-03-02T09:00:09Z",
            "rssiRecords": [{"apMac": AP, "rssi": "-58"}, {"apMac": OTHER_AP, "rssi": -70}],
        },
        {"time": "2026-03-02T09:00:00Z", "rssiRecords": [{"apMac": AP, "rssi": -49}]},
    ],
    "latestRecord": {"time": "2026-03-02T09:00:09Z", "nearestApMac": AP, "nearestApRssi": "-58"},
}


def build_meraki_request(*observations, **overrides):
    return {"version": "3.0", "secret": "sesame", "type": "BLE", "data": {"observations": [*observations]}} | overrides


def read_published_formats():
    path = SHARED / "gateway-formats.md"
    return path.read_text() if path.exists() else pytest.skip("needs the gateways' examples in ../shared")


def read_published_examples():
    """Return the example payloads of ESPresense, Theengs, FIND3 and Meraki."""
    return re.findall(r"^`(\{.*)`$", read_published_formats(), re.MULTILINE)


def test_published_examples_parse_unmodified():
    _, _, scan, post = map(json.loads, read_published_examples())
    assert (find3.data(scan).label, len(find3.data(scan).rssi), len(find3.passive(scan))) == (scan["l"], 2, 2)
    assert [len(frame.rssi) for frame in meraki.frames(post, post["secret"])] == [1]
    signal, age = (re.search(f"`({name}: .*?)`", read_published_formats())[1] for name in ("signal", "last seen"))
    assert wifi_scanner.parse_iw_scan(f"BSS {AP}(on wlan0)\n\t{signal}\n\t{age}\n") == {AP: float(signal.split()[1])}
    line = re.search(r"--rescan yes`\*\*: `(.*?)`", read_published_formats())[1]
    assert list(wifi_scanner.parse_nmcli_scan(line).values()) == [
        pytest.approx(0.6 * int(line.rpartition(":")[2]) - 100)
    ]


def test_find3_frame_contains_only_wifi_and_bluetooth_readings():
    frame = find3.data(FIND3 | {"s": FIND3["s"] | {"temperature": {"porch": -4}}})
    assert frame == Frame(site="depot", device="van", ts=1772442000.25, rssi={AP: -48, TAG: -81})
    assert find3.data(FIND3 | {"t": 0}).ts is None


def test_labelled_find3_request_yields_an_idempotent_shot_without_device():
    shot, repeated_shot, next_shot = (
        find3.data(FIND3 | {"l": "dock", "t": ts}) for ts in (1772442000, 1772442000, 1772442001)
    )
    assert isinstance(shot, Shot)
    assert shot.id == repeated_shot.id != next_shot.id
    assert shot.batch == next_shot.batch
    assert "van" not in shot.model_dump_json()


def test_passive_find3_swaps_device_and_anchor():
    assert [(frame.device, frame.rssi, frame.partial) for frame in find3.passive(FIND3)] == [
        (AP, {"van": -48}, True),
        (TAG, {"van": -81}, True),
    ]


def test_meraki_yields_one_frame_per_location_or_the_latest_sighting():
    frames = meraki.frames(build_meraki_request(OBSERVATION, OBSERVATION | {"locations": []}), "sesame")
    assert [(frame.ts, frame.rssi, frame.partial) for frame in frames] == [
        (1772442000, {AP: -49}, False),
        (1772442009, {AP: -58, OTHER_AP: -70}, False),
        (1772442009, {AP: -58}, True),
    ]
    assert "anna" not in str(frames)


@pytest.mark.parametrize(
    ("request_secret", "configured_secret"), [("wrong", "sesame"), (None, "sesame"), ("", ""), ("ü", "sesame")]
)
def test_meraki_rejects_an_invalid_secret(request_secret, configured_secret):
    with pytest.raises(meraki.InvalidSecretError):
        meraki.frames(build_meraki_request(OBSERVATION, secret=request_secret), configured_secret)


def test_invalid_meraki_observation_does_not_affect_valid_ones():
    reasons = []
    assert len(meraki.frames(build_meraki_request({}, OBSERVATION), "sesame", on_error=reasons.append)) == 2
    assert list(map(str, reasons)) == ["data.observations.0.clientMac: Field required"]


def parse_mqtt_payload(adapter, payload, topic=None):
    topic = topic or ("espresense/devices/x/hall" if adapter is espresense else "home/hall/BTtoMQTT/x")
    return [(frame.device, frame.rssi, frame.partial) for frame in adapter.frames(topic, json.dumps(payload).encode())]


def test_ble_message_yields_one_sighting_at_the_anchor_in_the_topic():
    assert parse_mqtt_payload(espresense, ESPRESENSE) == [("keys:1", {"hall": -66.25}, True)]
    assert parse_mqtt_payload(theengs, THEENGS) == [
        ("iBeacon:a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1-7-12", {"hall": -71}, True)
    ]
    assert parse_mqtt_payload(theengs, {"id": TAG.upper(), "rssi": -71})[0][0] == TAG
    assert (
        parse_mqtt_payload(espresense, {"id": "020000000101", "mac": "020000000101", "rssi": -9})[0][0]
        == "02:00:00:00:01:01"
    )


def test_ble_messages_without_a_sighting_yield_no_frames():
    assert (
        parse_mqtt_payload(espresense, {"id": "keys:1"})
        == parse_mqtt_payload(espresense, 7, "espresense/devices/x/hall/battery")
        == []
    )
    assert (
        parse_mqtt_payload(theengs, {"id": TAG})
        == parse_mqtt_payload(theengs, THEENGS, "home/hall/BTtoMQTT/undecoded")
        == []
    )


def test_irk_is_hashed_to_a_stable_name_that_the_allow_list_matches():
    [(name, _, _)] = parse_mqtt_payload(espresense, {"id": f"irk:{IRK}", "rssi": -50})
    assert IRK[:8] not in name
    assert name in AllowList([f"irk:{IRK.upper()}"])
    assert name not in AllowList([f"irk:{IRK[::-1]}"])


@pytest.mark.parametrize(
    ("call_adapter", "message"),
    [
        (lambda: find3.data([]), "the payload: should be an object"),
        (lambda: find3.data(FIND3 | {"d": ""}), "d: String should have at least 1"),
        (lambda: find3.data(FIND3 | {"s": {"wifi": {"ap": "loud"}}}), "s.wifi.ap: Input should be a valid number"),
        (lambda: find3.data(FIND3 | {"l": "dock", "s": {"wifi": {"ap": 0}}}), "s: a shot needs at least one"),
        (lambda: meraki.frames(build_meraki_request(version="2.0"), "sesame"), "version: "),
        (lambda: parse_mqtt_payload(espresense, {"rssi": -50}), "id: Field required"),
        (lambda: parse_mqtt_payload(theengs, THEENGS | {"major": "x"}), "major: Input should be a valid integer"),
    ],
)
def test_adapter_error_names_the_field_and_the_cause(call_adapter, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        call_adapter()


def test_allow_list_matches_mac_notations_and_patterns():
    allow_list = AllowList(["0A-00-00-00-0D-01", "Tile:*", "cart[1]*"])
    device_names = [TAG, AP, "tile:7", "a-tile:7", "cart[1]b", "cart1b"]
    assert [name for name in device_names if name in allow_list] == [TAG, "tile:7", "cart[1]b"]
    assert TAG in AllowList()
    assert TAG not in AllowList([])


@given(st.text(st.sampled_from("/+#%2F\0\ufffe厨 ") | st.characters(codec="utf-8")))
def test_topic_level_encoding_round_trips_without_reserved_characters(text):
    assert not set(encode_topic_level(text)) & set("/+#\0\ufffe")
    assert unquote(encode_topic_level(text)) == text
