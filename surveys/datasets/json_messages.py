"""Converts the JSON of scanners and data tools, such as lists of readings, into the fields of frames or shots."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...schemas.frames import MAX_ANCHORS, is_valid_level
from ..captures.csi_frames import MessageFields
from ..files.read_options import DEFAULT_READ_OPTIONS, LevelUnit, ReadOptions, TimeUnit
from ..files.source_file import InvalidFileError, NoticeHandler
from ..files.spool import Spool
from ..tables.cell_parsing import normalize_text
from ..tables.column_roles import assign_column_roles, get_default_role, parse_time_unit
from ..tables.level_cells import convert_percentage, parse_level_cell
from ..tables.row_chunk import RowItem
from ..tables.rssi_columns import UNIT_ADVICE, report_level_counts
from ..tables.table import Table, build_table, has_levels
from ..tables.time_units import convert_ticks, infer_time_unit
from .json_lines import require_objects

SAMPLE_VALUE_COUNT = MAX_ANCHORS + 1
"""The number of leading values that decide how a file is read."""

_NAME_FIELDS = ("device", "label", "zone")
_OTHER_ANCHOR_KEYS = ("id", "uuid", "name", "ssid")
_SCAN_FIELDS = (*_NAME_FIELDS, "ts", "x", "y", "floor")


def is_flat_record(value: Any) -> bool:
    """Return whether `value` is the row of a table: one reading, or an object with a key per anchor."""
    if not isinstance(value, dict) or "op" in value or _has_nested_values(value):
        return False
    return bool(_find_reading_keys(tuple(value))) or has_levels(
        str(cell) for key, cell in value.items() if not get_default_role(key)
    )


def unwrap_messages(values: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """If `values` is one object such as `{"device": "cart", "scans": [...]}`, return the messages in its list."""
    if len(values) == 1 and isinstance(wrapper := values[0][1], dict) and not wrapper.keys() & {"op", "rssi", "csi"}:
        lists = [value for value in wrapper.values() if isinstance(value, list)]
        if (
            len(lists) == 1
            and lists[0]
            and all(map(_has_nested_values, lists[0]))
            and not _parse_reading_list(lists[0])
        ):
            shared_fields = {field: wrapper[field] for field in ("site", *_NAME_FIELDS) if field in wrapper}
            return [(number, shared_fields | message) for number, message in enumerate(lists[0], 1)]
    return values


def _has_nested_values(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(cell, dict | list) for cell in value.values())


def merge_single_scan(records: Sequence[tuple[int, Any]]) -> RowItem | None:
    """Return `records` as one message, if they are readings of distinct anchors by one device at one place."""
    if len(records) >= SAMPLE_VALUE_COUNT or not (levels := _parse_reading_list([value for _, value in records])):
        return None
    fields = [_resolve_aliases(record) for _, record in records]
    message = {role: fields[0][role] for role in (*_SCAN_FIELDS, "site") if role in fields[0]}
    is_uniform = all(record.get(role) == message[role] for record in fields for role in message.keys() - {"ts"})
    is_timed_by_device = "device" in message and any(record.get("ts") != message.get("ts") for record in fields)
    if len(levels) < len(records) or not is_uniform or is_timed_by_device:
        return None
    return records[0][0], message | {"rssi": levels}


def build_record_table(path: Path, records: Iterable[tuple[int, Any]]) -> Table:
    """Return flat `records` as a table with a column for each key."""
    keys, items = dict[str, Any](), Spool[RowItem]()
    for item in require_objects(path, records):
        keys.update(item[1])
        items.append(item)
    rows = ((row_number, [_format_cell(record.get(key)) for key in keys]) for row_number, record in items)
    return build_table(path, list(keys), rows)


def _format_cell(value: Any) -> str:
    return "" if value is None else str(value)


def convert_messages(
    path: Path,
    values: Iterable[tuple[int, Any]],
    sample: Sequence[tuple[int, Any]],
    read_options: ReadOptions,
    notify: NoticeHandler,
) -> Iterator[RowItem]:
    """Yield `values`, which start with `sample`, with `rssi` as dBm by anchor and `ts` in seconds."""
    objects = ((row_number, {"rssi": value} if isinstance(value, list) else value) for row_number, value in values)
    time_unit, counts = read_options.time_unit or _find_time_unit(sample, notify), Counter[str]()
    for row_number, item in require_objects(path, objects):
        if "op" not in item and not ("id" in item and "batch" in item):  # an export must restore its site unchanged
            item = _convert_message(path, row_number, item, read_options.levels, counts)
            if time_unit and _is_tick_count(item.get("ts")):
                item["ts"] = convert_ticks(item["ts"], time_unit)
        yield row_number, item
    if counts["positive"] > 1 and not counts["valid"]:
        raise InvalidFileError(path, f"rssi contains no signal levels, which are negative dBm: {UNIT_ADVICE}")
    report_level_counts(counts["percentage"], counts["positive"] + counts["invalid"], notify)


def _convert_message(
    path: Path, row_number: int, item: MessageFields, level_unit: LevelUnit | None, counts: Counter[str]
) -> MessageFields:
    item = _resolve_aliases(item)
    for field in _NAME_FIELDS:
        if isinstance(name := item.get(field), str):
            item[field] = normalize_text(name.strip())
    if isinstance(item.get("rssi"), list):
        if (levels := _parse_reading_list(item["rssi"])) is None:
            cause = 'rssi: expected {"ANCHOR": -67}, or a list such as [{"bssid": "ANCHOR", "rssi": -67}]'
            raise InvalidFileError(path, cause, row_number)
        item["rssi"] = levels
    elif "rssi" not in item and "csi" not in item:  # the lists may have any names, such as wifi and bluetooth
        scans = [_parse_reading_list(value) for value in item.values() if isinstance(value, list)]
        if scans := [levels for levels in scans if levels is not None]:
            item["rssi"] = {anchor: level for levels in scans for anchor, level in levels.items()}
    if isinstance(rssi := item.get("rssi"), dict):
        for anchor, level in rssi.items():
            if level_unit or isinstance(level, str):
                rssi[anchor] = level = _convert_level(level, level_unit, counts)
            if isinstance(level, int | float):
                counts["valid" if is_valid_level(level) else "positive" if 0 < level < 100 else "invalid"] += 1
    return item


def _convert_level(level: Any, level_unit: LevelUnit | None, counts: Counter[str]) -> Any:
    number, is_percentage, is_text = parse_level_cell(str(level).strip())
    if is_text:  # validation reports the error
        return level
    if (is_percentage or level_unit == LevelUnit.percent) and 0 < number <= 100:
        counts["percentage"] += 1
        return convert_percentage(number)
    return None if math.isnan(number) else -abs(number) if level_unit == LevelUnit.unsigned else number


def _resolve_aliases(item: MessageFields) -> MessageFields:
    """Return `item` with a key such as `timestamp` also under the name of its field, unless that is present."""
    for field, key, time_unit in _find_aliases(tuple(item)):
        if time_unit and _is_tick_count(item[key]):
            item = item | {field: convert_ticks(item[key], time_unit)}
        elif not isinstance(item[key], dict | list):
            item = item | {field: item[key]}
    return item


@lru_cache(maxsize=256)
def _find_aliases(keys: tuple[str, ...]) -> list[tuple[str, str, TimeUnit | None]]:
    """Return the field, the key and the time unit of each alias among `keys`."""
    fields = [get_default_role(key) or "" for key in keys]
    return [
        (field, key, parse_time_unit(key) if field == "ts" else None)
        for field, key in zip(fields, keys, strict=True)
        if field in ("device", "label", "ts") and field not in keys and fields.count(field) == 1
    ]


def _is_tick_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e20


def _find_time_unit(sample: Sequence[tuple[int, Any]], notify: NoticeHandler) -> TimeUnit | None:
    items = [value for _, value in sample if isinstance(value, dict) and "batch" not in value]
    if any(time_unit for item in items for _, _, time_unit in _find_aliases(tuple(item))):
        return None  # `_resolve_aliases` applies the unit in the key
    items = list(map(_resolve_aliases, items))
    times = [
        (str(item["device"]) if "device" in item else None, item["ts"])
        for item in items
        if _is_tick_count(item.get("ts"))
    ]
    try:
        return infer_time_unit(times, notify)
    except ValueError:
        return None  # a message's `ts` has the same meaning as on the scans topic


def _parse_reading_list(readings: list[Any]) -> dict[str, Any] | None:
    """Return the level by anchor, or None unless all `readings` are objects or pairs. The higher of two is retained."""
    levels: dict[str, Any] = {}
    for reading in readings:
        if isinstance(reading, dict) and (keys := _find_reading_keys(tuple(reading))):
            anchor, level = reading[keys[0]], reading[keys[1]]
        elif isinstance(reading, list | tuple) and len(reading) == 2:
            anchor, level = reading
        else:
            return None
        if not isinstance(anchor, str | int) or isinstance(level, dict | list):
            return None
        previous_level = levels.get(anchor := str(anchor))
        if not (_is_level(previous_level) and (not _is_level(level) or level < previous_level)):
            levels[anchor] = level
    return levels


def _is_level(value: Any) -> bool:
    return isinstance(value, int | float) and is_valid_level(value)


@lru_cache(maxsize=256)
def _find_reading_keys(keys: tuple[str, ...]) -> tuple[str, str] | None:
    """Return the keys of the anchor and of the level, by the names that the columns of a long table may have."""
    key_by_role = {role: keys[index] for role, index in assign_column_roles(keys, DEFAULT_READ_OPTIONS, ()).items()}
    key_by_name = {key.casefold(): key for key in keys}
    anchor_key = key_by_role.get("anchor") or next(filter(None, map(key_by_name.get, _OTHER_ANCHOR_KEYS)), None)
    return (anchor_key, key_by_role["rssi"]) if anchor_key and "rssi" in key_by_role else None
