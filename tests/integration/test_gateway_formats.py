"""The particularities of third-party gateways, through a real Mosquitto or HTTP."""

import json
import time

from fewfix.gateways.admission.allow_list import normalize_entry
from tests.integration.test_bridge import is_frame, mosquitto, stopped_mosquitto, subscribe_to_scans  # noqa: F401
from tests.support.gateway_messages import (
    BEACON_ID,
    BEACON_UUID,
    build_espresense_message,
    build_meraki_beacon_post,
    build_theengs_message,
    generate_private_address,
)
from tests.support.mqtt import run_bridge
from tests.support.pipeline import collect_items, wait_until
from tests.support.web import HALL, LAB, ROOMS
from tests.unit.gateways.test_adapters import IRK, TAG


def test_bridge_names_each_ble_device_once_and_never_reveals_a_key(pipeline, mosquitto, site):  # noqa: F811
    phones, key_name = ["5a:00:00:00:00:01", "5a:00:00:00:00:02"], normalize_entry(f"irk:{IRK}")
    cases = [
        (build_theengs_message(generate_private_address(IRK[::-1], 1)), None),
        (build_theengs_message(TAG, "east", major=-25536), BEACON_ID),
        (build_espresense_message(BEACON_ID, TAG, "west"), BEACON_ID),
        *((build_theengs_message(generate_private_address(IRK, number)), key_name) for number in (1, 2)),
        (build_espresense_message("apple:1005:9-26", generate_private_address(IRK, 3)), key_name),
        *((build_espresense_message("apple:1005:9-26", address), address) for address in phones),
        (build_espresense_message("tile:ca0000000001", "ca:00:00:00:00:01"), "keys"),
        (build_theengs_message("ca:00:00:00:00:02"), "keys"),
    ]
    expected_names = [name for _, name in cases if name]
    environment = {
        "FEWFIX_ALLOW": f"irk:{IRK}, iBeacon:*, apple:1005:9-26",
        "FEWFIX_ALIASES": "keys=tile:ca0000000001, keys=CA:00:00:00:00:02",
        "FEWFIX_LOG_LEVEL": "debug",
    }
    with (
        subscribe_to_scans(pipeline) as scans,
        run_bridge(pipeline.settings, "--mqtt", mosquitto.url, "--site", site, **environment) as bridge,
    ):
        mosquitto.publish_messages(*(message for message, _ in cases))
        frames = collect_items(scans, len(expected_names), lambda item: is_frame(item) and item["site"] == site)
        assert IRK[:8] not in f"{frames}{bridge.log()}"
    assert sorted(frame["device"] for frame in frames) == sorted(expected_names)


def test_default_theengs_topic_is_reported_and_is_dropped_if_gateways_share_it(pipeline, mosquitto, api, site):  # noqa: F811
    def publish_levels(levels):
        mosquitto.publish_messages(*(build_theengs_message(TAG, "TheengsGateway", level) for level in levels))

    def wait_for_problem(text):
        wait_until(lambda: any(text in problem for problem in api.get("/api/health", site=site)["problems"]))

    api.post("/api/shots", ROOMS, site=site)
    with (
        subscribe_to_scans(pipeline) as scans,
        pipeline.client.rejects() as rejects,
        run_bridge(pipeline.settings, "--mqtt", mosquitto.url, "--site", site, "--allow=*"),
    ):
        publish_levels([-60, -66, -58, -63, -75, -64] * 5)
        collect_items(scans, 30, is_frame)
        wait_for_problem("uses the default topic")
        publish_levels([-50, -80] * 20)
        [reject] = collect_items(rejects, 1, lambda reject: "TheengsGateway" in reject.topic)
        wait_for_problem("several gateways publish")
        mosquitto.publish_messages(build_theengs_message(TAG, "kitchen"))
        frames = []
        while not frames or "kitchen" not in frames[-1]["rssi"]:
            frames += collect_items(scans, 1, is_frame)
    assert len(frames) <= 11
    assert ("publish_topic" in reject.reason, reject.original) == (True, b"")


