"""CSI files: the captures of four tools, tables that list captures, and `.npz` archives."""

import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.errors import FewfixError
from fewfix.surveys.datasets.readers import read_scans, read_survey
from tests.support import captures
from tests.support.captures import SENDER, encode_intel_packet, generate_channels
from tests.support.in_process import invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import needs_shared, read_csv

ENCODER_AND_SHAPE_BY_FORMAT = {
    "intel": (captures.encode_intel_log, (3, 30)),
    "atheros": (captures.encode_atheros_log, (2, 56)),
    "atheros-40-mhz": (captures.encode_atheros_log, (3, 114)),
    "nexmon": (captures.encode_nexmon_pcap, (1, 56)),
    "esp32": (captures.encode_esp32_log, (1, 62)),
}


@pytest.fixture(scope="module")
def file_reader(tmp_path_factory):
    """A function that writes `data` to a file, and returns the messages read from it and the reader's notices."""
    directory = tmp_path_factory.mktemp("captures")

    def write_and_read(data, name="capture", reader=read_scans):
        (directory / name).write_bytes(data)
        notices = []
        return reader(directory / name, notify=notices.append), notices

    return write_and_read


def concatenate_amplitudes(frames):
    return np.concatenate([frame.csi.array for frame in frames])


def encode_npz(**arrays):
    np.savez(file := io.BytesIO(), **{"amplitude": np.ones((2, 30, 1, 4)), "unit": "db", "label": ["a", "b"]} | arrays)
    return file.getvalue()


@pytest.mark.parametrize("format_name", ENCODER_AND_SHAPE_BY_FORMAT)
def test_capture_is_split_into_frames_of_30_packets(file_reader, format_name):
    encode_capture, shape = ENCODER_AND_SHAPE_BY_FORMAT[format_name]
    frames, notices = file_reader(encode_capture(channel := generate_channels(70, *shape)))
    np.testing.assert_allclose(concatenate_amplitudes(frames), abs(channel), rtol=1e-5)
    assert [len(frame.csi.array) for frame in frames] == [30, 40]
    assert frames[1].ts - frames[0].ts == pytest.approx(0.4, abs=1e-5)
    assert {frame.device for frame in frames} == {SENDER if format_name in ("nexmon", "esp32") else "capture"}
    assert notices == []


@pytest.mark.parametrize("format_name", ENCODER_AND_SHAPE_BY_FORMAT)
def test_truncated_capture_yields_and_counts_its_complete_packets(file_reader, format_name):
    encode_capture, shape = ENCODER_AND_SHAPE_BY_FORMAT[format_name]
    frames, notices = file_reader(encode_capture(channel := generate_channels(8, *shape))[:-20])
    np.testing.assert_allclose(concatenate_amplitudes(frames), abs(channel[:7]), rtol=1e-5)
    assert notices == ["the capture is truncated; complete packets read: 7"]


def test_gzipped_big_endian_atheros_log_is_parsed(file_reader):
    frames, _ = file_reader(
        gzip.compress(b"\xff" + captures.encode_atheros_log(channel := generate_channels(3, 2, 56), ">")), "log.dat.gz"
    )
    np.testing.assert_allclose(concatenate_amplitudes(frames), abs(channel), rtol=1e-5)


@given(st.lists(st.tuples(st.permutations([0, 1, 2]), st.integers(1, 2)), min_size=1, max_size=5))
def test_intel_antenna_order_and_stream_count_do_not_change_the_amplitudes(file_reader, packets):
    channel = generate_channels(3, 30, 2)
    frames, _ = file_reader(
        b"".join(encode_intel_packet(channel, 0, ports, stream_count) for ports, stream_count in packets)
    )
    np.testing.assert_allclose(
        concatenate_amplitudes(frames), [abs(channel[..., 0])] * len(packets), atol=1.01
    )  # rounding


def test_intel_capture_with_two_antennas_yields_two_links(file_reader):
    channel = generate_channels(3, 30, 2)
    packets = [encode_intel_packet(channel, 0, ports, 2) for ports in [(2, 0), (0, 2), (1,), (2, 0)]]
    frames, notices = file_reader(b"".join(packets))
    np.testing.assert_allclose(concatenate_amplitudes(frames), [abs(channel[[0, 2], :, 0])] * 3, atol=1.01)
    assert notices == ["skipped packets with other antennas or another bandwidth: 1 of 4"]


