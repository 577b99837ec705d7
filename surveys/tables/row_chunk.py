"""The parsed fields and readings of consecutive rows, in columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..captures.csi_frames import MessageFields

type RowItem = tuple[int, MessageFields]
"""A row number and the fields of one message. A row that references a capture yields several."""


class Readings(NamedTuple):
    """The m readings of n rows, in row order."""

    counts: NDArray[np.int64]
    """[n] the number of readings in each row."""
    anchors: NDArray[np.object_]
    """[m] names."""
    levels: NDArray[np.floating]
    """[m] dBm."""

    @classmethod
    def from_levels(cls, scans: Sequence[Mapping[str, float | None]]) -> Self:
        return cls(
            np.fromiter(map(len, scans), np.int64),
            np.fromiter(chain.from_iterable(scans), object),
            np.fromiter(chain.from_iterable(scan.values() for scan in scans), np.float64),
        )

    def iterate_levels(self) -> Iterator[dict[str, float]]:
        """Yield dBm by anchor for each row. To save memory, equal levels are one object."""
        levels, level_indices = np.unique(self.levels, return_inverse=True)
        pairs = zip(self.anchors.tolist(), levels.astype(object)[level_indices].tolist(), strict=True)
        return (dict(islice(pairs, count)) for count in self.counts.tolist())


@dataclass(frozen=True)
class RowChunk:
    row_numbers: NDArray[np.int64]
    """[n] 1-based row numbers in the file."""
    columns: dict[str, NDArray[Any]]
    """[n] values by field, with None for a missing one."""
    readings: Readings

    def __len__(self) -> int:
        return len(self.row_numbers)

    @classmethod
    def from_chunks(cls, chunks: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([chunk.row_numbers for chunk in chunks]),
            {field: np.concatenate([chunk.columns[field] for chunk in chunks]) for field in chunks[0].columns},
            Readings(*map(np.concatenate, zip(*(chunk.readings for chunk in chunks), strict=True))),
        )

    def select_rows(self, rows: NDArray[np.intp]) -> RowChunk:
        all_counts, anchors, levels = self.readings
        counts = all_counts[rows]
        indices = np.repeat(all_counts.cumsum()[rows] - counts.cumsum(), counts) + np.arange(counts.sum())
        columns = {field: values[rows] for field, values in self.columns.items()}
        return RowChunk(self.row_numbers[rows], columns, Readings(counts, anchors[indices], levels[indices]))

    def iterate_items(self) -> Iterator[RowItem]:
        fields, columns = list(self.columns), [values.tolist() for values in self.columns.values()]
        for row_number, rssi, *values in zip(
            self.row_numbers.tolist(), self.readings.iterate_levels(), *columns, strict=True
        ):
            item = {field: value for field, value in zip(fields, values, strict=True) if value is not None}
            item["rssi"] = rssi
            yield row_number, item
