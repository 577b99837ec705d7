"""The fuzzing targets: each of fewfix's parsers, with a valid input and its documented exception type."""

import gzip
import json
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
from msgspec.structs import asdict
from openpyxl import Workbook

from fewfix.gateways import espresense, find3, geolocate, meraki, native, theengs, wifi_scanner
from fewfix.models.core.csi_batch import CsiBatch
from fewfix.models.core.frame_batch import FrameBatch
from fewfix.models.filtering import kalman
from fewfix.models.filtering.csi_aggregator import CsiAggregator
from fewfix.models.filtering.csi_packets import CsiPackets
from fewfix.models.filtering.sighting_aggregator import SightingAggregator
from fewfix.models.inference.presence import decode_presence_state
from fewfix.models.inference.presence_reports import decode_presence_report
from fewfix.models.inference.releases import Release
from fewfix.models.teaching.changes import LogPosition
from fewfix.models.teaching.release_builder import ReleaseBuilder
from fewfix.models.teaching.shot_log import ShotLog
from fewfix.schemas.configuration import SiteConfiguration
from fewfix.schemas.control_messages import HealthSample, parse_control_message
from fewfix.schemas.csi import Csi
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.schemas.serialization.chunks import Chunk, split_into_chunks
from fewfix.schemas.serialization.encoding import decode_record
from fewfix.schemas.serialization.fast_frames import parse_fast_frames
from fewfix.schemas.serialization.record_items import decode_items
from fewfix.surveys.datasets.geojson import export_zones, read_zones
from fewfix.surveys.datasets.model_directory import load_model
from fewfix.surveys.datasets.readers import read_scans, read_survey
from fewfix.web.services.fast_ingest import parse_fast_body
from tests.support import captures
from tests.support.paths import STORED
from tests.support.presence_simulation import create_presence_tracker
from tests.support.simulation import compute_fixes, to_frame_batch
from tests.unit.gateways.test_adapters import AP, ESPRESENSE, FIND3, OBSERVATION, THEENGS, build_meraki_request
from tests.unit.test_stored_formats import DEVICE_KEY, STORED_START_TIME, read_export_uploads, read_stored_file


class Parser(NamedTuple):
    parse: Callable[[bytes, Path], object]
    """Takes the input and a temporary directory, and returns the parsed result."""
    valid_input: bytes
    error_type: type[Exception] | tuple[()] = ValueError
    """An empty tuple means that no input may raise."""


def _create_file_parser(name, read, valid_input):
    def parse_input(data, directory):
        (directory / name).write_bytes(data)
        return read(directory / name)

    return Parser(parse_input, valid_input, FewfixError)


def _create_bytes_parser(parse_input, valid_input, error_type=ValueError):
    return Parser(
        lambda data, _: parse_input(data),
        valid_input if isinstance(valid_input, bytes) else _encode_json(valid_input),
        error_type,
    )


def _encode_json(value):
    return json.dumps(value).encode()


def _create_workbook():
    book = Workbook()
    for row in (["Survey"], ["label", "x", "y", "time", "a", "b"], ["hall", 1, 2.5, "2026-03-02 09:00", -50, "-61"]):
        book.active.append(row)
    book.save(file := BytesIO())
    return file.getvalue()


def _create_npz():
    np.savez(
        file := BytesIO(),
        amplitude=np.ones((2, 2, 1, 4)),
        unit="db",
        label=["a", "b"],
        x=[1, 2],
        y=0,
        ts=STORED_START_TIME,
    )
    return file.getvalue()


def _apply_records(*records):
    """Apply `records` after some valid shots, and build the releases. Only applying an item may raise."""
    shot_log = ShotLog()
    for position, record in enumerate([read_stored_file("shots.json"), *records], 1):
        for index, item in decode_items(record):
            shot_log.apply_item(item, LogPosition(position, index or 0, STORED_START_TIME))
    try:
        return [
            ReleaseBuilder(site_state, source).build_release()
            for site_state in shot_log.site_states.values()
            for source in site_state.versions
        ]
    except ValueError as error:
        raise AssertionError("building a release failed, which would crash the trainer at every start") from error


def _create_upload_parser(op):
    return lambda value: _apply_records(*(chunk.to_bytes() for chunk in split_into_chunks(op, "depot", value)))


def _compare_decoders(record):
    """Assert that `Frame` accepts every record that the fast path accepts, with equal values."""
    if (frames := parse_fast_frames(record)) is not None:
        fast_results = [asdict(frame) for frame in (frames if isinstance(frames, list) else [frames])]
        general_results = [
            Frame.model_validate(item).model_dump(exclude={"csi", "anchor"}) for _, item in decode_items(record)
        ]
        np.testing.assert_equal(fast_results, general_results)
    return frames


