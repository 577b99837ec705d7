"""CSI without a broker: messages, preprocessing, aggregation, the `auto` encoder and the commands."""

import json
import subprocess
import sys

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import median_filter

from fewfix.models.core.csi_batch import CsiBatch
from fewfix.models.filtering.csi_aggregator import CsiAggregator
from fewfix.models.filtering.csi_packets import CsiPackets
from fewfix.models.inference.releases import Release
from fewfix.schemas.csi import Csi
from fewfix.schemas.errors import FewfixError, format_error
from fewfix.schemas.frames import Frame, Shot
from fewfix.surveys.simulation.csi_room import Room
from tests.support.csi_simulation import (
    build_csi_model,
    create_csi_frame,
    create_csi_shot,
    locate_csi_frames,
    simulate_channel,
)
from tests.support.in_process import invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import needs_shared, read_csv
from tests.support.simulation import START_TIME, compute_position_errors, get_fix_coordinates

MODEL = build_csi_model([create_csi_shot(index) for index in range(8)])


def preprocess_sample(amplitude, unit="db"):
    return CsiBatch.from_amplitudes([amplitude], unit).amplitude[0]


def test_list_and_binary_amplitudes_decode_to_the_same_array():
    values = np.array([[[1.5, -2, 3]], [[4, 5, 6]]])
    binary_form = {"shape": [2, 1, 3], "dtype": "float16", "data": values.astype("<f2").tobytes()}
    for amplitude in (values.tolist(), binary_form):
        frame = Frame.model_validate({"device": "cart", "csi": {"amplitude": amplitude, "unit": "db"}})
        assert frame.csi.array.tolist() == values.tolist()
        assert Frame.model_validate(json.loads(frame.model_dump_json())) == frame
        assert Frame.model_validate(msgpack.unpackb(msgpack.packb(frame.model_dump()))) == frame


@pytest.mark.parametrize(
    ("amplitude", "cause"),
    [
        ([[1, 2]], "should be numbers as [packet][link][subcarrier]"),
        ([[[1, 2]], [[1]]], "in lists of equal lengths"),
        ([[[1, None]]], "should be numbers"),
        ([[[]]], "should be numbers"),
        ([[[1, 1e39]]], "shape 1 x 1 x 2 is not finite: inf at [0, 0, 1]"),
        ([[[1, -3]]], "impossible in unit linear: -3"),
        (np.ones((1, 1, 2049)), "shape 1 x 1 x 2049 is too large"),
        (np.ones((65, 1, 2048)), "shape 65 x 1 x 2048 is too large"),
        ({"shape": [1, 1, 2], "dtype": "float32", "data": b"1234"}, "takes 8 bytes, not 4"),
    ],
)
def test_invalid_amplitude_is_rejected_with_the_cause(amplitude, cause):
    with pytest.raises(ValueError, match="amplitude") as error_info:
        Csi.of(amplitude, "linear")
    assert cause in format_error(error_info.value)


def test_frame_requires_exactly_one_signal():
    with pytest.raises(ValueError, match="rssi or csi is required"):
        Frame(device="cart")
    with pytest.raises(ValueError, match="mutually exclusive"):
        create_csi_frame(simulate_channel(0), rssi={"a": -50})


@given(st.lists(st.floats(-30, 30), min_size=30, max_size=30))
def test_preprocessing_is_invariant_to_packet_gain_and_unit(gains):
    scaled_amplitude = simulate_channel(0) + np.array(gains)[:, None, None]
    np.testing.assert_allclose(preprocess_sample(scaled_amplitude), preprocess_sample(simulate_channel(0)), atol=1e-3)
    np.testing.assert_allclose(
        preprocess_sample(10 ** (scaled_amplitude / 20), "linear"), preprocess_sample(simulate_channel(0)), atol=1e-3
    )


@given(st.integers(0, 28), st.integers(0, 23))
def test_preprocessing_removes_a_spike_of_two_packets(packet, subcarrier):
    amplitude_with_spike = simulate_channel(0)
    amplitude_with_spike[packet : packet + 2, 0, subcarrier] += 25
    assert abs(preprocess_sample(amplitude_with_spike) - preprocess_sample(simulate_channel(0))).max() < 2


def test_preprocessing_matches_scipy_median_filter_and_normalizes_power():
    raw = np.concatenate([np.random.default_rng(0).uniform(-20, 0, (30, 1, 4)), np.zeros((30, 1, 4))], axis=2)
    result = preprocess_sample(raw)
    np.testing.assert_allclose((result - result[..., -1:])[2:-2], median_filter(raw, (5, 1, 1))[2:-2], atol=1e-4)
    np.testing.assert_allclose((10 ** (result / 10)).mean((1, 2)), 1, rtol=1e-5)


def test_zero_amplitude_links_do_not_distort_the_other_link():
    linear = 10 ** (simulate_channel(0, link_count=3) / 20) * [[1], [0], [0]]
    assert np.corrcoef(preprocess_sample(linear, "linear")[5, 0], simulate_channel(0, link_count=3)[5, 0])[0, 1] > 0.99


