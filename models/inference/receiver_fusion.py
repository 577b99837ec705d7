"""Fusion of the CSI receivers that detect the same device: the product of their posteriors over labels.

Each sample still gives one event. Its fix combines that sample with the newest one of every other receiver, if that is
at most `MAX_SAMPLE_AGE_SECONDS` apart. This state is too short-lived to store, so fusion restarts after a rebalance.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from cachetools import TTLCache
from numpy.typing import NDArray
from scipy.special import softmax

from ...schemas.sources import Source
from ..core.csi_batch import CsiBatch
from ..core.frame_batch import DeviceKey
from ..core.protocols import SignalBatch
from ..encoders.csi.position_estimate import PositionEstimator
from .location_events import Event, SiteFixes, create_events, locate_sites
from .site_model import SiteModel

MAX_SAMPLE_AGE_SECONDS = 3.0

_MAX_DEVICE_COUNT = 10_000
_EXPIRY_SECONDS = 30.0
_FIX_FIELDS = ("status", "reason", "x", "y", "floor", "radius", "label", "zone", "confidence")


class _Observation(NamedTuple):
    event: Event
    frames: SignalBatch
    """The batch that has the sample, which tells its receiver."""
    model: SiteModel
    posterior: NDArray[np.float64]
    """[places of `model`]"""


class _Evidence(NamedTuple):
    ts: float
    labels: Mapping[str, int]
    """Each label's index into `posterior`."""
    posterior: NDArray[np.float64]


class ReceiverFusion:
    def __init__(self) -> None:
        self._evidence = TTLCache[DeviceKey, dict[str, _Evidence]](_MAX_DEVICE_COUNT, _EXPIRY_SECONDS)  # by receiver

    def compute_events(
        self, batches: Sequence[CsiBatch], get_models: Callable[[Source], Mapping[str, SiteModel]]
    ) -> list[list[Event]]:
        """Return the events of each of `batches`, whose samples are fused in the order of their `ts`."""
        events_by_batch, observations = [], list[_Observation]()
        for batch in batches:
            parts = locate_sites(batch, get_models(batch.source), {})
            events_by_batch.append(events := create_events(parts))
            for event in events:
                event.receiver = batch.receiver or None
            for rows, frames, model, fixes in parts:
                if model and fixes and fixes.posterior is not None:
                    pairs = zip(rows, fixes.posterior, strict=True)
                    observations += (_Observation(events[row], frames, model, posterior) for row, posterior in pairs)
        get_estimator = cache(lambda model: PositionEstimator(model.places))
        for observation in sorted(observations, key=lambda observation: observation.event.ts):
            if not observation.event.late and (others := self._exchange_evidence(observation)):
                _fuse_observation(observation, others, get_estimator(observation.model))
        return events_by_batch

    def _exchange_evidence(self, observation: _Observation) -> dict[str, _Evidence]:
        """Store `observation` if it is located, and return the recent evidence of the device's other receivers."""
        event, frames, model, posterior = observation
        key, receiver = (event.site, event.device), frames.source.receiver
        others = {
            name: evidence
            for name, evidence in self._evidence.get(key, {}).items()
            if name != receiver and abs(event.ts - evidence.ts) <= MAX_SAMPLE_AGE_SECONDS
        }
        own = (
            {receiver: _Evidence(event.ts, model.index_by_label, posterior.copy())} if event.status == "located" else {}
        )
        self._evidence[key] = others | own
        return others


def _fuse_observation(observation: _Observation, others: Mapping[str, _Evidence], estimator: PositionEstimator) -> None:
    """Overwrite the fix of the observation's event with the fused one, if another receiver has any of its labels."""
    event, frames, model, posterior = observation
    receivers, log_posterior = [frames.source.receiver], np.log(posterior)
    for name, (_, labels, other_posterior) in others.items():
        if max(rows := [labels.get(label, -1) for label in model.index_by_label]) >= 0:
            log_posterior += np.log(np.append(other_posterior, 1 / len(labels)))[rows]  # uniform for other labels
            receivers.append(name)
    if len(receivers) > 1:
        fixes = estimator.estimate_fixes(softmax(log_posterior)[None], in_distribution=np.ones(1, np.bool_))
        [fused_event] = create_events([SiteFixes(range(1), frames.select_rows([0]), model, fixes)])
        for field in _FIX_FIELDS:
            setattr(event, field, getattr(fused_event, field))
        event.receivers = sorted(receivers)
