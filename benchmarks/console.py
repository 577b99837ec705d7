"""The console's input latency with many moving devices on one floor, relative to that with a fifth of the devices."""

import argparse
import json
import mimetypes
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import batched, cycle
from threading import Event, Thread
from urllib.parse import urlsplit

import numpy as np
import psutil
from playwright.sync_api import Browser, Page, Route, expect

from fewfix.cli.commands.serve import start_web_server, start_worker
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from fewfix.surveys.simulation.building import Building
from fewfix.surveys.simulation.floor_plan_images import render_floor_plans
from tests.support.browser import CHROMIUM, DESKTOP_VIEWPORT, launch_chromium
from tests.support.paths import ROOT
from tests.support.web import ApiClient

from . import job

MAX_KEY_MS = 200
"""From a key press to the rendered frame that shows its result, at the 95th percentile."""

_WARM_UP_SECONDS = 8  # until the trails are full

_INSTRUMENTATION_SCRIPT = """() => {
    [window.frameIntervals, window.keyLatencies] = [[], []];
    const runAfterPaint = (callback) => requestAnimationFrame(() => setTimeout(callback));
    addEventListener("input", () => runAfterPaint(() => keyLatencies.push(performance.now() - keyDownTime)));
    addEventListener("keydown", ({ timeStamp }) => (window.keyDownTime = timeStamp));
    let lastTime = performance.now();
    const recordFrame = () => {
        frameIntervals.push(-lastTime + (lastTime = performance.now()));
        requestAnimationFrame(recordFrame);
    };
    requestAnimationFrame(recordFrame);
}"""
_MEDIAN_FIX_AGE_SCRIPT = """async () => {
    const { devices } = await import("./static/state/devices.js");
    const times = devices.value.map(({ fix }) => fix.ts).sort((a, b) => a - b);
    return Date.now() / 1000 - times[times.length >> 1];
}"""


