"""Backward compatibility of every stored format. Never rewrite tests/stored/: add new files for a new format."""

import pytest

from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.filtering import kalman
from fewfix.models.filtering.sighting_aggregator import SightingAggregator
from fewfix.models.inference.location_events import compute_location_events
from fewfix.models.inference.presence import decode_presence_state
from fewfix.models.inference.presence_reports import decode_presence_report
from fewfix.models.inference.releases import Release
from fewfix.models.teaching.changes import LogPosition
from fewfix.models.teaching.shot_log import ShotLog
from fewfix.schemas.configuration import SiteConfiguration
from fewfix.schemas.control_messages import parse_control_message
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.schemas.serialization.chunks import Chunk, ChunkAssembler
from fewfix.schemas.serialization.encoding import decode_record
from fewfix.streams.agents.filter_agent import WINDOW_CODEC
from fewfix.streams.client.erasure_notices import ErasureNotice
from fewfix.surveys.datasets.model_directory import load_anchors, load_model, load_shots
from fewfix.surveys.datasets.readers import read_survey
from fewfix.surveys.datasets.site_export import parse_site_settings, parse_uploads
from tests.support.paths import STORED
from tests.support.presence_simulation import create_presence_tracker
from tests.support.simulation import compute_fixes, to_frame_batch

STORED_START_TIME = 1_772_442_000
DEVICE_KEY = ("default", "cart")
NAME_BY_ANCHOR_ID = {compute_anchor_id(name): name for name in "ab"}
EXPECTED_SHOTS = [
    ("dock", 0, 0, "0", "docks", {"AA-BB-CC-00-00-01": -40, "Beacon": -80}),
    ("dock", 0, 0, None, None, {"aa:bb:cc:00:00:01": -44, "beacon": -80}),
    ("office", 10, 4, "1", None, {"aa:bb:cc:00:00:01": -80, "beacon": -40}),
]


def read_stored_file(name):
    return (STORED / name).read_bytes()


def to_shot_tuples(shots):
    return [(shot.label, shot.x, shot.y, shot.floor, shot.zone, shot.rssi) for shot in shots]


def get_values_by_anchor(frames, field):
    return {NAME_BY_ANCHOR_ID[reading["anchor"]]: reading[field] for reading in frames.readings}


def read_export_uploads(path):
    read_survey(path, on_non_shot_item=(non_shot_items := []).append)
    return parse_uploads(path, non_shot_items)


def load_model_from_chunk():
    chunk = Chunk.model_validate(decode_record(read_stored_file("release-piece.msgpack")))
    return Release.from_bytes(ChunkAssembler().add_chunk(chunk)).apply_to_model(None)


@pytest.mark.parametrize("name", ["shots.json", "shots.msgpack"])
def test_shots_record_decodes(name):
    shots = [Shot.model_validate(item) for item in decode_record(read_stored_file(name))]
    assert to_shot_tuples(shots) == EXPECTED_SHOTS
    assert (shots[0].site, shots[0].ts, shots[0].batch, shots[0].id) == (
        "depot",
        STORED_START_TIME,
        "monday",
        "monday-2",
    )


@pytest.mark.parametrize("name", ["window.bin", "window-2.bin"])
def test_kalman_filter_resumes_from_stored_window(name):
    """The stored window has a = -60 and b = -70 at 0 s, and a = -50 at 2 s."""
    frame = Frame(device="cart", ts=STORED_START_TIME + 3, rssi={"a": -56})
    filtered_frames = kalman.filter_frames(
        to_frame_batch([frame]), {DEVICE_KEY: WINDOW_CODEC.decode(read_stored_file(name))}
    )
    # With R = 16 and q = 1, at 2 s: K = 18/34, x = -930/17, P = 144/17. At 3 s: K = 161/433.
    assert get_values_by_anchor(filtered_frames, "estimate") == pytest.approx(
        {"a": -930 / 17 - 161 / 433 * 22 / 17, "b": -70}
    )
    assert get_values_by_anchor(filtered_frames, "variance") == pytest.approx({"a": 16 * 161 / 433, "b": 19})


@pytest.mark.parametrize("name", ["filtered.msgpack", "filtered-2.msgpack"])
def test_filtered_record_decodes(name):
    """The record has 40 frames, one per second, in which a alternates between -60 and -59, and b is -70.25."""
    frames = FrameBatch.from_msgpack(read_stored_file(name))
    assert (len(frames), frames.id[-1], frames.device[-1], frames.ts[-1]) == (
        40,
        "id-39",
        "cart",
        STORED_START_TIME + 39,
    )
    assert get_values_by_anchor(frames.select_rows([1]), "level") == {"a": -59, "b": -70.25}
    assert get_values_by_anchor(frames.select_rows([1]), "estimate") == pytest.approx({"a": -60 + 17 / 33, "b": -70.25})


