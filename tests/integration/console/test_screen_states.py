"""What holds for every screen: its states, accessibility, and access by token."""

import re

from playwright.sync_api import expect

from tests.support.browser import CONTROL_POINTS, create_image
from tests.support.console import PLACES, READ_TOKEN, SCREENS, TOKEN, XSS_PAYLOAD
from tests.support.web import HALL

EMPTY_TEXT_BY_SCREEN = {
    "live": "Nothing has been taught",
    "alerts": "No alert is open",
    "history": "Enter a device",
    "teach": "Name the room",
    "places": "No place has been taught",
    "changes": "no change to undo",
    "plans": "no floor plan",
    "anchors": "No anchor is registered",
    "devices": "No device is enrolled",
    "zones": "No zone has been drawn",
    "health": "No device has been heard",
    "repair": "No data",
}


def test_every_screen_has_a_url_and_a_loading_and_an_empty_state(api, console):
    page, pending_routes = console.page, []
    page.route("**/api/sites?*", lambda route: pending_routes.append(route))
    for screen, title in SCREENS.items():
        console.open_url(api.url, screen)
        expect(page.locator("main")).to_have_text(f"{title}Loading…")
    for route in pending_routes:
        route.continue_()
    page.unroute("**/api/sites?*")
    for screen, text in EMPTY_TEXT_BY_SCREEN.items():
        console.open_url(api.url, screen)
        expect(page.locator("main")).to_contain_text(text)

    page.get_by_role("link", name="Teach", exact=True).first.press("Enter")
    page.keyboard.press("Tab"), page.keyboard.press("Tab")
    expect(console.get_field("Device")).to_be_focused()


def test_every_screen_is_accessible_and_shows_markup_as_text(api, site, console, send_scans):
    name = XSS_PAYLOAD
    api.post("/api/shots", [PLACES[0] | {"label": name, "floor": name}, PLACES[1] | {"floor": name}], site=site)
    api.post("/api/plan", create_image(), site=site, floor=name, **CONTROL_POINTS)
    configuration = {
        "zones": [{"name": name, "coordinates": [[[[0, 5], [9, 5], [9, 10], [0, 10]]]]}],
        "rules": [{"name": name, "when": "enters", "zone": name}],
        "anchors": [{"anchor": "a", "name": name, "x": 1, "y": 9, "floor": name}, {"anchor": name}],
    }
    api.post("/api/corrections", {"op": "configure", **configuration}, site=site)
    api.post("/api/registry/devices", {"device": name, "name": name, "tags": [name]}, site=site)
    send_scans(HALL, name)
    page = console.open_url(api.url, "live", device=name).page
    expect(page.locator("#selected-device")).to_contain_text(name)
    for screen in SCREENS:
        console.open_screen(screen)
        expect(page.locator("main [aria-busy=true]")).to_have_count(0)
        expect(page.get_by_role("link", name="1 alert")).to_be_in_viewport()
        if screen not in ("health", "history"):
            expect(page.locator("main")).to_contain_text(name)
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"], screen
        assert not console.list_accessibility_violations(), screen
    page.emulate_media(color_scheme="dark")
    try:
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
        assert not console.list_accessibility_violations()
    finally:
        page.emulate_media(color_scheme="light")


def test_sign_in_can_be_cancelled_read_token_cannot_change_and_sign_out_works(token_server, mapped_site, console):
    page = console.open_url(token_server.url, "places").page

    def submit_token(token):
        console.fill_fields({"Token": token})
        page.keyboard.press("Enter")

    console.click_button("Cancel")
    expect(console.dialog).to_be_hidden()
    console.click_button("Sign in")
    submit_token("another-token-for-this-test")
    expect(console.dialog).to_contain_text("This token is invalid")
    submit_token(READ_TOKEN)
    expect(console.get_card("Places")).to_contain_text("hall")
    mutation_name = re.compile("^(Save|Record|Undo|Remove|Delete|Adjust|Create|Find|Add|Replace)")
    for screen in SCREENS:
        console.open_url(token_server.url, screen)
        expect(page.locator(f"main[data-screen={screen}] #read-only")).to_be_visible()
        expect(page.get_by_role("button", name=mutation_name, disabled=False)).to_have_count(0)

    console.open_screen("teach")
    console.click_button("Change token")
    submit_token(TOKEN)
    expect(page.get_by_role("button", name="Record")).to_be_enabled()
    if (menu_button := page.get_by_role("button", name="Menu")).is_visible():
        menu_button.click()
    console.click_button("Sign out")
    expect(console.dialog).to_contain_text("Sign in")
    assert page.evaluate("sessionStorage.length") == 0
