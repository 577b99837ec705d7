"""The disk cache of compiled kernels, which a wheel can contain.

It replaces numba's cache, which cannot be read from a read-only directory, and does not detect a change to a callee
or a constant in another file. An entry is one file, whose name is a hash of everything that the machine code depends
on. So an entry for other sources, another CPU or another version of numba is never opened.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any, cast

import numba
from numba.core import config
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

PACKAGE_DIRECTORY = Path(__file__).with_name("compiled_kernels")

_CHECKSUM_BYTES = 32  # a SHA-256, at the start of an entry
_NUMBA_CONFIG = cast(Any, config)
_RELATIVE_IMPORT = re.compile(rb"^[ \t]*(?:lazy )?from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(NullCache):
    """The entries of one kernel.

    They are read from the package, and from `NUMBA_CACHE_DIR` or else the user's cache directory. A new entry goes to
    `NUMBA_CACHE_DIR` if that is set, else to the first writable one of the other two. A failed write is not an error.
    """

    def __init__(self, function: Callable) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"
        self._source_path = Path(function.__code__.co_filename)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        file_name = self._format_file_name(sig, target_context.codegen())
        for directory in _list_directories():
            with suppress(OSError):
                content = (directory / file_name).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == hashlib.sha256(payload).digest():
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # the machine code contains addresses of this process
            return
        file_name, payload = self._format_file_name(sig, cres.codegen), dumps(cres._reduce())
        for directory in _list_directories():
            with suppress(OSError):
                _write_entry(directory / file_name, hashlib.sha256(payload).digest() + payload)
                if directory == PACKAGE_DIRECTORY:  # the other directories may serve several installations
                    self._delete_stale_entries()
                return

    def _delete_stale_entries(self) -> None:
        for path in PACKAGE_DIRECTORY.glob(f"{self.name}-*.nbc"):
            if _hash_sources(self._source_path) not in path.name:
                path.unlink(missing_ok=True)

    def _format_file_name(self, signature: Any, codegen: Any) -> str:
        versions = numba.__version__, sys.implementation.cache_tag, sys.abiflags
        target = f"{signature} {codegen.magic_tuple()} {versions} {_NUMBA_CONFIG.BOUNDSCHECK}"
        return f"{self.name}-{_hash_sources(self._source_path)}-{_hash_bytes(target.encode())}.nbc"


def _list_directories() -> list[Path]:
    if _NUMBA_CONFIG.CACHE_DIR:
        return [Path(_NUMBA_CONFIG.CACHE_DIR), PACKAGE_DIRECTORY]
    return [PACKAGE_DIRECTORY, Path(user_cache_dir("fewfix"), "kernels")]


def _write_entry(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{token_hex(8)}.tmp")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


@cache
def _hash_sources(path: Path) -> str:
    """Return a hash of the module at `path` and of its transitive relative imports, independent of their location."""
    hash_by_path, pending_paths = dict[Path, str](), [path]
    while pending_paths:
        if (module_path := pending_paths.pop()) not in hash_by_path:
            hash_by_path[module_path], imported_paths = _read_module(module_path)
            pending_paths += imported_paths
    return _hash_bytes("".join(sorted(hash_by_path.values())).encode())


@cache
def _read_module(path: Path) -> tuple[str, list[Path]]:
    """Return the hash of a module's source, and the files of its relative imports. Parsing it would be too slow."""
    source, stems = path.read_bytes(), list[Path]()
    for dots, module, names in _RELATIVE_IMPORT.findall(source):
        stem = path.parents[len(dots) - 1].joinpath(*module.decode().split("."))
        stems += [stem, *(stem / name.decode() for name in re.findall(rb"\w+", names) if stem.is_dir())]
    candidates = (candidate for stem in stems for candidate in (stem / "__init__.py", Path(f"{stem}.py")))
    return _hash_bytes(source), [candidate for candidate in candidates if candidate.is_file()]
