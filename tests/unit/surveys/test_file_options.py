"""Read options (columns, units, sheets) and workbooks, through the commands."""

import gzip
import json
import zipfile
from datetime import date, datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from fewfix.schemas.errors import FewfixError
from fewfix.surveys.datasets.readers import read_scans, read_survey
from fewfix.surveys.files.read_options import ReadOptions
from tests.support.in_process import fit_and_locate, invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import needs_shared

GERMAN_TABLE = "Raum;Ost;Nord;Wer;Uhr;a;b;Kühlung\n" + "".join(
    f"r{index};{10 * index};0;wagen;{index + 1};{-40 - 9 * index};{-80 + 9 * index};-20\n" for index in range(5)
)
REFERENCE_TABLE = "label,x,y,device,ts,a,b\n" + "".join(
    f"r{index},{index},0,wagen,{index + 1},{-40 - 9 * index},{-80 + 9 * index}\n" for index in range(5)
)
GERMAN_TABLE_OPTIONS = [f"--column={pair}" for pair in ("label=raum", "x=Ost", "y=Nord", "device=Wer", "time=Uhr")]
GERMAN_TABLE_OPTIONS += ["--anchors", "?", "--scale", "0.1"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def survey_fitter(working_directory):
    def fit_survey(content, *options):
        if isinstance(content, Workbook):
            content.save(name := "survey.xlsx")
        else:
            (working_directory / (name := "survey.csv")).write_text(content, encoding="utf-8")
        output = invoke_command("fit", name, "-o", "site", "--model", "knn", *options)
        return read_survey(working_directory / "site" / "shots.jsonl"), output

    return fit_survey


def create_workbook(**sheets):
    workbook_file = Workbook()
    workbook_file.remove(workbook_file.active)
    for title, rows in sheets.items():
        sheet = workbook_file.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook_file


def test_fit_locate_and_evaluate_accept_the_same_read_options(working_directory):
    (table := working_directory / "t.csv").write_text(GERMAN_TABLE, encoding="utf-8")
    (reference_table := working_directory / "plain.csv").write_text(REFERENCE_TABLE)
    assert fit_and_locate(working_directory, table, table, *GERMAN_TABLE_OPTIONS) == fit_and_locate(
        working_directory, reference_table, reference_table
    )
    (working_directory / "test.csv").write_text(GERMAN_TABLE.replace(";-4", ";-3"), encoding="utf-8")
    output = invoke_command("evaluate", table, "--test", "test.csv", "--model", "knn", *GERMAN_TABLE_OPTIONS)
    assert output.count("column mapping: label: Raum; position: Ost, Nord (x and y times 0.1); ") == 2
    assert output.count("time: Uhr; anchors (2): a, b\n") == 2
    assert json.loads((working_directory / "report.json").read_text())["model"]["mean"] < 2


@pytest.mark.parametrize(
    ("content", "expected_advice", "options"),
    [
        ("Raum,a\ndesk,-50", "--column label=NAME", "--column label=Raum"),
        ("place,location,a\ndesk,north,-50", "--column label=NAME", "--column label=place"),
        ("label,x,hoch,a\ndesk,1,2,-50", "--column y=NAME", "--column y=hoch"),
        ("label,x,a\ndesk,1,-50", "--column y=NAME", "--column x="),
        ("label,x (px),y (px),a\ndesk,1,2,-50", "--scale", "--scale 0.03"),
        ("label,ts,sender,rssi\ndesk,1,a,-50", "--column anchor=NAME", "--column anchor=sender"),
        ("label,ts,ap,pegel\ndesk,1,a,-50", "--column rssi=NAME", "--column rssi=pegel"),
        ("label,uhr,ap,rssi\ndesk,1,a,-50", "--column ts=NAME", "--column ts=uhr"),
        ("label,,a\ndesk,-70,-50", "--anchors PATTERN", "--anchors a"),
        ("label,a,A (dBm)\ndesk,-50,-70", "--skip", "--skip *dbm*"),
        ("label,ts,a\ndesk,01/02/2027,-50", "--dates dmy or mdy", "--dates DMY"),
        ("label,ts,a\ndesk,46408.520833,-50", "--dates serial or unix", "--dates unix"),
        (
            create_workbook(one=[["label", "a"], ["x", -70]], two=[["label", "a"], ["desk", -50]]),
            "--sheet",
            "--sheet Two",
        ),
    ],
)
def test_error_names_the_option_that_resolves_it(survey_fitter, content, expected_advice, options):
    with pytest.raises(FewfixError, match=expected_advice):
        survey_fitter(content)
    assert [(shot.label, shot.rssi) for shot in survey_fitter(content, *options.split())[0]] == [("desk", {"a": -50})]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--column label", "write FIELD=NAME"),
        ("--column colour=a", "FIELD is one of label, zone"),
        ("--column label=Raum", "expected one column with that name, found 0"),
        ("--anchors WAP*", "matches no unassigned column: note, a"),
        ("--anchors *", "row 2: note: 'ok' is not a number"),
        ("--scale 0", "above 0"),
        ("--scale nan", "above 0"),
        ("--dates mdy", "row 2: ts: '21/01/2027' does not match --dates mdy"),
    ],
)
def test_invalid_option_error_names_the_cause(survey_fitter, options, message):
    with pytest.raises(FewfixError, match=message):
        survey_fitter("label,ts,note,a\ndesk,21/01/2027,ok,-50", *options.split())


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("X (cm),Y (cm)", "150,-2000", ()),
        ("x,y", "mm,mm,dBm\n1500,-20000", ()),
        ("x (cm),y (cm)", "3,-40", ("--scale", 0.5)),
        ("Longitude,Latitude", "1500,-20000", ("--scale", 0.001)),
    ],
)
def test_coordinates_are_converted_to_metres(survey_fitter, header, row, options):
    [shot], _ = survey_fitter(f"{header},a\n{row},-50", *options)
    assert (shot.x, shot.y, shot.rssi) == (1.5, -20, {"a": -50})


