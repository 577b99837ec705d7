"""Sampling of live frames, without their devices, to the samples topic. A token bucket limits each site.

The health check gets the recent frames of each label. The trainer gets the first frame of each device at each label, so
that devices that stand still do not fill its sample.
"""

import random
from collections import defaultdict
from itertools import islice

from cachetools import FIFOCache

from ...models.core.frame_batch import FrameBatch
from ...models.encoders.auto.traffic import MAX_SCAN_COUNT
from ...models.inference.location_events import Event
from ...schemas.control_messages import HealthSample, TrafficSample
from ..runtime.batch import Batch

_MAX_VISIT_COUNT = 50_000  # pairs of device and label that are not sampled again
_SLOTS_PER_LABEL = 12
_MIN_SAMPLE_INTERVAL_SECONDS = 2.0  # per label
_TOKENS_PER_SECOND = 50  # one token examines one frame; the active sites share the rate equally
_MAX_TOKENS = 200  # per site
_SITE_IDLE_SECONDS = 60.0


class FrameSampler:
    def __init__(self, topic: str) -> None:
        self._topic, self._refill_time = topic, 0.0
        self._tokens_by_site: dict[str, float] = {}
        self._last_seen_by_site: dict[str, float] = {}
        self._last_samples: dict[tuple[str, str], tuple[float, int]] = {}  # time and slot, by site and label
        self._sampled_visits = FIFOCache[int, None](_MAX_VISIT_COUNT)  # by hash, which names no device

    def sample_frames(self, batch: Batch, frames: FrameBatch, events: list[Event]) -> None:
        sites = set(frames.site)
        self._last_seen_by_site |= dict.fromkeys(sites, batch.now)
        self._refill_tokens(batch.now)
        rows_by_site = defaultdict[str, list[int]](list)
        if any(self._tokens_by_site.get(site, _MAX_TOKENS) >= 1 for site in sites):
            for row, site in enumerate(frames.site):
                rows_by_site[site].append(row)
        for site, rows in rows_by_site.items():
            tokens = self._tokens_by_site.get(site, _MAX_TOKENS)
            self._tokens_by_site[site] = tokens - min(int(tokens), len(rows))
            for row in islice(rows, int(tokens)):
                self._sample_frame(batch, frames, row, events[row])

    def _refill_tokens(self, now: float) -> None:
        if (elapsed_seconds := now - self._refill_time) >= 1:
            self._last_seen_by_site = {
                site: time for site, time in self._last_seen_by_site.items() if time > now - _SITE_IDLE_SECONDS
            }
            self._refill_time = now
            new_tokens = _TOKENS_PER_SECOND * elapsed_seconds / max(len(self._last_seen_by_site), 1)
            self._tokens_by_site = {
                site: min(self._tokens_by_site.get(site, _MAX_TOKENS) + new_tokens, _MAX_TOKENS)
                for site in self._last_seen_by_site
            }

    def _sample_frame(self, batch: Batch, frames: FrameBatch, row: int, event: Event) -> None:
        if not event.label or event.late:
            return
        site, label = key = event.site, event.label
        (time, slot), visit = self._last_samples.get(key, (0.0, -1)), hash((site, label, event.device))
        is_due = batch.now >= time + _MIN_SAMPLE_INTERVAL_SECONDS
        is_new_visit = event.status == "located" and event.x is not None and visit not in self._sampled_visits
        if not (is_due or is_new_visit):
            return
        readings = frames.select_rows([row]).select_measured_readings().readings
        fields = {
            "site": site,
            "ts": batch.now,
            "anchors": readings["anchor"].tolist(),
            "levels": readings["level"].tolist(),
        }
        if is_due:
            self._last_samples[key] = _, slot = batch.now, (slot + 1) % _SLOTS_PER_LABEL
            batch.output.add_records(self._topic, 0, [HealthSample(label=label, slot=slot, **fields).to_record()])
        if is_new_visit:
            self._sampled_visits[visit] = None
            sample = TrafficSample(slot=random.randrange(MAX_SCAN_COUNT), **fields)
            batch.output.add_records(self._topic, 0, [sample.to_record()])