def test_batch_is_split_into_values_within_the_size_limit():
    batch = CsiBatch.from_amplitudes([simulate_channel(index) for index in range(7)], "db")
    values = list(batch.to_msgpack(15_000))  # a sample has 5,760 bytes
    assert max(map(len, values)) <= 15_000
    decoded_batch = CsiBatch.from_batches([CsiBatch.from_msgpack(value) for value in values])
    np.testing.assert_array_equal(decoded_batch.amplitude, batch.amplitude)
    assert len(list(batch.to_msgpack(100))) == 7


@given(st.sets(st.integers(1, 59), max_size=5))
def test_aggregated_packets_equal_complete_frames_across_batches_and_restarts(split_indices):
    packets, states, samples = simulate_channel(1, packets=60), {}, []
    frames = [CsiPackets.from_frame(create_csi_frame(packets[n : n + 1], n / 100), str(n), 0) for n in range(60)]
    for batch in np.split(np.array(frames, object), sorted(split_indices)):
        samples += CsiAggregator(states).aggregate_frames(list(batch), now=0)
    samples = CsiBatch.from_batches(samples)
    np.testing.assert_array_equal(samples.amplitude, [preprocess_sample(packets[:30]), preprocess_sample(packets[30:])])
    assert (samples.id, samples.ts.tolist()) == (["0", "30"], [START_TIME + 0.29, START_TIME + 0.59])


def test_restored_aggregator_flushes_an_open_window_at_its_deadline():
    states, packets = {}, CsiPackets.from_frame(create_csi_frame(simulate_channel(1, packets=4)), "first", 0)
    assert CsiAggregator(states).aggregate_frames([packets], now=100) == []
    (restored_aggregator := CsiAggregator(states)).restore_deadlines(states.items())
    assert restored_aggregator.aggregate_frames([], now=101.2) == []
    assert [samples.id for samples in restored_aggregator.aggregate_frames([], now=101.25)] == [["first"]]
    assert restored_aggregator.aggregate_frames([], now=200) == []


def test_packets_are_aggregated_per_device_receiver_and_window():
    short_channels = [simulate_channel(index, packets=10) for index in range(4)]
    frames = [
        create_csi_frame(short_channels[0]),
        create_csi_frame(short_channels[1], device="bed"),
        create_csi_frame(short_channels[2], anchor="other"),
        create_csi_frame(short_channels[3], second=2),
    ]
    labels = {event["id"]: event["label"] for event in locate_csi_frames(MODEL, frames)}
    assert labels == {"1": "p0", "2": "p1", "3": None, "4": "p3"}


def test_out_of_order_and_duplicate_frames_are_late_unless_the_clock_resets():
    inputs = [(0, 100), (0, 100), (1, 100), (2, 99), (3, 101), (4, 0)]
    events = locate_csi_frames(MODEL, [create_csi_frame(simulate_channel(index), second) for index, second in inputs])
    assert [event["late"] for event in events] == [False, True, False, True, False, False]


def test_place_matches_each_of_its_profiles_but_not_their_mean():
    mean_channel = 20 * np.log10(10 ** (simulate_channel(0) / 20) + 10 ** (simulate_channel(100) / 20))
    shots = [
        create_csi_shot(0),
        create_csi_shot(100, place=0),
        create_csi_shot(2),
        Shot(label="p1", x=1, y=0, csi=Csi.of(mean_channel, "db")),
    ]
    events = locate_csi_frames(
        build_csi_model(shots),
        [
            create_csi_frame(simulate_channel(100, seed=1)),
            create_csi_frame(simulate_channel(0, seed=1), 1),
            create_csi_frame(mean_channel, 2),
        ],
    )
    assert [event["label"] for event in events] == ["p0", "p0", "p1"]


def test_prototype_size_is_bounded_and_retains_a_rare_profile():
    def create_model(shot_count):
        return build_csi_model(
            [create_csi_shot(100, place=0), *[create_csi_shot(0)] * shot_count, *map(create_csi_shot, range(1, 8))]
        )

    assert len(Release.from_model(create_model(200)).to_bytes()) == len(Release.from_model(create_model(20)).to_bytes())
    [event] = locate_csi_frames(create_model(200), [create_csi_frame(simulate_channel(100, seed=1))])
    assert (event["label"], event["confidence"] > 0.9) == ("p0", True)


@pytest.mark.parametrize("place_count", [1, 2, 30])
def test_surveyed_channel_is_located_and_noise_is_unknown(place_count):
    noise = np.random.default_rng(0).normal(0, 6, (1, 2, 24)).repeat(30, 0)
    surveyed_event, noise_event = locate_csi_frames(
        build_csi_model([*map(create_csi_shot, range(place_count))]),
        [create_csi_frame(simulate_channel(0, seed=1)), create_csi_frame(noise, 1)],
    )
    assert (surveyed_event["status"], surveyed_event["label"], surveyed_event["x"], surveyed_event["signal"]) == (
        "located",
        "p0",
        0,
        "csi",
    )
    assert noise_event["status"] == "unknown"


