"""The cache of compiled kernels, on a package of two modules that each test writes and imports anew."""

import shutil
import sys
from importlib import import_module, invalidate_caches

import numba
import pytest
from numba.core.codegen import JITCPUCodegen

from fewfix.models.core import kernel_cache

KERNEL_SOURCE = """
from fewfix.models.core.jit import njit_no_alloc
from . import (
    constants,
)

@njit_no_alloc
def scale_value(value):
    return value * constants.FACTOR
"""


@pytest.fixture
def call_kernel(tmp_path, monkeypatch):
    """A function that calls the kernel as a new process would. It returns the result, and whether it compiled."""
    (package := tmp_path / "installed" / "sample").mkdir(parents=True)
    (package / "kernel.py").write_text(KERNEL_SOURCE)
    (package / "constants.py").write_text("FACTOR = 2")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "user_cache_dir", lambda _: tmp_path / "user")

    def import_and_call(directory=package.parent):
        kernel_cache._hash_sources.cache_clear()
        kernel_cache._read_module.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(kernel_cache, "PACKAGE_DIRECTORY", directory / "kernels")
            patch.syspath_prepend(directory)
            invalidate_caches()
            kernel = import_module("sample.kernel").scale_value
            result = kernel(5)
            for name in ("sample", "sample.kernel", "sample.constants"):
                del sys.modules[name]
            return result, bool(kernel.stats.cache_misses)

    assert import_and_call() == (10, True)
    return import_and_call


def test_entry_is_valid_in_another_location(call_kernel, tmp_path):
    assert call_kernel(shutil.move(tmp_path / "installed", tmp_path / "moved")) == (10, False)


def test_change_to_an_imported_constant_replaces_the_entry(call_kernel, tmp_path):
    (tmp_path / "installed/sample/constants.py").write_text("FACTOR = 3")
    assert [call_kernel(), call_kernel()] == [(15, True), (15, False)]
    assert len(list(tmp_path.glob("installed/kernels/*"))) == 1


@pytest.mark.parametrize(
    ("target", "name", "value"),
    [(numba, "__version__", "0.0.1"), (JITCPUCodegen, "magic_tuple", lambda _: ("another", "cpu", ""))],
)
def test_entry_of_another_cpu_or_numba_is_not_loaded(call_kernel, monkeypatch, target, name, value):
    with monkeypatch.context() as patch:
        patch.setattr(target, name, value)
        assert call_kernel() == (10, True)
    assert call_kernel() == (10, False)


def test_truncated_entry_is_compiled_again(call_kernel, tmp_path):
    [path] = tmp_path.glob("installed/kernels/*")
    path.write_bytes(path.read_bytes()[:-100])
    assert [call_kernel(), call_kernel()] == [(10, True), (10, False)]


def test_unwritable_package_uses_the_user_directory_and_works_without_it(call_kernel, tmp_path):
    shutil.rmtree(tmp_path / "installed/kernels")
    (tmp_path / "installed/kernels").touch()  # unlike permissions, a file in its path also stops the root user
    assert [call_kernel(), call_kernel()] == [(10, True), (10, False)]
    shutil.rmtree(tmp_path / "user")
    (tmp_path / "user").touch()
    assert [call_kernel(), call_kernel()] == [(10, True), (10, True)]


def test_numba_cache_dir_takes_the_new_entries_and_the_package_is_still_read(call_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "configured"))
    assert call_kernel() == (10, False)
    (tmp_path / "installed/sample/constants.py").write_text("FACTOR = 3")
    assert call_kernel() == (15, True)
    assert len(list(tmp_path.glob("configured/*"))) == 1
