"""The columnar batch of RSSI frames, which every processing step takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from compression import zstd
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, count, repeat
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...schemas.errors import InputError
from ...schemas.frames import DEFAULT_SITE, MAX_LEVEL_DBM, MIN_LEVEL_DBM, Frame
from ...schemas.identifiers import pack_anchor_ids
from ...schemas.serialization.encoding import decode_record, encode_msgpack
from ...schemas.serialization.fast_frames import FastFrame
from ...schemas.sources import RSSI, Source
from .byte_planes import join_byte_planes, split_byte_planes
from .jit import njit_cached, njit_no_alloc

DeviceKey = tuple[str, ...]
"""Site and device, and for CSI the receiver."""

READING = np.dtype(
    [
        ("anchor", "<i8"),  # see `compute_anchor_id`
        ("level", "<f4"),  # dBm as measured; NaN if only earlier scans of the window detected the anchor
        ("estimate", "<f4"),  # dBm after the Kalman filter; before it, the level
        ("variance", "<f4"),  # of the estimate, in dB²; NaN before the filter
        ("copy", "?"),  # repeats an earlier frame's measurement; after the filter, also if it merely equals the last
    ]
)
_PLAIN_FORMAT_VERSION, _COMPRESSED_FORMAT_VERSION = 1, 2
_DTYPE_BY_COLUMN = {"ts": "<f8", "partial": "?", "late": "?", "start": "<i8", "readings": READING}
_MIN_COMPRESSED_READINGS = 64  # fewer do not repay the time
_MAX_DECOMPRESSED_BYTES = 8 << 20


class UniqueDevices(NamedTuple):
    keys: tuple[DeviceKey, ...]
    """The distinct device keys of n rows, in the order of their first rows."""
    indices: NDArray[np.int64]
    """[n] each row's index into `keys`."""

    @classmethod
    def from_columns(cls, sites: list[str], devices: list[str]) -> Self:
        is_one_site = bool(sites) and sites.count(sites[0]) == len(sites)  # then only the distinct keys are built
        names, first_row_by_name = devices if is_one_site else zip(sites, devices, strict=True), dict[Any, int]()
        first_rows = np.fromiter(map(first_row_by_name.setdefault, names, count()), np.int64, len(devices))
        keys = zip(repeat(sites[0]), first_row_by_name) if is_one_site else first_row_by_name
        return cls(tuple(keys), np.cumsum(first_rows == np.arange(len(devices)))[first_rows] - 1)