@contextmanager
def simulate_devices(settings: Settings, building: Building, device_count: int) -> Iterator[None]:
    """Produce one frame per second for each of `device_count` devices, spread over the second in ten batches."""
    frames, producer, stop_event = (
        list(job.generate_frames(building, device_count, 15)),
        job.create_producer(settings),
        Event(),
    )
    batches = list(batched(frames, device_count // 10, strict=False))

    def send_frames() -> None:
        for batch in cycle(batches + batches[::-1]):
            if stop_event.wait(0.1 - time.time() % 0.1):
                return
            for frame in batch:
                value = json.dumps({"device": frame.device, "ts": time.time(), "rssi": frame.rssi})
                producer.produce(settings.topics.scans, value, frame.device)
            producer.poll(0)

    (thread := Thread(target=send_frames)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        producer.flush()


def serve_revision(page: Page, url: str, revision: str) -> None:
    """Answer the requests of `page` for the console's files with those of a git `revision`."""

    def fulfill_request(route: Route) -> None:
        path = urlsplit(route.request.url).path.removeprefix("/static").lstrip("/") or "index.html"
        content = subprocess.check_output(["git", "show", f"{revision}:web/static/{path}"], cwd=ROOT)
        route.fulfill(body=content, content_type=mimetypes.guess_type(path)[0])

    page.route(re.compile(rf"{re.escape(url)}/($|static/)"), fulfill_request)


def open_console(browser: Browser, url: str, device_count: int, revision: str | None = None) -> Page:
    page = browser.new_page(viewport=DESKTOP_VIEWPORT)
    if revision:
        serve_revision(page, url, revision)
    page.goto(url)
    expect(page.locator("#device-count")).to_have_text(f"{device_count:,} present", timeout=60_000)
    page.evaluate(_INSTRUMENTATION_SCRIPT)
    return page


@contextmanager
def suspend_browser(browser: Browser) -> Iterator[None]:
    """Suspend all processes of `browser`, so that it does not read from its sockets."""
    process_infos = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    processes = [psutil.Process(process["id"]) for process in process_infos]
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def measure_console(title: str, page: Page, api: ApiClient, seconds: float, is_baseline: bool = False) -> float:
    """Print the measurements, and return the 95th percentile of the key latency in ms."""
    server, cdp_session = psutil.Process(api.process.pid), page.context.new_cdp_session(page)

    def measure_memory_mb() -> np.ndarray:
        cdp_session.send("HeapProfiler.collectGarbage")
        return np.array([server.memory_info().rss, cdp_session.send("Runtime.getHeapUsage")["usedSize"]]) / 1e6

    start_mb, response_times, fix_ages = measure_memory_mb(), [], []
    page.locator("#search").focus()
    page.evaluate("frameIntervals.length = keyLatencies.length = 0")
    deadline, key_presses = time.monotonic() + seconds, cycle(["d", "Backspace"])  # all devices match both
    while (start_time := time.monotonic()) < deadline:
        api.get("/api/device", device="device-0")
        response_times.append(1000 * (time.monotonic() - start_time))
        page.keyboard.press(next(key_presses))
        time.sleep(0.3)
        if not is_baseline:  # another revision may store its devices elsewhere
            fix_ages.append(page.evaluate(_MEDIAN_FIX_AGE_SCRIPT))
    (intervals, key_latencies), end_mb = page.evaluate("[frameIntervals, keyLatencies]"), measure_memory_mb()
    key_ms, response_ms = (np.percentile(times, [50, 95]) for times in (key_latencies, response_times))
    print(title)
    print(f"  key to screen       median {key_ms[0]:.0f} ms, p95 {key_ms[1]:.0f} ms")
    print(f"  frames              {1000 / np.mean(intervals):.0f} a second, longest gap {max(intervals):.0f} ms")
    if fix_ages:
        print(f"  age of shown fixes  median {np.median(fix_ages):.1f} s")
    print(f"  GET /api/device     median {response_ms[0]:.0f} ms, p95 {response_ms[1]:.0f} ms")
    print(
        f"  memory              server {start_mb[0]:.0f} to {end_mb[0]:.0f} MB, "
        f"page {start_mb[1]:.1f} to {end_mb[1]:.1f} MB"
    )
    return key_ms[1]


def measure_beside_stalled_browser(
    browser: Browser, page: Page, api: ApiClient, device_count: int, seconds: float
) -> float:
    with browser.browser_type.launch(executable_path=CHROMIUM) as second_browser:
        stalled_page = open_console(second_browser, api.url, device_count)
        with suspend_browser(second_browser):
            latency_ms = measure_console("Beside a stalled browser", page, api, seconds)
        resume_time = time.monotonic()
        while stalled_page.evaluate(_MEDIAN_FIX_AGE_SCRIPT) > 3 and time.monotonic() < resume_time + 15:
            time.sleep(0.2)
        fix_age, elapsed_seconds = stalled_page.evaluate(_MEDIAN_FIX_AGE_SCRIPT), time.monotonic() - resume_time
        print(f"  {elapsed_seconds:.1f} s after it was resumed, that browser showed fixes {fix_age:.1f} s old")
    return latency_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=20, help="the duration of each measurement")
    parser.add_argument(
        "--baseline", metavar="REVISION", help="measure the fifth with the console of this git revision"
    )
    options = parser.parse_args()
    building, reference_count = Building(rooms_per_side=6, floor_count=1), options.devices // 5
    print(f"Each device sends a scan a second; target {MAX_KEY_MS} ms from key to screen at p95")
    with (
        job.run_kafka() as (settings, _),
        start_worker(settings, settings.brokers),
        start_web_server(settings, settings.brokers, "--port=0") as (server, url),
        Client(settings=settings) as client,
        launch_chromium() as browser,
    ):
        client.teach(shot for area in building.areas for shot in building.simulate_survey(area, 3))
        client.upload_plan(render_floor_plans(building, "default")[0])
        api = ApiClient(url, server)
        with (
            simulate_devices(settings, building, reference_count),
            open_console(browser, url, reference_count, options.baseline) as page,
        ):
            time.sleep(_WARM_UP_SECONDS)
            title = f"{reference_count:,} devices" + (f", console of {options.baseline}" if options.baseline else "")
            reference_ms = measure_console(title, page, api, options.seconds, bool(options.baseline))
        with simulate_devices(settings, building, options.devices), open_console(browser, url, options.devices) as page:
            time.sleep(_WARM_UP_SECONDS)
            latency_ms = measure_console(f"{options.devices:,} devices", page, api, options.seconds)
            stalled_latency_ms = measure_beside_stalled_browser(browser, page, api, options.devices, options.seconds)
    print(f"Key latency at p95, {options.devices:,} to {reference_count:,} devices: {latency_ms / reference_ms:.2f}")
    is_regression = bool(options.baseline) and latency_ms > reference_ms
    raise SystemExit(int(is_regression or max(latency_ms, stalled_latency_ms) > MAX_KEY_MS))


if __name__ == "__main__":
    main()
