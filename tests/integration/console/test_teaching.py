"""Teaching places, correcting them, and repairing a site."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import CONTROL_POINTS, create_image
from tests.support.console import DANGER, PLACES, SELECTED, STORE, VIEWPORTS
from tests.support.pipeline import wait_until


def list_places(api, site):
    return {place["label"]: place for place in api.get("/api/labels", site=site)}


def test_recording_survives_reload_and_disconnect_and_a_late_stop_loses_nothing(api, mapped_site, console, send_scans):
    page = console.open_url(api.url, "teach", device="cart").page
    console.fill_fields({"Place": "store", "Zone": "back", "x (m)": 10, "y (m)": 5})
    console.click_button("Record")
    card = console.get_card("store")
    expect(card).to_contain_text("Waiting for a scan of cart")
    for label in ("Place", "Zone", "x (m)", "y (m)", "Floor"):
        expect(console.get_field(label)).to_have_value("")

    page.reload()
    expect(card).to_contain_text(re.compile(r"Recording, \d+ s"))
    console.expect_uncovered(stop_button := card.get_by_role("button", name="Stop"))
    page.context.set_offline(True)
    try:
        expect(card).to_contain_text("Disconnected")
        stop_box = stop_button.bounding_box()
        send_scans(STORE, seconds=10)
        wait_until(lambda: "store" in list_places(api, mapped_site))
        api.post("/api/corrections", {"op": "stop", "device": "cart"}, site=mapped_site)
        wait_until(lambda: api.get("/api/recordings", site=mapped_site)[0]["state"] == "finished")
        expect(card).not_to_contain_text("Nothing was recorded")
    finally:
        page.context.set_offline(False)
    expect(card).to_contain_text(re.compile("Taught.*10 shots"))

    assert stop_button.bounding_box() == stop_box
    page.mouse.click(stop_box["x"] + stop_box["width"] / 2, stop_box["y"] + stop_box["height"] / 2)
    console.click_button("Undo")
    expect(console.dialog).to_contain_text("This removes 10 shots")
    assert list_places(api, mapped_site)["store"] == {
        "label": "store",
        "zone": "back",
        "floor": None,
        "x": 10,
        "y": 5,
        "shots": 10,
    }
    console.click_button("Remove shots")
    expect(card).to_be_hidden()
    assert list(list_places(api, mapped_site)) == ["hall", "lab"]


def test_teach_form_is_usable_and_a_name_on_another_floor_gives_two_places(api, site, console, send_scans):
    api.post("/api/shots", [place | {"floor": "1"} for place in PLACES], site=site)
    api.post("/api/plan", create_image(), site=site, floor="2", **CONTROL_POINTS)
    page = console.open_url(api.url, "teach", device="cart").page
    assert console.map.bounding_box()["height"] >= page.viewport_size["height"] / 2
    console.fill_fields({"Place": "hall", "x (m)": 90, "y (m)": 90})
    console.get_field("Place").focus()
    console.expect_uncovered(console.get_field("Place"))
    page.keyboard.press("Enter")
    console.expect_uncovered(page.get_by_role("alert").filter(has_text="is at x 4, y 8"))

    console.click_button("Floor 2")
    console.tap_map(12, 7)
    expect(console.get_field("Floor")).to_have_value("2")
    console.click_button("Record")
    expect(console.dialog).to_contain_text("“hall” is on Floor 1")
    console.click_button("Record separately")
    expect(card := console.get_card("hall (Floor 2)")).to_contain_text("Recording")
    send_scans(STORE, seconds=5)
    expect(card).to_contain_text("5 shots")
    console.click_button("Stop")
    expect(card.get_by_role("button", name="Stop")).to_be_disabled()
    places = list_places(api, site)
    assert (places["hall"]["shots"], places["hall (Floor 2)"]["floor"]) == (1, "2")
    assert [places["hall (Floor 2)"][axis] for axis in "xy"] == pytest.approx([12, 7], abs=0.2)


def test_place_is_renamed_moved_and_deleted_and_each_change_is_undone(api, mapped_site, console):
    original_places = list_places(api, mapped_site)
    console.open_url(api.url, "places")
    expect(console.get_card("Places").get_by_role("listitem").first).to_have_text(
        re.compile(r"hall 1 shot · \d+ s ago")
    )
    console.tap_map(4, 8)
    console.fill_fields({"Name": "lobby"})
    console.click_button("Rename")
    expect(console.get_card("lobby")).to_be_visible()
    console.wait_for_marker(SELECTED, 4, 8)
    console.drag_pointer(console.compute_map_pixel(4, 8), console.compute_map_pixel(8, 3))
    expect(console.notification).to_contain_text("Moved “lobby”")
    assert [list_places(api, mapped_site)["lobby"][axis] for axis in "xy"] == pytest.approx([8, 3], abs=0.2)
    console.click_button("Delete")
    console.click_button("Delete", console.dialog)
    expect(console.get_card("Places").get_by_role("listitem")).to_have_count(1)

    console.open_screen("changes")
    for summary in ("delete lobby", "move lobby", "rename hall to lobby"):
        console.click_button(f"Undo {summary}")
        console.click_button("Undo", console.dialog)
        expect(console.notification).to_contain_text(f"Undone: {summary}")
    assert list_places(api, mapped_site) == original_places


def test_repair_shows_a_silent_anchor_and_the_places_in_walking_order(api, site, resizable_console, send_scans):
    """The places lie on a line, in an order that is not alphabetical. Anchor `dead` is then no longer heard."""
    x_by_label = dict(zip("fbhdjaeicg", range(1, 20, 2), strict=True))
    levels_by_label = {
        label: {f"ap-{index}": -35 - 3 * abs(x - 4 * index) for index in range(6)} for label, x in x_by_label.items()
    }
    shots = [
        {"label": label, "x": x, "y": 5, "rssi": levels_by_label[label] | {"dead": -45 - repeat}}
        for label, x in x_by_label.items()
        for repeat in range(3)
    ]
    api.post("/api/shots", shots, site=site)
    api.post("/api/plan", create_image(), site=site, **CONTROL_POINTS)
    api.post("/api/corrections", {"op": "configure", "anchors": [{"anchor": "dead", "x": 10, "y": 9}]}, site=site)
    for label, levels in levels_by_label.items():
        send_scans(levels, f"tag-{label}", seconds=2)
    health = wait_until(lambda: (report := api.get("/api/health", site=site))["frames"] >= 10 and report)
    expected_labels = sorted({*health["suggested_labels"], *health["drifted_labels"]}, key=x_by_label.get)
    assert len(expected_labels) >= 3

    for console in map(resizable_console.set_viewport, VIEWPORTS):
        console.open_url(api.url, "repair")
        expect(console.get_card("Changed anchors")).to_contain_text("dead Silent · x 10.0, y 9.0")
        console.wait_for_marker(DANGER, 10, 9)
        labels = [title[-1] for title in console.get_card("Places to teach again").locator(".title").all_inner_texts()]
        assert expected_labels in (labels, labels[::-1])
        console.page.get_by_role("link", name=f"Teach {labels[0]}", exact=True).click()
        expect(console.get_field("x (m)")).to_have_value(str(x_by_label[labels[0]]))
