"""The boundary of each limit in docs/reference/limits.md. Limits of a single component are tested with it."""

import gzip
import json
from io import BytesIO
from itertools import count

import msgpack
import numpy as np
import pytest
from openpyxl import Workbook
from PIL import Image

from fewfix.models.teaching.changes import LogPosition
from fewfix.models.teaching.shot_log import ShotLog
from fewfix.schemas.csi import Csi
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.schemas.plans import Plan, validate_image
from fewfix.schemas.serialization.chunks import CHUNK_BYTES, split_into_chunks
from fewfix.schemas.serialization.record_items import decode_items
from fewfix.surveys.datasets.readers import read_scans
from fewfix.surveys.files import source_file
from tests.support.browser import CONTROL_POINTS
from tests.support.in_process import invoke_command
from tests.support.simulation import START_TIME


class ShotsTopic:
    """The shots topic, as every reader applies it."""

    def __init__(self):
        self.shot_log, self._positions = ShotLog(), count(1)

    def apply_items(self, *items):
        for item in items:
            self.shot_log.apply_item(item, LogPosition(next(self._positions), 0, START_TIME))

    def assert_refused(self, item, cause):
        previous_state = self._get_state()
        with pytest.raises(ValueError, match=cause):
            self.apply_items(item)
        assert self._get_state() == previous_state

    def _get_state(self):
        return [
            (
                site,
                dict(site_state.versions),
                list(site_state.surveys),
                site_state.taught_bytes,
                site_state.uploaded_bytes,
            )
            for site, site_state in self.shot_log.site_states.items()
        ]


@pytest.fixture
def topic():
    return ShotsTopic()


def create_shot(label, anchors=(0,), **fields):
    return {"label": str(label), "rssi": {f"ap{anchor}": -50 for anchor in anchors}} | fields


def create_chunks(value, op="encoder", site="default"):
    return [chunk.model_dump() for chunk in split_into_chunks(op, site, value)]


def create_png(width, height):
    Image.new("1", (width, height)).save(file := BytesIO(), "PNG")
    return file.getvalue()


def decode_frames(record):
    return [Frame.model_validate(item) for _, item in decode_items(record)]


def encode_frame(**fields):
    return json.dumps({"device": "d", "rssi": {}} | fields).encode()


def encode_nested_json(depth):
    return b'{"device": "d", "rssi": {}, "note": %b0%b}' % (b"[" * (depth - 1), b"]" * (depth - 1))


def encode_nested_msgpack(depth):
    return msgpack.packb({"device": "d", "rssi": {}, "note": 0})[:-1] + b"\x91" * (depth - 1) + b"\0"


@pytest.mark.parametrize(
    ("create_input", "limit", "cause"),
    [
        (lambda size: encode_frame().ljust(size), 1 << 20, "limit of 1,048,576 bytes"),
        (encode_nested_json, 200, "limit of 200 levels"),
        (encode_nested_msgpack, 1024, "limit of 1,024 levels"),
        (lambda size: b"[%b]" % b",".join([encode_frame()] * size), 10_000, "limit of 10,000 items"),
        (lambda size: encode_frame(rssi=dict.fromkeys(range(size), -50)), 2000, "at most 2000 items"),
        (lambda size: encode_frame(device="d" * size), 200, "at most 200 characters"),
        (lambda size: encode_frame(csi={"amplitude": [[[1] * size]], "unit": "db"}), 2048, "2,048 values per packet"),
        (lambda size: encode_frame(csi={"amplitude": [[[1]]] * size, "unit": "db"}), 131_072, "131,072 in total"),
    ],
)
def test_record_is_accepted_at_each_limit_and_refused_above_it(create_input, limit, cause):
    assert decode_frames(create_input(limit))
    with pytest.raises(ValueError, match=cause):
        decode_frames(create_input(limit + 1))


