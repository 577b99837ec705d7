"""The survey and scan readers: encodings, delimiters, timestamps, notices and errors."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.surveys.datasets.readers import read_scans, read_survey
from fewfix.surveys.files.source_file import InvalidFileError

SURVEY_CSV = "label,x,y,floor,000000000101,ap-2\nKüche,1.5,2,0,-50.5,-70\nhall,4,2.25,1,,-45\n"
EXPECTED_SHOT_FIELDS = [
    ("Küche", 1.5, 2, "0", {"000000000101": -50.5, "ap-2": -70}),
    ("hall", 4, 2.25, "1", {"ap-2": -45}),
]


@pytest.fixture
def file_writer(tmp_path):
    def write_file(content, name="file.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def get_shot_fields(shots):
    return [(shot.label, shot.x, shot.y, shot.floor, shot.rssi) for shot in shots]


@pytest.mark.parametrize(
    "content",
    [
        SURVEY_CSV,
        SURVEY_CSV.replace(",", ";").replace(".", ","),
        SURVEY_CSV.replace(",", "\t"),
        SURVEY_CSV.replace(",0,", ",0.0,"),
        SURVEY_CSV.replace(",", ", "),
        SURVEY_CSV.replace("\n", "\r\n"),
        SURVEY_CSV.replace("\n", "\n,,,,,\n\n"),
        SURVEY_CSV.replace("label,x,y,floor", "Label,X (m),Y (m),FLOOR"),
        SURVEY_CSV.replace(",,", ",100,"),
        SURVEY_CSV.replace(",,", ",N/A,"),
        SURVEY_CSV.replace(",,", ",-100,"),
        SURVEY_CSV.replace("-70", "−70 dBm"),
        "Site,ward 3,Date,2027-01-21,Time,noon\n" + SURVEY_CSV.replace(",", ";"),
        "Site,ward 3,Date,2027-01-21,,\nThreshold,-90,,,,\n" + SURVEY_CSV,
        "Survey of ward 3, by label\nFloor,all\n\n" + SURVEY_CSV,
        SURVEY_CSV + SURVEY_CSV.splitlines()[0],
        SURVEY_CSV.encode("utf-8-sig"),
        SURVEY_CSV.encode("utf-16"),
        SURVEY_CSV.encode("cp1252"),
        '{"label": "Küche", "x": 1.5, "y": 2, "floor": 0, "rssi": {"000000000101": -50.5, "ap-2": -70}}\n\n'
        '{"label": "hall", "x": 4, "y": 2.25, "floor": "1", "rssi": {"ap-2": -45}}\n',
        "label,x,y,floor,ts,anchor,rssi\nKüche,1.5,2,0,7.1,000000000101,-50.5\nKüche,1.5,2,0,7.4,ap-2,-70\n"
        "hall,4,2.25,1,9,ap-2,-45\n",
    ],
)
def test_survey_variants_yield_the_same_shots(file_writer, content):
    assert get_shot_fields(read_survey(file_writer(content))) == EXPECTED_SHOT_FIELDS


@pytest.mark.parametrize(
    ("label", "encoding"),
    [("Ü1", "utf-8"), ("A→B", "utf-8"), ("€ room", "utf-8"), ("Büro", "cp1252"), ("Lärm ÄÖÜ", "cp1252")],
)
@pytest.mark.parametrize("row_count", [1, 50])
def test_short_file_is_decoded_with_its_encoding(file_writer, label, encoding, row_count):
    path = file_writer(("label,a\n" + f"{label},-60\n" * row_count).encode(encoding))
    assert [shot.label for shot in read_survey(path)] == [label] * row_count


def test_gzip_does_not_change_shots_or_ids(file_writer):
    assert read_survey(file_writer(gzip.compress(SURVEY_CSV.encode()), "file.csv.gz")) == read_survey(
        file_writer(SURVEY_CSV)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_with_an_op_go_to_the_non_shot_callback(file_writer, encoding):
    path = file_writer('{"op": "zone", "name": "Küche"}\n{"label": "desk", "rssi": {"a": -50}}\n'.encode(encoding))
    assert [shot.label for shot in read_survey(path)] == ["desk"]
    read_survey(path, on_non_shot_item=(non_shot_items := []).append)
    assert non_shot_items == [{"op": "zone", "name": "Küche"}]


def test_op_column_of_a_table_is_not_a_non_shot_item(file_writer):
    assert len(read_survey(file_writer("label,op,a\ndesk,x,-50\n"), on_non_shot_item=pytest.fail)) == 1


def test_duplicate_rows_get_distinct_ids(file_writer):
    first, second = read_survey(file_writer("label,a\ndesk,-50\ndesk,-50\n"))
    assert first.id != second.id


def test_missing_labels_are_derived_from_positions(file_writer):
    assert [shot.label for shot in read_survey(file_writer("x,y,a\n1,2,-50\n1,2,-52\n3,2,-60\n"))] == [
        "1.0/2.0"
    ] * 2 + ["3.0/2.0"]


def test_skipped_columns_readings_and_rows_are_reported(file_writer):
    notices, text = [], "label,notes,count,a,b\ndesk,ok,3,-50,62\nhall,,4,,\ndoor,ok,5,-60,-70\n"
    assert [shot.rssi for shot in read_survey(file_writer(text), notify=notices.append)] == [
        {"a": -50},
        {"a": -60, "b": -70},
    ]
    assert notices == [
        "column mapping: label: label; position: none; time: none; anchors (2): a, b",
        "left out the columns notes, count; --anchors PATTERN chooses others",
        "dropped readings outside the range -127 to 0 dBm: 1",
        "skipped rows without any reading: 1, the first at row 3",
    ]


@pytest.mark.parametrize(
    "time",
    [
        "1800534600",
        "1800534600000",
        "2027-01-21T12:30:00Z",
        "21.01.2027 12:30",
        "21/01/2027 12:30:00",
        "1/21/2027 12:30 PM",
        "21 Jan 2027 13:30 +0100",
        "2027/01/21 12:30",
    ],
)
def test_timestamp_formats_parse_to_the_same_time(file_writer, time):
    assert read_scans(file_writer(f"device,time,a\ncart,{time},-50\n"))[0].ts == 1800534600


def test_date_and_time_columns_are_combined(file_writer):
    assert read_scans(file_writer("device,date,time,a\ncart,2027-01-21,12:30:00,-50\n"))[0].ts == 1800534600


def test_rows_without_a_device_get_distinct_devices(file_writer):
    assert [frame.device for frame in read_scans(file_writer("ts,a\n1,-50\n2,-60\n"))] == ["row-2", "row-3"]


@pytest.mark.parametrize(
    ("read_file", "content", "message"),
    [
        (read_survey, "", ": the file is empty"),
        (read_survey, b"PK\x03\x04\x00\x00\x90\x81", ": not a readable xlsx workbook"),
        (read_survey, b"\xd0\xcf\x11\xe0\x00\x00\x90\x81", ": the file is neither text"),
        (read_survey, "a,b\n-50,-60\n", ": found no label or position column: select one with --column label=NAME"),
        (read_survey, "desk,-50,-60\nhall,-70,-40\n", ": found no header row"),
        (read_survey, "label,a\n", ": the table has a header, but no rows"),
        (read_survey, "label,a\ndesk,50\n", ": no column contains signal levels"),
        (read_survey, "label,a\ndesk,-50\n\nhall,-5O\n", ", row 4: a: '-5O' is not a number"),
        (read_survey, "label,x,y,a\ndesk,left,2,-50\n", ", row 2: x: 'left' is not a number"),
        (read_survey, "label,x,y,a\ndesk,1,,-50\n", ", row 2: x and y must be given together"),
        (read_survey, "label,a\ndesk,-50\n,-60\n", ", row 3: label: Field required"),
        (read_survey, "label,a\ndesk,-50,5\n", ", row 2: the header has 2 cells, and this row has 3"),
        (read_survey, "label,a,b\ndesk,-50,-60\nhall,-5", ", row 3: the header has 3 cells, and this row has 2"),
        (read_survey, 'label,a\n"desk,-50\nhall,-60\n', ", row 2: unexpected end of data"),
        (read_survey, "label,AA-BB-CC-00-11-22,aabbcc001122\ndesk,-50,-60\n", ": columns 2 and 3 are the same anchor"),
        (read_survey, "label;x;y;a\ndesk;1,234;0;-50\nhall;2.5;0;-60\n", ", row 2: x: '1,234' may be thousands"),
        (read_survey, '{"label": "desk", "rssi": {"a": -50}}\n{"label"\n', ", row 2: not valid JSON"),
        (read_scans, "device,ts,a\ncart,01/02/2027 10:00,-50\n", ", row 2: ts: in '01/02/2027 10:00' the day and"),
        (read_scans, "device,ts,a\ncart,soon,-50\n", ", row 2: ts: 'soon' is neither Unix time nor a date"),
        (read_scans, "device,ts,a\ncart,1,-50\ncart,,-50\n", ", row 3: ts is missing"),
    ],
)
def test_invalid_file_error_names_path_row_and_cause(file_writer, read_file, content, message):
    path = file_writer(content)
    with pytest.raises(InvalidFileError) as error_info:
        read_file(path)
    assert str(error_info.value).startswith(f"{path}{message}")


_LABELS = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)


@given(st.lists(st.tuples(_LABELS, st.integers(-99, -20)), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_label_round_trips_through_csv(tmp_path_factory, rows, separator):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "labels.csv"
    csv.writer(text, delimiter=separator).writerows([("label", "ap-1"), *rows])
    path.write_bytes(text.getvalue().encode())
    assert [(shot.label, shot.rssi["ap-1"]) for shot in read_survey(path)] == rows


@given(st.text('label,xyts;"\n-50.{}: ', max_size=40))
def test_arbitrary_text_yields_frames_or_a_one_line_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(f"device,ts,a\n{text}")
    try:
        is_valid_outcome = bool(read_scans(path))
    except InvalidFileError as error:
        is_valid_outcome = len(str(error).splitlines()) == 1
    assert is_valid_outcome
