"""Projection of a survey in degrees to metres without a broker, with the origin that the trainer would choose."""

from collections.abc import Sequence

from ...models.inference.georeference import Georeference
from ...schemas.errors import InputError
from ...schemas.frames import Shot


def find_georeference(shots: Sequence[Shot]) -> Georeference | None:
    """Return the georeference whose origin is the first of `shots` in degrees, if there is one."""
    for shot in shots:
        if shot.latitude is not None and shot.longitude is not None:
            return Georeference.from_origin(shot.latitude, shot.longitude)
    return None


def project_shots[ShotType: Shot](shots: list[ShotType], georeference: Georeference | None) -> list[ShotType]:
    """Return `shots` with x and y added to those in degrees. Raise `InputError` if others are in metres."""
    if all(shot.latitude is None for shot in shots):
        return shots
    if georeference is None or any(shot.x is not None for shot in shots):
        raise InputError("some positions are in degrees and others in metres: use one unit", field="latitude")
    return [shot if shot.latitude is None else georeference.project_shot(shot) for shot in shots]