def test_sighting_aggregator_resumes_from_stored_window():
    """The stored window has a = -60 at 0.25 s, and a = -64 and b = -70 at 0.5 s, all with the arrival time 100."""
    states = {DEVICE_KEY: read_stored_file("sightings.msgpack")}
    aggregator = SightingAggregator(states)
    aggregator.restore_deadlines(states.items())
    assert not aggregator.aggregate_frames(to_frame_batch([]), now=101)
    frames = aggregator.aggregate_frames(to_frame_batch([]), now=102)
    assert (frames.id, frames.ts.tolist()) == (["0"], [STORED_START_TIME + 0.5])
    assert get_values_by_anchor(frames, "level") == {"a": -62, "b": -70}


@pytest.mark.parametrize(
    "load_site_model", [lambda: load_model(STORED / "knn-site"), load_model_from_chunk], ids=["directory", "topic"]
)
def test_knn_model_loads_and_locates(load_site_model):
    frame = Frame(site="depot", device="cart", rssi={"aabbcc000001": -50, "BEACON": -80})
    [event] = compute_fixes(load_site_model(), [frame])
    # The two dock shots are 10 and 6 dB away, and the office shot is 50.
    office_weight = (1 / 50) / (1 / 10 + 1 / 6 + 1 / 50)
    assert (event["label"], event["zone"], event["floor"], event["model"]) == ("dock", "docks", "0", 1)
    assert (event["x"], event["y"]) == pytest.approx((10 * office_weight, 4 * office_weight), abs=1e-3)


def test_model_directory_shots_load():
    shots = load_shots(STORED / "knn-site")
    assert to_shot_tuples(shots) == EXPECTED_SHOTS
    assert shots[0].id == "monday-2"


def test_auto_model_loads_and_resumes_from_stored_track():
    """Places are 4 m apart along x. Anchor a falls by 1 dB per metre from -40 dBm, and b rises from -84 dBm.

    The stored track is that of a device that has been stationary at x = 20 for 10 s.
    """
    models = {"default": load_model(STORED / "auto-site")}
    frames = kalman.filter_frames(
        to_frame_batch([Frame(device="cart", ts=STORED_START_TIME + 10, rssi={"a": -62, "b": -62})]), {}
    )
    [untracked_fix], [tracked_fix] = (
        compute_location_events(frames, models, tracks) for tracks in ({}, {DEVICE_KEY: read_stored_file("track.bin")})
    )
    assert untracked_fix.x == pytest.approx(22, abs=0.5)
    assert 20 < tracked_fix.x < untracked_fix.x - 0.5


def test_format_2_auto_model_loads_with_retired_anchors_and_scanner_types():
    """The site of the test above, where anchor c has replaced b, and gateways g and h have taught the same places."""
    scans = [{"a": -62, "c": -62}, {"g": -50, "h": -74}]
    model = load_model(STORED / "recalibrated-site")
    phone_fix, tag_fix = compute_fixes(model, [Frame(device=str(index), rssi=rssi) for index, rssi in enumerate(scans)])
    assert (phone_fix["x"], tag_fix["x"]) == pytest.approx((22, 10), abs=0.7)
    prototype = next(iter(model.prototypes.values()))
    assert prototype["anchors"][prototype["retired"]].tolist() == [compute_anchor_id("b")]


def test_export_loads_with_encoder():
    [upload], _ = read_export_uploads(STORED / "export.jsonl")
    assert Release.from_bytes(upload.release).encoder.name == "auto"


def test_floor_plan_chunk_export_and_removal_records_decode():
    shot_log = ShotLog()
    plans = shot_log.apply_item(
        decode_record(read_stored_file("plan-piece.msgpack")), LogPosition(1, 0, STORED_START_TIME)
    ).site_state.plans
    _, [plan] = parse_uploads(STORED, [decode_record(read_stored_file("plan.jsonl"))])
    assert plans == {"2": plan}
    assert (plan.site, plan.left2, plan.x2, plan.mirrored, plan.picture[:4]) == ("depot", 4, 20, True, b"\x89PNG")
    shot_log.apply_item(decode_record(read_stored_file("remove-plan.json")), LogPosition(2, 0, STORED_START_TIME))
    assert not plans


def test_correction_records_apply():
    shot_log = ShotLog()
    for position, item in enumerate(
        decode_record(read_stored_file("shots.json")) + decode_record(read_stored_file("corrections.json")), 1
    ):
        shot_log.apply_item(item, LogPosition(position, 0, STORED_START_TIME))
    site_state = shot_log.site_states["depot"]
    assert to_shot_tuples(site_state) == [("bay", 5, 6, None, "yard", {"aa:bb:cc:00:00:01": -44, "spare": -80})]
    assert (
        site_state.recordings.recording_by_device["cart"].label,
        site_state.recordings.recording_by_device["cart"].end,
    ) == (
        "gate",
        STORED_START_TIME,
    )


