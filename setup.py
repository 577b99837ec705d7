"""Adds the compiled kernels to the wheel. Everything else is in pyproject.toml."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

KERNELS_DIRECTORY = Path("models/core/compiled_kernels")


class BuildWithKernels(build_py):
    def run(self) -> None:
        if self.editable_mode:  # `make setup` compiles into the checkout
            return super().run()
        package_directory = Path(self.build_lib, "fewfix")
        shutil.rmtree(package_directory, ignore_errors=True)  # an earlier build's modules may have been deleted since
        super().run()
        if KERNELS_DIRECTORY.is_dir():  # the valid entries of the checkout need not be compiled again
            shutil.copytree(KERNELS_DIRECTORY, package_directory / KERNELS_DIRECTORY)
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        command = [sys.executable, "-B", "-m", "fewfix.cli.precompile"]
        subprocess.run(command, cwd=self.build_lib, env=environment, check=True)
        return None


setup(cmdclass={"build_py": BuildWithKernels})