def test_slow_gateways_and_clocks_from_boot_are_located_through_mqtt(pipeline, mosquitto, api, site):  # noqa: F811
    """The frames carry their times, so that the test does not wait for the 66 s cycles."""
    api.post("/api/shots", ROOMS, site=site)
    start_ts = time.time()
    frames = [
        {"device": "slow", "ts": start_ts + 66 * cycle + 22 * index, "partial": True, "rssi": {anchor: level - cycle}}
        for cycle in range(3)
        for index, (anchor, level) in enumerate(LAB.items())
    ]
    frames += [{"device": "booted", "ts": (3 * 86_400 + second) * 10**6, "rssi": HALL} for second in range(3)]
    with pipeline.client.events() as events, run_bridge(pipeline.settings, "--mqtt", mosquitto.url, "--site", site):
        mosquitto.publish_messages(*(("fewfix/scans", json.dumps(frame)) for frame in frames))
        fixes = collect_items(events, len(frames), lambda event: event.site == site)
    assert [fix.ts - 3 * 86_400 for fix in fixes if fix.device == "booted"] == [0, 1, 2]
    assert [(fix.status, fix.label) for fix in fixes if fix.device == "slow"][2:] == [("located", "lab")] * 7


def test_phone_that_scans_every_30_minutes_enters_its_zone_once(pipeline, api, site):
    api.post("/api/shots", ROOMS, site=site)
    start_ts = time.time() - 3 * 1800
    with pipeline.client.zones() as zone_events:
        for index in range(4):
            levels = {anchor: level - index for anchor, level in HALL.items()}
            api.post("/data", {"f": site, "d": "phone", "t": 1000 * (start_ts + 1800 * index), "s": {"wifi": levels}})
        api.wait_for_device(site, "phone", lambda status: status["fix"]["ts"] > start_ts + 5000)
        events = collect_items(zone_events, 1, lambda event: event.site == site)
    assert [(event.event, event.zone, round(event.ts - start_ts)) for event in events] == [("enter", "hall", 1800)]


def test_meraki_beacon_is_one_device_across_addresses(api, site):
    beacon = {"bleType": "iBeacon", "uuid": BEACON_UUID, "major": 40000, "minor": 7, "txPower": -59}
    for address in (TAG, "4a:00:00:00:00:01"):
        api.post("/meraki", build_meraki_beacon_post(address, beacon), site=site)
    api.wait_for_device(site, BEACON_ID)
    assert [status["device"] for status in api.get("/api/devices", site=site)] == [BEACON_ID]


def test_find3_names_are_case_insensitive_and_an_existing_site_keeps_its_spelling(api, site):
    old_site = f"Old {site}"
    api.post("/api/shots", [room | {"label": room["label"].title()} for room in ROOMS], site=old_site)
    api.post("/api/registry/devices", {"device": "Cart"}, site=old_site)
    api.post("/data", {"f": f" {site.upper()}", "d": "Phone", "l": "Hall ", "s": {"wifi": HALL}})
    for family, posted_device, expected in [
        (site.title(), " PHONE", (site, "phone", "hall")),
        (old_site.upper(), "Phone", (old_site, "phone", "Hall")),
        (old_site, "Cart", (old_site, "Cart", "Hall")),
    ]:
        wait_until(lambda expected=expected: api.send_request("GET", "/api/labels", site=expected[0]).status == 200)
        api.post("/data", {"f": family, "d": posted_device, "s": {"wifi": HALL}})
        assert api.wait_for_device(*expected[:2])["fix"]["label"] == expected[2]


def test_find3_passive_learning_records_the_sightings_of_all_scanners(pipeline, api, site):
    def post_sightings():
        for scanner, level in LAB.items():
            api.post("/passive", {"f": site, "d": scanner.upper(), "s": {"wifi": {TAG: level}}})

    def has_complete_shot():
        post_sightings()
        is_taught = site in pipeline.client.sites.names()
        return is_taught and ("lab", LAB) in [(shot.label, shot.rssi) for shot in pipeline.client.sites.shots(site)]

    def is_recording():
        return any(recording.end > time.time() for recording, _ in pipeline.client.sites.list_recordings(site, 0))

    settings = {"family": site.upper(), "device": f"wifi-{TAG.upper()}", "window": 90}
    assert api.post("/api/v1/settings/passive", settings | {"location": "Lab"})["success"]
    wait_until(has_complete_shot)
    api.post("/api/v1/settings/passive", settings)
    assert not is_recording()
    api.post("/passive", {"t": 1, "f": site, "d": f"wifi-{TAG}", "l": "hall"})
    assert is_recording()
    api.post("/passive", {"t": 1, "f": site, "d": f"wifi-{TAG}"})
    assert not is_recording()
    assert "device" in api.post("/api/v1/settings/passive", {"family": site, "location": "lab"}, 422)["message"]
