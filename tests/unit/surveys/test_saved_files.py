"""Files in other encodings, locales and row orders, or with faulty readings, yield the fixes of the reference files."""

import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from openpyxl import Workbook

from fewfix.schemas.frames import Frame
from tests.support.in_process import fit_and_locate, invoke_command
from tests.support.pipeline import read_csv
from tests.support.simulation import (
    START_TIME,
    SimulatedSite,
    get_fix_coordinates,
    write_scans,
    write_survey,
)

MAC_ADDRESS_PATTERN = re.compile(r"(\w\w:){5}\w\w")
YEAR_SECONDS = 365 * 86400


def format_csv(rows, separator=",", line_terminator="\n"):
    csv.writer(file := io.StringIO(), delimiter=separator, lineterminator=line_terminator).writerows(rows)
    return file.getvalue()


def map_matching_cells(rows, pattern, transform):
    return [[transform(cell) if re.fullmatch(pattern, cell) else cell for cell in row] for row in rows]


def format_timestamps(rows, format_time):
    return map_matching_cells(rows, r"18\d{8}\.0", lambda cell: format_time(datetime.fromtimestamp(float(cell), UTC)))


def use_decimal_commas(rows):
    return map_matching_cells(rows, r"-?\d+\.\d+", lambda cell: cell.replace(".", ","))


def add_title_and_empty_rows(rows):
    empty_row = [""] * len(rows[0])
    return [["Ward 3", *empty_row[1:]], empty_row, *rows[:4], [], empty_row, *rows[4:], empty_row]


def encode_workbook(rows):
    workbook = Workbook()
    for row in add_title_and_empty_rows(rows):
        cells = [float(cell) if re.fullmatch(r"-?\d+\.\d+", cell) else cell or None for cell in row]
        workbook.active.append(
            [datetime.fromtimestamp(cell, UTC).replace(tzinfo=None) if is_timestamp(cell) else cell for cell in cells]
        )
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def is_timestamp(cell):
    return isinstance(cell, float) and cell >= START_TIME


ENCODER_BY_VARIANT = {
    "semicolons": lambda rows: format_csv(use_decimal_commas(rows), ";").encode(),
    "tabs": lambda rows: format_csv(rows, "\t").encode(),
    "bom": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: format_csv(rows, "\t", "\r\n").encode("utf-16"),
    "windows-1252": lambda rows: format_csv(rows, line_terminator="\r\n").encode("cp1252"),
    "titles and empty rows": lambda rows: format_csv(add_title_and_empty_rows(rows)).encode(),
    "us dates": lambda rows: format_csv(
        format_timestamps(rows, lambda moment: f"{moment:%m/%d/%Y %I:%M:%S %p}")
    ).encode(),
    "iso": lambda rows: format_csv(
        format_timestamps(rows, lambda moment: moment.astimezone(timezone(timedelta(hours=2))).isoformat())
    ).encode(),
    "milliseconds": lambda rows: format_csv(
        format_timestamps(rows, lambda moment: f"{moment.timestamp():.0f}000")
    ).encode(),
    "dashes": lambda rows: format_csv(
        map_matching_cells(rows, MAC_ADDRESS_PATTERN, lambda cell: cell.upper().replace(":", "-"))
    ).encode(),
    "bare addresses": lambda rows: format_csv(
        map_matching_cells(rows, MAC_ADDRESS_PATTERN, lambda cell: cell.replace(":", ""))
    ).encode(),
    "german excel": lambda rows: format_csv(
        add_title_and_empty_rows(
            use_decimal_commas(format_timestamps(rows, lambda moment: f"{moment:%d.%m.%Y %H:%M:%S}"))
        ),
        ";",
        "\r\n",
    ).encode("cp1252"),
    "xlsx": encode_workbook,
}


class ReferenceFiles(NamedTuple):
    directory: Path
    """Contains survey.csv, scans.csv and the fitted site."""
    frames: list[Frame]
    fixes: list[dict]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory, simulated_site = (
        tmp_path_factory.mktemp("clean"),
        SimulatedSite(device_count=2, rooms_per_side=2, anchor_count=6),
    )
    shots = [shot.model_copy(update={"label": f"Küche {shot.label}"}) for shot in simulated_site.shots]
    names = {"walker-0": "aa:bb:cc:00:11:22", "walker-1": "Müller"}
    frames = [frame.model_copy(update={"device": names[frame.device]}) for frame in simulated_site.simulate_walk(15)[0]]
    survey, scans = write_survey(directory / "survey.csv", shots), write_scans(directory / "scans.csv", frames)
    return ReferenceFiles(directory, frames, fit_and_locate(directory, survey, scans))


def locate_scans(directory, scans):
    output = invoke_command("locate", directory / "site", scans, "-o", directory / "fixes.csv")
    return read_csv(directory / "fixes.csv"), output


def write_sightings(path, rows):
    path.write_text(format_csv([("ts", "device", "gateway", "rssi"), *rows]), encoding="utf-8")
    return path


def split_into_sightings(frames):
    return [(frame.ts, frame.device, *reading) for frame in frames for reading in frame.rssi.items()]


def sort_coordinates_by_device(rows):
    return get_fix_coordinates(sorted(rows, key=lambda row: row["device"]))


@pytest.mark.parametrize("variant", ENCODER_BY_VARIANT)
def test_file_variant_yields_the_reference_fixes(reference, tmp_path, variant):
    directory, _, expected = reference
    for name in ("survey.csv", "scans.csv"):
        rows = list(csv.reader((directory / name).read_text(encoding="utf-8").splitlines()))
        (tmp_path / name).write_bytes(ENCODER_BY_VARIANT[variant](rows))
    assert fit_and_locate(tmp_path, tmp_path / "survey.csv", tmp_path / "scans.csv") == expected
    assert locate_scans(reference.directory, tmp_path / "scans.csv")[0] == expected


