"""Locates the frames of a `ScanFile` in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ...models.core.device_state import BinaryStateStore
from ...models.core.frame_batch import DeviceKey, FrameBatch, compute_offsets
from ...models.filtering.csi_packets import CsiPackets
from ...models.inference.location_events import Event
from ...models.inference.offline_pipeline import locate_batches
from ...models.inference.site_model import SiteModel
from ...schemas.csi import check_shape
from ...schemas.identifiers import pack_anchor_ids
from ...schemas.sources import RSSI
from ..files.source_file import NoticeHandler
from ..files.spool import SpooledStateStore
from .scan_file import ScanFile
from .spelling_variants import find_surveyed_spellings


class _DiscardingStateStore:
    """For devices that have one frame each."""

    def get(self, key: DeviceKey, /) -> None:
        return None

    def update(self, states: Iterable[tuple[DeviceKey, bytes]], /) -> None:
        pass


def locate_scan_file(
    model: SiteModel, scans: ScanFile, window: int, notify: NoticeHandler = lambda _: None
) -> Iterator[list[Event]]:
    """Yield the events of `locate_messages` in batches. Raise ValueError if a CSI shape differs from the model's."""
    create_store: Callable[[], BinaryStateStore] = SpooledStateStore if scans.has_devices else _DiscardingStateStore
    spellings = _match_anchor_spellings(model, scans, notify)
    frames = _iterate_batches(scans, spellings, is_partial=False) if scans.sighting_count < scans.frame_count else ()
    sightings = _iterate_batches(scans, spellings, is_partial=True) if scans.sighting_count else ()
    packets = _iterate_packets(model, scans) if scans.sources - {RSSI} else ()
    return locate_batches(model, frames, sightings, packets, window, create_store)


def _match_anchor_spellings(model: SiteModel, scans: ScanFile, notify: NoticeHandler) -> dict[str, str]:
    """Return the surveyed name for each anchor of the first chunk that the file spells with other separators."""
    id_arrays = [array for arrays in model.prototypes.values() for name, array in arrays.items() if "anchor" in name]
    surveyed_ids = set(np.unique(np.concatenate(id_arrays)).tolist()) if id_arrays else set()
    spellings = find_surveyed_spellings(dict.fromkeys(scans.chunks[0].readings.anchors.tolist()), surveyed_ids)
    if spellings:
        pairs = ", ".join(f"{variant!r} as {spelling!r}" for variant, spelling in spellings.items())
        notify(f"read anchors by their names in the survey, which live frames must use: {pairs:.300}")
    return spellings


def _iterate_batches(scans: ScanFile, spellings: dict[str, str], is_partial: bool) -> Iterator[FrameBatch]:
    frame_count = 0
    for chunk in scans.chunks:
        is_selected = chunk.columns["partial"] == is_partial
        if "csi" in chunk.columns:
            is_selected &= np.array([csi is None for csi in chunk.columns["csi"]])
        numbers, frame_count = np.flatnonzero(is_selected) + frame_count + 1, frame_count + len(chunk)
        if not is_selected.all():
            chunk = chunk.select_rows(np.flatnonzero(is_selected))
        if chunk:
            counts, anchors, levels = chunk.readings
            names: list[str] = anchors.tolist()
            names = [spellings.get(name, name) for name in names] if spellings else names
            anchor_ids = np.frombuffer(pack_anchor_ids(names), "<i8")
            yield replace(
                FrameBatch.from_readings(compute_offsets(counts), anchor_ids, levels),
                id=list(map(str, numbers.tolist())),
                site=chunk.columns["site"].tolist(),
                device=chunk.columns["device"].tolist(),
                ts=chunk.columns["ts"].copy(),
                partial=chunk.columns["partial"].copy(),
            )


def _iterate_packets(model: SiteModel, scans: ScanFile) -> Iterator[CsiPackets]:
    for number, frame in enumerate(scans.iterate_frames(), 1):
        if frame.csi:
            if (frame.site, frame.source) == (model.site, model.source):
                check_shape(frame.csi.shape, model.shape, "the model")
            yield CsiPackets.from_frame(frame, str(number), 0.0)
