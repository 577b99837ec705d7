"""The `Encoder` and `Matcher` protocols that every model implements, so that no caller depends on a specific model."""

from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .csi_batch import CsiBatch
from .device_state import BinaryStateStore
from .frame_batch import FrameBatch

SignalBatch = FrameBatch | CsiBatch
"""A columnar batch of RSSI frames or CSI samples. A model accepts one of the two."""

Arrays = dict[str, NDArray]
"""Numeric arrays by name: the only data that a model may store."""

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of a long job, from 0 to 1."""


class Place(NamedTuple):
    """A label and its location. Coordinates are meters."""

    label: str
    zone: str
    floor: str | None
    x: float | None
    y: float | None


def get_coordinates(places: Iterable[Place]) -> NDArray[np.float64]:
    """Return [places, 2] meters, NaN for a place without coordinates."""
    return np.array([(place.x, place.y) for place in places], float).reshape(-1, 2)


class Fixes(NamedTuple):
    """The position estimates for n frames. A field is [n] by default, and NaN where the model has no estimate."""

    place_index: NDArray[np.int64]
    """Index into the matcher's places, or -1 for no estimate. It determines label, zone and floor."""
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    radius: NDArray[np.float64]
    """Meters around (x, y) that contain the true position with 90% probability."""
    confidence: NDArray[np.float64]
    """The probability that `place_index` is correct."""
    in_distribution: NDArray[np.bool_]
    """False for a frame that resembles no surveyed place."""
    posterior: NDArray[np.float64] | None = None
    """[n, places] positive probabilities, from the CSI models only, whose receivers are fused."""


class Matcher[Batch: SignalBatch](Protocol):
    def locate_frames(self, frames: Batch, tracks: BinaryStateStore, /) -> Fixes:
        """Locate the filtered `frames` of one site, which are in order for each device, and update `tracks`.

        A frame may have no readings. A late frame changes no track, and neither does one that is older than its
        track, as when frames are redelivered after a crash. A track may come from another version of the model.
        """
        ...


class Encoder[Batch: SignalBatch](Protocol):
    """The trained part of a model. It computes each place's prototype independently, without retraining."""

    name: ClassVar[str]
    weights: Arrays

    def __init__(self, weights: Arrays) -> None:
        """Raise LookupError or ValueError for `weights` that `train_on_survey` cannot have produced."""
        ...

    @classmethod
    def train_on_survey(cls, survey: Mapping[Place, Batch], progress: ProgressCallback) -> Self:
        """Train on the shots of each place in `survey`. The same survey gives the same weights."""
        ...

    def compute_prototype(self, shots: Batch) -> Arrays:
        """Return the prototype of one place from all of its `shots`, oldest first.

        A prototype update calls this again for each place whose shots have changed. Among places, arrays of the
        same name may differ only in the length of their first axis.
        """
        ...

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> Matcher[Batch]:
        """Return a matcher for one or more `prototypes`, which may include places that were not in the training."""
        ...


class TrainingFreeEncoder:
    """The base of the encoders that have no trained parameters."""

    def __init__(self, weights: Arrays) -> None:
        self.weights = weights

    @classmethod
    def train_on_survey(cls, survey: Mapping[Place, SignalBatch], progress: ProgressCallback) -> Self:
        return cls({})
