"""The offline commands, error reporting, help texts and lazy imports."""

import re
import signal
import socket
import subprocess
import sys
from importlib import import_module
from pkgutil import walk_packages

import pytest
from typer.main import get_command

from fewfix import cli
from fewfix.cli.main import app, main
from fewfix.cli.output import print_table
from fewfix.schemas.events import Location
from fewfix.streams.kafka import connection_errors
from tests.support.in_process import fit_and_locate
from tests.support.simulation import SimulatedSite, compute_position_errors, write_scans, write_survey


@pytest.fixture
def failing_main(monkeypatch, capsys):
    """A function that calls the entry point in this process, asserts exit status 1, and returns standard error."""

    def run_main(arguments, environment):
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(sys, "argv", ["fewfix", *arguments.split()])
        for name, value in ({"OMP_NUM_THREADS": "1"} | environment).items():  # `worker` would set it permanently
            monkeypatch.setenv(name, value)
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert exit_info.value.code == 1
        return capsys.readouterr().err

    return run_main


def list_imported_modules(statement):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {statement}"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    )


def test_fit_and_locate_write_one_row_per_scan(tmp_path):
    simulation = SimulatedSite()
    frames, true_positions = simulation.simulate_walk(20)
    survey, scans = write_survey(tmp_path / "survey.csv", simulation.shots), write_scans(tmp_path / "scans.csv", frames)
    rows = fit_and_locate(tmp_path, survey, scans)
    assert list(rows[0]) == [name for name in Location.model_fields if name != "receivers"]
    assert [(row["device"], float(row["ts"])) for row in rows] == [(frame.device, frame.ts) for frame in frames]
    assert compute_position_errors(rows, true_positions).mean() < 2.5


def test_locate_escapes_spreadsheet_formula_in_label(tmp_path):
    (survey := tmp_path / "survey.csv").write_text("label,floor,a\n=1+1,-1,-50\n")
    assert [(row["label"], row["floor"]) for row in fit_and_locate(tmp_path, survey, survey)] == [("'=1+1", "-1")]


@pytest.mark.parametrize(
    ("arguments", "environment", "expected_message"),
    [
        ("fit bad.csv -o site", {}, "bad.csv, row 3: a: 'x' is not a number"),
        ("teach bad.csv", {}, "bad.csv, row 3: a: 'x' is not a number"),
        ("replay absent.csv", {}, "absent.csv: no such file or directory"),
        ("fit good.csv -o site --model best", {}, "there is no model 'best': choose one of auto, tcn, knn"),
        ("fit good.csv -o good.csv", {}, "good.csv/model.safetensors: cannot be written: file exists"),
        (
            "locate . good.csv -o fixes.csv",
            {},
            ".: not an output directory of `fewfix fit`: model.safetensors is missing",
        ),
        ("locate . good.csv -o good.csv", {}, "--output good.csv is the input file: write the fixes to another file"),
        ("worker", {"FEWFIX_WINDOW": "0"}, "FEWFIX_WINDOW: Input should be greater than or equal to 1 (got '0')"),
    ],
)
def test_user_error_prints_one_line(failing_main, tmp_path, monkeypatch, arguments, environment, expected_message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.csv").write_text("label,a\ndesk,-50\n")
    (tmp_path / "bad.csv").write_text("label,a\ndesk,-50\nhall,x\n")
    stderr = failing_main(arguments, environment)
    assert re.sub(r"\w+.csv: column mapping: .*\n", "", stderr) == f"fewfix: {expected_message}\n"


def test_unreachable_broker_prints_one_line(failing_main, monkeypatch):
    monkeypatch.setattr(connection_errors, "_ATTEMPT_TIMEOUTS_SECONDS", (0.2, 0.2))
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        stderr = failing_main("watch", {"FEWFIX_BROKERS": address})
    assert re.fullmatch(f"fewfix: no Kafka broker answers at {address}: .*\n", stderr)


def test_help_imports_no_numerical_or_kafka_library():
    modules = list_imported_modules("from fewfix.cli.main import app; app(['--help'])")
    assert "typer" in modules
    assert not {"torch", "numba", "scipy", "numpy", "faust", "confluent_kafka", "sqlalchemy"} & modules


def test_client_imports_no_model_or_worker_library():
    modules = list_imported_modules("import fewfix.streams.client")
    assert "confluent_kafka" in modules
    assert not {"torch", "faust", "numba"} & modules


def test_services_import_no_database_or_geometry_library_at_startup():
    modules = list_imported_modules("import fewfix.web.server, fewfix.streams.worker, fewfix.gateways.bridge.runner")
    assert "fewfix.web.routes.history" in modules
    assert not {"sqlalchemy", "shapely", "pyproj"} & modules


def test_every_lazy_import_resolves():
    for module_info in walk_packages(cli.__path__, "fewfix.cli."):
        module = import_module(module_info.name)
        for name in dir(module):
            getattr(module, name)


def test_every_command_and_parameter_has_help():
    commands = [get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert command.help, command.name
        assert [parameter.name for parameter in command.params if not parameter.help] == [], command.name


def test_table_is_aligned_and_unwrapped_and_prints_user_text_literally(capsys):
    print_table(("label", "x"), [("[bold]\x1b", 1.5), ("会議室", None), ("a" * 200, 2)])
    assert capsys.readouterr().out.splitlines() == [
        "label" + " " * 197 + "x",
        r"[bold]\x1b" + " " * 192 + "1.50",
        "会議室",
        "a" * 200 + "  2",
    ]
