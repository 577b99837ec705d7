"""Headless Chromium and floor plan images for the console tests."""

import shutil
from contextlib import contextmanager
from io import BytesIO

from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium") or shutil.which("chromium-browser")
"""The headless shell is preferred, because it needs less CPU time."""
DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
CONTROL_POINTS = {"left1": 0, "top1": 200, "x1": 0, "y1": 0, "left2": 400, "top2": 0, "x2": 20, "y2": 10}
"""They scale the default image to 20 by 10 m, with y up."""


@contextmanager
def launch_chromium(*arguments):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=arguments) as browser,
    ):
        yield browser


def create_image(colour="white", size=(400, 200), kind="PNG", mode="RGB"):
    Image.new(mode, size, colour).save(file := BytesIO(), kind)
    return file.getvalue()
