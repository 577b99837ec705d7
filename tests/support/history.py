"""The history writer as a subprocess, and an independent computation of visits."""

import os
from contextlib import contextmanager
from subprocess import PIPE

from fewfix.streams.local_broker.child_process import run_child_process
from tests.support.pipeline import FEWFIX


@contextmanager
def run_history_writer(settings, database_url, **environment):
    environment = os.environ | settings.to_environment() | {"FEWFIX_DATABASE_URL": database_url} | environment
    with run_child_process([FEWFIX, "history-writer"], env=environment, stdout=PIPE) as process:
        assert process.stdout.readline() == b"History writer ready\n"
        yield process


def compute_expected_visits(zone_events):
    """Pair the events, which are dictionaries. Return sorted tuples of device, zone, start, end and dwell."""
    start_by_key, visits = {}, []
    for event in {event["id"]: event for event in zone_events}.values():
        key = event["device"], event["zone"]
        if event["event"] == "enter":
            start_by_key[key] = event["ts"]
        elif event["event"] == "exit":
            visits.append((*key, start_by_key.pop(key), event["ts"], event["dwell"]))
    return sort_visits(visits + [(*key, start, None, None) for key, start in start_by_key.items()])


def to_visit_tuples(visits):
    """Convert `visits` for a comparison with `compute_expected_visits`, which has no dwell for an open visit."""
    return sort_visits((v.device, v.zone, v.start, v.end, None if v.end is None else v.dwell) for v in visits)


def sort_visits(visits):
    return sorted(visits, key=lambda visit: (*visit[:3], visit[3] is None, visit[3]))
