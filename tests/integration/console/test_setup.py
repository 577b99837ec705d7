"""Setting up a site: the first visit, sites, floors, anchors and devices."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import CONTROL_POINTS, create_image
from tests.support.console import STORE, TEXT, TOKEN


def test_new_site_leads_to_a_first_fix_and_back_returns_to_the_earlier_site(api, mapped_site, console):
    page, new_site = console.open_url(api.url, "plans").page, f"new {mapped_site}"
    console.fill_fields({"Name of a new site": new_site})
    console.click_button("Create site")
    expect(onboarding := console.get_card("Set up this site")).to_contain_text("No device has been heard")

    def post_frame():
        api.post("/api/frames", {"device": "phone", "rssi": STORE}, site=new_site)

    post_frame()
    expect(onboarding).to_contain_text("1 device heard")
    onboarding.get_by_role("link", name="Teach a place").click()
    console.fill_fields({"Place": "kitchen"})
    console.click_button("Record")
    expect(card := console.get_card("kitchen")).to_contain_text("Waiting for a scan of phone")
    post_frame()
    expect(card).to_contain_text("1 shot")
    console.click_button("Stop")
    console.open_screen("live")
    post_frame()
    expect(page.locator("#selected-device")).to_contain_text("Nearest placekitchen")

    console.open_screen("places")
    page.get_by_label("Site", exact=True).select_option(mapped_site)
    expect(console.get_card("Places")).to_contain_text("hall")
    page.go_back()
    expect(page.get_by_label("Site", exact=True)).to_have_value(new_site)
    expect(console.get_card("Places").get_by_role("listitem")).to_have_text([re.compile("^kitchen")])


def test_second_plan_adds_a_floor_and_a_rotated_plan_maps_taps_to_metres(api, site, console):
    """The second plan is rotated by 90 degrees: x increases downwards, and y to the right."""
    api.post("/api/plan", first_image := create_image("red"), site=site, floor="1", **CONTROL_POINTS)
    page = console.open_url(api.url, "plans").page
    console.upload_image("Add a floor", b"no image", "notes.png")
    expect(console.notification).to_contain_text("notes.png is not a PNG, JPEG or WebP image")
    console.upload_image("Add a floor", second_image := create_image("yellow", (300, 600)))
    expect(console.get_field("Floor")).to_have_value("")
    console.tap_map(1, 18, plan_size=(10, 20)), console.tap_map(9, 2, plan_size=(10, 20))
    console.fill_fields({"Floor": "1", "A: x (m)": 2, "A: y (m)": 1, "B: x (m)": 18, "B: y (m)": 9})
    console.click_button("Save plan")
    expect(console.dialog).to_contain_text("Floor 1 already has a plan")
    console.click_button("Cancel", console.dialog)
    console.fill_fields({"Floor": "2"})
    console.click_button("Save plan")
    expect(console.get_card("Floors").get_by_role("listitem")).to_contain_text(["Floor 1", "Floor 2"])
    assert [api.get("/api/plan", site=site, floor=floor) for floor in "12"] == [first_image, second_image]

    console.open_screen("teach")
    console.tap_map(7, 8, plan_size=(10, 20))
    expect(console.get_field("Floor")).to_have_value("2")
    assert [float(console.get_field(f"{axis} (m)").input_value()) for axis in "xy"] == pytest.approx([12, 7], abs=0.3)
    page.go_back()
    console.click_button("Remove", console.get_card("Floors").get_by_role("listitem").first)
    console.click_button("Remove", console.dialog)
    expect(console.notification).to_contain_text("The plan is removed")
    assert [plan["floor"] for plan in api.get("/api/plans", site=site)] == ["2"]


def test_anchors_are_named_and_positioned_by_dragging_and_by_keyboard_and_start_a_site(api, site, console, send_scans):
    api.post("/api/plan", create_image(), site=site, **CONTROL_POINTS)
    page = console.open_url(api.url, "anchors").page
    console.fill_fields({"Anchor": "a", "Name": "Door"})
    console.click_button("Save anchor")
    (handle := page.get_by_role("button", name="Door", exact=True)).wait_for()
    target_pixel, box = console.compute_map_pixel(6, 4), handle.bounding_box()
    console.drag_pointer((box["x"] + 10, box["y"] + 10), target_pixel)
    expect(console.get_card("Anchors")).to_contain_text(re.compile(r"Door a · x (5\.9|6\.[01])"))
    console.wait_for_marker(TEXT, 6, 4)
    console.drag_pointer(console.compute_map_pixel(6, 4), console.compute_map_pixel(2, 8))
    expect(console.get_card("Anchors")).to_contain_text(re.compile(r"Door a · x (1\.[89]|2\.[012])"))

    console.map.press("Enter")
    expect(console.get_field("x (m)")).to_have_value("10")
    console.fill_fields({"Anchor": "c"})
    page.keyboard.press("Enter")
    expect(console.notification).to_contain_text("Saved “c”")
    expect(console.get_card("Anchors")).to_contain_text("c x 10.0, y 5.0")
    console.fill_fields({"Anchor": "b", "x (m)": 18, "y (m)": 2})
    console.click_button("Save anchor")
    expect(console.get_card("Anchors").get_by_role("listitem")).to_have_count(3)

    send_scans({"a": -45, "b": -85, "c": -75})
    console.open_screen("live")
    expect(page.get_by_role("button", name="cart Door")).to_be_visible()


def test_observed_device_is_found_enrolled_and_shown_by_name(token_server, mapped_site, console):
    console.open_url(f"{token_server.url}/s/{TOKEN}", "devices")
    sighting = {"f": mapped_site, "d": "a", "s": {"bluetooth": {"tag-1": -40}}}
    assert token_server.post(f"/s/{TOKEN}/passive", sighting)["kept_out"] == 1
    console.click_button("Find devices")
    console.click_button("tag-1 -40 dBm at a · not tracked")
    console.fill_fields({"Name": "Pump 1", "Kind": "pump"})
    console.click_button("Save device")
    expect(console.get_card("Enrolled devices")).to_contain_text("Pump 1 tag-1 · pump")
    assert token_server.post(f"/s/{TOKEN}/passive", sighting)["frames"] == 1
    console.open_screen("live")
    expect(console.get_card("Devices")).to_contain_text("Pump 1")
