"""Segment shots by time gaps. A visit is a run of one label's shots in a batch; a session is a run of its visits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...schemas.frames import Shot
from ..core.frame_batch import FrameBatch, compute_offsets
from ..core.protocols import Arrays
from ..encoders.auto.fingerprints import compute_prototype, estimate_noise_floor

VISIT_GAP_SECONDS = 300.0
"""A longer gap ends a visit or a session."""
MIN_EVIDENCE_SHOTS = 3
"""The minimum shot count that is evidence of a change. One or two shots may be outliers."""


@dataclass(frozen=True, eq=False)
class Visit:
    label: str
    batch: str
    start_ts: float
    end_ts: float
    shots: FrameBatch
    prototype: Arrays


class VisitTable(NamedTuple):
    """The prototypes of a sequence of visits, as a CSR matrix of shape [visits, anchors]."""

    anchors: NDArray[np.int64]
    """Ascending ids."""
    entry_offsets: NDArray[np.int64]
    """[visits + 1] visit i has the entries from `entry_offsets[i]` to `entry_offsets[i + 1]`."""
    anchor_columns: NDArray[np.int64]
    """[entries] index into `anchors`."""
    detection_rate: NDArray[np.float32]
    level_above_floor_db: NDArray[np.float32]
    """[entries] at least 0."""
    shot_counts: NDArray[np.int64]
    """[visits]"""

    @classmethod
    def from_visits(cls, visits: Sequence[Visit]) -> Self:
        anchor_ids, rate, level = (
            np.concatenate([visit.prototype[name] for visit in visits]) for name in ("anchors", "rate", "level")
        )
        anchors, columns = np.unique(anchor_ids, return_inverse=True)
        offsets = compute_offsets(np.array([len(visit.prototype["anchors"]) for visit in visits]))
        level_db = (level - estimate_noise_floor(level)).clip(0)
        return cls(anchors, offsets, columns, rate, level_db, np.array([len(visit.shots) for visit in visits]))


def split_into_visits(shots: Iterable[Shot]) -> list[Visit]:
    """Return the visits of one label's `shots`, all of which must have a `ts`."""
    shots_by_batch = defaultdict[str, list[Shot]](list)
    for shot in sorted(shots, key=lambda shot: shot.ts or 0.0):
        shots_by_batch[shot.batch or ""].append(shot)
    return [
        _create_visit(batch, batch_shots[start:end])
        for batch, batch_shots in shots_by_batch.items()
        for start, end in pairwise([*find_visit_starts([shot.ts or 0.0 for shot in batch_shots]), None])
    ]


def group_into_sessions(visits: Iterable[Visit]) -> list[list[Visit]]:
    """Return the sessions, ordered by start time."""
    ordered_visits = sorted(visits, key=lambda visit: (visit.batch, visit.start_ts, visit.label))
    batches = (list(group) for _, group in groupby(ordered_visits, key=lambda visit: visit.batch))
    sessions = (
        batch[start:end]
        for batch in batches
        for start, end in pairwise([*find_visit_starts([v.start_ts for v in batch], [v.end_ts for v in batch]), None])
    )
    return sorted(sessions, key=lambda session: session[0].start_ts)


def find_visit_starts(start_times: Sequence[float], end_times: Sequence[float] | None = None) -> list[int]:
    """Return 0 and the index of each item that starts more than `VISIT_GAP_SECONDS` after all earlier items end.

    `start_times` must be ascending. Without `end_times`, the items have no duration.
    """
    latest_end_times = accumulate(end_times or start_times, max)
    gaps = (start - end for start, end in zip(start_times[1:], latest_end_times, strict=False))
    return [0, *(index for index, gap in enumerate(gaps, 1) if gap > VISIT_GAP_SECONDS)]


def _create_visit(batch: str, shots: list[Shot]) -> Visit:
    times = np.array([shot.ts for shot in shots])
    frames = replace(FrameBatch.from_levels([shot.rssi for shot in shots]), ts=times)
    return Visit(shots[0].label, batch, times.item(0), times.item(-1), frames, compute_prototype(frames))
