"""Public surveys through the commands and real Kafka."""

import numpy as np
import pytest

from fewfix.surveys.datasets.readers import read_scans
from tests.support.in_process import invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import collect_items, needs_shared, read_csv
from tests.support.simulation import get_fix_coordinates

TASK_DIRECTORIES = [SHARED / "data" / "rssi" / name for name in ("tetam-walks", "ujiindoorloc")]

pytestmark = [
    needs_shared,
    pytest.mark.usefixtures("kafka"),
    pytest.mark.parametrize("task_directory", TASK_DIRECTORIES, ids=lambda directory: directory.name),
]


def replay_scans(pipeline, scans_path, site, *options):
    """Return the events of `fewfix replay`, after asserting that there is exactly one per scan."""
    scan_count = len(read_scans(scans_path))
    with pipeline.client.events() as subscription:
        invoke_command("replay", scans_path, "--site", site, *options, environment=pipeline.settings.to_environment())
        events = collect_items(subscription, scan_count, lambda event: event.site == site)
        events += subscription.poll(1.0)
    assert len(events) == len({(event.device, event.ts) for event in events}) == scan_count
    return events


def test_teach_and_replay_yield_one_event_per_scan(pipeline, site, task_directory):
    environment = pipeline.settings.to_environment()
    invoke_command("teach", task_directory / "survey.csv.gz", "--site", site, environment=environment)
    events = replay_scans(pipeline, task_directory / "scans.csv.gz", site)
    assert np.mean([event.status == "located" for event in events]) > 0.9


def test_stream_and_offline_fixes_agree_within_one_centimetre(pipeline, site, task_directory, tmp_path):
    scans_path = task_directory / "scans.csv.gz"
    invoke_command("fit", task_directory / "survey.csv.gz", "-o", tmp_path, "--site", site)
    invoke_command("locate", tmp_path, scans_path, "-o", tmp_path / "fixes.csv")
    invoke_command("publish", tmp_path, environment=pipeline.settings.to_environment())
    events = replay_scans(pipeline, scans_path, site, "--keep-times")
    events.sort(key=lambda event: (event.device, event.ts))
    rows = sorted(read_csv(tmp_path / "fixes.csv"), key=lambda row: (row["device"], float(row["ts"])))
    # 7 mm per axis is within 1 cm in total.
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(rows), rtol=0, atol=0.007)
    assert [(event.status, event.label or "") for event in events] == [(row["status"], row["label"]) for row in rows]
