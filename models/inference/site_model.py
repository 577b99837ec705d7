"""A site's model for one source: an encoder and one prototype per place, with the prototype update."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...schemas.csi import Shape
from ...schemas.errors import InputError
from ...schemas.frames import Shot
from ...schemas.sources import RSSI, Source
from ..calibration.survey import Survey
from ..core.csi_batch import CsiBatch
from ..core.frame_batch import FrameBatch
from ..core.protocols import Arrays, Encoder, Matcher, Place, ProgressCallback, SignalBatch
from .georeference import Georeference
from .zone_geometry import ZoneGeometry


@dataclass(frozen=True, eq=False)
class SiteModel:
    site: str
    version: int
    encoder: Encoder
    prototypes: dict[Place, Arrays]
    """Sorted by label, so that the model does not depend on the order of its updates."""
    source: Source = RSSI
    shape: Shape | None = None
    """The (links, subcarriers) of the CSI that it accepts, or None for RSSI."""
    georeference: Georeference | None = None
    """Of a model directory. In the stream, it is part of the site's configuration instead."""

    @classmethod
    def from_survey(cls, site: str, version: int, encoder: Encoder, survey: Mapping[Place, SignalBatch]) -> Self:
        source, shape = next(((shots.source, shots.shape) for shots in survey.values()), (RSSI, None))
        return cls(site, version, encoder, {}, source, shape).update_shots(version, survey)

    @classmethod
    def train_on_shots(
        cls, site: str, encoder_class: type[Encoder], shots: Iterable[Shot], progress: ProgressCallback = lambda _: None
    ) -> Self:
        survey = (shots if isinstance(shots, Survey) else Survey(shots)).get_shots_by_place()
        return cls.from_survey(site, 1, encoder_class.train_on_survey(survey, progress), survey)

    def update_shots(
        self, version: int, survey: Mapping[Place, SignalBatch], removed_labels: Collection[str] = ()
    ) -> Self:
        """Prototype update: recompute the prototype of each place in `survey`, and drop the labels in `removed_labels`.

        A new shot requires no training: its label's prototype is recomputed by the unchanged encoder from all shots
        of that label, which `survey` must contain. The other prototypes are reused. After a change of the radio
        environment, `calibration.history` has already blended the old and the fresh shots in `survey`.
        """
        prototypes = {place: self.encoder.compute_prototype(shots) for place, shots in survey.items()}
        return self.update_prototypes(version, prototypes, removed_labels)

    def update_prototypes(
        self, version: int, prototypes: Mapping[Place, Arrays], removed_labels: Collection[str] = ()
    ) -> Self:
        """Return the model at `version`, with `prototypes` replacing those of the same labels."""
        item_by_label = {
            place.label: (place, arrays) for place, arrays in (*self.prototypes.items(), *prototypes.items())
        }
        return replace(
            self,
            version=version,
            prototypes=dict(item_by_label[label] for label in sorted(item_by_label.keys() - removed_labels)),
        )

    def check_prototypes(self, prototypes: Iterable[Arrays]) -> None:
        """Raise ValueError unless `prototypes` have the array names, dtypes and shapes that the encoder produces."""
        shot = (
            CsiBatch.from_amplitudes(np.ones((1, 1, *self.shape)), "db")
            if self.shape
            else FrameBatch.from_levels([{"": -50}])
        )
        expected_layout = _get_layout(self.encoder.compute_prototype(shot))
        if any(_get_layout(prototype) != expected_layout for prototype in prototypes):
            raise InputError(t"the prototypes are corrupt: their arrays do not match the encoder {self.encoder.name}")

    def build_lookup_tables(self) -> Self:
        """Compute the cached properties, which may take seconds. Raise ValueError for corrupt prototypes."""
        try:
            _ = self.prototypes and (self.matcher, self.place_names, self.zones)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(t"the prototypes are corrupt: {error}") from None
        return self

    @cached_property
    def places(self) -> list[Place]:
        return list(self.prototypes)

    @cached_property
    def index_by_label(self) -> dict[str, int]:
        return {place.label: index for index, place in enumerate(self.places)}

    @cached_property
    def place_names(self) -> NDArray[np.object_]:
        """[3, places + 1] the label, zone and floor of each place. The last column, for index -1, is None."""
        return np.array([*(place[:3] for place in self.places), (None,) * 3], object).T

    @cached_property
    def zones(self) -> ZoneGeometry:
        return ZoneGeometry(self.places)

    @cached_property
    def matcher(self) -> Matcher:
        return self.encoder.create_matcher(self.prototypes)


def _get_layout(arrays: Arrays) -> dict[str, tuple]:
    return {name: (array.dtype, array.shape[1:]) for name, array in arrays.items()}