def test_undo_and_spelling_records_apply():
    shot_log = ShotLog()
    for position, item in enumerate(decode_record(read_stored_file("undo-and-spellings.json")), 1):
        shot_log.apply_item(item, LogPosition(position, 0, STORED_START_TIME))
    assert [shot.label for shot in shot_log.site_states["depot"]] == ["Dock", "Dock", "dock"]


def test_format_2_export_loads():
    assert to_shot_tuples(read_survey(STORED / "export-2.jsonl")) == [("dock", 0, 0, "0", "docks", {"beacon": -80})]


def test_erasure_notice_decodes():
    notice = ErasureNotice.model_validate_json(read_stored_file("notice.json"))
    assert (notice.matches_device("depot", "cart"), notice.matches_device("depot", "bed")) == (True, False)
    assert (notice.seen_at, notice.locations, notice.zones) == (["depot"], 12, 3)


def test_presence_tracker_resumes_from_stored_state():
    """The stored state has entered the zone `docks`, and that event is unacknowledged."""
    tracker = create_presence_tracker(
        states := {DEVICE_KEY: decode_presence_state(read_stored_file("presence.msgpack"))}
    )
    tracker.restore_states(states.items())
    for second in range(200):
        tracker.advance_site_clock("default", second)
    tracker.expire_devices(200)
    transitions = [(event["sequence"], event["event"], event["zone"]) for event in tracker.pending_events[DEVICE_KEY]]
    assert transitions == [(1, "enter", "docks"), (2, "exit", "docks"), (3, "away", "docks")]


def test_configuration_records_apply_and_equal_the_published_configuration():
    shot_log = ShotLog()
    for position, item in enumerate(decode_record(read_stored_file("configuration-records.json")), 1):
        shot_log.apply_item(item, LogPosition(position, 0, STORED_START_TIME))
    site_state = shot_log.site_states["depot"]
    configuration = SiteConfiguration.model_validate_json(read_stored_file("configuration.json"))
    assert site_state.configuration.current == configuration
    assert (configuration.zones["dock"].to_geometry().area, configuration.rules["overstay"].seconds) == (50, 600)
    assert [(anchor.anchor, anchor.x) for anchor in site_state.anchor_positions.values()] == [("beacon", 1)]
    assert [(shot.x, shot.y) for shot in site_state] == [(111.19, 0)]


def test_format_3_export_loads_with_configuration_and_devices():
    shots = read_survey(path := STORED / "export-3.jsonl", on_non_shot_item=(non_shot_items := []).append)
    [configuration], [device] = parse_site_settings(path, non_shot_items)
    assert ([shot.label for shot in shots], parse_uploads(path, non_shot_items)) == (["gate"], ([], []))
    assert (configuration.zones[0].name, configuration.control_points.first.latitude) == ("dock", 48)
    assert (device.device, device.name, device.tags) == ("cart", "Cart 7", ["rented"])


def test_format_2_presence_state_and_presence_reports_decode():
    expected_zones = {"dock": STORED_START_TIME + 5, "yard": STORED_START_TIME}
    state = decode_presence_state(read_stored_file("presence-2.msgpack"))
    assert (state.get_zones(), state.evidence_by_zone, state.sequence) == (expected_zones, {"dock": 0.25}, 2)
    assert decode_presence_report(read_stored_file("presence-snapshot.msgpack")).entered_ts_by_zone == expected_zones
    transition = decode_presence_report(read_stored_file("transition.msgpack"))
    assert (transition.event, transition.zone, transition.dwell) == ("exit", "dock", 55)


def test_format_3_auto_model_loads_with_settings_traffic_and_anchor_positions():
    """The places of `auto-site`, with unlabeled scans that add anchor c, and gateways g and h at x = 0 and 10."""
    model, anchors = load_model(STORED / "refined-site"), load_anchors(STORED / "refined-site")
    assert [(anchor.anchor, anchor.x, anchor.floor) for anchor in anchors] == [("g", 0, "1"), ("h", 10, "1")]
    assert model.encoder.weights["settings"].shape == (6,)
    scans = [{"a": -62, "b": -62}, {"c": -50}, {"g": -78, "h": -50}]
    phone_fix, new_anchor_fix, tag_fix = compute_fixes(
        model, [Frame(device=str(n), rssi=rssi) for n, rssi in enumerate(scans)]
    )
    assert phone_fix["x"] == pytest.approx(22, abs=1.5)
    assert new_anchor_fix["x"] is not None
    assert tag_fix["x"] > 7


def test_traffic_sample_decodes():
    sample = parse_control_message(read_stored_file("traffic-sample.msgpack"))
    assert (sample.kind, sample.site, sample.slot, sample.anchors, sample.levels) == (
        "traffic",
        "depot",
        7,
        [-5],
        [-60],
    )
