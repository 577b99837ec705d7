"""numba decorators for the loops that numpy cannot vectorize.

To have a kernel compiled at installation, call it from a `precompile_*` function: see `fewfix.cli.precompile`.
"""

from collections.abc import Callable
from typing import Any, cast

from numba import njit

from .kernel_cache import KernelCache

type Records = Any
"""A structured array. Compiled code reads a record's fields as attributes."""


def njit_cached[Function: Callable](**options: Any) -> Callable[[Function], Function]:
    """Return `numba.njit` with `options` and a `KernelCache`. Use it in place of numba's `cache=True`."""

    def create_kernel(function: Function) -> Function:
        kernel: Any = njit(**options)(function)
        if function.__closure__ is None:  # the values of a closure are not part of the cache key
            kernel._cache = KernelCache(function)
        return kernel

    return create_kernel


def njit_no_alloc[Function: Callable](function: Function) -> Function:
    """Compile `function`, which must not allocate, without reference counting.

    In a function that runs for every frame, counting references to arrays would take longer than the arithmetic.
    """
    return njit_cached(nogil=True, error_model="numpy", _nrt=False)(function)


def njit_inline[Function: Callable](function: Function) -> Function:
    """Inline `function` into its `njit_no_alloc` callers, so that it can return array views, which a call cannot."""
    return cast(Function, njit(inline="always")(function))