def test_scale_applies_to_json_and_changes_the_batch_id(survey_fitter):
    line = '{"label": "desk", "x": 3, "y": "4", "rssi": {"a": -50}}'
    [unscaled_shot], [scaled_shot] = survey_fitter(line)[0], survey_fitter(line, "--scale", 0.5)[0]
    assert (scaled_shot.x, scaled_shot.y) == (1.5, 2)
    assert scaled_shot.batch != unscaled_shot.batch


@pytest.mark.parametrize("name", ["longitude", "Noise (dBm)", "tx_power", "z", "mag_x", "AP1 RTT(mm)", "Mean RSSI"])
def test_non_anchor_column_is_ignored_despite_level_like_values(survey_fitter, name):
    [shot], output = survey_fitter(text := f"label,a,{name}\ndesk,-50,-71")
    assert shot.rssi == {"a": -50}
    assert f"left out the columns {name}; --anchors" in output
    assert len(survey_fitter(text, "--anchors", "a", "--anchors", name)[0][0].rssi) == 2


@given(st.from_regex(r"[g-w]{1,9}", fullmatch=True), st.integers(0, 30))
def test_irregular_anchor_name_is_never_hidden_in_a_range(tmp_path_factory, name, column_index):
    names, notices, path = [f"AP{index}" for index in range(30)], [], tmp_path_factory.getbasetemp() / "strange.csv"
    names.insert(column_index, f"Q{name}")
    path.write_text(f"label,{','.join(names)}\ndesk{',-50' * 31}")
    read_survey(path, notify=notices.append)
    assert f"Q{name}" in notices[0]
    assert "AP0 to AP29" in notices[0]


def test_not_heard_option_adds_a_sentinel_level(survey_fitter):
    assert survey_fitter("label,a,b,c\ndesk,-50,-95,", "--not-heard", -95)[0][0].rssi == {"a": -50}


@pytest.mark.parametrize("header", ["ts,mac,gateway,rssi", "time,device,MAC Address,level", "ts,beacon,receiver,RSS"])
def test_address_column_takes_the_missing_anchor_or_device_role(working_directory, header):
    (path := working_directory / "scans.csv").write_text(f"{header}\n1,tag,a,-50")
    assert [(frame.device, frame.rssi, frame.partial) for frame in read_scans(path)] == [("tag", {"a": -50}, True)]


