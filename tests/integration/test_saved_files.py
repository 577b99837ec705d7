"""Read options, faulty readings and recorded sightings, through Kafka."""

import csv
import gzip
import json

import numpy as np

from benchmarks.tasks import read_task
from fewfix.surveys.datasets.readers import read_scans, read_survey
from tests.support.in_process import invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import collect_items, needs_shared
from tests.support.simulation import (
    START_TIME,
    build_model,
    compute_fixes,
    compute_position_errors,
    get_fix_coordinates,
)
from tests.unit.surveys.test_file_options import GERMAN_TABLE, GERMAN_TABLE_OPTIONS, REFERENCE_TABLE
from tests.unit.surveys.test_saved_files import YEAR_SECONDS, locate_scans


def test_teach_and_replay_accept_the_read_options(pipeline, site, tmp_path):
    (table := tmp_path / "table.csv").write_text(GERMAN_TABLE, encoding="utf-8")
    arguments, environment = [table, "--site", site, *GERMAN_TABLE_OPTIONS], pipeline.settings.to_environment()
    assert "column mapping: label: Raum" in invoke_command("teach", *arguments, environment=environment)
    with pipeline.client.events() as subscription:
        assert "column mapping: device: Wer; time: Uhr" in invoke_command("replay", *arguments, environment=environment)
        events = collect_items(subscription, 5, lambda event: event.site == site)
    assert {event.device for event in events} == {"wagen"}
    (reference_table := tmp_path / "reference.csv").write_text(REFERENCE_TABLE)
    expected_fixes = compute_fixes(build_model(read_survey(reference_table)), read_scans(reference_table))
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(expected_fixes), atol=0.005)


def test_stream_tolerates_invalid_levels_mac_notations_and_faulty_clocks(pipeline, site, tmp_path):
    (survey := tmp_path / "survey.csv").write_text("label,AA-BB-CC-00-11-22,b\ndesk,-50,-80\nhall,-80,-50\n")
    invoke_command("teach", survey, "--site", site, environment=pipeline.settings.to_environment())
    timestamps = [START_TIME, START_TIME + 5 * YEAR_SECONDS, START_TIME + 1, 12.5, None, START_TIME + 2]
    invalid_levels = [0, 62, 127, -128, float("nan"), 0]
    addresses = ["AA-BB-CC-00-11-22", "aa:bb:cc:00:11:22", "aabbcc001122"] * 2
    frames = [
        {"device": address, "ts": ts, "rssi": {address: -50, "b": level}}
        for address, ts, level in zip(addresses, timestamps, invalid_levels, strict=True)
    ]
    frames += [{"device": device, "ts": START_TIME, "rssi": {"b": -50}} for device in ("000000000101", "101")]
    with pipeline.client.events() as subscription:
        pipeline.producer.produce(pipeline.topics.scans, json.dumps([frame | {"site": site} for frame in frames]))
        events = collect_items(subscription, len(frames), lambda event: event.site == site)
    assert sorted((event.device, event.label, event.late) for event in events) == [
        ("000000000101", "hall", False),
        ("101", "hall", False),
        *[("aa:bb:cc:00:11:22", "desk", False)] * 6,
    ]


@needs_shared
def test_real_sightings_are_located_as_accurately_as_complete_scans(pipeline, site, tmp_path):
    """The walks of Danis, Naskali, Cemgil and Ersoy: offline, and through Kafka with one record per sighting."""
    task_directory, sightings = SHARED / "data/rssi/tetam-walks", SHARED / "data/raw/ble-tetam/sightings.csv.gz"
    task, environment = read_task(task_directory), pipeline.settings.to_environment()
    with gzip.open(sightings, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    times, *axes = np.array(sorted((float(row["ts"]), float(row["x"]), float(row["y"])) for row in rows)).T

    def compute_mean_error(fixes):
        fix_times = [float(dict(fix)["ts"]) for fix in fixes]
        true_positions = np.column_stack([np.interp(fix_times, times, axis) for axis in axes])
        return compute_position_errors(fixes, true_positions).mean()

    invoke_command("fit", task_directory / "survey.csv.gz", "-o", tmp_path / "site", "--site", site)
    scan_error = compute_position_errors(locate_scans(tmp_path, task_directory / "scans.csv.gz")[0], task.xy).mean()
    offline_fixes, _ = locate_scans(tmp_path, sightings)
    invoke_command("publish", tmp_path / "site", environment=environment)
    with pipeline.client.events() as subscription:
        for row in rows:
            frame = {"site": site, "device": row["device"], "ts": row["ts"], "rssi": {row["anchor"]: row["rssi"]}}
            pipeline.producer.produce(pipeline.topics.scans, json.dumps(frame | {"partial": True}), key=row["device"])
        pipeline.producer.flush()
        stream_fixes = collect_items(subscription, len(task.frames), lambda event: event.site == site)
    offline_error, stream_error = compute_mean_error(offline_fixes), compute_mean_error(stream_fixes)
    print(f"complete scans {scan_error:.3f} m, sightings {offline_error:.3f} m, streamed {stream_error:.3f} m")
    assert len(offline_fixes) == len(stream_fixes) == len(task.frames)
    assert offline_error <= 1.1 * scan_error
    assert stream_error <= 1.1 * scan_error