def test_timestamps_are_unwrapped_at_32_bits(file_reader):
    times = (2**32 - 400_000 + 10_000 * np.arange(60)) % 2**32
    frames, _ = file_reader(b"".join(encode_intel_packet(generate_channels(3, 30, 1), time) for time in times.tolist()))
    assert [frame.ts for frame in frames] == pytest.approx([1.29, 1.59])


def test_each_sender_in_a_capture_is_a_separate_device(file_reader):
    first_channel, second_channel = generate_channels(5, 1, 56), generate_channels(3, 1, 56, seed=1)
    frames, _ = file_reader(
        captures.encode_nexmon_pcap(second_channel, "02:00:00:aa:bb:02")
        + captures.encode_nexmon_pcap(first_channel, header=False)
    )
    assert [(frame.device, len(frame.csi.array)) for frame in frames] == [(SENDER, 5), ("02:00:00:aa:bb:02", 3)]


@given(st.binary(max_size=300), st.binary(max_size=16))
def test_bytes_after_nexmon_csi_are_ignored(file_reader, padding, udp_padding):
    channel = generate_channels(2, 1, 56)
    frames, notices = file_reader(captures.encode_nexmon_pcap(channel, padding=padding, udp_padding=udp_padding))
    np.testing.assert_allclose(concatenate_amplitudes(frames), abs(channel), rtol=1e-5)
    assert notices == []


@pytest.mark.parametrize(
    ("indices", "value", "expected"),
    [([0], 8000, [401]), ([40], 8000, [440]), ([0, 1, 54, 55], 9, [402, 402, 453, 453])],
    ids=["overwritten edge", "overwritten subcarrier", "guard band of 802.11g"],
)
def test_nexmon_subcarrier_without_a_measurement_is_interpolated(file_reader, indices, value, expected):
    channel = np.tile(400.0 + np.arange(56), (2, 1, 1))
    expected_amplitudes = channel.copy()
    channel[1, 0, indices], expected_amplitudes[1, 0, indices] = value, expected
    frames, _ = file_reader(captures.encode_nexmon_pcap(channel))
    np.testing.assert_allclose(concatenate_amplitudes(frames), expected_amplitudes)


@pytest.mark.parametrize("separator", [b";", b"\t", b'", "'])
def test_esp32_log_is_parsed_with_any_delimiter(file_reader, separator):
    frames, _ = file_reader(captures.encode_esp32_log(channel := generate_channels(3, 1, 62)).replace(b",", separator))
    np.testing.assert_allclose(concatenate_amplitudes(frames), abs(channel), rtol=1e-5)


def test_corrupt_esp32_line_is_skipped(file_reader):
    lines = captures.encode_esp32_log(channel := generate_channels(3, 1, 62)).splitlines()
    frames, notices = file_reader(b"\n".join([*lines[:2], lines[2][:150], lines[3]]))
    np.testing.assert_allclose(concatenate_amplitudes(frames), abs(channel[[0, 2]]), rtol=1e-5)
    assert notices == ["skipped corrupt packets: 1 of 3"]


def test_table_of_captures_is_read_as_a_survey(tmp_path):
    (tmp_path / "day 1").mkdir()
    desk, door = generate_channels(1, 3, 30).repeat(60, 0), generate_channels(1, 3, 30, seed=1).repeat(30, 0)
    (tmp_path / "day 1" / "desk.dat").write_bytes(captures.encode_intel_log(desk))
    (tmp_path / "door.dat").write_bytes(captures.encode_intel_log(door)[:-5])
    (tmp_path / "survey.csv").write_text("File;Label;X;Y\nday 1\\desk.dat;desk;1,5;2\ndoor.dat;door;4;0\n")
    output = invoke_command("fit", tmp_path / "survey.csv", "-o", tmp_path / "site")
    assert "3 shots of 2 labels (2 with coordinates) and CSI of 3 x 30" in output
    assert "door.dat: the capture is truncated; complete packets read: 29" in output
    invoke_command("locate", tmp_path / "site", tmp_path / "day 1" / "desk.dat", "-o", tmp_path / "fixes.csv")
    fixes = [(row["label"], row["x"], row["y"], row["signal"]) for row in read_csv(tmp_path / "fixes.csv")]
    assert fixes == [("desk", "1.5", "2.0", "csi")] * 2


