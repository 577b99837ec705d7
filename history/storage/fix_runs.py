"""Run-length encoding of a device's fixes: consecutive ones at the same position share a row."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ...schemas.frames import MAX_NAME_LENGTH, MAX_UNIX_SECONDS
from .tables import replace_nul

MAX_RUN_SECONDS = 3600.0
MAX_GAP_SECONDS = 300.0
"""After a longer gap between two fixes, the device's position in between counts as unknown."""

_MIN_TOLERANCE_METRES, _TOLERANCE_RADII = 1.0, 0.5

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_Metres = Annotated[float, Meta(ge=-1e9, le=1e9)]


class Fix(msgspec.Struct, gc=False):
    """The stored fields of a location event."""

    site: _Name
    device: _Name
    ts: Annotated[float, Meta(ge=0, le=MAX_UNIX_SECONDS)]
    status: Literal["located", "unknown", "untrained"]
    x: _Metres | None = None
    y: _Metres | None = None
    radius: _Metres | None = None
    floor: _Name | None = None
    label: _Name | None = None
    zone: _Name | None = None
    late: bool = False
    stored_at: float = 0.0


class FixRun(msgspec.Struct, gc=False):
    """A row of the table `fixes`. The position is that of its first fix."""

    device_id: int
    ts: float
    until: float
    """The time of its last fix."""
    since: float
    """The time of the fix before its first, or `ts` after a gap. A heat map attributes `since` to `until` to it."""
    fix_count: int
    stored_at: float
    x: float | None
    y: float | None
    radius: float | None
    status: str
    floor: str | None
    label: str | None
    zone: str | None


_get_ts = attrgetter("ts")


def merge_fixes(runs: list[FixRun], device_id: int, fixes: Iterable[Fix]) -> list[FixRun]:
    """Add `fixes` to the sorted `runs`, and return those that are new or changed.

    A fix within the time span of a run is a redelivery, and is skipped.
    """
    changed_runs: dict[float, FixRun] = {}
    for fix in fixes:
        ts = since = fix.ts
        if index := len(runs) if runs and ts > runs[-1].ts else bisect_right(runs, ts, key=_get_ts):
            run = runs[index - 1]
            if ts <= run.until:
                continue
            if ts - run.until <= MAX_GAP_SECONDS:
                if ts - run.ts <= MAX_RUN_SECONDS and _is_same_position(run, fix):
                    run.until, run.fix_count, changed_runs[run.ts] = ts, run.fix_count + 1, run
                    continue
                since = run.until
        floor, label, zone = fix.floor, fix.label, fix.zone
        names = floor and replace_nul(floor), label and replace_nul(label), zone and replace_nul(zone)
        changed_runs[ts] = FixRun(
            device_id, ts, ts, since, 1, fix.stored_at, fix.x, fix.y, fix.radius, fix.status, *names
        )
        runs.insert(index, changed_runs[ts])
    return list(changed_runs.values())


def _is_same_position(run: FixRun, fix: Fix) -> bool:
    if fix.status != run.status or fix.floor != run.floor:
        return False
    if run.x is None or run.y is None or fix.x is None or fix.y is None:
        return fix.label == run.label
    tolerance_metres = max(_TOLERANCE_RADII * (fix.radius or 0), _MIN_TOLERANCE_METRES)
    return (fix.x - run.x) ** 2 + (fix.y - run.y) ** 2 <= tolerance_metres**2
