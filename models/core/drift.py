"""Change detection: a z-score test of whether two sets of scans of one place differ by more than noise."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from .frame_batch import FrameBatch

_RMS_Z_SCORE_THRESHOLD, _MAX_Z_SCORE_THRESHOLD = 1.5, 4.5
_STABLE_DETECTION_RATE = 0.6  # an anchor is tested if it exceeds this in either set


def has_signal_changed(old: FrameBatch, new: FrameBatch, tolerance_db: float, ignored: Collection[int] = ()) -> bool:
    """Return whether the levels differ between `old` and `new` by more than a common device offset.

    `tolerance_db` is added in quadrature to each anchor's standard deviation. `ignored` holds anchor ids.
    """
    anchors = np.setdiff1d(np.union1d(old.readings["anchor"], new.readings["anchor"]), np.fromiter(ignored, np.int64))
    if not len(anchors):
        return False
    min_level_dbm = float(min(scans.readings["level"].min() for scans in (old, new)))
    (old_median, old_std, old_rate), (new_median, new_std, new_rate) = (
        _summarize_levels(scans.to_dense(anchors, np.nan, "level"), min_level_dbm) for scans in (old, new)
    )
    if not (is_stable := np.maximum(old_rate, new_rate) > _STABLE_DETECTION_RATE).any():
        return False
    change_db, is_shared = new_median - old_median, is_stable & (old_rate * new_rate > 0)
    offset_db = np.median(change_db[is_shared]) if is_shared.sum() > 2 else 0.0
    z_scores = (np.abs(change_db - offset_db * is_shared) / np.hypot(np.maximum(old_std, new_std), tolerance_db))[
        is_stable
    ]
    return bool(np.sqrt((z_scores**2).mean()) > _RMS_Z_SCORE_THRESHOLD or z_scores.max() > _MAX_Z_SCORE_THRESHOLD)


def _summarize_levels(levels: NDArray[np.float32], min_level_dbm: float) -> tuple[NDArray, NDArray, NDArray]:
    """Return each anchor's median, standard deviation and detection rate, from `levels` [scans, anchors] dBm."""
    detection_rate = (~np.isnan(levels)).mean(0)
    levels = np.where(detection_rate > 0, levels, min_level_dbm)
    return np.nanmedian(levels, axis=0), np.nanstd(levels, axis=0), detection_rate
