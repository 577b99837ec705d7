"""Serialization of a page as JSON, CSV or GeoJSON."""

import csv
from io import StringIO

from pydantic_core import to_json
lazy import shapely
lazy from shapely.geometry.base import BaseGeometry

from ...schemas.configuration import SiteConfiguration
from ...surveys.datasets.geojson import build_feature_collection
from ...surveys.files.writers import format_cell
from .items import HeatMapCell, Item, Page, TrackPoint
from .parameters import InvalidQueryError, Query

MEDIA_TYPES = {"json": "application/json", "csv": "text/csv; charset=utf-8", "geojson": "application/geo+json"}


def serialize_page(page: Page, query: Query, configuration: SiteConfiguration) -> bytes:
    """Return `page` in `query.format`. Only GeoJSON depends on `configuration`."""
    if query.format == "json":
        return to_json(page, serialize_as_any=True)
    if query.format == "csv":
        writer = csv.writer(text := StringIO())
        writer.writerow(query.item_type.model_fields)
        writer.writerows(map(format_cell, vars(item).values()) for item in page.items)
        return text.getvalue().encode()
    zone_names = {getattr(item, "zone", None) for item in page.items} & configuration.zones.keys()
    geometry_by_zone = {name: configuration.zones[name].to_geometry() for name in zone_names if name}
    features = [(vars(item), _get_geometry(item, geometry_by_zone)) for item in page.items]
    try:
        return to_json(build_feature_collection(features, configuration, query.units) | {"next": page.next})
    except ValueError as error:
        raise InvalidQueryError(str(error)) from None


def _get_geometry(item: Item, geometry_by_zone: dict[str, shapely.MultiPolygon]) -> BaseGeometry | None:
    """Return a point, a square, or the polygon of the item's zone. A zone of labels has no geometry."""
    match item:
        case TrackPoint(x=x, y=y):
            return None if x is None or y is None else shapely.Point(x, y)
        case HeatMapCell(x=x, y=y, size=size):
            return shapely.box(x - size / 2, y - size / 2, x + size / 2, y + size / 2)
    return geometry_by_zone.get(getattr(item, "zone", ""))
