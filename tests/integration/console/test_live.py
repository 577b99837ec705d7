"""Watching a site: the map, the rooms, alerts and health."""

import re

from playwright.sync_api import expect

from tests.support.console import ACCENT, SELECTED, XSS_PAYLOAD
from tests.support.pipeline import wait_until
from tests.support.web import HALL, LAB


def test_map_follows_selected_device_and_search_keeps_room_counts(api, mapped_site, console, send_scans):
    send_scans(HALL, "bed"), send_scans(HALL)
    page = console.open_url(api.url, "live").page
    expect(page.locator("#device-count")).to_have_text("2 present")
    console.wait_for_marker(ACCENT, 4, 8)

    page.keyboard.type("/CAR\n")
    expect(console.get_card("Devices").get_by_role("listitem")).to_have_count(1)
    console.wait_for_marker(SELECTED, 4, 8)
    for _ in range(3):
        console.click_button("Zoom in")
    send_scans(LAB)
    expect(page.locator("#selected-device")).to_contain_text(re.compile(r"cart.*lab.*x 1\d\.\d, y \d\.\d"))
    expect(console.get_card("Zone events")).to_contain_text("cart entered lab")
    wait_until(lambda: len(console.find_pixels(SELECTED)) > 100, 20)  # the map is 8 times larger than the view

    console.click_button("Rooms")
    expect(console.get_field("Search")).to_have_value("CAR")
    expect(console.get_card("hall")).to_have_text("hall1bed")
    expect(console.get_card("Occupancy").get_by_role("listitem")).to_have_text(
        [re.compile(r"hall\s*1"), re.compile(r"lab\s*1")]
    )


def test_drawn_zone_and_rule_raise_and_resolve_an_alert(api, mapped_site, console, send_scans):
    page = console.open_url(api.url, "zones").page
    for corner in [(12, 0.5), (19.5, 0.5), (19.5, 5), (12, 5)]:
        console.tap_map(*corner)
    console.wait_for_marker(SELECTED, 12, 5)
    console.drag_pointer(console.compute_map_pixel(12, 5), console.compute_map_pixel(10, 7))
    console.fill_fields({"Name": "vault"})
    console.click_button("Save zone")
    expect(console.get_card("Zones")).to_contain_text("vault")
    [[ring]] = api.get("/api/configuration", site=mapped_site)["zones"]["vault"]["coordinates"]
    assert [(round(x), round(y)) for x, y in ring[2:4]] in ([(19, 5), (10, 7)], [(20, 5), (10, 7)])

    console.open_screen("alerts")
    console.fill_fields({"Name": "intrusion"})
    console.get_field("Zone").select_option("vault")
    console.click_button("Save rule")
    expect(console.get_card("Rules")).to_contain_text("A device enters · vault")
    send_scans(LAB)
    expect(console.get_card("Open alerts")).to_contain_text(re.compile("intrusion.*cart · vault"))
    console.open_screen("places")
    console.expect_uncovered(page.get_by_role("link", name="1 alert"))
    send_scans(HALL)
    expect(page.locator("#open-alerts")).to_be_empty()


def test_health_shows_no_data_without_traffic_and_lists_http_rejects(api, mapped_site, console, send_scans):
    page = console.open_url(api.url, "health").page
    for title in ("Scans", "Lag", "Problems", "Silent anchors", "Drifted places"):
        expect(console.get_card(title)).to_contain_text("No data")
    expect(page.locator("main .success")).to_have_count(0)

    api.post("/api/frames", {"site": mapped_site, "device": XSS_PAYLOAD, "rssi": "strong"}, 422)
    reject = console.get_card("Rejects").get_by_role("listitem").filter(has_text=mapped_site)
    expect(reject).to_contain_text(re.compile(r"^rssi: .*\d:\d\d:\d\d.* · http:/api/frames.*levels in dBm by anchor"))
    expect(reject).to_contain_text(XSS_PAYLOAD)
    send_scans(HALL)
    expect(console.get_card("Scans")).to_contain_text("Arriving")
