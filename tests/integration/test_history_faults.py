"""The history and the alerts of a simulated day, during which processes are killed and PostgreSQL is stopped."""

import json
from collections import Counter
from contextlib import ExitStack, closing

import numpy as np

from fewfix.history import History, TrackQuery, VisitsQuery
from fewfix.history.queries.reader import HistoryReader
from fewfix.history.settings import HistorySettings
from fewfix.history.storage.database import resolve_database_url
from fewfix.schemas.configuration import Rule
from fewfix.schemas.corrections import Configure
from fewfix.schemas.frames import Frame
from fewfix.streams.client.control_log import ControlLog
from tests.support.history import compute_expected_visits, run_history_writer, to_visit_tuples
from tests.support.pipeline import wait_until
from tests.support.simulation import START_TIME, SimulatedSite
from tests.support.zones import create_rectangle

DEVICES = [f"cart-{number}" for number in range(4)]
SCAN_SECONDS, SCAN_COUNT = 30, 2880
OVERSTAY_SECONDS = 600


def simulate_day(building):
    """Return the frames of each hour. A cart stays in a random room for 3 to 30 minutes at a time."""
    random, frames = building.random, []
    for device in DEVICES:
        stops = [
            building.rooms[index].sample_position(random) for index in random.integers(len(building.rooms), size=480)
        ]
        positions = np.repeat(stops, random.integers(6, 60, len(stops)), axis=0)[:SCAN_COUNT]
        scans = building.simulate_scans(positions, building.sample_device_offsets(1))
        frames += [Frame(device=device, ts=START_TIME + SCAN_SECONDS * n, rssi=rssi) for n, rssi in enumerate(scans)]
    return [[frame for frame in frames if (frame.ts - START_TIME) // 3600 == hour] for hour in range(24)]


def read_topic(pipeline, topic):
    with pipeline.subscribe_raw(topic) as subscription:
        return [json.loads(record.value()) for record in subscription.read_to_end()]


def count_stored_fixes(settings, reader):
    pages = (reader.fetch_page(TrackQuery(device=settings.device_id(device), limit=10_000)) for device in DEVICES)
    return sum(point.fixes for page in pages for point in page.items)


def test_visits_and_alerts_are_exact_after_a_worker_and_the_writers_are_killed(
    new_pipeline, postgres, tmp_path, monkeypatch
):
    pipeline, simulation = new_pipeline(checkpoint_seconds=600, device_key="0123456789abcdef"), SimulatedSite()
    hours, worker = simulate_day(simulation.building), pipeline.start_worker()
    rooms = simulation.building.rooms
    zones = [create_rectangle(r.name, r.left, r.bottom, r.left + r.width, r.bottom + r.depth) for r in rooms]
    rule = Rule(name="overstay", when="stays", zone=rooms[0].name, seconds=OVERSTAY_SECONDS)
    pipeline.client.teach(simulation.shots)
    pipeline.client.correct(Configure(zones=[*zones, create_rectangle("west", -5, -5, 12, 20)], rules=[rule]))
    urls = [f"sqlite:///{tmp_path / 'history.sqlite'}", postgres.create_database()]

    def send_hours(start, end):
        for frame in (frame for frames in hours[start:end] for frame in frames):
            pipeline.client.send(frame)
        pipeline.client.flush()

    def wait_for_hours(hour_count, *readers):
        for reader in readers:
            wait_until(
                lambda reader=reader: count_stored_fixes(pipeline.settings, reader) >= hour_count * len(hours[0])
            )

    with ExitStack() as stack:
        readers = [
            stack.enter_context(closing(HistoryReader(resolve_database_url(HistorySettings(database_url=url)))))
            for url in urls
        ]
        writers = [stack.enter_context(run_history_writer(pipeline.settings, url)) for url in urls]
        send_hours(0, 6)
        wait_for_hours(6, *readers)
        send_hours(6, 12)
        worker.kill()  # it has committed no offset, so its successor repeats all events
        pipeline.start_worker()
        wait_for_hours(7, readers[0])
        send_hours(12, 16)
        for writer in writers:
            writer.kill()
        for url in urls:
            stack.enter_context(run_history_writer(pipeline.settings, url))
        postgres.stop_server()
        try:
            send_hours(16, 24)
            wait_for_hours(24, readers[0])
            control_log = ControlLog(pipeline.settings)
            [problem] = wait_until(lambda: control_log.read_state().list_problems())
            assert problem.startswith("the history is delayed: ")
        finally:
            postgres.start_server()
        wait_for_hours(24, readers[1])

        zone_events = read_topic(pipeline, pipeline.topics.zones)
        assert len(read_topic(pipeline, pipeline.topics.locations)) > len(DEVICES) * SCAN_COUNT
        for reader in readers:
            wait_until(
                lambda reader=reader: (
                    to_visit_tuples(reader.fetch_page(VisitsQuery(limit=10_000)).items)
                    == compute_expected_visits(read_topic(pipeline, pipeline.topics.zones))
                )
            )
            assert count_stored_fixes(pipeline.settings, reader) == len(DEVICES) * SCAN_COUNT

    visits = compute_expected_visits(zone_events)
    assert len(visits) > 200
    assert not any(b"cart-" in path.read_bytes() for path in tmp_path.iterdir())
    monkeypatch.setenv("FEWFIX_DATABASE_URL", urls[1])
    with History(settings=pipeline.settings) as history:
        expected_visits = [visit for visit in visits if visit[0] == pipeline.settings.device_id(DEVICES[0])]
        assert to_visit_tuples(history.iter_items(VisitsQuery(device=DEVICES[0], limit=40))) == expected_visits
    last_ts = hours[-1][-1].ts
    expected_alerts = Counter(
        (device, start + OVERSTAY_SECONDS)
        for device, zone, start, end, _ in visits
        if zone == rule.zone and (end or last_ts) - start > OVERSTAY_SECONDS
    )
    alerts = read_topic(pipeline, pipeline.topics.alerts)
    assert len(expected_alerts) > 10
    assert Counter((alert["device"], alert["ts"]) for alert in alerts if alert["state"] == "firing") == expected_alerts
