"""Aggregate, filter and locate frames without a broker, with the same steps as the agents."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain, pairwise
from typing import Any

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from ...schemas.csi import check_shape
from ...schemas.frames import DEFAULT_SITE, Frame, Shot
from ...schemas.sources import Source
from ..calibration.survey import Survey
from ..calibration.visits import MIN_EVIDENCE_SHOTS
from ..core.device_state import BinaryStateStore
from ..core.frame_batch import DeviceKey, FrameBatch
from ..encoders.registry import create_untrained_encoder
from ..filtering import kalman
from ..filtering.csi_aggregator import CsiAggregator
from ..filtering.csi_packets import CsiPackets
from ..filtering.sighting_aggregator import SightingAggregator
from .location_events import Event, add_degrees, compute_location_events
from .receiver_fusion import ReceiverFusion
from .site_model import SiteModel

EventRow = dict[str, Any]
"""The fields of a location event."""
type ModelLookup = Callable[[Source], Mapping[str, SiteModel]]
"""Returns the models of a source, by site."""

MAX_AGGREGATED_SIGHTINGS = 1 << 15
"""More sightings than this are aggregated in parts."""

_BATCH_SIZE = 4096
_CSI_BATCH_SIZE = 256


def locate_messages(
    model: SiteModel, messages: Sequence[Frame], window: int = kalman.DEFAULT_WINDOW_SCANS
) -> Iterator[EventRow]:
    """Return the RSSI events, then the CSI events. An event's id is the 1-based index of its item in `messages`.

    `window` is the Kalman filter's window in scans. Raise ValueError if a CSI shape differs from `model.shape`.
    """
    return _to_rows(_locate_messages(messages, _create_model_lookup(model), window, 0.0), model)


def locate_frames(messages: Sequence[Frame], get_models: ModelLookup, window: int, default_ts: float) -> list[Event]:
    """Like `locate_messages`, for the frames of any sites. `default_ts` is the time of those that have none."""
    return list(chain.from_iterable(_locate_messages(messages, get_models, window, default_ts)))


def locate_rssi_frames(
    model: SiteModel, frames: FrameBatch, window: int = kalman.DEFAULT_WINDOW_SCANS
) -> Iterator[EventRow]:
    """Yield one event per complete frame, in order, then one per second of each device's sightings."""
    return _to_rows(_locate_frame_batch(frames, _create_model_lookup(model), window), model)


def locate_batches(
    model: SiteModel,
    frames: Iterable[FrameBatch],
    sightings: Iterable[FrameBatch],
    packets: Iterable[CsiPackets],
    window: int,
    create_store: Callable[[], BinaryStateStore] = dict,
) -> Iterator[list[Event]]:
    """Like `locate_messages`, for a file that is read in parts: its complete `frames`, `sightings` and CSI `packets`.

    `create_store` returns an empty store for the state of the devices. The ids of `sightings` must be distinct.
    """
    get_models = _create_model_lookup(model)
    complete_frames = chain(frames, _aggregate_sightings(sightings, create_store()))
    rssi_events = _locate_complete_frames(complete_frames, get_models, window, create_store)
    return _add_degrees(chain(rssi_events, _locate_packets(packets, get_models)), model)


def _create_model_lookup(model: SiteModel) -> ModelLookup:
    return lambda source: {model.site: model} if source == model.source else {}


def _to_rows(event_batches: Iterator[list[Event]], model: SiteModel) -> Iterator[EventRow]:
    return map(asdict, chain.from_iterable(_add_degrees(event_batches, model)))


def _add_degrees(event_batches: Iterable[list[Event]], model: SiteModel) -> Iterator[list[Event]]:
    for events in event_batches:
        if model.georeference:
            add_degrees(events, model.site, model.georeference)
        yield events


def _locate_messages(
    messages: Sequence[Frame], get_models: ModelLookup, window: int, default_ts: float
) -> Iterator[list[Event]]:
    """The result holds no reference to `messages`, which the caller may then free."""
    packets = []
    for number, message in enumerate(messages, 1):
        if message.csi:
            packets.append(CsiPackets.from_frame(message, str(number), default_ts))
            if model := get_models(message.source).get(message.site):
                check_shape(message.csi.shape, model.shape, "the model")
    rssi_messages = ((str(n), message) for n, message in enumerate(messages, 1) if message.csi is None)
    chunks = map(dict, batched(rssi_messages, _BATCH_SIZE, strict=False))
    frames = FrameBatch.from_batches(
        [FrameBatch.from_messages([*chunk.values()], [*chunk], [default_ts] * len(chunk)) for chunk in chunks]
    )
    return chain(_locate_frame_batch(frames, get_models, window), _locate_packets(packets, get_models))


