"""The content of the wheels and the image. `make test-install` installs the wheels with a package manager."""

import json
import os
import re
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from fewfix.models.core.kernel_cache import PACKAGE_DIRECTORY
from tests.support.distributions import CLIENT_PROJECT, FULL_PROJECT, build_wheel, create_environment
from tests.support.paths import ROOT
from tests.support.readme import OFFLINE_COMMANDS, write_example_files
from tests.unit.gateways.test_wifi_scanner import IW_SCRIPT, install_stub_tools

PACKAGES = sorted(marker.parent.name for marker in ROOT.glob("*/py.typed"))
IGNORE_BUILD_OUTPUT = shutil.ignore_patterns("__pycache__", ".*.tmp", "build", "dist", "*.egg-info")


@pytest.fixture(scope="module")
def full_wheel(tmp_path_factory):
    """Built from the Docker build context, with only the declared build requirements."""
    directory = tmp_path_factory.mktemp("source")
    included_paths = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for name in included_paths:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=IGNORE_BUILD_OUTPUT)
        else:
            shutil.copy(ROOT / name, directory)
    python, _ = create_environment(tmp_path_factory.mktemp("build"), FULL_PROJECT["build-system"]["requires"])
    return ZipFile(build_wheel(directory, python))


@pytest.fixture(scope="module")
def client_wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source") / "client"
    return ZipFile(build_wheel(shutil.copytree(ROOT / "client", directory, ignore=IGNORE_BUILD_OUTPUT)))


@pytest.fixture(scope="module")
def run_client(client_wheel, tmp_path_factory):
    """A function that runs Python in an environment with only `fewfix-client` and its requirements."""
    directory = tmp_path_factory.mktemp("client")
    python, site_packages = create_environment(directory, CLIENT_PROJECT["project"]["dependencies"])
    client_wheel.extractall(site_packages)
    return lambda *arguments, **options: subprocess.run(
        [python, *arguments], cwd=directory, capture_output=True, text=True, **options
    )


def list_package_files(wheel):
    return {name for name in wheel.namelist() if ".dist-info/" not in name and PACKAGE_DIRECTORY.name not in name}


def test_wheel_from_the_docker_build_context_contains_every_module_and_data_file(full_wheel):
    paths = (
        path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("[!.]*") if path.is_file()
    )
    expected_paths = {f"fewfix/{path}" for path in paths if not {"__pycache__", PACKAGE_DIRECTORY.name} & {*path.parts}}
    assert "fewfix/web/static/index.html" in expected_paths
    assert list_package_files(full_wheel) == expected_paths


def test_installed_wheel_fits_and_locates_without_compiling_a_kernel(full_wheel, tmp_path):
    full_wheel.extractall(tmp_path)  # the working directory precedes the editable installation in `sys.path`
    write_example_files(tmp_path)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "new-kernels")}
    for arguments in OFFLINE_COMMANDS:
        subprocess.run([sys.executable, "-m", "fewfix.cli.main", *arguments], cwd=tmp_path, env=environment, check=True)
    assert "kitchen" in (tmp_path / "fixes.csv").read_text()
    assert list(tmp_path.glob("new-kernels/*")) == []


def test_client_has_the_version_and_a_subset_of_the_requirements_of_the_full_distribution():
    client, full = CLIENT_PROJECT["project"], FULL_PROJECT["project"]
    for field in ("version", "requires-python", "scripts"):
        assert client[field] == full[field]
    full_requirements = {re.sub(r"\[.*]", "", requirement) for requirement in full["dependencies"]}
    for requirements in (client["dependencies"], *client["optional-dependencies"].values()):
        assert set(requirements) <= full_requirements
    assert set(FULL_PROJECT["build-system"]["requires"]) - full_requirements == {"setuptools>=77"}


def test_client_files_equal_those_of_the_full_distribution_so_both_can_be_installed(client_wheel, full_wheel):
    names = list_package_files(client_wheel)
    assert "fewfix/streams/client/client.py" in names
    assert not [name for name in names if name.startswith(("fewfix/models/", "fewfix/web/", "fewfix/history/"))]
    assert [name for name in names if client_wheel.read(name) != full_wheel.read(name)] == []


def test_client_requirements_cover_every_import_of_the_gateways_and_the_client_commands(run_client):
    script = """
import importlib, pkgutil, fewfix.gateways
names = [module.name for module in pkgutil.walk_packages(fewfix.gateways.__path__, "fewfix.gateways.")]
for name in names + [f"fewfix.cli.commands.{name}" for name in ("bridge", "forget", "scan", "watch")]:
    module = importlib.import_module(name)
    [getattr(module, attribute) for attribute in dir(module)]
"""
    assert run_client("-c", script).stderr == ""


def test_client_scans_and_prints_a_schema_and_its_version(run_client, tmp_path):
    environment = os.environ | install_stub_tools(tmp_path, iw=IW_SCRIPT)
    assert json.loads(run_client("-m", "fewfix.cli.main", "scan", "--print", "--count=1", env=environment).stdout)[
        "rssi"
    ]
    assert "csi" in json.loads(run_client("-m", "fewfix.cli.main", "schema", "frame").stdout)["properties"]
    assert run_client("-m", "fewfix.cli.main", "--version").stdout.strip() == CLIENT_PROJECT["project"]["version"]


def test_client_lists_only_its_commands_and_names_the_distribution_of_the_others(run_client):
    help_text = run_client("-m", "fewfix.cli.main", "--help").stdout
    assert "bridge" in help_text
    assert "meta-train" not in help_text
    for arguments in (["fit", "survey.csv"], ["shots", "undo"]):
        result = run_client("-m", "fewfix.cli.main", *arguments)
        assert (result.returncode, result.stderr) == (
            1,
            f"fewfix: `fewfix {arguments[0]}` requires the distribution fewfix, and only fewfix-client is installed\n",
        )


def test_client_names_the_extra_that_a_message_needs(run_client):
    script = """
from fewfix.schemas.configuration import Zone
from fewfix.schemas.frames import Frame
from fewfix.schemas.plans import validate_image
for create in (
    lambda: Frame(device="d", csi={"amplitude": [[[1.0]]]}),
    lambda: Frame(device="d", csi={"amplitude": {"shape": [1, 1, 1], "dtype": "float32", "data": "AAAAAA=="}}),
    lambda: validate_image(b""),
    lambda: Zone(name="z", coordinates=[[[[0, 0], [1, 0], [1, 1], [0, 0]]]]),
):
    try:
        create()
    except ValueError as error:
        print(str(error).partition("install fewfix-client with its extra ")[2].split()[0])
"""
    assert run_client("-c", script).stdout.split() == ["[csi]", "[csi]", "[plans]", "[zones]"]
