"""Publishing of the time at which each registered anchor last occurred in a frame."""

from collections.abc import Mapping

import numpy as np

from ...models.core.frame_batch import FrameBatch
from ...models.core.protocols import SignalBatch
from ...models.inference.site_layout import SiteLayout
from ...schemas.control_messages import AnchorActivity
from ...schemas.identifiers import compute_anchor_id
from ..client.control_log import ControlState
from ..runtime.batch import Batch

_PUBLISH_INTERVAL_SECONDS = 10.0


class AnchorMonitor:
    def __init__(self, topic: str, control_state: ControlState) -> None:
        self._topic, self._control_state = topic, control_state
        self._unpublished_times_by_site: dict[str, dict[int, float]] = {}  # by anchor id
        self._next_publish_time = 0.0

    def record_scans(self, scans: SignalBatch, layouts: Mapping[str, SiteLayout], now: float) -> None:
        """Record the anchors in `scans`. A site is skipped once all its anchors have occurred in this interval."""
        for site, layout in layouts.items():
            times, anchor_ids = self._unpublished_times_by_site.get(site, {}), layout.anchor_ids
            if len(times) < len(anchor_ids):
                new_ids = np.intersect1d(_list_anchor_ids(scans, site), anchor_ids).tolist()
                self._unpublished_times_by_site[site] = times | dict.fromkeys(new_ids, now)

    def publish_activity(self, batch: Batch, layouts: Mapping[str, SiteLayout]) -> None:
        """Publish this worker's times merged with those of the others, because compaction keeps one record per site."""
        if self._unpublished_times_by_site and batch.now >= self._next_publish_time:
            for site, new_times in self._unpublished_times_by_site.items():
                times = self._control_state.anchor_times_by_site.get(site, {}) | new_times
                pairs = [(anchor, times[anchor]) for anchor in layouts[site].anchor_ids.tolist() if anchor in times]
                batch.output.add_records(self._topic, 0, [AnchorActivity(site=site, times=pairs).to_record()])
            self._unpublished_times_by_site, self._next_publish_time = {}, batch.now + _PUBLISH_INTERVAL_SECONDS


def _list_anchor_ids(scans: SignalBatch, site: str) -> np.ndarray:
    if not isinstance(scans, FrameBatch):
        return np.array([compute_anchor_id(scans.receiver)])
    is_selected = np.repeat([name == site for name in scans.site], np.diff(scans.start))
    return scans.readings["anchor"][is_selected & ~np.isnan(scans.readings["level"])]
