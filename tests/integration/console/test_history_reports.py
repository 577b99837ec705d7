"""The history screen, against the real history writer."""

import csv
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import CONTROL_POINTS, create_image
from tests.support.console import ACCENT, PLACES, READ_TOKEN, SELECTED
from tests.support.history import run_history_writer
from tests.support.pipeline import wait_until
from tests.support.web import HALL, LAB, create_stationary_frames

SITE = "console history"
HOTTEST_CELL = (198, 79, 92)  # RGB of the danger colour at 80% on white


@pytest.fixture(scope="module")
def history_url(api, pipeline, token_server, database_url):
    """The URL of a read-only console. The cart has spent 60 s in the hall, and then 20 s in the lab."""
    api.post("/api/shots", PLACES, site=SITE)
    api.post("/api/plan", create_image(), site=SITE, **CONTROL_POINTS)
    start_time = time.time() - 80
    frames = create_stationary_frames("cart", HALL, start_time, 60) + create_stationary_frames(
        "cart", LAB, start_time + 60, 20
    )
    api.post("/api/frames", frames, site=SITE)

    def list_items(path, **query):
        return token_server.get(f"/s/{READ_TOKEN}/api/{path}", site=SITE, **query)["items"]

    with run_history_writer(pipeline.settings, database_url):
        wait_until(lambda: sum(point["fixes"] for point in list_items("history", device="cart")) == 80)
        wait_until(lambda: len(list_items("visits")) == 2)
    return f"{token_server.url}/s/{READ_TOKEN}"


def download_rows(console):
    with console.page.expect_download() as download:
        console.click_button("Download CSV")
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def test_reports_are_drawn_and_downloaded(history_url, console):
    console.open_url(history_url, "live", site=SITE)
    page = console.open_url(history_url, "history", site=SITE).page
    console.fill_fields({"Device": "cart"})
    console.click_button("Show track")
    expect(page.locator("#replay-position")).to_contain_text("hall")
    console.get_field("Time").press("End")
    expect(page.locator("#replay-position")).to_contain_text("lab")
    rows = download_rows(console)
    assert sum(int(row["fixes"]) for row in rows) == 80
    console.wait_for_marker(SELECTED, float(rows[-1]["x"]), float(rows[-1]["y"]))

    console.click_button("Heat map")
    wait_until(
        lambda: (
            len(pixels := console.find_pixels(HOTTEST_CELL)) and pixels[:, 0].max() < console.compute_map_pixel(7, 8)[0]
        ),
        20,
    )
    assert sum(float(row["seconds"]) for row in download_rows(console)) == pytest.approx(80, abs=3)

    console.click_button("Occupancy")
    expect(console.get_card("Occupancy")).to_contain_text("Peak: 1 device")
    expect(page.get_by_role("img", name=re.compile("Devices in hall"))).to_be_visible()
    assert max(int(row["peak"]) for row in download_rows(console)) == 1

    console.click_button("Dwell")
    expect(console.get_card("Visits by zone")).to_contain_text(re.compile(r"hall 1 visit, mean (5\d|6\d) s"))
    wait_until(lambda: len(console.find_pixels(ACCENT, ".chart")) > 1000, 20)
    assert [row["zone"] for row in download_rows(console)] == ["hall", "lab"]
    assert not console.list_accessibility_violations()
