"""The difference between two models' fixes of the same recorded scans, and each model's accuracy where truth exists."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import hypot
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from ...models.inference.offline_pipeline import EventRow, locate_messages
from ...models.inference.site_model import SiteModel
from ..datasets.readers import RecordedScan

_ZONE_CHANGE_COUNT = 10
_COMPARED_FIELDS = ("status", "floor", "zone", "label")


class ModelScore(BaseModel):
    """Fractions are from 0 to 1. A value is None if no scan has the truth for it."""

    located: float
    mean_error: float | None
    """Metres, over the scans whose truth and fix both have coordinates."""
    p90_error: float | None
    within_radius: float | None
    correct_floor: float | None
    correct_zone: float | None
    correct_label: float | None


class ZoneChange(BaseModel):
    baseline: str | None
    candidate: str | None
    fixes: int


class Comparison(BaseModel):
    fixes: int
    baseline: ModelScore
    candidate: ModelScore
    changed: dict[str, float]
    """By field, the fraction of fixes in which it differs."""
    median_shift: float | None
    """Metres between the two positions."""
    p90_shift: float | None
    zone_changes: list[ZoneChange]
    """The most frequent ones."""


def compare_models(baseline: SiteModel, candidate: SiteModel, scans: Sequence[RecordedScan], window: int) -> Comparison:
    """Locate `scans`, of which at least one gives a fix. Both models have the site and the source of `scans`."""
    old_events, new_events = (list(locate_messages(model, scans, window)) for model in (baseline, candidate))
    pairs = list(zip(old_events, new_events, strict=True))
    shifts = [hypot(old["x"] - new["x"], old["y"] - new["y"]) for old, new in pairs if None not in (old["x"], new["x"])]
    zone_counts = Counter((old["zone"], new["zone"]) for old, new in pairs if old["zone"] != new["zone"])
    return Comparison(
        fixes=len(pairs),
        baseline=_score_events(old_events, scans),
        candidate=_score_events(new_events, scans),
        changed={field: fmean(old[field] != new[field] for old, new in pairs) for field in _COMPARED_FIELDS},
        median_shift=_summarize_values(shifts, np.median),
        p90_shift=_summarize_values(shifts, _compute_p90),
        zone_changes=[
            ZoneChange(baseline=old_zone, candidate=new_zone, fixes=count)
            for (old_zone, new_zone), count in zone_counts.most_common(_ZONE_CHANGE_COUNT)
        ],
    )


def _score_events(events: list[EventRow], scans: Sequence[RecordedScan]) -> ModelScore:
    pairs = [(event, scans[int(event["id"]) - 1]) for event in events]
    errors_and_radii = [
        (hypot(event["x"] - scan.x, event["y"] - scan.y), event["radius"] or 0)
        for event, scan in pairs
        if None not in (event["x"], scan.x, scan.y)
    ]
    errors = [error for error, _ in errors_and_radii]
    return ModelScore(
        located=fmean(event["status"] == "located" for event in events),
        mean_error=_summarize_values(errors),
        p90_error=_summarize_values(errors, _compute_p90),
        within_radius=_summarize_values(error <= radius for error, radius in errors_and_radii),
        correct_floor=_summarize_values(event["floor"] == scan.floor for event, scan in pairs if scan.floor),
        correct_zone=_summarize_values(event["zone"] == scan.zone for event, scan in pairs if scan.zone),
        correct_label=_summarize_values(event["label"] == scan.label for event, scan in pairs if scan.label),
    )


def _summarize_values(values: Iterable[float], statistic: Callable = np.mean) -> float | None:
    return float(statistic(values)) if (values := list(values)) else None


def _compute_p90(values: list[float]) -> float:
    return float(np.percentile(values, 90))
