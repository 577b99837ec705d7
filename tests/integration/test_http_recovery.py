"""The HTTP API across restarts and Kafka outages."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from confluent_kafka import Consumer, KafkaError, KafkaException

from chaos.brokers import find_free_port
from chaos.cluster import send_request
from fewfix.schemas.frames import Shot
from fewfix.schemas.reports import Receipt
from fewfix.streams.kafka import reader
from fewfix.streams.kafka.admin import prepare_topics
from tests.support.pipeline import wait_until
from tests.support.simulation import START_TIME
from tests.support.web import HALL, LAB, ROOMS, create_stationary_frames, run_web_server


def test_device_states_from_two_workers_survive_server_restart(new_pipeline):
    pipeline = new_pipeline(away_min_seconds=2, away_max_seconds=600, checkpoint_seconds=0.5)
    prepare_topics(pipeline.settings)
    names = [f"cart-{number}" for number in range(16)]

    def list_all_devices(api, site, state):
        entries = api.get("/api/devices", site=site, state=state)
        return len(entries) == len(names) and sorted(entries, key=lambda entry: entry["device"])

    with run_web_server(pipeline.settings) as api:
        assert api.post("/api/shots", ROOMS, 202, site="silent", wait=0)["batches"]
        api.post("/api/frames", create_stationary_frames("early", HALL), site="untaught")
        assert wait_until(lambda: (lag := api.get("/api/status")["lag"])["seconds"] and lag)["records"] == 1
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: pipeline.start_worker(), range(2)))
        wait_until(lambda: len([partitions for partitions in pipeline.get_assignments() if partitions]) == 2)
        api.post("/api/shots", ROOMS, site="alive")
        for site in ("silent", "alive"):
            frames = [frame for name in names for frame in create_stationary_frames(name, LAB)]
            api.post("/api/frames", frames, site=site)
        away_devices = wait_until(
            lambda: (
                api.post("/api/frames", {"op": "heartbeat"}, site="alive") and list_all_devices(api, "alive", "away")
            )
        )
        stale_devices = wait_until(lambda: list_all_devices(api, "silent", "stale"))
        assert {(entry["zone"], entry["last_zone"]) for entry in away_devices} == {(None, "lab")}
        assert {(entry["zone"], entry["fix"]["ts"]) for entry in stale_devices} == {("lab", START_TIME + 9)}
        assert (api.get("/api/zones", site="alive"), api.get("/api/zones", site="silent")[0]["count"]) == ([], 16)
        wait_until(lambda: api.get("/api/status")["lag"] == {"records": 0, "seconds": 0})

    with run_web_server(pipeline.settings, FEWFIX_HTTP_REPLAY="0") as api:  # as if their events were too old to replay
        assert list_all_devices(api, "silent", "stale") == stale_devices
    with run_web_server(pipeline.settings) as api:
        assert (list_all_devices(api, "silent", "stale"), list_all_devices(api, "alive", "away")) == (
            stale_devices,
            away_devices,
        )
        api.post("/api/frames", create_stationary_frames(names[0], HALL, START_TIME + 100), site="alive")
        assert api.wait_for_device("alive", names[0], lambda entry: entry["zone"] == "hall")["state"] != "away"


def test_polled_server_returns_503_while_kafka_is_paused_and_recovers(new_pipeline):
    pipeline = new_pipeline()
    prepare_topics(pipeline.settings)
    kafka_process = pipeline.find_broker_process()
    metrics_port, paths = find_free_port(), ("/api/status", "/api/health", "/api/labels")
    settings, frames = pipeline.settings.copy_with(metrics_port=metrics_port), create_stationary_frames("cart", HALL)
    pipeline.client.teach([Shot(**room) for room in ROOMS], wait=None)
    with run_web_server(settings) as api, ThreadPoolExecutor(64) as pool:

        def get_statuses():
            responses = [api.send_request("POST", "/api/frames", frames)]
            responses += [api.send_request("GET", path) for path in paths]
            return {*(response.status for response in responses), send_request(metrics_port, "/readyz")[0]}

        wait_until(lambda: get_statuses() == {200})
        kafka_process.send_signal(signal.SIGSTOP)
        try:
            posts = []
            for _ in range(13):
                posts.append(pool.submit(api.send_request, "POST", "/api/frames", frames))
                for path in paths:
                    pool.submit(api.send_request, "GET", path)
                time.sleep(1)
            wait_until(lambda: api.send_request("GET", "/api/devices").status == 503)
            assert api.send_request("POST", "/api/shots", ROOMS).headers["Retry-After"]
            assert "Kafka" in posts[-1].result().content["message"]
            assert send_request(metrics_port, "/readyz") == (503, "Kafka does not respond\n")
        finally:
            kafka_process.send_signal(signal.SIGCONT)
        wait_until(lambda: get_statuses() == {200}, timeout_seconds=30)


def test_subscription_replaces_unresponsive_consumer_and_keeps_position(new_pipeline, monkeypatch):
    class UnresponsiveConsumer(Consumer):
        is_unresponsive = False

        def offsets_for_times(self, *arguments):
            if self.is_unresponsive:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            return super().offsets_for_times(*arguments)

    consumers, pipeline = [], new_pipeline(partitions=1)
    prepare_topics(pipeline.settings)
    monkeypatch.setattr(
        reader, "Consumer", lambda config: consumers.append(UnresponsiveConsumer(config)) or consumers[-1]
    )
    with pipeline.subscribe_raw(pipeline.topics.shots) as shots:
        for value in (b"first", b"second"):
            pipeline.producer.produce(pipeline.topics.shots, value)
            pipeline.producer.flush()
            assert [record.value() for record in shots.read_to_end()] == [value]
            consumers[0].is_unresponsive = True


def test_server_starts_while_receipts_arrive(pipeline):
    def send_receipts():
        while not stop_event.wait(0.002):
            pipeline.producer.produce(pipeline.topics.receipts, Receipt(offset=-1).model_dump_json())
            pipeline.producer.flush()

    stop_event = Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send_receipts)
        try:
            with run_web_server(pipeline.settings) as api:
                assert api.send_request("GET", "/api/sites").status == 200
        finally:
            stop_event.set()
