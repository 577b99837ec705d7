"""Conversion between a site's metres and WGS 84 degrees.

Degrees are projected to the plane around the first control point, with the azimuthal equidistant projection. In
complex numbers, that plane's east + i·north is `rotation · (x + iy - origin)`, where the second control point
determines `rotation`, which includes a scale factor.
"""

from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pyproj
lazy import shapely

from ...schemas.configuration import ControlPoint, ControlPoints, Zone
from ...schemas.errors import InputError
from ...schemas.frames import Shot

MAX_SITE_RADIUS_METRES = 50_000.0
DEGREE_DECIMALS = 8  # about 1 mm

_METRE_DECIMALS = 4
_MIN_BASELINE_METRES = 1.0
_MAX_SCALE_FACTOR = 1.15
_DEFAULT_BASELINE_METRES = 1000.0

type _Coordinates = tuple[NDArray[np.float64], NDArray[np.float64]]


class Georeference:
    def __init__(self, control_points: ControlPoints) -> None:
        """Raise `InputError` unless the points are about as far apart in degrees as in metres."""
        self.control_points, first, second = control_points, control_points.first, control_points.second
        self._latitude, self._longitude, self._origin = first.latitude, first.longitude, complex(first.x, first.y)
        baseline = complex(self._mirror_offsets(np.array(complex(second.x, second.y) - self._origin)))
        [ground_baseline] = self._project_degrees([second.latitude], [second.longitude]).tolist()
        if abs(baseline) < _MIN_BASELINE_METRES:
            raise InputError("the two points are under 1 m apart in x and y", field="control_points")
        self._rotation = ground_baseline / baseline
        if not 1 / _MAX_SCALE_FACTOR <= abs(self._rotation) <= _MAX_SCALE_FACTOR:
            raise InputError(
                f"the two points are {abs(baseline):,.1f} m apart in x and y, but {abs(ground_baseline):,.1f} m in "
                "latitude and longitude: check that these two are not swapped",
                field="control_points",
            )

    @classmethod
    def from_origin(cls, latitude: float, longitude: float) -> Self:
        """Return the georeference in which x runs east and y north from the given point."""
        north_longitude, north_latitude, _ = _get_ellipsoid().fwd(longitude, latitude, 0, _DEFAULT_BASELINE_METRES)
        return cls(
            ControlPoints(
                first=ControlPoint(x=0, y=0, latitude=latitude, longitude=longitude),
                second=ControlPoint(
                    x=0, y=_DEFAULT_BASELINE_METRES, latitude=north_latitude, longitude=north_longitude
                ),
            )
        )

    def to_degrees(self, x: ArrayLike, y: ArrayLike) -> _Coordinates:
        """Return the latitudes and longitudes of the [n] positions. NaN stays NaN."""
        offsets = self._rotation * self._mirror_offsets(np.asarray(x, float) + 1j * np.asarray(y, float) - self._origin)
        azimuths = np.degrees(np.arctan2(offsets.real, offsets.imag))
        longitudes, latitudes, _ = _get_ellipsoid().fwd(*self._repeat_origin(len(offsets)), azimuths, np.abs(offsets))
        return np.atleast_1d(latitudes).round(DEGREE_DECIMALS), np.atleast_1d(longitudes).round(DEGREE_DECIMALS)

    def to_metres(self, latitudes: ArrayLike, longitudes: ArrayLike) -> _Coordinates:
        """Return x and y of the [n] positions. Raise `InputError` for one that is too far from the site."""
        offsets = self._project_degrees(latitudes, longitudes)
        if not (is_near := np.abs(offsets) <= MAX_SITE_RADIUS_METRES).all():
            latitude, longitude = (np.asarray(values, float)[is_near.argmin()] for values in (latitudes, longitudes))
            hint = ": the two are swapped" if self.is_near_site(longitude, latitude) else ""
            raise InputError(
                f"latitude {latitude:g} and longitude {longitude:g} are over {MAX_SITE_RADIUS_METRES / 1000:g} km from "
                f"the site, which is at latitude {self._latitude:g} and longitude {self._longitude:g}{hint}"
            )
        positions = self._mirror_offsets(offsets / self._rotation) + self._origin
        return positions.real.round(_METRE_DECIMALS) + 0.0, positions.imag.round(_METRE_DECIMALS) + 0.0  # not -0.0

    def is_near_site(self, latitude: float, longitude: float) -> bool:
        return bool(abs(self._project_degrees([latitude], [longitude])[0]) <= MAX_SITE_RADIUS_METRES)

    def project_shot[ShotType: Shot](self, shot: ShotType) -> ShotType:
        """Return `shot` with x and y computed from its latitude and longitude."""
        x, y = self.to_metres(np.array([shot.latitude]), np.array([shot.longitude]))
        return shot.model_copy(update={"x": x.item(), "y": y.item()})

    def project_zone(self, zone: Zone) -> Zone:
        """Return `zone`, which is in degrees, in metres."""
        geometry = shapely.transform(zone.to_geometry(), lambda xy: np.column_stack(self.to_metres(xy[:, 1], xy[:, 0])))
        return Zone(name=zone.name, floor=zone.floor, coordinates=geometry.__geo_interface__["coordinates"])

    def unproject_geometry[Geometry: shapely.Geometry](self, geometry: Geometry) -> Geometry:
        """Return `geometry`, which is in metres, in longitude and latitude."""
        return shapely.transform(geometry, lambda xy: np.column_stack(self.to_degrees(*xy.T)[::-1]))

    def _project_degrees(self, latitudes: ArrayLike, longitudes: ArrayLike) -> NDArray[np.complex128]:
        """Return east + i·north in metres from the first control point, or NaN for an invalid latitude."""
        latitudes, longitudes = np.array(latitudes, float), np.array(longitudes, float)
        azimuths, _, distances = _get_ellipsoid().inv(*self._repeat_origin(len(latitudes)), longitudes, latitudes)
        return np.atleast_1d(distances * 1j * np.exp(-1j * np.radians(azimuths)))

    def _repeat_origin(self, count: int) -> _Coordinates:
        return np.full(count, self._longitude), np.full(count, self._latitude)

    def _mirror_offsets(self, offsets: NDArray[np.complex128]) -> NDArray[np.complex128]:
        return offsets.conjugate() if self.control_points.mirrored else offsets


@cache
def _get_ellipsoid() -> pyproj.Geod:
    return pyproj.Geod(ellps="WGS84")
