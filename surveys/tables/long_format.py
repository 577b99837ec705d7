"""Aggregates a long-format survey, with one row per reading, into scans."""

from collections.abc import Iterable
from math import dist
from pathlib import Path
from statistics import fmean

from ..captures.csi_frames import MessageFields
from ..files.source_file import InvalidFileError
from .row_chunk import RowItem

_MAX_WALKING_SPEED = 3.0  # metres per second
_POSITION_TOLERANCE_METRES = 0.1  # between two positions recorded at the same time


def group_readings_into_scans(path: Path, readings: Iterable[RowItem]) -> list[RowItem]:
    """Merge the `readings` of one second, at one place or along a walk, into their mean position and levels."""
    readings_by_scan: dict[tuple, list[RowItem]] = {}
    scan_key: tuple = ()
    for row_number, item in readings:
        if "ts" not in item:
            cause = "ts is missing, but is needed to group readings into scans: select its column with --column ts=NAME"
            raise InvalidFileError(path, cause, row_number)
        window_key = (item["ts"] // 1, *(pair for pair in item.items() if pair[0] not in ("ts", "rssi", "x", "y")))
        if not (
            scan_key
            and scan_key[0] == window_key
            and _is_within_walking_distance(readings_by_scan[scan_key][-1][1], item)
        ):
            scan_key = (window_key, item.get("x"), item.get("y"))
        readings_by_scan.setdefault(scan_key, []).append((row_number, item))
    return [(rows[0][0], _merge_readings([item for _, item in rows])) for rows in readings_by_scan.values()]


def _is_within_walking_distance(previous_item: MessageFields, item: MessageFields) -> bool:
    if not all(axis in reading for axis in "xy" for reading in (previous_item, item)):
        return False
    return dist(
        (previous_item["x"], previous_item["y"]), (item["x"], item["y"])
    ) <= _POSITION_TOLERANCE_METRES + _MAX_WALKING_SPEED * abs(item["ts"] - previous_item["ts"])


def _merge_readings(readings: list[MessageFields]) -> MessageFields:
    levels_by_anchor: dict[str, list[float]] = {}
    for reading in readings:
        for anchor, level in reading["rssi"].items():
            levels_by_anchor.setdefault(anchor, []).append(level)
    scan = readings[0] | {"rssi": {anchor: fmean(levels) for anchor, levels in levels_by_anchor.items()}}
    varying_axes = [axis for axis in "xy" if any(reading.get(axis) != scan.get(axis) for reading in readings)]
    return scan | {axis: round(fmean(reading[axis] for reading in readings), 6) for axis in varying_axes}