def test_identical_places_split_the_confidence_and_the_radius_covers_both():
    [event] = locate_csi_frames(
        build_csi_model([*map(create_csi_shot, range(8)), create_csi_shot(0, place=20)]),
        [create_csi_frame(simulate_channel(0, seed=1))],
    )
    assert event["confidence"] == pytest.approx(0.5, abs=0.05)
    assert event["radius"] >= max(event["x"], 20 - event["x"]) - 0.01


def test_position_is_on_one_floor_and_absent_for_a_label_without_coordinates():
    model = build_csi_model(
        [
            create_csi_shot(0, floor="1"),
            create_csi_shot(0, place=9, floor="2"),
            create_csi_shot(1, label="attic", x=None, y=None),
        ]
    )
    floor_event, attic_event = locate_csi_frames(
        model, [create_csi_frame(simulate_channel(0, seed=1)), create_csi_frame(simulate_channel(1, seed=1), 1)]
    )
    assert (floor_event["floor"], floor_event["x"]) in [("1", 0), ("2", 9)]
    assert (attic_event["label"], attic_event["x"], attic_event["radius"]) == ("attic", None, None)


def test_auto_locates_simulated_points_within_its_radius():
    points = (room := Room(seed=1)).create_grid(24)
    model, truth = build_csi_model(room.simulate_survey(points, 5)), points.repeat(5, 0)
    events = locate_csi_frames(
        model, [create_csi_frame(sample, device=str(n)) for n, sample in enumerate(room.simulate_samples(truth))]
    )
    assert compute_position_errors(events, truth).mean() < 0.3
    assert (compute_position_errors(events, truth) <= [event["radius"] for event in events]).mean() >= 0.85


@needs_shared
@pytest.mark.parametrize(("task", "max_error_meters"), [("csu-path2", 2.17), ("zhu-meeting", 0.1)])
def test_auto_meets_the_error_limit_on_public_surveys(task, max_error_meters, tmp_path):
    directory = SHARED / "data" / "csi" / task
    invoke_command("fit", directory / "survey.npz", "-o", tmp_path)
    invoke_command("locate", tmp_path, directory / "scans.npz", "-o", tmp_path / "fixes.csv")
    truth = np.genfromtxt(directory / "truth.csv.gz", delimiter=",", names=True, dtype=None, encoding="utf-8")
    rows = {row["device"]: row for row in read_csv(tmp_path / "fixes.csv")}
    errors = np.hypot(*(get_fix_coordinates(map(rows.get, truth["device"])).T - [truth["x"], truth["y"]]))
    assert errors.mean() < max_error_meters


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("csi")
    contents = {
        "csi": [create_csi_shot(0), create_csi_shot(1)],
        "rssi": [Shot(label="desk", rssi={"a": -50})],
        "both": [create_csi_shot(0, anchor="pi"), Shot(label="desk", rssi={"a": -50})],
        "uneven": [create_csi_shot(0), create_csi_shot(1, link_count=3)],
        "wide": [create_csi_frame(simulate_channel(0, link_count=3))],
        "pi": [create_csi_frame(simulate_channel(0), anchor="pi")],
    }
    for name, messages in contents.items():
        (directory / name).write_text("\n".join(message.model_dump_json() for message in messages))
    (directory / "binary").write_bytes(bytes(range(256)))
    (directory / "site").mkdir()
    (directory / "site" / "model.safetensors").write_bytes(Release.from_model(MODEL).to_bytes())
    return directory


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "fit csi -o out --model knn",
            "knn is a model for rssi, but the shots contain csi: choose one of auto, dr-fsl",
        ),
        ("fit both -o out", "both: choose one of its sources with --source: csi:pi, rssi"),
        ("fit rssi -o out --pretrained site/model.safetensors", "is a model for csi, and the survey contains none"),
        ("fit csi -o out --pretrained rssi", "rssi: not a fewfix model"),
        ("teach uneven", "uneven: label 'p1': csi has 3 x 24 links x subcarriers, but an earlier shot has 2 x 24"),
        ("locate site wide -o out", "wide: csi has 3 x 24 links x subcarriers, but the model has 2 x 24"),
        ("locate site pi -o out", "pi: it contains csi:pi, and the model is for csi"),
        ("replay binary", "binary: the file is neither text nor a supported CSI capture"),
        ("evaluate csi", "csi: evaluate takes signal levels only"),
    ],
)
def test_invalid_command_input_raises_a_one_line_error(input_directory, monkeypatch, arguments, message):
    monkeypatch.chdir(input_directory)
    with pytest.raises(FewfixError) as error_info:
        invoke_command(*arguments.split())
    [line] = str(error_info.value).splitlines()
    assert message in line


def test_fit_of_one_csi_source_does_not_import_torch(input_directory, tmp_path):
    arguments = ["fit", input_directory / "both", "-o", tmp_path, "--source", "csi:pi"]
    process = subprocess.run([sys.executable, "-Ximporttime", "-m", "fewfix.cli.main", *arguments], capture_output=True)
    assert process.stdout.startswith(b"Fitted auto for site default to 1 shot of 1 label")
    assert b"torch" not in process.stderr
