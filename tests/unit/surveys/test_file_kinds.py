"""The files of scanners, spreadsheets and data tools: units, clocks, headers, JSON layouts and Parquet."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from fewfix.schemas.errors import FewfixError
from fewfix.surveys.datasets import json_lines
from fewfix.surveys.datasets.anchor_files import read_anchor_positions
from fewfix.surveys.datasets.readers import read_scans, read_survey
from fewfix.surveys.datasets.site_export import write_export
from fewfix.surveys.datasets.survey_files import read_survey_files
from fewfix.surveys.files import source_file
from fewfix.surveys.files.read_options import ReadOptions
from fewfix.surveys.files.writers import write_table
from tests.support.in_process import fit_and_locate, invoke_command
from tests.support.pipeline import read_csv

ADDRESS = "02:00:00:aa:00:01"


@pytest.fixture(scope="module")
def file_writer(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write_file(content, name="file"):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return directory / name

    return write_file


def read_levels(path, **options):
    return [frame.rssi for frame in read_scans(path, read_options=ReadOptions(**options))]


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#VALUE!", "#NAME?", "#NV", "#¡DIV/0!", "Err:502", "####"])
def test_error_cell_is_one_missing_reading(file_writer, cell):
    assert read_levels(file_writer(f"a,b\n{cell},-60\n-50,-61\n")) == [{"b": -60}, {"a": -50, "b": -61}]
    assert read_levels(file_writer(f"ts,tag,ap,rssi\n1,t,a,{cell}\n1,t,b,-60\n")) == [{}, {"b": -60}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b\n(50),(70.5)\n", {}),
        ("a,b\n50-,70.5-\n", {}),
        ("a,b\n－５０,－７０．５\n", {}),
        ("a,b,c\n100%,59 %,0%\n", {}),
        ("a (%),b (%),battery (%)\n100,59,80\n", {}),
        ("a,b\n%,%\n100,59\n", {}),
        ("a,b,charge\n-50,-70.5,80%\n", {}),
        ("a,b,c\n100,59,0\n", {"levels": "percent"}),
        ("a,b,c,count\n50,70.5,100,30\n", {"levels": "unsigned"}),
        ("```\na,b,note\n-,-,\n-50,-70.5,\n```\n", {}),
        ('{"rssi": {"a": "100%", "b": "-70.5 dBm"}}', {}),
        ('{"rssi": {"a": 50, "b": 70.5}}', {"levels": "unsigned"}),
        ('[{"bssid": "a", "signal": 100}, {"bssid": "b", "signal": 59}]', {"levels": "percent"}),
    ],
)
def test_level_notations_give_the_same_dbm(file_writer, content, options):
    assert read_levels(file_writer(content), **options) == [{"a": -50, "b": -70.5}]


def test_percent_format_of_a_workbook_is_read_as_displayed(tmp_path):
    (workbook := Workbook()).active.append(["a"])
    workbook.active.cell(2, 1, 0.58).number_format = "0%"
    workbook.save(path := tmp_path / "a.xlsx")
    assert read_levels(path) == [{"a": -71}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n50,70\n", {}, "are positive.*--levels unsigned.*--levels percent"),
        ("ts,tag,ap,rssi\n1,t,a,50\n", {}, "are positive.*--levels unsigned"),
        ('{"rssi": {"a": 50, "b": 70}}', {}, "are positive.*--levels unsigned"),
        ("94%,50%\n90%,52%\n", {}, "no header row"),
        ("51,74,70\n53,71,69\n", {"levels": "unsigned"}, "no header row"),
        (
            "tag,ts,a\nt,7200000000000,-50\nt,7203000000000,-50\n",
            {},
            "is not Unix time: give its unit with --time-unit",
        ),
        ('{"device": "d", "rssi": [-50, -60]}', {}, r'row 1: rssi: expected .* \[\{"bssid"'),
        ('[{"rssi": {"a": -50}},\n{"rssi": {"a": -50}}', {}, "not valid JSON: expected `,` or `]` at line 2"),
        (b"PAR1\x15\x04", {}, "not a readable Parquet file"),
    ],
)
def test_ambiguous_or_invalid_file_error_names_the_cause(file_writer, content, options, message):
    with pytest.raises(FewfixError, match=message):
        read_levels(file_writer(content), **options)


@pytest.mark.parametrize(
    ("name", "ticks_per_second", "options"),
    [
        ("timestamp (us)", 10**6, {}),
        ("Time [µs]", 10**6, {}),
        ("timestamp_ms", 10**3, {}),
        ("millis", 10**3, {}),
        ("elapsedRealtimeNanos", 10**9, {}),
        ("timestamp", 10**6, {}),
        ("ts", 10**3, {"time_unit": "ms"}),
    ],
)
@pytest.mark.parametrize("uptime_seconds", [60, 1800, 259_200])
def test_time_since_boot_is_converted_to_seconds(file_writer, name, ticks_per_second, options, uptime_seconds):
    times = [uptime_seconds + 4 * index for index in range(3)]
    table = f"device,{name},a\n" + "".join(f"d,{ts * ticks_per_second},-50\n" for ts in times)
    lines = "\n".join(json.dumps({"device": "d", name: ts * ticks_per_second, "rssi": {"a": -50}}) for ts in times)
    for content in (table, lines):
        assert [frame.ts for frame in read_scans(file_writer(content), read_options=ReadOptions(**options))] == times


@pytest.mark.parametrize(
    "times", [[1, 2, 3, 3_000_000], [100, 3_000_000, 6_000_000], range(10**9, 10**9 + 10**8, 10**7)]
)
def test_weeks_between_survey_sessions_are_not_taken_for_microseconds(file_writer, times):
    path = file_writer("label,ts,a\n" + "".join(f"desk,{ts},-50\n" for ts in times))
    assert [shot.ts for shot in read_survey(path)] == list(times)


@pytest.mark.parametrize("template", ["Guest ({})", "Room [{}]", "{} | Guest Power", "rssi_{}", "{} RSSI (dBm)"])
def test_address_in_a_name_is_the_anchor(file_writer, template):
    name = template.format(ADDRESS)
    assert read_levels(file_writer(f"{name},{ADDRESS} noise\n-50,-95\n")) == [{ADDRESS: -50}]
    assert read_levels(file_writer(f"ts,tag,ap,rssi\n1,t,{name},-50\n")) == [{ADDRESS: -50}]
    assert read_anchor_positions(file_writer(f"anchor,x,y\n{name},1,2\n"))[0].anchor == ADDRESS


@pytest.mark.parametrize(
    "names",
    [
        [f"{ADDRESS} ch37", f"{ADDRESS} ch38"],
        [f"{ADDRESS}:07:08", "fda50693-a4e2-4fb1-afcf-c6eb07647825"],
        ["Max office", "Best Western"],
        ["a mean", "b mean"],
        ["Charlie", "Delta"],
        ["channel 37", "channel 38"],
    ],
)
def test_distinct_anchors_retain_their_names(file_writer, names):
    assert read_levels(file_writer(",".join(names) + "\n-50,-60\n")) == [dict(zip(names, (-50, -60), strict=True))]


@pytest.mark.parametrize("name", ["a smoothed", "avg_b", "Strongest", "a-b", "RSSI max (dBm)"])
def test_column_with_a_derived_name_is_not_an_anchor(file_writer, name):
    assert read_levels(file_writer(f"a,b,{name}\n-50,-60,-55\n")) == [{"a": -50, "b": -60}]


def test_columns_with_derived_values_are_not_anchors(file_writer):
    levels = np.random.default_rng(0).integers(-90, -40, (12, 3))
    table = pd.DataFrame(levels, columns=["hall", "desk", "door"])
    expected = table.to_dict("records")
    table["Mittelwert"], table["Bester"] = levels.mean(1).round(), levels.max(1)
    assert read_levels(file_writer(table.to_csv(index=False))) == expected


READINGS = [{"SSID": "guest", "BSSID": "a", "level": -50}, {"SSID": "guest", "BSSID": "b", "level": -60}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"rssi": READINGS}),
        json.dumps({"rssi": [["a", -50], ["b", -70], ["b", -60]]}),
        json.dumps({"wifi": READINGS[:1], "ble": [{"mac": "b", "rssi": -60}]}, indent=2),
        json.dumps(READINGS, indent=2),
        json.dumps([READINGS]),
        json.dumps({"device": "d", "scans": [{"rssi": {"a": -50, "b": -60}}]}),
        json.dumps({"rssi": [{"id": "a", "rssi": -50}, {"ssid": "b", "rssi": -60}]}),
        json.dumps([reading | {"timestamp": 7_200_000_000 + index} for index, reading in enumerate(READINGS)]),
        "// exported\n" + "\n".join(map(json.dumps, READINGS)),
        json.dumps([{"device": "d", "a": -50, "b": -60, "c": None}]),
    ],
)
def test_json_layouts_give_one_complete_scan(file_writer, content):
    assert [(frame.rssi, frame.partial) for frame in read_scans(file_writer(content))] == [
        ({"a": -50, "b": -60}, False)
    ]


def test_json_records_of_readings_are_a_long_table(file_writer):
    records = [reading | {"room": room, "ts": ts} for ts, room in [(1, "desk"), (9, "hall")] for reading in READINGS]
    shots = read_survey(file_writer(json.dumps(records)))
    assert [(shot.label, shot.rssi) for shot in shots] == [(room, {"a": -50, "b": -60}) for room in ("desk", "hall")]


@given(st.lists(st.text('ab"\\,] ', min_size=1).map("<{}>".format), min_size=1, max_size=4), st.integers(1, 40))
def test_json_array_is_parsed_at_any_block_boundary(file_writer, anchors, block_length):
    path = file_writer(json.dumps([{"rssi": {anchor: -50.25}, "ts": None} for anchor in anchors], indent=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_BLOCK_LENGTH", block_length)
        assert read_levels(path) == [{anchor: -50.25} for anchor in anchors]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
def test_encoding_is_found_after_the_first_block(file_writer, monkeypatch, encoding):
    monkeypatch.setattr(source_file, "_BLOCK_BYTES", 64)
    path = file_writer(("label,a\n" + "desk,-50\n" * 30 + "Küche,-60\n").encode(encoding))
    assert read_survey(path)[-1].label == "Küche"


@pytest.mark.parametrize("variant", ["CAFÉ BAR", "café bar.", "ｃａｆé bar", "cafe\u0301 bar", "café\u00a0bar"])
def test_typing_variant_joins_its_name(file_writer, variant):
    path = file_writer(f"label,device,a\n{variant},{variant},-50\ncafé bar,café bar,-60\n")
    assert {shot.label for shot in read_survey(path)} == {frame.device for frame in read_scans(path)} == {"café bar"}


@pytest.mark.parametrize("model", ["auto", "knn"])
def test_scan_anchor_with_other_separators_is_the_surveyed_anchor(file_writer, tmp_path, model):
    survey = file_writer("label,ap-1,ap 2\ndesk,-50,-80\nhall,-80,-50\n")
    invoke_command("fit", survey, "-o", tmp_path / "site", "--model", model)
    scans = file_writer("Ap 1,AP_2\n-50,-80\n-80,-50\n")
    assert "'Ap 1' as 'Ap-1'" in invoke_command("locate", tmp_path / "site", scans, "-o", tmp_path / "fixes.csv")
    assert [fix["label"] for fix in read_csv(tmp_path / "fixes.csv")] == ["desk", "hall"]


def test_survey_in_several_files_equals_one_file(tmp_path):
    (directory := tmp_path / "survey").mkdir()
    (directory / "desk.csv").write_text("a,b\n-50,-80\n")
    (directory / "hall.jsonl").write_text('{"rssi": {"a": -80, "b": -50}}')
    (directory / "more.csv").write_text("b;label\n-60;Door\n")
    (directory / "more (1).csv").write_text("b;label\n-60;Door\n")
    (directory / "places.csv").write_text("label,x (cm),y (cm)\ndesk,0,100\nhall,500,100\ndoor,300,0\n")
    (directory / "~$lock.xlsx").write_text("owner")
    for arguments in ([directory], sorted(directory.glob("[a-z]*"))):
        invoke_command("fit", *arguments, "-o", tmp_path / "site", "--model", "knn")
        assert [(shot.label, shot.x, shot.rssi) for shot in read_survey(tmp_path / "site" / "shots.jsonl")] == [
            ("desk", 0, {"a": -50, "b": -80}),
            ("hall", 5, {"a": -80, "b": -50}),
            ("Door", 3, {"b": -60}),
        ]


def test_parquet_gives_the_fixes_of_csv(tmp_path):
    times = pd.to_datetime([1_800_000_000, 1_800_000_003], unit="s", utc=True).tz_convert("Asia/Tokyo")
    table = pd.DataFrame({"label": ["=1+1", "007"], "device": "d", "ts": times, "a": [-50.5, None], "b": [-80, -50]})
    table.to_csv(csv_path := tmp_path / "table.csv", index=False)
    table.astype({"label": "category", "a": "float32"}).to_parquet(parquet_path := tmp_path / "table.parquet")
    expected = fit_and_locate(tmp_path, csv_path, csv_path)
    assert fit_and_locate(tmp_path, parquet_path, parquet_path) == expected
    invoke_command("locate", tmp_path / "site", csv_path, "-o", tmp_path / "fixes.parquet")
    fixes = pd.read_parquet(tmp_path / "fixes.parquet")
    assert list(fixes) == list(expected[0])
    assert (fixes.label.tolist(), fixes.ts.tolist()) == (["=1+1", "007"], [1_800_000_000, 1_800_000_003])


def test_parquet_with_nested_readings_is_read(tmp_path):
    pd.DataFrame({"device": ["d"], "rssi": [READINGS]}).to_parquet(path := tmp_path / "a.parquet")
    assert read_levels(path) == [{"a": -50, "b": -60}]


@pytest.mark.parametrize("name", ["export.csv", "export.parquet"])
def test_exported_table_restores_its_shots(file_writer, tmp_path, name):
    rssi = {f"guest {ADDRESS}": -50.5, "a": -60, "a max": -55}
    shots = read_survey(file_writer(json.dumps({"label": "=a", "x": 1, "y": 2, "floor": "01", "rssi": rssi})))
    write_export(tmp_path / name, shots, [])
    assert read_survey(tmp_path / name) == shots


@given(st.lists(st.tuples(st.text('a,"\n ü'), st.floats(allow_nan=False, allow_infinity=False)), min_size=1))
def test_written_csv_is_read_by_the_standard_library(file_writer, rows):
    write_table(path := file_writer(""), {"name": str, "value": float}, [list(zip(*rows, strict=True))])
    assert [(row["name"], float(row["value"])) for row in read_csv(path)] == rows


@pytest.mark.parametrize(
    ("names", "expected_labels"),
    [
        (["desk/phone.csv", "hall/phone.csv"], ["desk", "hall"]),
        (["desk/scan_1.csv", "desk/scan_2.csv", "hall/wifi log.csv"], ["desk", "desk", "hall"]),
        (["monday/desk.csv", "monday/hall.csv", "tuesday/desk.csv"], ["desk", "hall", "desk"]),
        (["east/1.csv", "west/1.csv", "west/2.csv"], ["east/1", "west/1", "west/2"]),
    ],
)
def test_default_label_is_the_part_of_the_path_that_tells_the_place(tmp_path, names, expected_labels):
    for index, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"a,b\n-5{index},-60\n")
    assert [shot.label for shot in read_survey_files([tmp_path])] == expected_labels


@pytest.mark.parametrize("interval", [5000, 100_000])
def test_boot_clock_in_an_unknown_unit_is_refused(file_writer, interval):
    path = file_writer("device,ts,a\n" + "".join(f"d,{60_000_000 + interval * n},-50\n" for n in range(4)))
    with pytest.raises(FewfixError, match="--time-unit"):
        read_scans(path)


def test_several_derived_columns_do_not_hide_each_other(file_writer):
    levels = np.random.default_rng(0).integers(-70, -40, (12, 3)) - [0, 10, 40]
    table = pd.DataFrame(levels, columns=["ap-1", "ap-2", "ap-3"])
    expected = table.to_dict("records")
    table["Mittelwert"], table["Range"] = levels.mean(1).round(), -np.ptp(levels, axis=1)
    table["Top 2 avg"] = np.sort(levels)[:, 1:].mean(1)
    assert read_levels(file_writer(table.to_csv(index=False))) == expected


def test_address_with_underscores_is_the_anchor(file_writer):
    assert read_levels(file_writer("Cafe_02_00_00_aa_00_01\n-50\n")) == [{ADDRESS: -50}]
