"""Reconstructs the timestamps and arrival order that recorded frames would have had in a stream."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import compress, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..files.source_file import InvalidFileError, NoticeHandler
from ..files.spool import Spool
from ..tables.row_chunk import RowChunk

SORT_PARTITION_ROWS = 1 << 17
_KEYS_PER_PARTITION = 64  # sampled to find its bounds


def fill_missing_timestamps(
    path: Path, chunks: Spool[RowChunk], is_long_format: bool, has_devices: bool, notify: NoticeHandler
) -> Spool[RowChunk]:
    """Set `ts` for each device, or for sightings each gateway, whose timestamps are all missing (NaN) or 0."""
    if all((chunk.columns["ts"] > 0).all() for chunk in chunks):
        return chunks
    previous_ts = next((ts for chunk in chunks for ts in chunk.columns["ts"].tolist() if ts > 0), 0.0)
    if is_long_format and not previous_ts and any(_find_missing_times(chunk).any() for chunk in chunks):
        raise InvalidFileError(
            path, "a table with one row per reading needs timestamps: select their column with --column ts=NAME"
        )
    running_clocks = {
        clock
        for chunk in (chunks if previous_ts else ())
        for clock in compress(_iterate_clock_keys(chunk, has_devices), chunk.columns["ts"] > 0)
    } - {None}
    filled_chunks, row_count_by_device, inherited_count = Spool[RowChunk](), Counter[str](), 0
    for chunk in chunks:
        times = chunk.columns["ts"].tolist()
        rows = zip(
            _iterate_clock_keys(chunk, has_devices),
            chunk.columns["device"],
            chunk.columns["partial"].tolist(),
            strict=True,
        )
        for row, (clock, device, is_partial) in enumerate(rows):
            if times[row] > 0:
                previous_ts = times[row]
            elif clock in running_clocks:
                continue
            elif is_partial and previous_ts:
                times[row], inherited_count = previous_ts, inherited_count + 1
            elif has_devices:
                times[row] = row_count_by_device[device] = row_count_by_device[device] + 1
            else:
                times[row] = 1
        chunk.columns["ts"] = np.array(times, np.float64)
        if (is_missing := _find_missing_times(chunk)).any():
            raise InvalidFileError(path, "ts is missing, although other rows have it", chunk.row_numbers[is_missing][0])
        np.nan_to_num(chunk.columns["ts"], copy=False)
        filled_chunks.append(chunk)
    if max(row_count_by_device.values(), default=0) > 1:
        notify(f"assumed 1 s intervals for the rows of devices without timestamps: {row_count_by_device.total():,}")
    if inherited_count:
        notify(f"used the previous row's timestamp for the readings of gateways without a clock: {inherited_count:,}")
    return filled_chunks


def _find_missing_times(chunk: RowChunk) -> NDArray[np.bool_]:
    """A sighting without readings needs no time."""
    return np.isnan(chunk.columns["ts"]) & ((chunk.readings.counts > 0) | ~chunk.columns["partial"])


def _iterate_clock_keys(chunk: RowChunk, has_devices: bool) -> Iterator[Hashable]:
    """Yield each row's device, or for a sighting the tuple of its gateways. None is a clock of that row alone."""
    anchors = iter(chunk.readings.anchors.tolist())
    for device, is_partial, count in zip(
        chunk.columns["device"], chunk.columns["partial"].tolist(), chunk.readings.counts.tolist(), strict=True
    ):
        gateways = tuple(islice(anchors, count))
        yield gateways if is_partial else device if has_devices else None


def restore_arrival_order(chunks: Spool[RowChunk], notify: NoticeHandler) -> Spool[RowChunk]:
    """Sort the rows of a long table by timestamp if they are grouped by gateway or in descending time order.

    Any other order is preserved: with clock skew, it is the only evidence of which readings are simultaneous.
    """
    if _is_sorted(chunks) or not _needs_sorting(chunks):
        return chunks
    notify("sorted the readings by timestamp")
    return _sort_by_time(chunks)


def _is_sorted(chunks: Iterable[RowChunk]) -> bool:
    previous_ts = 0.0
    for chunk in chunks:
        if (np.diff(chunk.columns["ts"], prepend=previous_ts) < 0).any():
            return False
        previous_ts = chunk.columns["ts"][-1]
    return True


def _needs_sorting(chunks: Iterable[RowChunk]) -> bool:
    ts_by_device, gateways_by_device = dict[str, float](), defaultdict[str, list[str]](list)
    has_forward_step, has_backward_step, is_grouped_by_gateway = False, False, True
    for chunk in chunks:
        devices, times = (chunk.columns[field][chunk.readings.counts > 0].tolist() for field in ("device", "ts"))
        for device, ts, gateway in zip(devices, times, chunk.readings.anchors.tolist(), strict=True):
            step_seconds, ts_by_device[device] = ts - ts_by_device.get(device, ts), ts
            has_forward_step |= step_seconds > 0
            has_backward_step |= step_seconds < 0
            if is_grouped_by_gateway and (gateways := gateways_by_device[device])[-1:] != [gateway]:
                is_grouped_by_gateway = gateway not in gateways
                gateways.append(gateway)
        if has_forward_step and has_backward_step and not is_grouped_by_gateway:
            return False
    return has_backward_step


def _sort_by_time(chunks: Spool[RowChunk]) -> Spool[RowChunk]:
    """A stable distribution sort: split the rows into ranges of time that fit in memory, and sort each range."""
    sampling_step = max(SORT_PARTITION_ROWS // _KEYS_PER_PARTITION, 1)
    sampled_keys = np.concatenate([_get_sort_keys(chunk)[::sampling_step].copy() for chunk in chunks])
    bounds = np.sort(sampled_keys)[_KEYS_PER_PARTITION::_KEYS_PER_PARTITION]
    pieces, pieces_by_partition = Spool[RowChunk](), defaultdict[int, list[int]](list)
    for chunk in chunks:
        partitions = bounds.searchsorted(_get_sort_keys(chunk))
        for partition in np.unique(partitions).tolist():
            pieces_by_partition[partition].append(len(pieces))
            pieces.append(chunk.select_rows(np.flatnonzero(partitions == partition)))
    ranges = (
        RowChunk.from_chunks([pieces[index] for index in indices]) for _, indices in sorted(pieces_by_partition.items())
    )
    return Spool(chunk.select_rows(chunk.columns["ts"].argsort(kind="stable")) for chunk in ranges)


def _get_sort_keys(chunk: RowChunk) -> NDArray[np.complexfloating]:
    """numpy orders complex numbers lexicographically, so the row number breaks ties."""
    return chunk.columns["ts"] + 1j * chunk.row_numbers
