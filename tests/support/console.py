"""A page object for the console, and the test data that its tests share."""

import re
from io import BytesIO
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import DESKTOP_VIEWPORT, PHONE_VIEWPORT
from tests.support.paths import ROOT
from tests.support.pipeline import wait_until
from tests.support.web import ROOMS

SCREENS = {
    "live": "Live",
    "alerts": "Alerts",
    "history": "History",
    "teach": "Teach",
    "places": "Places",
    "changes": "Changes",
    "plans": "Sites and floors",
    "anchors": "Anchors",
    "devices": "Devices",
    "zones": "Zones",
    "health": "Health",
    "repair": "Repair",
}
VIEWPORTS = {"desktop": DESKTOP_VIEWPORT, "phone": PHONE_VIEWPORT}
PLACES = [ROOMS[0] | {"x": 4, "y": 8}, ROOMS[1] | {"x": 16, "y": 2}]
STORE = {"a": -62, "b": -62, "c": -30}
XSS_PAYLOAD = "<script>alert(1)</script><img src=x onerror=alert(2)>"
TOKEN, READ_TOKEN = "a-token-with-all-rights", "a-token-that-only-reads"
ACCENT, SELECTED, DANGER, TEXT = (29, 86, 216), (192, 38, 140), (184, 35, 51), (23, 32, 51)  # RGB in the light theme

_AXE_PATH = ROOT / "node_modules/axe-core/axe.min.js"
_FIT_PADDING_PIXELS = 20


class ConsolePage:
    def __init__(self, page, site):
        self.page, self.site = page, site
        self.notification, self.dialog = page.locator("#notification"), page.get_by_role("dialog")
        self.map = page.locator("#map")

    def set_viewport(self, name):
        self.page.set_viewport_size(VIEWPORTS[name])
        return self

    def open_url(self, server_url, screen, **parameters):
        """If the page is already at `server_url`, navigate as the browser's history does, without a reload."""
        url = f"{server_url}/?{urlencode({'site': self.site} | parameters)}#{screen}"
        if self.page.url.startswith(f"{server_url}/?"):
            self.page.evaluate("url => (history.pushState(null, '', url), dispatchEvent(new Event('popstate')))", url)
        else:
            self.page.goto(url)
        return self

    def open_screen(self, screen):
        """Use the navigation bar, which on a phone hides most links in a menu."""
        link = self.page.get_by_role("navigation").get_by_role("link", name=SCREENS[screen], exact=True)
        if not link.is_visible():
            self.click_button("Menu")
        link.click()
        expect(self.page).to_have_url(re.compile(f"#{screen}$"))

    def get_card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def get_field(self, label):
        return (
            self.page.locator("main, dialog").get_by_label(label, exact=True).and_(self.page.locator("input, select"))
        )

    def fill_fields(self, values):
        for label, value in values.items():
            self.get_field(label).fill(str(value))

    def click_button(self, name, container=None):
        (container or self.page).get_by_role("button", name=name, exact=True).click()

    def upload_image(self, label, content, name="plan.png"):
        self.get_field(label).set_input_files({"name": name, "mimeType": "image/png", "buffer": content})

    def compute_map_pixel(self, x, y, plan_size=(20, 10)):
        """Return the page coordinates of (`x`, `y`) on a plan of `plan_size` that is fitted into the map, with y up."""
        self.map.evaluate("map => map.scrollIntoView({block: 'center'})")
        self.map.locator(".plan-layer canvas").wait_for()
        box = self.map.bounding_box()
        box_size = np.array([box["width"], box["height"]])
        scale = ((box_size - 2 * _FIT_PADDING_PIXELS) / plan_size).min()
        offset = (np.array([x, y]) - np.array(plan_size) / 2) * (scale, -scale)
        return (np.array([box["x"], box["y"]]) + box_size / 2 + offset).tolist()

    def tap_map(self, x, y, plan_size=(20, 10)):
        self.page.mouse.click(*self.compute_map_pixel(x, y, plan_size))

    def drag_pointer(self, start_pixel, end_pixel):
        self.page.mouse.move(*start_pixel)
        self.page.mouse.down()
        self.page.mouse.move(*end_pixel, steps=3)
        self.page.mouse.up()

    def find_pixels(self, colour, selector="#map"):
        """Return the page coordinates, shape (n, 2), of the pixels of an element that have `colour`."""
        (element := self.page.locator(selector)).evaluate("element => element.scrollIntoView({block: 'center'})")
        box = element.bounding_box()
        pixels = np.array(Image.open(BytesIO(self.page.screenshot(clip=box))).convert("RGB"), int)
        return np.argwhere(np.abs(pixels - colour).max(2) <= 2)[:, ::-1] + (box["x"], box["y"])

    def wait_for_marker(self, colour, x, y):
        """Wait until the map has a pixel of `colour` within 1 m of (`x`, `y`) on the default plan."""

        def has_marker():
            pixels, target = self.find_pixels(colour), np.array(self.compute_map_pixel(x, y))
            metre_pixels = self.compute_map_pixel(x + 1, y)[0] - target[0]
            return (np.linalg.norm(pixels - target, axis=1) < metre_pixels).any()

        wait_until(has_marker, 20)

    def expect_uncovered(self, locator):
        """Assert that `locator` is entirely in the viewport, and that no other element is above its centre."""
        expect(locator).to_be_in_viewport(ratio=0.99)
        assert locator.evaluate("""element => {
            const {x, y, width, height} = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }""")

    def list_accessibility_violations(self):
        """Return the serious and critical findings of axe-core."""
        if not _AXE_PATH.exists():
            pytest.fail("axe-core is not installed: run `npm ci`")
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(_AXE_PATH.read_text())
        return self.page.evaluate("""async () => {
            const {violations} = await axe.run({resultTypes: ["violations"], preload: false});
            return violations.filter(({impact}) => ["serious", "critical"].includes(impact))
                .flatMap(({id, nodes}) => nodes.map(({html}) => `${id}: ${html}`));
        }""")