def test_long_table_without_device_column_requires_the_device_option(working_directory):
    (path := working_directory / "scans.csv").write_text("ts,bssid,rssi\n1,a,-50")
    with pytest.raises(FewfixError, match="--device NAME"):
        read_scans(path)
    assert read_scans(path, read_options=ReadOptions(device="phone"))[0].device == "phone"


def test_readings_within_one_second_merge_only_within_walking_distance(survey_fitter):
    shots, _ = survey_fitter("ts,x,y,ap,rssi\n1.0,0,0,a,-50\n1.4,0.5,0,b,-60\n1.8,1,0,a,-54\n1.8,2,0,a,-70")
    assert [(shot.x, shot.rssi) for shot in shots] == [(0.5, {"a": -52, "b": -60}), (2, {"a": -70})]


def test_workbook_cells_are_read_as_displayed(working_directory):
    rows = [["Ward 3"], [], ["label", "date", "time", 101, "b"], ["=1+1", date(2027, 1, 21), time(12, 30), -50.5]]
    rows += [[7, None, datetime(2027, 1, 21, 12, 31), "#N/A", -60], ["Total", None, None, -50.5, -60]]
    workbook_file, notices = create_workbook(notes=[["read me"]], survey=rows), []
    workbook_file["survey"]["D3"].number_format, workbook_file["survey"]["A4"].data_type = "000000000000", "s"
    workbook_file.save(path := working_directory / "survey.xlsx")
    shots = read_survey(path, notify=notices.append)
    assert [(shot.label, shot.ts, shot.rssi) for shot in shots] == [
        ("=1+1", 1800534600, {"000000000101": -50.5}),
        ("7", 1800534660, {"b": -60}),
    ]
    assert {"read the sheet survey", "skipped the summary rows at the end, from row 6"} < set(notices)
    (working_directory / "survey.xlsx.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert read_survey(working_directory / "survey.xlsx.gz") == shots


def test_shot_ids_differ_between_sheets(working_directory):
    create_workbook(one=[["label", "a"], ["desk", -50]], two=[["label", "a"], ["desk", -50]]).save(
        path := working_directory / "s.xlsx"
    )
    [first_shot], [second_shot] = (read_survey(path, read_options=ReadOptions(sheet=sheet)) for sheet in ("one", "two"))
    assert first_shot.id != second_shot.id


def test_workbook_error_names_the_row_of_the_sheet(survey_fitter):
    with pytest.raises(FewfixError, match="row 5: a: 'x' is not a number"):
        survey_fitter(create_workbook(one=[[], ["label", "a"], ["desk", -50], [], ["hall", "x"]]))


def test_workbook_above_the_uncompressed_size_limit_is_rejected(working_directory):
    with (
        zipfile.ZipFile("big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook_file,
        workbook_file.open("s", "w") as part,
    ):
        for _ in range(129):
            part.write(bytes(1 << 20))
    with pytest.raises(FewfixError, match="more than 128 MiB: save it as CSV"):
        read_survey(working_directory / "big.xlsx")


@needs_shared
@pytest.mark.parametrize(
    ("survey", "scans", "options", "expected_mapping", "first_anchor_count"),
    [
        ("ujiindoorloc/training*", "validation*", (), "LONGITUDE, LATITUDE, FLOOR; time: TIMESTAMP; anchors (88)", 1),
        (
            "feng-lecture/*train*",
            "*test*",
            ("--scale", 0.6),
            "(x and y times 0.6); time: none; anchors (5): AP1 RSS",
            5,
        ),
        ("wifine/*", "*", (), "x, y, floorID; time: timestamp; anchors (436): 0 to 435\n", 51),
        ("ble-flat/calibration*", "test*", (), "x, y; time: ts; anchors (6): rssi_1 to rssi_6\n", 6),
    ],
)
def test_published_tables_load_unmodified(
    working_directory, survey, scans, options, expected_mapping, first_anchor_count
):
    [survey] = (SHARED / "data" / "raw").glob(survey)
    [scans] = survey.parent.glob(scans)
    assert expected_mapping in invoke_command("fit", survey, "-o", "site", *options)
    assert len(read_scans(scans)[0].rssi) == first_anchor_count
    assert len(fit_and_locate(working_directory, survey, scans, *options)) == len(scans.read_text().splitlines()) - 1
