"""Black-box drivers: worker processes, the command line, and Kafka clients."""

import csv
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from fewfix.cli.commands.serve import start_worker
from fewfix.streams.client import Client
from fewfix.streams.client.client import Subscription
from tests.support.paths import SHARED

FEWFIX = Path(sys.executable).with_name("fewfix")
needs_shared = pytest.mark.skipif(not (SHARED / "data").exists(), reason="needs the public surveys in ../shared")


def run_fewfix(*arguments, status=0, environment=None):
    result = subprocess.run(
        [FEWFIX, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (environment or {})
    )
    assert result.returncode == status, result.stderr
    return result


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def collect_items(subscription, count, predicate=lambda _: True, timeout_seconds=60):
    """Poll `subscription` until at least `count` items satisfy `predicate`, and return them."""
    items, deadline = [], time.monotonic() + timeout_seconds
    while len(items) < count:
        assert time.monotonic() < deadline, f"got {len(items)} of {count}"
        items += filter(predicate, subscription.poll(0.2))
    return items


class Pipeline(ExitStack):
    def __init__(self, settings):
        super().__init__()
        self.settings, self.topics = settings, settings.topics

    def start_worker(self):
        return self.enter_context(start_worker(self.settings, self.settings.brokers))

    @cached_property
    def client(self):
        return self.enter_context(Client(settings=self.settings))

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.settings.brokers, "log_level": 0})

    @cached_property
    def producer(self):
        """A producer with default delivery settings, like a gateway's. It does not log the broker's shutdown."""
        return Producer({"bootstrap.servers": self.settings.brokers, "log_level": 0})

    def run_command(self, *arguments, status=0):
        return run_fewfix(*arguments, status=status, environment=self.settings.to_environment())

    def subscribe_raw(self, topic):
        """Subscribe to the undecoded values of `topic`, from its first offset."""
        return Subscription(self.settings, topic, bytes, from_start=True)

    def locate_frames(self, frames):
        """Send frames with the client, and return their events in the same order."""
        with self.client.events() as events:
            for frame in frames:
                self.client.send(frame)
            return sort_by_frame_order(
                frames, collect_items(events, len(frames), lambda event: event.site == frames[0].site)
            )

    def find_broker_process(self):
        """Return the child process that listens on the broker's port."""
        port = int(self.settings.brokers.split(":")[1])
        [process] = [
            child
            for child in psutil.Process().children(recursive=True)
            if any(socket.status == "LISTEN" and socket.laddr.port == port for socket in child.net_connections())
        ]
        return process

    def get_assignments(self):
        """Return each worker's partitions of the scans topic, or an empty list while the group is not stable."""
        group = self.admin.describe_consumer_groups([self.settings.group])[self.settings.group].result()
        return [
            {tp.partition for tp in member.assignment.topic_partitions if tp.topic == self.topics.scans}
            for member in (group.members if group.state.name == "STABLE" else [])
        ]


def sort_by_frame_order(frames, events):
    event_by_frame = {(event.device, event.ts): event for event in events}
    assert len(events) == len(frames)
    return [event_by_frame[frame.device, frame.ts] for frame in frames]
