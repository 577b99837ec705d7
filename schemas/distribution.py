"""Checks for what `fewfix` contains and `fewfix-client` does not."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

from .errors import FewfixError

_MODULE_BY_EXTRA = {"csi": "numpy", "plans": "PIL", "zones": "shapely"}


class MissingDependencyError(FewfixError, ValueError):
    """A feature is not installed. As a ValueError, it makes a bridge reject the message and continue."""


def has_full_distribution() -> bool:
    return _is_installed("fewfix.models")


def require_full_distribution(feature: str) -> None:
    if not has_full_distribution():
        raise MissingDependencyError(f"{feature} requires the distribution fewfix, and only fewfix-client is installed")


def require_extra(extra: Literal["csi", "plans", "zones"], feature: str) -> None:
    if not _is_installed(module_name := _MODULE_BY_EXTRA[extra]):
        raise MissingDependencyError(
            f"{feature} requires {module_name}: install fewfix-client with its extra [{extra}]"
        )


@cache
def _is_installed(module_name: str) -> bool:
    """A directory that an uninstallation has left behind has a spec too, but no origin."""
    return (spec := find_spec(module_name)) is not None and spec.origin is not None