def test_shot_ids_depend_on_capture_content_and_not_on_other_rows(file_reader):
    def read_shot_ids(table):
        return [shot.id for shot in file_reader(table, "survey.csv", read_survey)[0]]

    file_reader(captures.encode_intel_log(generate_channels(60, 3, 30)), "a.dat")
    original_ids, extended_ids = (
        read_shot_ids(b"file,label\na.dat,desk"),
        read_shot_ids(b"file,label\na.dat,door\na.dat,desk"),
    )
    file_reader(captures.encode_intel_log(generate_channels(60, 3, 30, seed=1)), "a.dat")
    assert extended_ids[2:] == original_ids
    assert len({*extended_ids, *read_shot_ids(b"file,label\na.dat,desk")}) == 6


def test_file_column_is_ignored_in_an_rssi_table(file_reader):
    [shot], _ = file_reader(b"file,label,a\nphoto.jpg,desk,-50", "survey.csv", read_survey)
    assert (shot.rssi, shot.csi) == ({"a": -50}, None)


def test_npz_fields_are_per_sample_or_broadcast(file_reader):
    shots, _ = file_reader(
        encode_npz(label=[7, 8], x=[1.5, np.nan], y=[2, np.nan], floor=3, anchor=b"pi"), "s.npz", read_survey
    )
    fields = [(shot.label, shot.x, shot.y, shot.floor, shot.anchor) for shot in shots]
    assert fields == [("7", 1.5, 2, "3", "pi"), ("8", None, None, "3", "pi")]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("s.npz", encode_npz()[:-30], "s.npz: not an archive of numeric or string arrays"),
        (
            "s.npz",
            encode_npz(label=np.array([{}, {}])),
            "s.npz: not an archive of numeric or string arrays: Object arrays",
        ),
        (
            "s.npz",
            encode_npz(amplitude=np.ones((2, 4))),
            "s.npz: amplitude should be [sample, packet, link, subcarrier], not 2",
        ),
        ("s.npz", encode_npz(label=["a", "b", "c"]), "s.npz: amplitude has 2 samples, but label has shape 3"),
        ("s.npz", encode_npz(unit="volt"), "s.npz, row 1: csi.unit: Input should be 'db' or 'linear'"),
        (
            "s.npz",
            encode_npz(amplitude=np.ones((2, 1, 1, 2), complex)),
            "s.npz, row 1: csi.amplitude: should be numbers",
        ),
        (
            "s.npz",
            encode_npz(amplitude=[[[[1, 1]]], [[[1, np.nan]]]]),
            "row 2: csi: amplitude of shape 1 x 1 x 2 is not finite",
        ),
        ("s.dat", captures.encode_intel_log(generate_channels(1, 3, 30)), "s.dat: a capture has no labels"),
        (
            "s.dat",
            captures.encode_intel_log(generate_channels(1, 3, 30))[:50],
            "s.dat: the capture is truncated before its first complete CSI packet",
        ),
        ("s.pcap", captures.encode_nexmon_pcap([]), "s.pcap: the capture contains no CSI packets"),
        ("s.csv", b"file,label\nabsent.dat,desk", "s.csv, row 2: absent.dat: no such file or directory"),
        ("s.csv", b"file,label\n,desk", "s.csv, row 2: the file column is empty"),
        ("s.csv", b"file,label\ns.csv,desk", "row 2: s.csv: not an Intel 5300, Atheros, Nexmon or ESP32 capture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_csi_file_error_names_the_path_and_the_cause(file_reader, name, data, cause):
    with pytest.raises(FewfixError) as error_info:
        file_reader(data, name, read_survey)
    assert cause in str(error_info.value)


@needs_shared
def test_published_captures_are_read_without_skipped_packets():
    files = (SHARED / "data" / "raw" / "csi").iterdir()
    assert {path.name: concatenate_amplitudes(read_scans(path, notify=pytest.fail)).shape for path in files} == {
        "atheros_first100.dat": (100, 3, 56),
        "esp32_csi_tool_header.csv": (60, 1, 62),
        "esp32_csi_tool_noheader.csv": (13, 1, 62),
        "esp_csi_15col.csv": (1, 1, 126),
        "esp_csi_25col.csv": (14, 1, 62),
        "intel5300_log.all_csi.6.7.6.dat": (29, 3, 30),
        "intel5300_sample_0x1_ap.dat": (540, 3, 30),
        "nexmon_43455c0_20mhz.pcap": (100, 1, 56),
    }
