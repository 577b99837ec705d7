"""The name under which a sighting is tracked: beacon ids, shared ids, identity keys and aliases."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.gateways import espresense, meraki, theengs
from fewfix.gateways.admission import device_ids
from fewfix.gateways.admission.allow_list import AllowList, normalize_entry
from fewfix.gateways.admission.device_filter import DeviceFilter
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.schemas.settings import Settings
from fewfix.surveys.datasets.readers import read_survey
from tests.support.gateway_messages import (
    BEACON_ID,
    BEACON_UUID,
    build_espresense_message,
    build_meraki_beacon_post,
    build_theengs_message,
    generate_private_address,
)
from tests.support.paths import SHARED
from tests.support.simulation import build_model, compute_fixes
from tests.unit.gateways.test_adapters import IRK, TAG

OTHER_TAG = "ca:00:00:00:0d:02"


def admit_message(device_filter, topic, payload, ts=None):
    adapter = espresense if topic.startswith("espresense/") else theengs
    [sighting] = adapter.parse_sightings(topic, payload.encode(), "default", ts)
    return [message for message in device_filter.admit_sighting(sighting) if isinstance(message, Frame)]


def list_tracked_names(allow_list, *messages, enrolled=(), **settings):
    device_filter = DeviceFilter(allow_list, Settings(**settings), lambda _, device: device in enrolled)
    return [frame.device for message in messages for frame in admit_message(device_filter, *message)]


@given(st.integers(0, 0xFFFF))
def test_signed_and_unsigned_major_give_one_id(major):
    signed_major, expected_id = int.from_bytes(major.to_bytes(2), signed=True), f"iBeacon:{BEACON_UUID}-{major}-7"
    messages = [build_theengs_message(TAG, major=number) for number in (major, signed_major)]
    messages.append(build_espresense_message(f"iBeacon:{BEACON_UUID}-{signed_major}-7", OTHER_TAG))
    assert list_tracked_names(AllowList(["iBeacon:*"]), *messages) == [expected_id] * 3


def test_beacon_keeps_the_signed_id_or_the_address_under_which_it_was_enrolled():
    messages = build_theengs_message(TAG, major=40000), build_espresense_message(BEACON_ID, TAG)
    for name in (f"iBeacon:{BEACON_UUID}--25536-7", TAG):
        assert list_tracked_names(AllowList(), *messages, enrolled=[name]) == [name] * 2


@pytest.mark.parametrize("shared_id", ["apple:1005:9-26", "apple:findmy", "md:0abc:10", "sd:0xfe9f", "msft:cdp:0922"])
def test_devices_with_a_shared_espresense_id_are_named_by_their_addresses(shared_id):
    messages = [build_espresense_message(shared_id, address) for address in (TAG, OTHER_TAG)]
    for entry in ("*", shared_id, f"{shared_id[:3]}*"):
        assert list_tracked_names(AllowList([entry]), *messages) == [TAG, OTHER_TAG]
    assert list_tracked_names(AllowList([TAG]), *messages) == [TAG]
    assert list_tracked_names(AllowList(), *messages) == []
    assert list_tracked_names(AllowList(None, [("phone", shared_id)]), *messages) == ["phone"] * 2


def test_specific_id_spans_rotating_addresses_and_the_reports_that_lack_it(monkeypatch):
    messages = [
        build_espresense_message("anna-watch", TAG),
        build_espresense_message("apple:1005:9-26", TAG),
        build_theengs_message(TAG),
        build_espresense_message("anna-watch", OTHER_TAG),
    ]
    assert list_tracked_names(AllowList(["*"]), *messages) == ["anna-watch"] * 4
    monkeypatch.setattr(device_ids, "_MAX_GENERATION_SIZE", 1)
    later_messages = build_espresense_message("keys", "0a:00:00:00:0d:03"), build_theengs_message(TAG)
    assert list_tracked_names(AllowList(["*"]), *messages, *later_messages)[-1] == TAG


def test_sample_address_of_the_bluetooth_specification_resolves_in_either_byte_order():
    key = "ec0234a357c8ad05341010a60a397d9b"
    messages = [build_theengs_message(address) for address in ("70:81:94:0d:fb:aa", "70:81:94:0d:fb:ab")]
    for entry in (f"irk:{key}", f"IRK:{bytes.fromhex(key)[::-1].hex().upper()}"):
        assert list_tracked_names(AllowList([entry]), *messages) == [normalize_entry(entry)]


def test_aliases_are_tracked_without_an_allow_list_and_are_pseudonymized(monkeypatch):
    monkeypatch.setenv("FEWFIX_ALIASES", f"keys={BEACON_ID.upper()}, keys = CA-00-00-00-0D-02, phone=irk:{IRK},")
    messages = [
        build_theengs_message(TAG, major=-25536),
        build_espresense_message("tile:ca0000000d02", OTHER_TAG),
        build_theengs_message(generate_private_address(IRK, 1)),
        build_espresense_message(f"irk:{IRK}", generate_private_address(IRK, 2)),
        build_theengs_message(generate_private_address(IRK[::-1], 1)),
    ]
    expected_names, device_key = ["keys", "keys", "phone", "phone"], "sixteen characters"
    assert list_tracked_names(AllowList.from_options(), *messages) == expected_names
    assert list_tracked_names(AllowList.from_options(["cart"]), *messages, device_key=device_key) == [
        Settings(device_key=device_key).device_id(name) for name in expected_names
    ]


@pytest.mark.parametrize(
    ("aliases", "message"),
    [
        (f"irk:{IRK}", "item 1 should be NAME=ID"),
        ("keys=tile:*", "without patterns"),
        (f"phone=irk:{IRK[:-1]}", "32 hexadecimal digits"),
        (f"phone=irk:{IRK},watch=irk:{IRK}", "has two names"),
    ],
)
def test_invalid_alias_is_refused_without_its_key(monkeypatch, aliases, message):
    monkeypatch.setenv("FEWFIX_ALIASES", aliases)
    with pytest.raises(FewfixError, match=message) as error_info:
        AllowList.from_options()
    assert IRK[:8] not in str(error_info.value)


@pytest.mark.parametrize(
    ("beacon", "expected_device"),
    [
        ({"bleType": "iBeacon", "uuid": BEACON_UUID.upper(), "major": "40000", "minor": 7}, BEACON_ID),
        ({"bleType": "unknown", "rawData": f"0201061aff4c000215{BEACON_UUID.replace('-', '')}9c400007c5"}, BEACON_ID),
        ({"bleType": "unknown", "rawData": "05ff4c000215"}, TAG),
        ({"bleType": "iBeacon", "uuid": "truncated"}, TAG),
        (None, TAG),
    ],
)
def test_meraki_observation_is_named_by_its_ibeacon_or_else_its_address(beacon, expected_device):
    frames = meraki.frames(build_meraki_beacon_post(TAG, {"bleType": "eddystone"}, beacon), "change-me")
    assert [frame.device for frame in frames] == [expected_device]


@pytest.mark.parametrize(
    ("case", "expected_labels", "expected_frame_count"),
    [
        ("one-tag-two-ids", ["office"], None),
        ("two-tags-one-id", ["bedroom", "kitchen"], None),
        ("rotating-address-irk", ["lounge"], 24),
    ],
)
def test_recorded_messages_give_one_device_per_tag(case, expected_labels, expected_frame_count):
    if not (directory := SHARED / "cases" / case).exists():
        pytest.skip("needs the cases in ../shared")
    key = (directory / "irk.txt").read_text().strip() if expected_frame_count else None
    device_filter = DeviceFilter(AllowList([f"irk:{key}" if key else "*"]), Settings())
    frames = [
        frame
        for message in map(json.loads, (directory / "messages.jsonl").read_text().splitlines())
        for frame in admit_message(device_filter, message["topic"], json.dumps(message["payload"]), message["ts"])
    ]
    fixes = compute_fixes(build_model(read_survey(directory / "survey.csv")), frames)
    assert sorted({fix["device"]: fix["label"] for fix in fixes}.values()) == expected_labels
    assert not key or (len(frames) == expected_frame_count and key not in str(frames))
