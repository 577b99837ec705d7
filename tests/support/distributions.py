"""Builds the wheels, and installs them beside links to their declared requirements, without a registry."""

import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.paths import ROOT

FULL_PROJECT, CLIENT_PROJECT = (
    tomllib.loads((directory / "pyproject.toml").read_text()) for directory in (ROOT, ROOT / "client")
)


def resolve_distributions(requirements):
    """Return the installed distributions that `requirements` need, transitively."""
    distribution_by_name, visited_keys = {}, set()
    pending_requirements = list(map(Requirement, requirements))
    while pending_requirements:
        requirement = pending_requirements.pop()
        name = canonicalize_name(requirement.name)
        if (key := (name, frozenset(requirement.extras))) in visited_keys:
            continue
        visited_keys.add(key)
        distribution_by_name[name] = distribution(name)
        pending_requirements += [
            dependency
            for dependency in map(Requirement, distribution_by_name[name].requires or ())
            if not dependency.marker
            or any(dependency.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras))
        ]
    return list(distribution_by_name.values())


def create_environment(directory, requirements):
    """Create a virtual environment that has only `requirements`. Return its interpreter and its site-packages."""
    venv.create(directory, symlinks=True)
    [site_packages] = directory.glob("lib/python*/site-packages")
    paths = {
        Path(str(installed.locate_file(file.parts[0])))
        for installed in resolve_distributions(requirements)
        for file in installed.files or ()
        if file.parts[0] not in ("..", "__pycache__")
    }
    for path in paths:
        (site_packages / path.name).symlink_to(path)
    return directory / "bin" / "python", site_packages


def build_wheel(source_directory, python=sys.executable):
    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    result = subprocess.run([python, "-c", script], cwd=source_directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    [wheel] = (source_directory / "dist").iterdir()
    return wheel