@pytest.mark.parametrize(
    ("create_input", "limit", "cause"),
    [
        (create_shot, 20_000, "20,000 labels"),
        (lambda n: create_shot(0, range(n * 100, n * 100 + 100)), 100, "10,000 anchors"),
        (lambda n: create_shot(n, floor=n), 200, "200 floors"),
        (lambda n: create_shot(0), 20_000, "20,000 shots of one label"),
        (lambda n: create_shot(n, [n % 1000]), 10_000, "10,000,000 labels times anchors"),
    ],
)
def test_retracting_a_shot_frees_site_quota(topic, create_input, limit, cause):
    topic.apply_items(*(create_input(n) | {"id": n} for n in range(limit)))
    topic.assert_refused(create_input(limit), f"site 'default' has reached the limit of {cause}")
    topic.apply_items(create_input(limit) | {"site": "other"}, {"op": "retract", "shot": 0}, create_input(limit))


def test_corrections_cannot_exceed_a_limit(topic):
    topic.apply_items(
        *(create_shot(n, floor=n) for n in range(200)),
        create_shot("loft", floor=0),
        *(create_shot("hall") for _ in range(20_000)),
    )
    topic.assert_refused({"op": "move", "label": "loft", "floor": "roof"}, "200 floors")
    topic.apply_items({"op": "move", "label": 1, "floor": "roof"})
    topic.assert_refused({"op": "rename", "label": "loft", "to": "hall"}, "20,000 shots of one label")


def test_site_count_is_limited(topic):
    topic.apply_items(*(create_shot(0, site=n) for n in range(10_000)))
    topic.assert_refused(create_shot(0, site="one more"), "10,000 sites")
    topic.apply_items(create_shot(1, site=0))


def test_all_sites_share_the_shot_quota(topic):
    csi = Csi.of(np.ones((64, 1, 2048), np.float32), "db")  # 512 KiB, and 480 KiB more after preprocessing
    counter = count()
    with pytest.raises(ValueError, match="2 GiB of shots"):  # noqa: PT012
        while (n := next(counter)) < 2200:
            topic.apply_items({"label": "hall", "csi": csi, "site": n % 2})
    assert n == ((2 << 30) - 2 * 104_000) // (2000 + 512 * 1024 + 480 * 1024)
    topic.assert_refused({"label": "hall", "csi": csi, "site": "third"}, "2 GiB of shots")
    topic.assert_refused({"label": "hall", "csi": csi, "site": 0, "anchor": "another receiver"}, "2 GiB of shots")
    topic.apply_items({"op": "delete", "label": "hall", "site": 1}, {"label": "hall", "csi": csi, "site": "third"})


@pytest.fixture
def unchecked_encoders(monkeypatch):
    monkeypatch.setattr("fewfix.models.teaching.shot_log._check_encoder", lambda *_: None)


@pytest.mark.usefixtures("unchecked_encoders")
def test_oversized_upload_is_refused_at_its_first_chunk(topic):
    topic.apply_items(*create_chunks(bytes(32 << 20)))
    assert topic.shot_log.site_states["default"].uploaded_bytes == 32 << 20
    topic.assert_refused(create_chunks(bytes((32 << 20) + 1))[0], "limit of 32 MiB")


@pytest.mark.usefixtures("unchecked_encoders")
def test_all_sites_share_the_upload_quota(topic, monkeypatch):
    monkeypatch.setattr("fewfix.models.teaching.shot_log.MAX_UPLOADED_BYTES", 100)
    topic.apply_items(*create_chunks(bytes(60), site="a"), *create_chunks(bytes(40), site="b"))
    topic.assert_refused(create_chunks(b"1", site="c")[0], "of encoders and floor plans")
    topic.apply_items({"op": "rollback", "site": "a"}, *create_chunks(b"1", site="c"))


@pytest.mark.parametrize(("other_upload_count", "expected_bytes"), [(15, CHUNK_BYTES + 1), (16, 0)])
@pytest.mark.usefixtures("unchecked_encoders")
def test_the_oldest_incomplete_upload_is_evicted(topic, other_upload_count, expected_bytes):
    (first, last), *other_uploads = (
        create_chunks(bytes([n]) * (CHUNK_BYTES + 1)) for n in range(other_upload_count + 1)
    )
    topic.apply_items(first, *(first_chunk for first_chunk, _ in other_uploads), last)
    assert topic.shot_log.site_states["default"].uploaded_bytes == expected_bytes


