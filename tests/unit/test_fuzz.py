"""For any input, each parser returns a result or raises its documented exception."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewfix.schemas.errors import format_error
from tests.support.mutations import mutate_input
from tests.support.parsers import PARSERS, READINGS, SURVEY

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def try_parse(parser, data, directory):
    """Return whether `data` was parsed. Fail on any exception but `parser.error_type` with a short one-line message."""
    try:
        parser.parse(data, directory)
    except parser.error_type as error:
        message = format_error(error) if isinstance(error, ValueError) else str(error)
    else:
        return True
    assert len(message.splitlines()) == 1
    assert len(message) < 1000
    return False


@pytest.mark.parametrize("name", PARSERS)
def test_mutated_and_arbitrary_input_gives_a_result_or_the_documented_error(name, directory):
    parser = PARSERS[name]
    assert parser.parse(parser.valid_input, directory)

    @settings(max_examples=20)
    @given(st.randoms(use_true_random=True), st.binary())
    def check_mutations(random, arbitrary):
        for data in (arbitrary, *(mutate_input(parser.valid_input, random) for _ in range(4))):
            try_parse(parser, data, directory)

    check_mutations()


@pytest.mark.parametrize("name", PARSERS)
def test_deep_nesting_does_not_overflow_the_stack(name, directory):
    for depth in (1000, 100_000):
        as_json, as_msgpack = b"[" * depth + b"]" * depth, b"\x91" * depth + b"\0"
        for data in (as_json, b'[{"rssi": %b}]' % as_json, as_msgpack, b"\x81\xa6secret" + as_msgpack):
            try_parse(PARSERS[name], data, directory)


_SPACES = b" " * 100_000


@pytest.mark.parametrize(
    ("name", "data", "is_read"),
    [
        ("survey table", SURVEY.replace(b"Ward 3", b"\n".join([b"Ward" + _SPACES + b"3"] * 5)), True),
        ("survey table", SURVEY.replace(b"Ward 3", b"\n".join([b"-50" + _SPACES + b"?"] * 5)), True),
        ("survey table", SURVEY + b"".join(b"hall;1;2;0;;;-5%b%d;\n" % (_SPACES, n) for n in range(5)), True),
        ("scans of readings", READINGS.replace(b"2026-03-02", b"1:" * 60_000), False),
        ("ESP32", PARSERS["ESP32"].valid_input + b"\n" + b"02:00:00:aa:bb:01," * 100_000, True),
        ("iw", PARSERS["iw"].valid_input + b"BSS " + b"\n" * 1_000_000, True),
    ],
    ids=["title", "level", "number", "date", "ESP32", "iw"],
)
def test_repetitive_input_is_parsed_in_linear_time(name, data, is_read, directory):
    """A regular expression with quadratic backtracking would exceed the test timeout on these inputs."""
    assert try_parse(PARSERS[name], data, directory) == is_read
