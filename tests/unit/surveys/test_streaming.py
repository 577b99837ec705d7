"""`fewfix locate` in small chunks gives the fixes of a file that is processed at once."""

import csv
import json
import tracemalloc

import pytest

from fewfix.models.inference import offline_pipeline
from fewfix.schemas.errors import FewfixError
from fewfix.surveys.datasets import scan_file, timestamps
from fewfix.surveys.datasets.model_directory import load_model
from fewfix.surveys.datasets.readers import read_scans
from fewfix.surveys.files import source_file, spool
from fewfix.surveys.tables import table
from tests.support.in_process import invoke_command
from tests.support.pipeline import read_csv
from tests.support.simulation import START_TIME, SimulatedSite, write_scans, write_survey

COMPARED_FIELDS = ("device", "id", "ts", "x", "y", "label")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The directory of a fitted site, and the frames of a walk."""
    directory, simulated_site = (
        tmp_path_factory.mktemp("site"),
        SimulatedSite(device_count=3, rooms_per_side=2, anchor_count=6),
    )
    invoke_command("fit", write_survey(directory / "survey.csv", simulated_site.shots), "-o", directory)
    return directory, simulated_site.simulate_walk(40)[0]


def use_small_chunks(monkeypatch, cell_count=100):
    monkeypatch.setattr(table, "CHUNK_CELL_COUNT", cell_count)
    monkeypatch.setattr(scan_file, "_ITEMS_PER_CHUNK", 7)
    monkeypatch.setattr(timestamps, "SORT_PARTITION_ROWS", 64)
    monkeypatch.setattr(offline_pipeline, "MAX_AGGREGATED_SIGHTINGS", 60)
    monkeypatch.setattr(spool, "MAX_SPOOL_MEMORY_BYTES", 1)
    monkeypatch.setattr(spool, "MAX_STATE_MEMORY_BYTES", 1)


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_layout(path, frames, layout):
    sightings = [(frame.ts, frame.device, *reading) for frame in frames for reading in frame.rssi.items()]
    gateway = sightings[2][2]
    sightings_by_layout = {
        "long": sightings,
        "newest first": sightings[::-1],
        "by gateway": sorted(sightings, key=lambda row: row[2]),
        "skewed gateway": [(ts + 1e6 + 0.4 if row[1] == gateway else ts, *row) for ts, *row in sightings],
        "gateway without a clock": [(None if row[1] == gateway else ts, *row) for ts, *row in sightings],
        "gaps": [(ts + (ts - START_TIME) // 7 * 900, *row) for ts, *row in sightings],
    }
    if layout in sightings_by_layout:
        write_rows(path, [("ts", "device", "gateway", "rssi"), *sightings_by_layout[layout]])
    elif layout == "json":
        messages = (frame.model_dump() | {"partial": index % 2 == 0} for index, frame in enumerate(frames))
        path.write_text(json.dumps(list(messages)))
    else:
        write_scans(path, frames[20:] + frames[:20])
        first_column = {"unsorted": 0, "no devices": 1}[layout]
        write_rows(path, [row[first_column:] for row in csv.reader(path.read_text().splitlines())])


@pytest.mark.parametrize(
    "layout",
    [
        "unsorted",
        "no devices",
        "json",
        "long",
        "newest first",
        "by gateway",
        "skewed gateway",
        "gateway without a clock",
        "gaps",
    ],
)
def test_chunk_size_does_not_change_the_fixes(site, tmp_path, monkeypatch, layout):
    directory, frames = site
    write_layout(path := tmp_path / "scans", frames, layout)
    events = offline_pipeline.locate_messages(load_model(directory), read_scans(path))
    expected = sorted(tuple(str(event[field]) for field in COMPARED_FIELDS) for event in events)
    use_small_chunks(monkeypatch)
    invoke_command("locate", directory, path, "-o", tmp_path / "fixes.csv")
    actual = sorted(tuple(row[field] for field in COMPARED_FIELDS) for row in read_csv(tmp_path / "fixes.csv"))
    assert actual == expected
    assert len(actual) >= len(frames)


def test_notation_is_inferred_from_all_chunks(tmp_path, monkeypatch):
    use_small_chunks(monkeypatch, cell_count=8)
    rows = [("d", "01/02/2027", -50, "")] * 30 + [("d", "13/02/2027", -50, -60), ("Total", "", -1550, -60)]
    write_rows(path := tmp_path / "scans.csv", [("device", "ts", "a", "b"), *rows])
    frames = read_scans(path)
    assert (len(frames), frames[-1].ts - frames[0].ts, frames[-1].rssi) == (31, 12 * 86400, {"a": -50, "b": -60})


def test_peak_memory_does_not_grow_with_the_file(site, tmp_path, monkeypatch):
    use_small_chunks(monkeypatch, cell_count=1500)
    anchor, peak_bytes = next(iter(site[1][0].rssi)), []
    for row_count in (1000, 1000, 8000):  # the first run fills the caches
        write_rows(path := tmp_path / "scans.csv", [("ts", anchor), *((1e9 + ts, -50) for ts in range(row_count))])
        monkeypatch.setattr(source_file, "_BLOCK_BYTES", 4096)
        tracemalloc.start()
        invoke_command("locate", site[0], path, "-o", tmp_path / "fixes.csv", "--device", "d")
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.3 * peak_bytes[1]


def test_streamed_file_has_higher_limits(site, tmp_path, monkeypatch):
    monkeypatch.setattr(source_file, "MAX_ROWS", 2)
    (path := tmp_path / "scans.csv").write_text("a\n" + "-50\n" * 63)
    assert "Wrote 63 rows" in invoke_command("locate", site[0], path, "-o", tmp_path / "fixes.csv")
    path.write_text("a\n" + "-50\n" * 64)
    with pytest.raises(FewfixError, match="more than 64 rows"):
        invoke_command("locate", site[0], path, "-o", tmp_path / "fixes.csv")
