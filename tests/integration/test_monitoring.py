"""Metrics, probe endpoints and graceful shutdown of running processes."""

import json
import signal
import socket
import time

from chaos.brokers import find_free_port
from chaos.cluster import Cluster, send_request
from chaos.history import read_topic
from fewfix.cli.commands.serve import start_web_server
from fewfix.schemas.frames import Frame, Shot
from fewfix.streams.kafka.admin import prepare_topics
from tests.support.pipeline import run_fewfix, wait_until
from tests.support.simulation import START_TIME


def test_worker_exports_metrics_and_commits_on_sigterm(new_pipeline, tmp_path):
    pipeline = new_pipeline(checkpoint_seconds=600)  # so that only the shutdown commits
    prepare_topics(pipeline.settings)
    backlog_frames = [{"device": f"cart-{index}", "rssi": {"a": -50, "b": 127}} for index in range(16)]
    for value in (json.dumps(backlog_frames), "{secret", json.dumps({"device": "secret"})):
        pipeline.producer.produce(pipeline.topics.scans, value, partition=0)
    pipeline.producer.flush()
    with Cluster(pipeline.settings, tmp_path) as cluster:
        send_time, worker = time.time(), cluster.start_process("worker")
        wait_until(lambda: worker.passes_probe("/healthz"))
        assert send_request(worker.port, "/readyz") == (503, "starting\n")
        startup_seconds = time.time() - send_time
        cluster.wait_until_ready()
        wait_until(
            lambda: (
                worker.read_metric("fewfix_events_total") == 16 and worker.read_metric("fewfix_latency_seconds_count")
            )
        )
        assert (
            worker.read_metric("fewfix_latency_seconds_sum") / worker.read_metric("fewfix_latency_seconds_count")
            > startup_seconds
        )
        pipeline.client.teach([Shot(site="ward", label="hall", rssi={"a": -50})])
        wait_until(lambda: worker.read_metric("fewfix_model_version", site="ward") == 3)
        assert worker.read_metric("fewfix_frames_total") == worker.read_metric("fewfix_dropped_readings_total") == 16
        assert worker.read_metric("fewfix_devices", table="windows") == 16
        for reason, expected_count in {"undecodable": 1, "invalid": 1, "too_large": 0}.items():
            assert worker.read_metric("fewfix_rejects_total", topic="scans", reason=reason) == expected_count
        metrics_text = send_request(worker.port, "/metrics")[1]
        assert "secret" not in metrics_text
        assert "cart-" not in metrics_text
        assert 'fewfix_lag_records{topic="scans"} 0.0' in metrics_text

        for index in range(5000):
            pipeline.client.send(Frame(site="ward", device=f"tag-{index % 50}", ts=START_TIME + index, rssi={"a": -50}))
        pipeline.client.flush()
        cluster.stop_worker(worker, signal.SIGTERM)
        second_worker = cluster.start_process("worker")
        cluster.wait_until_ready()
        pipeline.client.send(Frame(device="last", rssi={"a": -50}))
        wait_until(
            lambda: (
                second_worker.read_metric("fewfix_events_total") and not second_worker.read_metric("fewfix_lag_records")
            )
        )

        def read_event_ids():
            return [event.content["id"] for event in read_topic(pipeline.settings.brokers, pipeline.topics.locations)]

        wait_until(lambda: len(set(read_event_ids())) == 5017)
        assert len(read_event_ids()) == 5017


def test_web_server_and_bridge_serve_the_same_probe_paths(new_pipeline, tmp_path, monkeypatch):
    settings, port = new_pipeline().settings, find_free_port()
    prepare_topics(settings)
    monkeypatch.setenv("FEWFIX_WEBHOOK_SECRET", "unused, since no event is produced")
    with Cluster(settings, tmp_path) as cluster:
        bridge = cluster.start_process("bridge", f"--webhook=http://127.0.0.1:{find_free_port()}")
        with start_web_server(settings.copy_with(metrics_port=port - 1), settings.brokers, "--port=0") as (_, url):
            for probe_port in (port, bridge.port):
                wait_until(lambda probe_port=probe_port: send_request(probe_port, "/readyz") == (200, "ok\n"))
                assert (send_request(probe_port, "/healthz")[0], send_request(probe_port, "/other")[0]) == (200, 404)
                assert "fewfix_kafka_up 1.0" in send_request(probe_port, "/metrics")[1]
            send_request(int(url.rpartition(":")[2]), "/nothing")
            assert 'fewfix_http_responses_total{status="404"} 1.0' in send_request(port, "/metrics")[1]


def test_metrics_port_in_use_gives_a_one_line_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        environment = {"FEWFIX_METRICS_PORT": str(port), "FEWFIX_BROKERS": f"127.0.0.1:{port}"}
        [line] = run_fewfix("worker", status=1, environment=environment).stderr.splitlines()
    assert line.startswith(f"fewfix: cannot serve metrics on port {port} of 127.0.0.1 (address already in use)")
