"""One headless Chromium for all console tests. A test that uses `console` runs at the desktop and the phone size."""

import os
import time
from itertools import count

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    CHROMIUM,
    CONTROL_POINTS,
    create_image,
    launch_chromium,
)
from tests.support.console import PLACES, READ_TOKEN, TOKEN, VIEWPORTS, ConsolePage
from tests.support.web import api, create_stationary_frames, run_web_server  # noqa: F401

# ruff: noqa: F811

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def shared_page():
    """One page for all tests, because loading the console costs more CPU time than most tests."""
    if not CHROMIUM:
        (pytest.fail if os.environ.get("REQUIRE_KAFKA") else pytest.skip)("requires Chromium")
    with (
        launch_chromium("--disable-gpu", "--in-process-gpu") as browser,
        browser.new_page(reduced_motion="reduce") as page,
    ):
        yield page


@pytest.fixture
def resizable_console(shared_page, site):
    """For a test that iterates over `VIEWPORTS` itself. A script error, a CSP violation or an alert fails it."""
    errors = []
    listener_by_event = {
        "pageerror": lambda error: errors.append(error.stack),
        "console": lambda message: "Content Security" in message.text and errors.append(message.text),
        "dialog": lambda dialog: (errors.append(dialog.message), dialog.dismiss()),
    }
    for event, listener in listener_by_event.items():
        shared_page.on(event, listener)
    yield ConsolePage(shared_page, site)
    for event, listener in listener_by_event.items():
        shared_page.remove_listener(event, listener)
    if shared_page.get_by_role("dialog").count():  # it would block the next test
        shared_page.goto("about:blank")
    assert not errors


@pytest.fixture(params=VIEWPORTS)
def console(request, resizable_console):
    return resizable_console.set_viewport(request.param)


@pytest.fixture(scope="package")
def token_server(pipeline, database_url):
    """A second server, with tokens and without an allow-list."""
    environment = {"FEWFIX_TOKEN": TOKEN, "FEWFIX_READ_TOKEN": READ_TOKEN, "FEWFIX_DATABASE_URL": database_url}
    with run_web_server(pipeline.settings, **environment) as server:
        yield server


@pytest.fixture
def mapped_site(api, site):
    """A site with two places on a plan of 20 by 10 m."""
    api.post("/api/shots", PLACES, site=site)
    api.post("/api/plan", create_image(), site=site, **CONTROL_POINTS)
    return site


@pytest.fixture
def send_scans(api, site):
    """Post the next scans of a device, one per second."""
    start_times = count(time.time() - 20, 20)

    def post_scans(levels, device="cart", seconds=20):
        api.post("/api/frames", create_stationary_frames(device, levels, next(start_times), seconds), site=site)

    return post_scans