def _locate_frame_batch(frames: FrameBatch, get_models: ModelLookup, window: int) -> Iterator[list[Event]]:
    complete_frames = SightingAggregator({}).aggregate_frames(frames, now=None)
    return _locate_complete_frames([complete_frames], get_models, window, dict)


def _locate_complete_frames(
    batches: Iterable[FrameBatch], get_models: ModelLookup, window: int, create_store: Callable[[], BinaryStateStore]
) -> Iterator[list[Event]]:
    windows, tracks = create_store(), create_store()
    for frames in _split_batches(batches):
        yield compute_location_events(kalman.filter_frames(frames, windows, window), get_models(frames.source), tracks)


def _split_batches(batches: Iterable[FrameBatch]) -> Iterator[FrameBatch]:
    for frames in batches:
        for start in range(0, frame_count := len(frames), _BATCH_SIZE):
            rows = np.arange(start, min(start + _BATCH_SIZE, frame_count))
            yield frames if frame_count <= _BATCH_SIZE else frames.select_rows(rows)


def _aggregate_sightings(batches: Iterable[FrameBatch], states: BinaryStateStore) -> Iterator[FrameBatch]:
    """Aggregate in parts. The end of a part closes all windows, so those that may continue move to the next part."""
    pending_batches: list[FrameBatch] = []
    deferred_count = 0
    for batch in _split_batches(batches):
        if sum(map(len, pending_batches)) - deferred_count >= MAX_AGGREGATED_SIGHTINGS:
            sightings = FrameBatch.from_batches(pending_batches)
            is_deferred = _find_open_sightings(sightings, deferred_count, states)
            yield SightingAggregator(states).aggregate_frames(sightings.select_rows(~is_deferred), now=None)
            pending_batches, deferred_count = [sightings.select_rows(is_deferred)], int(is_deferred.sum())
        pending_batches.append(batch)
    if pending_batches:
        yield SightingAggregator(states).aggregate_frames(FrameBatch.from_batches(pending_batches), now=None)


def _find_open_sightings(sightings: FrameBatch, deferred_count: int, states: BinaryStateStore) -> NDArray[np.bool_]:
    """Return which `sightings` are in their device's last two windows, by a trial aggregation on a copy of `states`.

    The last window alone may be an artefact: a gateway's clock skew shows only in the sightings after its first.
    The first `deferred_count` rows, which were open before, are closed unless their device has later sightings.
    """
    devices, device_indices = sightings.unique_devices
    trial_states = {key: state for key in devices if (state := states.get(key))}
    frames = SightingAggregator(trial_states).aggregate_frames(sightings, now=None)
    row_by_id = {sighting_id: row for row, sighting_id in enumerate(sightings.id)}
    last_rows: dict[DeviceKey, int] = {}
    first_open_rows = dict.fromkeys(devices, len(sightings))
    for key, row in zip(frames.device_keys, map(row_by_id.__getitem__, frames.id), strict=True):
        first_open_rows[key], last_rows[key] = last_rows.get(key, row), row
    rows, is_active = np.arange(len(sightings)), np.isin(device_indices, device_indices[deferred_count:])
    is_open = is_active & (rows >= np.array([*first_open_rows.values()])[device_indices])
    return is_open if is_open.sum() <= 4 * MAX_AGGREGATED_SIGHTINGS else np.zeros_like(is_open)


def _locate_packets(packets: Iterable[CsiPackets], get_models: ModelLookup) -> Iterator[list[Event]]:
    aggregator, fusion = CsiAggregator({}), ReceiverFusion()
    for batch, next_batch in pairwise(chain(batched(packets, _CSI_BATCH_SIZE, strict=False), [()])):
        now = 0.0 if next_batch else math.inf  # no window times out before the last batch
        yield from fusion.compute_events(list(aggregator.aggregate_frames(batch, now)), get_models)


def precompile_kernels() -> None:
    """Compile the numba kernels, or load them from the cache, so that the first real frame is not delayed."""
    rssi: dict[str, float | None] = {"a": -50.0, "b": -70.0}
    old_shots = [Shot(label=str(x), x=x, y=0, batch="old", rssi=rssi) for x in range(2)]
    survey = Survey([*old_shots, *[Shot(label="0", batch="fresh", rssi=rssi | {"new": -30.0})] * MIN_EVIDENCE_SHOTS])
    model = SiteModel.from_survey(DEFAULT_SITE, 1, create_untrained_encoder(), survey.get_shots_by_place())
    list(locate_rssi_frames(model, FrameBatch.from_messages([Frame(device="d", rssi=rssi)], [""], [1.0])))
    model.zones.compute_margin("0", "1", 0j)
