"""The commands that need a broker or start their own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from fewfix.models.encoders.tcn import episodic_training
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from tests.support.in_process import invoke_command
from tests.support.mqtt import find_free_port, run_bridge
from tests.support.pipeline import FEWFIX, collect_items, read_csv, run_fewfix, wait_until
from tests.support.simulation import (
    START_TIME,
    SimulatedSite,
    compute_position_errors,
    get_fix_coordinates,
    write_scans,
    write_survey,
)
from tests.support.web import ApiClient


@contextmanager
def start_up_command(*arguments, **environment):
    """Yield the `fewfix up` process once it is ready, its broker's address, and its child processes."""
    process = subprocess.Popen(
        [FEWFIX, *map(str, arguments)],
        text=True,
        stdout=subprocess.PIPE,
        env=os.environ | {"FEWFIX_PARTITIONS": "1"} | environment,
    )
    try:
        brokers = re.search(r"Kafka is at (\S+),", process.stdout.readline())[1]
        yield process, brokers, psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
        process.wait()


def select_running_processes(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def test_replayed_scans_of_taught_site_are_located_and_watched(pipeline, site, tmp_path):
    simulation, environment = SimulatedSite(), pipeline.settings.to_environment()
    frames, true_positions = simulation.simulate_walk(10)
    survey = write_survey(tmp_path / "survey.csv", simulation.shots)
    output = invoke_command("teach", survey, "--site", site, environment=environment)
    assert f"Taught {len(simulation.shots)} shots" in output
    invoke_command("replay", write_scans(tmp_path / "scans.csv", frames), "--site", site, environment=environment)
    output = pipeline.run_command("watch", "--from-start", "--site", site, "--device", "walker-0", "--count", 10).stdout
    events = [json.loads(line) for line in output.splitlines()]
    assert compute_position_errors(events, true_positions[::8]).mean() < 3
    assert events[0]["ts"] == pytest.approx(time.time(), abs=60)
    assert np.diff([event["ts"] for event in events]).tolist() == [1] * 9


def test_replay_shifts_each_clock_to_current_time(pipeline, site, tmp_path):
    (scans := tmp_path / "scans.csv").write_text(f"device,ts,a\nboot-clock,12,-50\nunix-clock,{START_TIME},-50\n")
    with pipeline.client.events() as events:
        start_time = time.time()
        invoke_command("replay", scans, "--site", site, "--speed", 1, environment=pipeline.settings.to_environment())
        times = [event.ts for event in collect_items(events, 2, lambda event: event.site == site)]
    assert start_time - 1 <= min(times) <= max(times) <= time.time()


def test_published_tcn_gives_same_fixes_as_offline_locate(pipeline, site, tmp_path, monkeypatch):
    monkeypatch.setattr(episodic_training, "EPISODE_COUNT", 30)  # the comparison does not depend on accuracy
    simulation = SimulatedSite(site, rooms_per_side=1, anchor_count=4)
    frames, _ = simulation.simulate_walk(10)
    survey = write_survey(tmp_path / "survey.csv", simulation.shots)
    invoke_command("fit", survey, "-o", tmp_path, "--model", "tcn", "--site", site)
    invoke_command("locate", tmp_path, write_scans(tmp_path / "scans.csv", frames), "-o", tmp_path / "fixes.csv")
    invoke_command("publish", tmp_path, environment=pipeline.settings.to_environment())
    expected_positions = get_fix_coordinates(read_csv(tmp_path / "fixes.csv"))
    assert np.ptp(expected_positions, axis=0).max() > 1
    np.testing.assert_allclose(get_fix_coordinates(pipeline.locate_frames(frames)), expected_positions, atol=0.005)


@pytest.mark.usefixtures("kafka")
def test_up_binds_loopback_only_stops_its_children_and_persists_shots_and_history(tmp_path):
    up_arguments = ("up", "--data", tmp_path, "--port", 0, "--kafka-port", 0)
    cluster_environment = {
        "FEWFIX_KAFKA_USERNAME": "anna",
        "FEWFIX_KAFKA_PASSWORD": "sesame",
        "FEWFIX_REPLICATION": "3",
    }
    with start_up_command(*up_arguments, FEWFIX_METRICS_PORT="0", **cluster_environment) as (
        process,
        brokers,
        children,
    ):
        assert process.stdout.readline().endswith(f"FEWFIX_BROKERS={brokers} FEWFIX_KAFKA_PROTOCOL=PLAINTEXT\n")
        Client(brokers).teach([Shot(label="desk", rssi={"a": -50})])
        webhook_environment = {
            "FEWFIX_WEBHOOK_URL": f"http://127.0.0.1:{find_free_port()}",
            "FEWFIX_WEBHOOK_SECRET": "sesame",
        }
        with run_bridge(Settings(brokers=brokers, metrics_port=0), **webhook_environment) as bridge_process:
            components = [psutil.Process(process.pid), *children, psutil.Process(bridge_process.pid)]
            listen_addresses = [
                connection.laddr.ip
                for component in components
                for connection in component.net_connections()
                if not connection.raddr
            ]
        # Kafka's two ports, the API, and the metrics of the worker, the web server, the history writer and the bridge.
        assert len(listen_addresses) == 7
        assert {address.removeprefix("::ffff:") for address in listen_addresses} == {"127.0.0.1"}
        assert "another fewfix is using" in run_fewfix(*up_arguments, status=1).stderr
        port = brokers.split(":")[1]
        for port_options in (("--port", 0, "--kafka-port", port), ("--port", port, "--kafka-port", 0)):
            assert (
                f"cannot use port {port}" in run_fewfix("up", "--data", tmp_path / "b", *port_options, status=1).stderr
            )
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert not select_running_processes(children)
    with start_up_command(*up_arguments, "--workers", 2) as (process, brokers, children), Client(brokers) as client:
        assert [child.cmdline()[-1] for child in psutil.Process(process.pid).children()].count("worker") == 2
        with client.events() as events:
            client.send(Frame(device="cart", rssi={"a": -50}))
            assert collect_items(events, 1)[0].label == "desk"
        environment = {"FEWFIX_BROKERS": brokers}
        [point] = wait_until(
            lambda: json.loads(invoke_command("history", "--device", "cart", environment=environment))["items"]
        )
        assert (point["label"], (tmp_path / "fewfix.history.sqlite").is_file()) == ("desk", True)
        process.kill()
        wait_until(lambda: not select_running_processes(children))


def parse_new_room_errors(output):
    return map(float, re.search(r"in room-\d+ +([\d.]+) m +([\d.]+) m", output).groups())


def test_demo_without_java_or_terminal_reports_error_reduction_and_exits(tmp_path):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    deployment_environment = {"FEWFIX_KAFKA_PASSWORD": "sesame", "FEWFIX_DEVICE_KEY": "0123456789abcdef"}
    output = run_fewfix("demo", environment={"PATH": str(tmp_path), "JAVA_HOME": ""} | deployment_environment).stdout
    initial_error, final_error = parse_new_room_errors(output)
    assert "mock broker" in output
    assert "The console is at http://127.0.0.1:" in output
    assert final_error < min(0.7 * initial_error, 2.0)


@pytest.mark.usefixtures("kafka")
def test_demo_on_terminal_runs_until_sigint():
    controller_fd, terminal_fd = os.openpty()
    # The test above covers the full measurement.
    script = "from fewfix.cli import main; main.demo._MEASUREMENT_SECONDS = 10; main.main()"
    demo_process = subprocess.Popen([sys.executable, "-c", script, "demo"], stdout=terminal_fd, stderr=terminal_fd)
    os.close(terminal_fd)
    output = b""
    while output.count(b"ground truth") < 3:
        output += os.read(controller_fd, 4096)
    console = ApiClient(re.search(r"The console is at (\S+)", output.decode())[1], demo_process)
    assert b"<title>fewfix</title>" in console.get("/")
    assert [plan["floor"] for plan in console.get("/api/plans", site="demo")] == ["0", "1"]
    assert len(console.get("/api/truth", site="demo")) == len(console.get("/api/devices", site="demo")) == 16
    children = psutil.Process(demo_process.pid).children(recursive=True)
    demo_process.send_signal(signal.SIGINT)
    assert demo_process.wait() == 0
    os.close(controller_fd)
    initial_error, final_error = parse_new_room_errors(output.decode())
    assert b"Apache Kafka is running" in output
    assert final_error < initial_error
    assert not select_running_processes(children)
