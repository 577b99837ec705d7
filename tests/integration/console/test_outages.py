"""The console during a restart of the server and an outage of Kafka. No worker runs."""

import signal
import time

from playwright.sync_api import expect

from fewfix.schemas.events import ZoneEvent
from fewfix.schemas.frames import Shot
from fewfix.streams.kafka.admin import prepare_topics
from tests.support.console import SCREENS, VIEWPORTS
from tests.support.web import ROOMS, run_web_server


def test_zone_events_are_in_order_after_a_restart_and_a_broker_outage_is_shown(new_pipeline, site, resizable_console):
    pipeline = new_pipeline()
    prepare_topics(pipeline.settings)
    pipeline.client.teach([Shot(site=site, **room) for room in ROOMS], wait=None)
    with run_web_server(pipeline.settings) as server:
        for console in map(resizable_console.set_viewport, VIEWPORTS):
            expect(console.open_url(server.url, "live").get_card("Zone events")).to_contain_text("No event yet")
    for console in map(resizable_console.set_viewport, VIEWPORTS):
        expect(console.page.get_by_role("alert")).to_contain_text("may be out of date")
    for index in range(40):  # more than the console requests, in alternating partitions
        event = ZoneEvent(
            id=f"{index}", site=site, device=f"tag-{index}", ts=time.time(), event="enter", zone="hall", sequence=1
        )
        pipeline.producer.produce(pipeline.topics.zones, event.model_dump_json(), partition=index % 2)
        pipeline.producer.flush()
        time.sleep(0.002)  # record timestamps have a resolution of 1 ms

    with run_web_server(pipeline.settings, f"--port={server.port}") as server:
        devices = [event["device"] for event in server.get("/api/zone-events", site=site)]
        assert devices == [f"tag-{index}" for index in reversed(range(40))]
        for console in map(resizable_console.set_viewport, VIEWPORTS):
            titles = console.open_url(server.url, "live").get_card("Zone events").locator(".title")
            expect(titles).to_have_text([f"{device} entered hall" for device in devices[:6]])
            console.open_screen("health")
            expect(console.get_card("Scans")).to_contain_text("No data")

        (broker_process := pipeline.find_broker_process()).send_signal(signal.SIGSTOP)
        try:
            for console in map(resizable_console.set_viewport, VIEWPORTS):
                console.open_url(server.url, "health")
                expect(console.page.locator("#connection-error")).to_contain_text(
                    "Kafka does not respond", timeout=60_000
                )
                expect(console.page.locator("#metrics .metric")).to_have_text(["Disconnected"] * 4)
                expect(console.page.locator(".success")).to_have_count(0)
                for screen in SCREENS:
                    console.open_url(server.url, screen)
                    expect(console.page.locator(f"main[data-screen={screen}] #connection-error")).to_be_in_viewport()
        finally:
            broker_process.send_signal(signal.SIGCONT)
        expect(console.page.locator("#connection-status")).to_have_text("Connected")