def _load_and_locate(path):
    return compute_fixes(load_model(path.parent), [FRAME])


def _restore_sightings(state):
    aggregator = SightingAggregator(states := {DEVICE_KEY: state})
    aggregator.restore_deadlines(states.items())
    return [
        aggregator.aggregate_frames(to_frame_batch([FRAME.model_copy(update={"partial": True})]), now)
        for now in (101, 103)
    ]


def _restore_csi_packets(state):
    aggregator = CsiAggregator(states := {(*DEVICE_KEY, ""): state})
    aggregator.restore_deadlines(states.items())
    return [aggregator.aggregate_frames([PACKETS], now) for now in (101, 103)]


def _create_csi_state():
    CsiAggregator(states := {}).aggregate_frames([PACKETS], 100)
    return states[*DEVICE_KEY, ""]


def _restore_presence(state):
    presence = create_presence_tracker(states := {DEVICE_KEY: decode_presence_state(state)})
    presence.restore_states(states.items())
    for second in range(0, 200, 5):
        presence.advance_site_clock("default", second)
    presence.expire_devices(200)
    return [presence.pending_events]


FRAME = Frame(device="cart", ts=STORED_START_TIME + 3, rssi={"a": -56, "b": -70})
CSI = {"amplitude": [[[1.0, 2.0, 4.0]], [[2.0, 2.0, 3.0]]], "unit": "linear"}
PACKETS = CsiPackets.from_frame(Frame(device="cart", ts=STORED_START_TIME, csi=Csi(**CSI)), "0", STORED_START_TIME)
MESSAGES = [FRAME.model_dump(), {"device": "d", "ts": "2026-03-02T09:00Z", "anchor": "r", "csi": CSI}]
FAST_PATH_FRAME = {
    "device": "AA-BB-CC-00-11-22",
    "site": "s",
    "ts": STORED_START_TIME * 1000,
    "partial": True,
    "rssi": {"a": -5, "b": None},
}
SURVEY = (
    b"Ward 3\nRoom;X (cm);Y (cm);Floor;Date;Time;a;b\n"
    b'hall;1,5;2;0;31.03.2026;09:00;-50;-61 dBm\n"a;b";1.200,5;3;1;01.04.2026;10:00:05;-100;\nTotal;;;;;;-75;-61\n'
)
READINGS = (
    b"ts,tag,gateway,rssi,x,y\n1772442000.1,t,east,-66,1,2\n1772442000.3,t,west,-81,1.1,2\n2026-03-02,u,east,-7,5,5\n"
)
IW = f"BSS {AP}(on wlan0)\n\tsignal: -48.00 dBm\n\tlast seen: 88 ms ago\n\tSSID: ward\n".encode()
ENCODER = Release("depot", 0, {}, load_model(STORED / "auto-site").encoder).to_bytes()
CONFIGURATION = SiteConfiguration.model_validate_json(read_stored_file("configuration.json"))
CONTROL_RECORD = HealthSample(site="s", label="l", slot=1, ts=STORED_START_TIME, anchors=[1], levels=[-50]).to_record()[
    1
]