@dataclass(frozen=True, eq=False)
class ColumnarBatch(ABC):
    """The columns and serialization that RSSI and CSI batches share. The field names are the msgpack keys."""

    id: list[str]
    site: list[str]
    device: list[str]
    ts: NDArray[np.float64]
    """[n] Unix seconds"""

    def __len__(self) -> int:
        return len(self.id)

    def list_even_rows(self, max_count: int) -> NDArray[np.int64]:
        """Return up to `max_count` evenly spaced row indices."""
        return np.linspace(0, len(self) - 1, min(len(self), max_count)).round().astype(np.int64)

    @abstractmethod
    def select_rows(self, selection: ArrayLike) -> ColumnarBatch:
        """Return the rows in `selection`, which is an array of indices or a mask."""

    @abstractmethod
    def _encode_columns(self, columns: dict[str, Any]) -> bytes: ...

    def to_msgpack(self, max_bytes: int) -> Iterator[bytes]:
        """Yield the rows in order as versioned msgpack values, each of at most `max_bytes` or of a single row."""
        value = self._encode_columns({field.name: getattr(self, field.name) for field in fields(self)})
        if len(value) <= max_bytes or len(self) == 1:
            yield value
        else:
            for rows in np.array_split(np.arange(len(self)), min(len(value) // max_bytes + 1, len(self))):
                yield from self.select_rows(rows).to_msgpack(max_bytes)


@dataclass(frozen=True, eq=False)
class FrameBatch(ColumnarBatch):
    """A batch of n frames. Frame i has `readings[start[i]:start[i + 1]]`, one per anchor, sorted by anchor id."""

    partial: NDArray[np.bool_]
    late: NDArray[np.bool_]
    start: NDArray[np.int64]
    """[n + 1]"""
    readings: NDArray[np.void]
    """[start[n]] of `READING`"""

    source: ClassVar[Source] = RSSI
    shape: ClassVar[None] = None
    """Unlike CSI, RSSI frames have no shape that must match the model's."""

    @classmethod
    def from_levels(cls, scans: Sequence[Mapping[str, float | None]]) -> Self:
        """Return frames without device or time from `scans`, dBm by anchor name. Out-of-range levels are dropped."""
        start = compute_offsets(np.fromiter(map(len, scans), np.int64, len(scans)))
        anchors = np.frombuffer(pack_anchor_ids(list(chain.from_iterable(scans))), "<i8")
        levels = np.fromiter(chain.from_iterable(scan.values() for scan in scans), np.float64, start[-1])
        return cls.from_readings(start, anchors, levels)

    @classmethod
    def from_dense(cls, anchors: NDArray[np.int64], levels: NDArray[np.floating]) -> Self:
        """The inverse of `to_dense`: `levels` is [n, anchors] dBm, NaN where absent."""
        rows, columns = np.nonzero(~np.isnan(levels))
        return cls.from_readings(rows.searchsorted(np.arange(len(levels) + 1)), anchors[columns], levels[rows, columns])

    @classmethod
    def from_readings(cls, start: NDArray[np.int64], anchors: NDArray[np.int64], levels: NDArray[np.floating]) -> Self:
        """Return frames without device or time. `start` [n + 1] has their offsets into `anchors` and `levels`."""
        anchors = np.frombuffer(anchors.tobytes(), "<i8") if anchors.flags.writeable else anchors  # one compiled type
        n, levels = len(start) - 1, np.asarray(levels, np.float64)
        flags = np.zeros(n, np.bool_)
        return cls(
            [""] * n,
            [DEFAULT_SITE] * n,
            [""] * n,
            np.zeros(n),
            flags,
            flags,
            *_build_sorted_readings(start, anchors, levels),
        )

    @classmethod
    def from_messages(
        cls, messages: Sequence[Frame | FastFrame], ids: list[str], default_times: Sequence[float]
    ) -> Self:
        """`default_times` has the `ts` for each of `messages` that has none."""
        return replace(
            cls.from_levels([message.rssi for message in messages]),
            id=ids,
            site=[message.site for message in messages],
            device=[message.device for message in messages],
            ts=np.array([message.ts or time for message, time in zip(messages, default_times, strict=True)], float),
            partial=np.array([message.partial for message in messages], np.bool_),
        )

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        batches = [batch for batch in batches if batch]
        if len(batches) <= 1:
            return batches[0] if batches else cls.from_levels([])
        return cls(
            id=[id for batch in batches for id in batch.id],
            site=[site for batch in batches for site in batch.site],
            device=[device for batch in batches for device in batch.device],
            ts=np.concatenate([batch.ts for batch in batches]),
            partial=np.concatenate([batch.partial for batch in batches]),
            late=np.concatenate([batch.late for batch in batches]),
            start=compute_offsets(np.concatenate([batch.reading_counts for batch in batches])),
            readings=np.concatenate([batch.readings.view(np.uint8) for batch in batches]).view(READING),
        )

    @property
    def reading_counts(self) -> NDArray[np.int64]:
        """[n] the number of readings in each frame."""
        return np.diff(self.start)

    @property
    def reading_rows(self) -> NDArray[np.int64]:
        """[readings] the row of the frame that each reading belongs to."""
        return np.repeat(np.arange(len(self)), self.reading_counts)

    @cached_property
    def device_keys(self) -> list[DeviceKey]:
        return list(zip(self.site, self.device, strict=True))

    @cached_property
    def unique_devices(self) -> UniqueDevices:
        return UniqueDevices.from_columns(self.site, self.device)

    def select_rows(self, selection: ArrayLike) -> FrameBatch:
        all_rows = np.arange(len(self))
        rows = all_rows[np.asarray(selection)] if np.size(selection) else all_rows[:0]
        if len(rows) and (np.diff(rows) == 1).all():
            return self if len(rows) == len(self) else self._slice_rows(rows[0], rows[-1] + 1)
        counts, row_list = self.reading_counts[rows], rows.tolist()
        start = compute_offsets(counts)
        reading_indices = np.repeat(self.start[rows] - start[:-1], counts) + np.arange(start[-1])
        ids, sites, devices = ([column[row] for row in row_list] for column in (self.id, self.site, self.device))
        readings = self.readings.take(reading_indices)
        return FrameBatch(ids, sites, devices, self.ts[rows], self.partial[rows], self.late[rows], start, readings)

    def _slice_rows(self, start_row: int, end_row: int) -> FrameBatch:
        columns = {
            name: getattr(self, name)[start_row:end_row] for name in ("id", "site", "device", "ts", "partial", "late")
        }
        start = self.start[start_row : end_row + 1]
        return FrameBatch(**columns, start=start - start[0], readings=self.readings[start[0] : start[-1]])

    def select_measured_readings(self) -> Self:
        """Return the frames without the readings whose `level` is NaN."""
        is_measured = ~np.isnan(self.readings["level"])
        return replace(
            self, start=compute_offsets(is_measured)[self.start], readings=self.readings.compress(is_measured)
        )

    def to_dense(self, anchors: NDArray[np.int64], fill_value: float, field: str = "estimate") -> NDArray[np.float32]:
        """Return `field` of the readings as [n, anchors], with `fill_value` where absent. `anchors` is sorted."""
        columns = np.searchsorted(anchors, self.readings["anchor"]).clip(max=len(anchors) - 1)
        is_present = anchors[columns] == self.readings["anchor"]
        table = np.full((len(self), len(anchors)), fill_value, np.float32)
        table[self.reading_rows[is_present], columns[is_present]] = self.readings[field][is_present]
        return table

    def _encode_columns(self, columns: dict[str, Any]) -> bytes:
        """Format 1 has the plain columns. Format 2 compresses them, with the readings as byte planes."""
        arrays = {name: columns[name].view(np.uint8).data for name in _DTYPE_BY_COLUMN}
        if len(self.readings) >= _MIN_COMPRESSED_READINGS:
            anchor_ids, planes = split_byte_planes(self.readings)
            body = msgspec.msgpack.encode(columns | arrays | {"anchors": anchor_ids.data, "readings": planes.data})
            if len(body) <= _MAX_DECOMPRESSED_BYTES:  # otherwise the plain value is too large, and the batch is split
                return encode_msgpack({"format": _COMPRESSED_FORMAT_VERSION, "zstd": zstd.compress(body, 1)})
        return encode_msgpack({"format": _PLAIN_FORMAT_VERSION} | columns | arrays)

    @classmethod
    def from_msgpack(cls, value: bytes | None) -> Self:
        """Decode a `value` from `to_msgpack`. Raise ValueError for any other: compiled code checks no bounds."""
        with suppress(AttributeError, LookupError, TypeError, ValueError, zstd.ZstdError):
            columns = decode_record(value)
            if (version := columns.pop("format")) == _COMPRESSED_FORMAT_VERSION:
                columns = decode_record(zstd.ZstdDecompressor().decompress(columns["zstd"], _MAX_DECOMPRESSED_BYTES))
                anchor_ids, planes = (
                    np.frombuffer(columns.pop("anchors"), "<i8"),
                    np.frombuffer(columns["readings"], "u1"),
                )
                columns["readings"] = join_byte_planes(anchor_ids, planes, READING).view(np.uint8)
            arrays = {
                name: np.frombuffer(bytearray(memoryview(columns[name])), dtype)
                for name, dtype in _DTYPE_BY_COLUMN.items()
            }
            frames = cls(**columns | arrays)
            if (
                version in (_PLAIN_FORMAT_VERSION, _COMPRESSED_FORMAT_VERSION)
                and {len(frames), len(frames.reading_counts)} == {len(columns["site"]), len(columns["device"])}
                and {len(frames.ts), len(frames.partial), len(frames.late)} == {len(frames.reading_counts)}
                and set(map(type, chain(frames.id, frames.site, frames.device))) <= {str}
                and (frames.start[0], frames.start[-1]) == (0, len(frames.readings))
                and (frames.reading_counts >= 0).all()
            ):
                return frames
        raise InputError(
            f"not a frame batch in msgpack format {_PLAIN_FORMAT_VERSION} or {_COMPRESSED_FORMAT_VERSION}",
            "undecodable",
        )


def count_decompressed_bytes(value: bytes) -> int:
    """Return the size of the columns in a `value` from `FrameBatch.to_msgpack`, and the length of any other value."""
    with suppress(LookupError, TypeError, ValueError, zstd.ZstdError):
        return max(
            zstd.get_frame_info(decode_record(value)["zstd"]).decompressed_size or _MAX_DECOMPRESSED_BYTES, len(value)
        )
    return len(value)


def compute_offsets(counts: NDArray) -> NDArray[np.int64]:
    """Return [n + 1] the start offsets of n consecutive segments of lengths `counts`, then the total length."""
    start = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=start[1:])
    return start


@njit_cached(nogil=True)
def _build_sorted_readings(start: NDArray, anchors: NDArray, levels: NDArray) -> tuple[NDArray, NDArray]:
    """Return the offsets and readings, each frame sorted by anchor, without out-of-range levels.

    Of an anchor that occurs twice in a frame, the higher level is retained.
    """
    readings, output_start, reading_count = np.zeros(len(anchors), READING), np.zeros_like(start), 0
    order = np.empty(len(anchors), np.int64)
    for frame in range(len(start) - 1):
        frame_anchors = anchors[start[frame] : start[frame + 1]]
        _sort_indices(frame_anchors, order)
        for rank in range(len(frame_anchors)):
            i = start[frame] + order[rank]
            level = levels[i]
            if not MIN_LEVEL_DBM < level < MAX_LEVEL_DBM:
                continue
            if reading_count > output_start[frame] and readings[reading_count - 1].anchor == anchors[i]:
                reading_count -= 1
                level = max(level, readings[reading_count].level)
            reading = readings[reading_count]
            reading.anchor, reading.level, reading.estimate, reading.variance = anchors[i], level, level, np.nan
            reading_count += 1
        output_start[frame + 1] = reading_count
    return output_start, readings[:reading_count]


@njit_no_alloc
def _sort_indices(values: NDArray, order: NDArray) -> None:
    """Fill `order` by counting ranks. Being branch-free, this is faster than a sort for the anchors of one scan."""
    for i, value in enumerate(values):
        rank = 0
        for j in range(len(values)):
            rank += (values[j] < value) | ((values[j] == value) & (j < i))
        order[rank] = i
