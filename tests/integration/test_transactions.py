"""Transactional producers on the input topics."""

# ruff: noqa: F811

import json
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from fewfix.schemas.frames import Frame
from fewfix.surveys.datasets.readers import read_survey
from tests.support.in_process import invoke_command
from tests.support.pipeline import collect_items, wait_until
from tests.support.simulation import START_TIME
from tests.support.web import HALL, LAB, api  # noqa: F401


@contextmanager
def open_transaction(producer, is_committed):
    producer.begin_transaction()
    yield
    producer.flush()
    (producer.commit_transaction if is_committed else producer.abort_transaction)(30)


@pytest.mark.usefixtures("kafka")
@pytest.mark.parametrize("is_last_committed", [True, False], ids=["commit-last", "abort-last"])
def test_aborted_records_are_ignored_and_readers_reach_the_end(pipeline, api, is_last_committed, tmp_path):
    site, topics = f"transactions-{is_last_committed}", pipeline.topics
    producer = Producer({"bootstrap.servers": pipeline.settings.brokers, "transactional.id": site})
    producer.init_transactions(60)
    with pipeline.client.events() as events:
        for is_committed in (not is_last_committed, is_last_committed):
            name, rssi = ("committed", HALL) if is_committed else ("aborted", LAB)
            with open_transaction(producer, is_committed):
                producer.produce(topics.shots, json.dumps({"site": site, "label": name, "rssi": rssi}))
                producer.produce(topics.scans, json.dumps({"site": site, "device": name, "rssi": rssi}), key=name)
        first_events = collect_items(events, 1, lambda event: event.site == site)
        wait_until(lambda: site in pipeline.client.sites.names())

        assert site in api.get("/api/status")["models"]
        environment, export_path = pipeline.settings.to_environment(), tmp_path / "backup.jsonl"
        assert "aborted" not in invoke_command("shots", "list", "--labels", "--site", site, environment=environment)
        invoke_command("shots", "export", "--site", site, "-o", export_path, environment=environment)
        assert [shot.label for shot in read_survey(export_path)] == ["committed"]
        wait_until(lambda: api.get("/api/status")["lag"]["records"] == 0)
        assert pipeline.client.forget("committed", site).sites == [site]
        assert [event.device for event in first_events + events.poll(0) if event.site == site] == ["committed"]
    assert pipeline.locate_frames([Frame(site=site, device="probe", ts=START_TIME, rssi=LAB)])[0].label == "committed"
