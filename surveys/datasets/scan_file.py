"""Validates recorded scans and spools them in chunks, so that memory does not grow with the file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ...schemas.frames import MAX_ANCHORS, MAX_NAME_LENGTH, Device, Frame, Name
from ...schemas.sources import RSSI, Source
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError, NoticeHandler
from ..files.spool import Spool
from ..tables.row_chunk import Readings, RowChunk, RowItem
from ..tables.row_messages import FileContent
from .spelling_variants import find_preferred_spellings
from .timestamps import fill_missing_timestamps, restore_arrival_order
from .validation import scale_coordinates, validate_item

_ITEMS_PER_CHUNK = 1024
_MAX_COMPARED_DEVICES = 10_000  # more names than this were not typed by hand
_MISSING_DEVICE_CAUSE = "device is missing: select its column with --column device=NAME, or set it with --device NAME"
_NAME_VALIDATORS = {"site": TypeAdapter(list[Name]), "device": TypeAdapter(list[Device])}


@dataclass
class ScanFile:
    """The frames of a file, in arrival order."""

    path: Path
    chunks: Spool[RowChunk]
    """With at least the columns `site`, `device`, `partial` and `ts`, which is 0 if the frame has no time."""
    scale: float
    """Metres per unit of the columns `x` and `y`."""
    frame_count: int = 0
    sighting_count: int = 0
    has_devices: bool = True
    """If False, each frame has a device name of its own."""
    sources: frozenset[Source] = frozenset()

    def iterate_frames[FrameType: Frame](self, frame_type: type[FrameType] = Frame) -> Iterator[FrameType]:
        for chunk in self.chunks:
            for row_number, item in chunk.iterate_items():
                scale_coordinates(item, self.scale)
                yield validate_item(frame_type, item, self.path, row_number)


def spool_scans(
    path: Path,
    content: FileContent,
    site: str,
    read_options: ReadOptions,
    frame_type: type[Frame],
    notify: NoticeHandler,
) -> ScanFile:
    """Consume `content`, give each frame a site, a device and a time, and restore the order of a long table."""
    scans, first_unnamed_row, unnamed_count = ScanFile(path, Spool(), read_options.scale or content.scale), 0, 0
    count_by_device = Counter[str]()
    for chunk in content.chunks or _convert_items(path, content.items, frame_type):
        columns = chunk.columns
        is_unnamed = _fill_column(chunk, "device", read_options.device)
        _fill_column(chunk, "site", site)
        _fill_column(chunk, "ts", np.nan)
        columns["ts"] = columns["ts"].astype(np.float64)
        columns["partial"] = columns.get("partial", np.full(len(chunk), content.is_long_format)).astype(np.bool_)
        if not read_options.device and len(unnamed_rows := chunk.row_numbers[is_unnamed].tolist()):
            first_unnamed_row, unnamed_count = first_unnamed_row or unnamed_rows[0], unnamed_count + len(unnamed_rows)
            columns["device"][is_unnamed] = [f"row-{row_number}" for row_number in unnamed_rows]
        scans.frame_count += len(chunk)
        if unnamed_count and (content.is_long_format or unnamed_count < scans.frame_count):
            raise InvalidFileError(path, _MISSING_DEVICE_CAUSE, first_unnamed_row)
        _validate_chunk(path, chunk, ["site"] if unnamed_count else ["site", "device"])
        if not unnamed_count and len(count_by_device) <= _MAX_COMPARED_DEVICES:
            count_by_device.update(columns["device"].tolist())
        scans.sighting_count += int(columns["partial"].sum())
        scans.sources |= _list_sources(chunk)
        scans.chunks.append(chunk)
    if not scans.frame_count:
        raise InvalidFileError(path, "the file contains no scans")
    scans.has_devices = not unnamed_count
    if len(count_by_device) <= _MAX_COMPARED_DEVICES and (
        spellings := find_preferred_spellings(count_by_device, "device", notify)
    ):
        scans.chunks = Spool(_rename_values(chunk, "device", spellings) for chunk in scans.chunks)
    if unnamed_count > 1:
        notify("no row has a device, so each is located independently; --device NAME makes them one track")
    if read_options.scale and "x" not in frame_type.model_fields:
        notify("scans have no coordinates, so --scale has no effect")
    scans.chunks = fill_missing_timestamps(path, scans.chunks, content.is_long_format, scans.has_devices, notify)
    if content.is_long_format:
        scans.chunks = restore_arrival_order(scans.chunks, notify)
    return scans


def _convert_items(path: Path, items: Iterable[RowItem], frame_type: type[Frame]) -> Iterator[RowChunk]:
    """Validate `items`. A field that an item lacks is None, and a `ts` of 0 stays 0."""
    fields = [field for field in frame_type.model_fields if field != "rssi"]
    for rows in batched(items, _ITEMS_PER_CHUNK, strict=False):
        frames = [validate_item(frame_type, {"device": "-"} | item, path, row_number) for row_number, item in rows]
        present_fields = set().union(*(item for _, item in rows))
        pairs = [(frame, item) for frame, (_, item) in zip(frames, rows, strict=True)]
        columns = {
            field: np.fromiter(
                (None if item.get(field) is None else _get_value(frame, field) for frame, item in pairs), object
            )
            for field in fields
            if field in present_fields
        }
        readings = Readings.from_levels([frame.rssi for frame in frames])
        yield RowChunk(np.array([row_number for row_number, _ in rows]), columns, readings)


def _get_value(frame: Frame, field: str) -> object:
    return frame.ts or 0.0 if field == "ts" else getattr(frame, field)


def _fill_column(chunk: RowChunk, field: str, default: object) -> NDArray[np.bool_]:
    """Replace the missing values of `field` by `default`, and return where they were."""
    values = chunk.columns.setdefault(field, np.full(len(chunk), None))
    values[is_missing := np.equal(values, np.array(None))] = default
    return is_missing


def _rename_values(chunk: RowChunk, field: str, new_name_by_name: dict[str, str]) -> RowChunk:
    chunk.columns[field] = np.fromiter((new_name_by_name.get(name, name) for name in chunk.columns[field]), object)
    return chunk


def _validate_chunk(path: Path, chunk: RowChunk, name_fields: list[str]) -> None:
    """Check each distinct name once, and normalize it. If one is invalid, the rows are validated to report it."""
    with suppress(ValueError):
        for field in name_fields:
            names = list(set(chunk.columns[field]))
            if (normalized_names := _NAME_VALIDATORS[field].validate_python(names)) != names:
                _rename_values(chunk, field, dict(zip(names, normalized_names, strict=True)))
        max_name_length = max(map(len, set(chunk.readings.anchors.tolist())), default=0)
        if max_name_length <= MAX_NAME_LENGTH and chunk.readings.counts.max() <= MAX_ANCHORS:
            return
    for row_number, item in chunk.iterate_items():
        validate_item(Frame, item | {"ts": None}, path, row_number)


def _list_sources(chunk: RowChunk) -> set[Source]:
    if "csi" not in chunk.columns:
        return {RSSI}
    receivers = chunk.columns.get("anchor", [None] * len(chunk))
    return {
        RSSI if csi is None else Source("csi", receiver or "")
        for csi, receiver in zip(chunk.columns["csi"], receivers, strict=True)
    }
