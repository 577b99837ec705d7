"""Serialize models as safetensors, with a JSON description as an additional tensor. Loading executes no code."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Annotated, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field

from ...schemas.csi import MAX_PACKET_VALUES, Shape
from ...schemas.errors import InputError
from ...schemas.sources import RSSI, Signal, Source
from ..core.protocols import Arrays, Encoder, Place
from ..encoders.auto.fingerprints import create_prototype
from ..encoders.registry import check_signal, get_encoder_class
from .site_model import SiteModel

_SHARED_FIELDS = ("site", "version", "base", "source", "shape", "removed")
_Length = Annotated[int, Field(ge=1, le=MAX_PACKET_VALUES)]


class _Description(BaseModel):
    format: Literal[1, 2, 3]
    site: str
    version: int
    base: int
    encoder: str | None
    places: list[Place]
    source: Source = RSSI
    shape: tuple[_Length, _Length] | None = None
    removed: list[str] = []


@dataclass(frozen=True, eq=False)
class Release:
    """One version of a site's model: a snapshot if it has an `encoder`, else a delta from the version `base`."""

    site: str
    version: int
    prototypes: dict[Place, Arrays]
    encoder: Encoder | None = None
    base: int = 0
    source: Source = RSSI
    shape: Shape | None = None
    removed: Sequence[str] = ()
    """The labels that a delta removes."""

    @classmethod
    def from_model(cls, model: SiteModel) -> Self:
        return cls(model.site, model.version, model.prototypes, model.encoder, 0, model.source, model.shape)

    def apply_to_model(self, current_model: SiteModel | None) -> SiteModel | None:
        """Return `current_model` updated by this release, or unchanged for a duplicate or a delta without its base.

        Raise ValueError if the prototypes do not match the encoder.
        """
        if self.encoder is not None and (current_model is None or current_model.version < self.version):
            model = SiteModel(self.site, self.version, self.encoder, self.prototypes, self.source, self.shape)
        elif current_model is not None and self.base <= current_model.version < self.version:
            model = current_model.update_prototypes(self.version, self.prototypes, self.removed)
        else:
            return current_model
        if self.prototypes:  # they were stored concatenated, so the first has the layout of all
            model.check_prototypes(islice(self.prototypes.values(), 1))
        return model

    def to_bytes(self) -> bytes:
        description = _Description(
            format=3,
            site=self.site,
            version=self.version,
            base=self.base,
            encoder=self.encoder.name if self.encoder else None,
            places=list(self.prototypes),
            source=self.source,
            shape=self.shape,
            removed=list(self.removed),
        )
        tensors: Arrays = {"description": np.frombuffer(description.model_dump_json().encode(), np.uint8)}
        for name, array in self.encoder.weights.items() if self.encoder else ():
            tensors[f"weights/{name}"] = np.asarray(array, order="C")
        for name in next(iter(self.prototypes.values()), ()):  # each array is concatenated over all places
            arrays = [prototype[name] for prototype in self.prototypes.values()]
            tensors[f"prototypes/{name}"] = np.concatenate(arrays)
            tensors[f"ends/{name}"] = np.cumsum([len(array) for array in arrays])
        return safetensors.numpy.save(tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raise ValueError unless `data` was written by `to_bytes`."""
        try:
            tensors = safetensors.numpy.load(data)
            description = _Description.model_validate_json(tensors["description"].tobytes())
            prototypes: dict[Place, Arrays] = {place: {} for place in description.places}
            for name, concatenated_array in _select_by_prefix("prototypes/", tensors).items():
                arrays = [
                    concatenated_array[start:end] for start, end in pairwise([0, *tensors[f"ends/{name}"].tolist()])
                ]
                for prototype, array in zip(prototypes.values(), arrays, strict=True):
                    prototype[name] = array
            if description.format == 1:
                prototypes = {place: _migrate_prototype(prototype) for place, prototype in prototypes.items()}
            encoder_name = description.encoder
            encoder = get_encoder_class(encoder_name)(_select_by_prefix("weights/", tensors)) if encoder_name else None
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(t"not a fewfix model that this version can read: {error}") from None
        return cls(
            prototypes=prototypes, encoder=encoder, **{name: getattr(description, name) for name in _SHARED_FIELDS}
        )


def decode_encoder(release: bytes, signal: Signal) -> Encoder:
    """Return the encoder in `release`. Raise ValueError if there is none, or if it is not for `signal`."""
    if (encoder := Release.from_bytes(release).encoder) is None:
        raise ValueError("the upload contains no encoder")
    check_signal(encoder.name, signal)
    return encoder


def _migrate_prototype(prototype: Arrays) -> Arrays:
    """Convert `prototype` to format 2, which adds arrays for `auto` and leaves the other encoders unchanged."""
    if prototype.keys() != {"anchors", "rate", "level", "shots"}:
        return prototype
    return create_prototype(prototype["anchors"], prototype["rate"], prototype["level"], prototype["shots"])


def _select_by_prefix(prefix: str, tensors: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}