PARSERS = {
    "survey table": _create_file_parser("a.csv", read_survey, SURVEY),
    "survey of readings": _create_file_parser("a.csv", read_survey, READINGS),
    "scans of readings": _create_file_parser("a.csv", read_scans, READINGS),
    "gzip of UTF-16": _create_file_parser("a.csv.gz", read_scans, gzip.compress(SURVEY.decode().encode("utf-16"))),
    "workbook": _create_file_parser("a.xlsx", read_survey, _create_workbook()),
    "JSON scans": _create_file_parser("a.json", read_scans, _encode_json(MESSAGES)),
    "JSON survey": _create_file_parser("a.json", read_survey, read_stored_file("shots.json")),
    "export": _create_file_parser("a.jsonl", read_export_uploads, read_stored_file("export.jsonl")),
    "exported plan": _create_file_parser(
        "a.jsonl", read_export_uploads, b'{"label": "a", "rssi": {"a": -50}}\n' + read_stored_file("plan.jsonl")
    ),
    "zones": _create_file_parser("a.geojson", read_zones, _encode_json(export_zones(CONFIGURATION))),
    "npz": _create_file_parser("a.npz", read_survey, _create_npz()),
    "Intel": _create_file_parser("a.dat", read_scans, captures.encode_intel_log(captures.generate_channels(2, 3, 30))),
    "Atheros": _create_file_parser(
        "a.dat", read_scans, captures.encode_atheros_log(captures.generate_channels(2, 2, 56))
    ),
    "Nexmon": _create_file_parser(
        "a.pcap", read_scans, captures.encode_nexmon_pcap(captures.generate_channels(2, 1, 56))
    ),
    "ESP32": _create_file_parser("a.log", read_scans, captures.encode_esp32_log(captures.generate_channels(2, 1, 62))),
    "fitted auto": _create_file_parser(
        "model.safetensors", _load_and_locate, read_stored_file("auto-site/model.safetensors")
    ),
    "fitted knn": _create_file_parser(
        "model.safetensors", _load_and_locate, read_stored_file("knn-site/model.safetensors")
    ),
    "FIND3": _create_bytes_parser(lambda data: find3.data(decode_record(data)), FIND3 | {"l": "dock"}),
    "passive FIND3": _create_bytes_parser(lambda data: find3.passive(decode_record(data)), FIND3),
    "Meraki": _create_bytes_parser(
        lambda data: meraki.frames(decode_record(data), "sesame"), build_meraki_request(OBSERVATION)
    ),
    "ESPresense": _create_bytes_parser(
        lambda data: espresense.frames("espresense/devices/keys/hall", data), ESPRESENSE
    ),
    "Theengs": _create_bytes_parser(lambda data: theengs.frames("home/hall/BTtoMQTT/tag", data), THEENGS),
    "JSON frames": _create_bytes_parser(lambda data: native.parse_messages(data, lambda *_: None), MESSAGES),
    "msgpack frames": _create_bytes_parser(
        lambda data: native.parse_messages(data, lambda *_: None), msgpack.packb(MESSAGES)
    ),
    "fast path JSON": _create_bytes_parser(_compare_decoders, [FAST_PATH_FRAME] * 2, ()),
    "fast path msgpack": _create_bytes_parser(_compare_decoders, msgpack.packb(FAST_PATH_FRAME), ()),
    "posted frames": _create_bytes_parser(
        lambda data: parse_fast_body(data, "depot"), [{"device": "d", "rssi": {"a": -5}}] * 2, ()
    ),
    "iw": _create_bytes_parser(lambda data: wifi_scanner.parse_iw_scan(data.decode(errors="replace")), IW, ()),
    "nmcli": _create_bytes_parser(
        lambda data: wifi_scanner.parse_nmcli_scan(data.decode(errors="replace")), f"{AP}:70\n".encode(), ()
    ),
    "shots": _create_bytes_parser(_apply_records, read_stored_file("shots.msgpack")),
    "CSI shots": _create_bytes_parser(
        _apply_records, [{"site": "depot", "label": name, "x": 1, "y": 2, "csi": CSI} for name in "ab"]
    ),
    "corrections": _create_bytes_parser(_apply_records, read_stored_file("corrections.json")),
    "configuration": _create_bytes_parser(_apply_records, read_stored_file("configuration-records.json")),
    "geolocate": _create_bytes_parser(
        lambda data: geolocate.parse_geolocate_request(decode_record(data), "depot"),
        {"wifiAccessPoints": [{"macAddress": AP, "signalStrength": -48}]},
    ),
    "presence report": _create_bytes_parser(decode_presence_report, read_stored_file("presence-snapshot.msgpack")),
    "chunk": _create_bytes_parser(_apply_records, read_stored_file("plan-piece.msgpack")),
    "plan": _create_bytes_parser(
        _create_upload_parser("plan"), Chunk(**decode_record(read_stored_file("plan-piece.msgpack"))).data
    ),
    "encoder": _create_bytes_parser(_create_upload_parser("encoder"), ENCODER),
    "control message": _create_bytes_parser(parse_control_message, CONTROL_RECORD),
    "frame batch": _create_bytes_parser(
        lambda data: kalman.filter_frames(FrameBatch.from_msgpack(data), {}),
        next(to_frame_batch([FRAME]).to_msgpack(1000)),
    ),
    "CSI packets": _create_bytes_parser(
        lambda data: CsiAggregator({}).aggregate_frames([CsiPackets.from_msgpack(data)], 0) or True,
        PACKETS.to_msgpack(),
    ),
    "CSI batch": _create_bytes_parser(
        CsiBatch.from_msgpack, next(CsiBatch.from_amplitudes([CSI["amplitude"]], "db").to_msgpack(1000))
    ),
    "window": _create_bytes_parser(
        lambda state: kalman.filter_frames(to_frame_batch([FRAME]), {DEVICE_KEY: state}),
        read_stored_file("window.bin"),
        (),
    ),
    "sightings": _create_bytes_parser(_restore_sightings, read_stored_file("sightings.msgpack"), ()),
    "presence": _create_bytes_parser(_restore_presence, read_stored_file("presence.msgpack"), ()),
    "open sample": _create_bytes_parser(_restore_csi_packets, _create_csi_state(), ()),
}