def test_dates_serial_option_parses_spreadsheet_serial_dates(reference, tmp_path):
    directory, frames, expected = reference
    serial_date_frames = [frame.model_copy(update={"ts": frame.ts / 86400 + 25569}) for frame in frames]
    assert (
        fit_and_locate(
            tmp_path, directory / "survey.csv", write_scans(tmp_path / "s.csv", serial_date_frames), "--dates=serial"
        )
        == expected
    )


@pytest.mark.parametrize("sort_key", [lambda row: row[2], lambda row: -row[0]], ids=["by gateway", "newest first"])
def test_row_order_of_sightings_does_not_change_the_fixes(reference, tmp_path, sort_key):
    rows = split_into_sightings(reference.frames)
    expected, _ = locate_scans(reference.directory, write_sightings(tmp_path / "a.csv", rows))
    actual, _ = locate_scans(reference.directory, write_sightings(tmp_path / "b.csv", sorted(rows, key=sort_key)))
    np.testing.assert_array_equal(sort_coordinates_by_device(actual), sort_coordinates_by_device(expected))


@pytest.mark.parametrize("file_format", ["wide", "long", "json"])
@pytest.mark.parametrize("invalid_level", [0.0, 62.0, 127.0, -128.0, float("nan")])
def test_invalid_level_is_dropped_and_counted_without_losing_the_frame(reference, tmp_path, file_format, invalid_level):
    def locate_with_level(level=None):
        frames = [frame.model_copy(deep=True) for frame in reference.frames]
        del frames[3].rssi[anchor := next(iter(frames[3].rssi))]
        frames[3].rssi |= {} if level is None else {anchor: level}
        if file_format == "json":
            (path := tmp_path / "s").write_text("\n".join(json.dumps(frame.model_dump()) for frame in frames))
            return locate_scans(reference.directory, path)
        path = tmp_path / "s.csv"
        return locate_scans(
            reference.directory,
            write_scans(path, frames) if file_format == "wide" else write_sightings(path, split_into_sightings(frames)),
        )

    (actual, output), (expected, _) = locate_with_level(invalid_level), locate_with_level()
    np.testing.assert_array_equal(get_fix_coordinates(actual), get_fix_coordinates(expected))
    assert re.search(r"(0 dBm|not heard): 1\b", output)


def test_mac_notations_are_unified_and_numeric_names_remain_strings(tmp_path):
    (survey := tmp_path / "survey.csv").write_text("label,AA-BB-CC-00-11-22,000000000101\n007,-50,\n1e3,,-50\n")
    rows = [
        (index + 1, name, name, -50)
        for index, name in enumerate(["AA-BB-CC-00-11-22", "aa:bb:cc:00:11:22", "aabbcc001122"])
    ]
    rows += [(9, "000000000101", "000000000101", -50), (9, "101", "101", -50)]
    fixes = fit_and_locate(tmp_path, survey, write_sightings(tmp_path / "scans.csv", rows))
    assert [(fix["device"], fix["status"] == "located" and fix["label"]) for fix in fixes] == [
        *[("aa:bb:cc:00:11:22", "007")] * 3,
        ("000000000101", "1e3"),
        ("101", False),
    ]


FAULTY_CLOCKS = {
    "none": lambda ts: None,
    "zero": lambda ts: 0,
    "boot": lambda ts: ts - START_TIME + 5,
    "ahead": lambda ts: ts + YEAR_SECONDS,
}


@pytest.mark.parametrize("clock", FAULTY_CLOCKS)
def test_faulty_gateway_clock_does_not_change_the_fixes(reference, tmp_path, clock):
    rows = split_into_sightings(reference.frames)
    skewed_input = [
        (FAULTY_CLOCKS[clock](ts) if anchor == rows[2][2] else ts, device, anchor, level)
        for ts, device, anchor, level in rows
    ]
    expected, _ = locate_scans(reference.directory, write_sightings(tmp_path / "a.csv", rows))
    assert locate_scans(reference.directory, write_sightings(tmp_path / "b.csv", skewed_input))[0] == expected


@pytest.mark.parametrize("clock", FAULTY_CLOCKS)
def test_faulty_device_clock_does_not_change_any_position(reference, tmp_path, clock):
    _, frames, expected = reference
    skewed_input = [
        frame.model_copy(update={"ts": FAULTY_CLOCKS[clock](frame.ts)}) if frame.device == "Müller" else frame
        for frame in frames
    ]
    np.testing.assert_array_equal(
        get_fix_coordinates(locate_scans(reference.directory, write_scans(tmp_path / "s.csv", skewed_input))[0]),
        get_fix_coordinates(expected),
    )


def test_labels_are_escaped_in_fixes_and_report_and_preserved_in_shots(tmp_path):
    labels = ["<script>alert(1)</script>", "=1+1", "a/b#+", "Küche 厨房"]
    rows = [
        [label, index, 0, *(-40 if index == anchor_index else -90 for anchor_index in range(4))]
        for index, label in enumerate(labels)
    ]
    (survey := tmp_path / "survey.csv").write_text(format_csv([["label", "x", "y", *"abcd"], *rows]), encoding="utf-8")
    assert [row["label"] for row in fit_and_locate(tmp_path, survey, survey)] == [labels[0], "'=1+1", *labels[2:]]
    shots = (tmp_path / "site" / "shots.jsonl").read_text(encoding="utf-8").splitlines()
    assert [json.loads(line)["label"] for line in shots] == labels
    invoke_command("evaluate", survey, "-o", tmp_path / "report.html", "--model", "knn")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>alert" not in page
