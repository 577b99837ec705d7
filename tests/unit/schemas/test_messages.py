import json

import jsonschema
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from fewfix.schemas.errors import format_error
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.schemas.serialization.chunks import CHUNK_BYTES, ChunkAssembler, split_into_chunks
from fewfix.schemas.serialization.encoding import decode_record
from tests.support.in_process import invoke_command
from tests.support.paths import ROOT
from tests.support.simulation import SimulatedSite, build_model, compute_fixes, to_frame_batch

SCHEMAS = ROOT / "docs" / "reference" / "schemas"


@pytest.mark.parametrize(
    "ts",
    [
        1798900000.5,
        1798900000500,
        1798900000500000,
        1798900000500000000,
        "1798900000.5",
        "2027-01-02T14:26:40.5Z",
        "2027-01-02T15:26:40.5+01:00",
        "2027-01-02 14:26:40.5",
    ],
)
def test_all_timestamp_formats_parse_to_the_same_time(ts):
    assert Frame(device="d", ts=ts, rssi={}).ts == pytest.approx(1798900000.5, abs=1e-5)


def test_all_mac_address_formats_identify_the_same_anchor_and_device():
    spellings = ["AA-BB-CC-00-11-22", "aa:bb:cc:00:11:22", "aabbcc001122", "AABB.CC00.1122"]
    assert len(set(map(compute_anchor_id, spellings))) == 1
    assert {Frame(device=name, rssi={}).device for name in spellings} == {"aa:bb:cc:00:11:22"}
    assert Frame(device="000000000101", rssi={}).device == "000000000101"


@pytest.mark.parametrize("invalid_level", [0, 62, 127, -128, float("nan"), float("-inf"), None])
def test_only_the_invalid_reading_is_dropped(invalid_level):
    frames = to_frame_batch([Frame(device="d", rssi={"a": -50, "b": invalid_level})])
    assert frames.readings[["anchor", "level"]].tolist() == [(compute_anchor_id("a"), -50)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"x": 1}, "x and y must be given together"),
        ({"rssi": {"a": 5}}, "no level between"),
        ({"rssi": {"a": "loud"}}, "rssi.a: Input should be a valid number"),
        ({"label": ""}, "label: String should have at least 1 character"),
        ({"ts": "noon"}, "ts: should be Unix time or ISO 8601 (got 'noon')"),
        ({"format": 2}, "format: Input should be 1"),
        ({"rssi": dict.fromkeys(map(str, range(2001)), -50)}, "at most 2000 items"),
    ],
)
def test_validation_error_of_a_shot_names_its_cause(fields, cause):
    with pytest.raises(ValidationError) as error:
        Shot.model_validate({"label": "desk", "rssi": {"a": -50}} | fields)
    assert cause in format_error(error.value)


_JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(_JSON_VALUES) | st.dictionaries(st.text(), _JSON_VALUES))
def test_json_and_msgpack_are_detected(value):
    assert decode_record(json.dumps(value).encode()) == decode_record(msgpack.packb(value)) == value


@given(st.binary() | st.dictionaries(st.sampled_from(list(Frame.model_fields)), _JSON_VALUES).map(msgpack.packb))
def test_any_record_gives_a_frame_or_a_one_line_error(record):
    try:
        outcome = len(to_frame_batch([Frame.model_validate(decode_record(record))]))
    except ValueError as error:
        outcome = len(format_error(error).splitlines())
    assert outcome == 1


@given(st.permutations([0, 1, 2, 1]))
def test_chunks_reassemble_in_any_order(order):
    value = bytes(range(256)) * (CHUNK_BYTES * 5 // 2 // 256)
    chunks, assembler = split_into_chunks("release", "site", value), ChunkAssembler()
    assert [result for index in order if (result := assembler.add_chunk(chunks[index]))] == [value]


@pytest.mark.parametrize("name", sorted(path.stem for path in SCHEMAS.iterdir()))
def test_the_exported_schemas_are_current(name):
    assert json.loads(invoke_command("schema", name)) == json.loads((SCHEMAS / f"{name}.json").read_text())


def test_real_messages_follow_the_exported_schemas():
    simulated_site = SimulatedSite()
    frames, _ = simulated_site.simulate_walk(1)
    [event, *_] = compute_fixes(build_model(simulated_site.shots), frames)
    for name, message in {
        "frame": frames[0].model_dump(),
        "shot": simulated_site.shots[0].model_dump(),
        "location": event,
    }.items():
        schema = json.loads((SCHEMAS / f"{name}.json").read_text())
        jsonschema.validate(message, schema)
        omitted_fields = {"latitude", "longitude"} if name == "shot" else set()  # a shot in metres has none
        assert message.keys() == schema["properties"].keys() - omitted_fields