def test_floor_plan_count_is_limited(topic):
    plans = [Plan(floor=str(n), picture=create_png(9, 9), **CONTROL_POINTS).to_records() for n in range(201)]
    topic.apply_items(*(msgpack.unpackb(record) for [record] in plans[:200] + plans[:1]))
    topic.assert_refused(msgpack.unpackb(plans[200][0]), "200 floor plans")


@pytest.mark.parametrize(("max_size", "too_large"), [((5000, 5000), (5000, 5001)), ((16_000, 1), (16_001, 1))])
def test_image_size_is_limited(max_size, too_large):
    assert validate_image(create_png(*max_size)) == "image/png"
    with pytest.raises(ValueError, match="25,000,000 pixels and 16,000 per side"):
        validate_image(create_png(*too_large))


def test_fit_enforces_the_site_limits(tmp_path):
    (survey := tmp_path / "s.jsonl").write_text("".join(f"{json.dumps(create_shot(n, floor=n))}\n" for n in range(201)))
    with pytest.raises(FewfixError, match=r"s\.jsonl: site 'default' has reached the limit of 200 floors"):
        invoke_command("fit", survey, "-o", tmp_path / "site")


def create_npz(samples):
    np.savez_compressed(file := BytesIO(), amplitude=np.ones((samples, 1, 1, 8), np.int8), unit="db")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "create_input"),
    [
        ("a.csv", lambda rows: b"a\n" + b"-50\n" * (rows - 1)),
        ("a.jsonl", lambda rows: (encode_frame() + b"\r") * rows),
        ("a.json", lambda rows: b"[%b]" % b",".join([encode_frame()] * rows)),
        ("a.npz", create_npz),
    ],
)
def test_row_count_is_limited(tmp_path, monkeypatch, name, create_input):
    monkeypatch.setattr(source_file, "MAX_ROWS", 50)
    (path := tmp_path / name).write_bytes(create_input(50))
    assert read_scans(path)
    path.write_bytes(create_input(51))
    with pytest.raises(FewfixError, match="more than 50 rows: split it"):
        read_scans(path)


@pytest.mark.parametrize(
    ("name", "content", "decompressed_bytes"),
    [
        ("a.csv.gz", gzip.compress(b"a\n" + b"-50\n" * 1000), 4002),
        ("a.npz", create_npz(1000), (128 + 8000) + (128 + 8)),  # each array has a header
    ],
    ids=["gzip", "npz"],
)
def test_decompressed_file_size_is_limited(tmp_path, monkeypatch, name, content, decompressed_bytes):
    (path := tmp_path / name).write_bytes(content)
    monkeypatch.setattr(source_file, "MAX_FILE_BYTES", decompressed_bytes)
    assert len(read_scans(path)) == 1000
    monkeypatch.setattr(source_file, "MAX_FILE_BYTES", decompressed_bytes - 1)
    with pytest.raises(FewfixError, match="GiB: split it"):
        read_scans(path)


def test_empty_cells_count_toward_the_sheet_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("fewfix.surveys.tables.xlsx.MAX_WORKBOOK_CELLS", 26 * 100)
    book, path = Workbook(), tmp_path / "a.xlsx"
    book.active["A1"], book.active["Z1"], book.active["A2"], book.active["A100"] = "a", "note", -50, -60
    book.save(path)
    assert len(read_scans(path)) == 2
    book.active["A101"] = -70
    book.save(path)
    with pytest.raises(FewfixError, match="spans more than 2,600 cells"):
        read_scans(path)


def test_zone_vertices_and_rules_are_limited():
    def create_circle(vertex_count):
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
        return {"name": "ring", "coordinates": [[np.c_[np.cos(angles), np.sin(angles)].tolist()]]}

    topic, rules = ShotsTopic(), [{"name": str(number), "when": "missing", "seconds": 1} for number in range(201)]
    topic.apply_items({"op": "configure", "zones": [create_circle(10_000)], "rules": rules[:200]})
    topic.assert_refused({"op": "configure", "zones": [create_circle(10_001)]}, "at most 10000 items")
    topic.assert_refused({"op": "configure", "rules": rules[200:]}, "the limit of 200 rules")
