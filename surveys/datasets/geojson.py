"""GeoJSON: the import and export of zones, and feature collections in metres or degrees."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field
lazy import shapely
lazy from shapely.geometry.base import BaseGeometry

from ...models.inference.georeference import Georeference
from ...schemas.configuration import MAX_ZONES, SiteConfiguration, Units, Zone
from ...schemas.errors import InputError
from ...schemas.serialization.encoding import decode_record
from ...schemas.spelling import fold_name
from ..files.source_file import InvalidFileError, decode_text, read_bytes

_MAX_DEGREE_EXTENT = 0.05  # of one zone: about 5 km if the unit is degrees, and 5 cm if it is metres
_PROPERTY_NAMES = {"name": ("name", "zone"), "floor": ("floor", "level")}
# Without a `crs`, map software assumes degrees.
_METRES_CRS = {"type": "name", "properties": {"name": 'LOCAL_CS["site",UNIT["metre",1]]'}}


class _Geometry(BaseModel):
    type: Literal["Polygon", "MultiPolygon"]
    coordinates: list[Any]


class _Feature(BaseModel):
    geometry: _Geometry
    properties: dict[str, Any] | None = None


class _FeatureCollection(BaseModel):
    features: list[_Feature] = Field(min_length=1, max_length=MAX_ZONES)


def read_zones(path: Path, units: Units | None = None) -> list[Zone]:
    """Read a GeoJSON file, which may be gzipped. See `parse_zones`."""
    if not (text := decode_text(path, read_bytes(path)).strip()):
        raise InvalidFileError(path, "the file is empty")
    try:
        return parse_zones(decode_record(text.encode()), units)
    except ValueError as error:
        raise InvalidFileError(path, str(InputError.from_error(error))) from None


def parse_zones(content: Any, units: Units | None = None) -> list[Zone]:
    """Return the polygons of a decoded Feature or FeatureCollection. Raise ValueError if any is invalid.

    Without `units`, the coordinates are degrees if every polygon would be tiny in metres.
    """
    if not isinstance(content, dict):
        raise InputError("should be a GeoJSON FeatureCollection of polygons", field="features")
    features = _FeatureCollection.model_validate({"features": [content]} if "geometry" in content else content).features
    zone_by_name: dict[str, Zone] = {}
    for index, feature in enumerate(features):
        try:
            zone = _parse_feature(feature)
            if zone_by_name.setdefault(fold_name(zone.name), zone) is not zone:
                raise InputError(t"{zone.name!r} occurs twice: rename one, or merge them", field="name")
        except ValueError as error:
            input_error = InputError.from_error(error)
            field = (
                f"properties.{input_error.field}" if input_error.field in _PROPERTY_NAMES else "geometry.coordinates"
            )
            raise input_error.with_field(f"features.{index}.{field}") from None
    bounds = shapely.bounds([zone.to_geometry() for zone in zone_by_name.values()])
    units = units or ("degrees" if (bounds[:, 2:] - bounds[:, :2]).max() < _MAX_DEGREE_EXTENT else "metres")
    return [zone.model_copy(update={"units": units}) for zone in zone_by_name.values()]


def export_zones(configuration: SiteConfiguration, units: Units | None = None) -> dict[str, Any]:
    """Return the site's polygon zones as a FeatureCollection that `parse_zones` accepts."""
    features = [({"name": zone.name, "floor": zone.floor}, zone.to_geometry()) for zone in configuration.zones.values()]
    return build_feature_collection(features, configuration, units)


def build_feature_collection(
    features: Iterable[tuple[Mapping[str, Any], BaseGeometry | None]],
    configuration: SiteConfiguration,
    units: Units | None,
) -> dict[str, Any]:
    """`features` are properties and a geometry in metres. `units` defaults to degrees if there are control points."""
    control_points = None if units == "metres" else configuration.control_points
    if units == "degrees" and control_points is None:
        raise InputError("degrees need control points: set them with `fewfix georeference`", field="units")
    georeference = Georeference(control_points) if control_points else None
    items = [
        {"type": "Feature", "properties": properties, "geometry": _to_geojson(geometry, georeference)}
        for properties, geometry in features
    ]
    return {"type": "FeatureCollection", **({} if georeference else {"crs": _METRES_CRS}), "features": items}


def _to_geojson(geometry: BaseGeometry | None, georeference: Georeference | None) -> dict[str, Any] | None:
    if geometry is None:
        return None
    if isinstance(geometry, shapely.MultiPolygon) and len(geometry.geoms) == 1:
        geometry = geometry.geoms[0]
    geometry = georeference.unproject_geometry(geometry) if georeference else geometry
    return shapely.orient_polygons(geometry).__geo_interface__  # RFC 7946 requires counterclockwise outer rings


def _parse_feature(feature: _Feature) -> Zone:
    properties = {name.casefold(): value for name, value in (feature.properties or {}).items()}
    fields = {
        field: value
        for field, names in _PROPERTY_NAMES.items()
        for name in reversed(names)
        if (value := properties.get(name)) not in (None, "")
    }
    coordinates = feature.geometry.coordinates
    polygons = [coordinates] if feature.geometry.type == "Polygon" else coordinates
    return Zone.model_validate(fields | {"coordinates": polygons})
