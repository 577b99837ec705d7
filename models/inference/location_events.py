"""Build location events from filtered frames."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..core.device_state import BinaryStateStore
from ..core.protocols import Fixes, SignalBatch
from .georeference import Georeference
from .site_model import SiteModel

_STATUSES = np.array(["unknown", "located"], object)
_REASONS = np.array([None, "poor_match", "no_known_anchor"], object)


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    """The fields of a `Location`, whose validation per frame would cost more than inference does."""

    id: str
    site: str
    device: str
    ts: float
    status: str
    x: float | None
    y: float | None
    floor: str | None
    radius: float | None
    label: str | None
    zone: str | None
    confidence: float | None
    model: int | None
    late: bool
    signal: str
    reason: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    receiver: str | None = None
    receivers: list[str] | None = None


class SiteFixes(NamedTuple):
    """The frames of one site in a batch, at the batch's `rows`."""

    rows: Sequence[int]
    frames: SignalBatch
    model: SiteModel | None
    """None if the site is untrained."""
    fixes: Fixes | None
    """None if there is no model, or if it is for another CSI shape."""


def compute_location_events(
    frames: SignalBatch, models: Mapping[str, SiteModel], tracks: BinaryStateStore
) -> list[Event]:
    """Return one event per row of `frames`, in order. `models` maps each site to its model for `frames.source`."""
    return create_events(locate_sites(frames, models, tracks))


def locate_sites(frames: SignalBatch, models: Mapping[str, SiteModel], tracks: BinaryStateStore) -> list[SiteFixes]:
    if len(set(frames.site)) == 1:
        return [_locate_site(range(len(frames)), frames, models.get(frames.site[0]), tracks)]
    rows_by_site: dict[str, list[int]] = {}
    for row, site in enumerate(frames.site):
        rows_by_site.setdefault(site, []).append(row)
    return [
        _locate_site(rows, frames.select_rows(rows), models.get(site), tracks) for site, rows in rows_by_site.items()
    ]


def create_events(parts: Sequence[SiteFixes]) -> list[Event]:
    """Return the events of one batch's `parts`, in the order of its rows."""
    if len(parts) == 1:
        return _create_site_events(parts[0])
    event_by_row = {
        row: event for part in parts for row, event in zip(part.rows, _create_site_events(part), strict=True)
    }
    return [event_by_row[row] for row in range(len(event_by_row))]


def add_degrees(events: Sequence[Event], site: str, georeference: Georeference) -> None:
    """Set the latitude and longitude of those of `events` that belong to `site` and have coordinates."""
    if events := [event for event in events if event.site == site and event.x is not None]:
        latitudes, longitudes = georeference.to_degrees(*np.array([(event.x, event.y) for event in events]).T)
        for event, latitude, longitude in zip(events, latitudes.tolist(), longitudes.tolist(), strict=True):
            event.latitude, event.longitude = latitude, longitude


def _locate_site(
    rows: Sequence[int], frames: SignalBatch, model: SiteModel | None, tracks: BinaryStateStore
) -> SiteFixes:
    if model is None or not model.prototypes:
        return SiteFixes(rows, frames, None, None)
    return SiteFixes(
        rows, frames, model, model.matcher.locate_frames(frames, tracks) if model.shape == frames.shape else None
    )


def _create_site_events(part: SiteFixes) -> list[Event]:
    _, frames, model, fixes = part
    frame_columns = frames.id, frames.site, frames.device, frames.ts.tolist()
    reasons = repeat(None)
    if model is None:
        fix_columns = repeat("untrained"), *[repeat(None)] * 7
    elif fixes is None:  # the frames were admitted before the site had a model
        fix_columns, reasons = (repeat("unknown"), *[repeat(None)] * 7), repeat("other_csi_shape")
    else:
        label, zone, floor = model.place_names[:, fixes.place_index].tolist()
        x, y, radius, confidence = _to_rounded_lists(
            np.array([fixes.x, fixes.y, fixes.radius, fixes.confidence], float)
        )
        fix_columns = _STATUSES.take(fixes.in_distribution).tolist(), x, y, floor, radius, label, zone, confidence
        reasons = _REASONS.take(~fixes.in_distribution * (1 + (fixes.place_index < 0))).tolist()
    return list(
        map(
            Event,
            *frame_columns,
            *fix_columns,
            repeat(model.version if model else None),
            frames.late.tolist(),
            repeat(frames.source.signal),
            reasons,
        )
    )


def _to_rounded_lists(values: NDArray[np.float64]) -> list[list[float | None]]:
    rounded_values, is_missing = values.round(3), np.isnan(values)
    return (np.where(is_missing, np.array(None), rounded_values) if is_missing.any() else rounded_values).tolist()
