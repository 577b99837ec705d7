"""A site's configuration: its polygon zones, alert rules, anchors and geographic control points."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
lazy import shapely

from .distribution import require_extra
from .errors import InputError
from .frames import DEFAULT_SITE, Device, Floor, Latitude, Longitude, Metres, Name

MAX_ZONES = 2000
MAX_ZONE_VERTICES = 10_000
MAX_RULES = 200
MAX_REGISTERED_ANCHORS = 10_000
MAX_RULE_SECONDS = 7 * 24 * 3600

Units = Literal["metres", "degrees"]
Condition = Literal["enters", "leaves", "stays", "missing", "above", "below"]

_FIELDS_BY_CONDITION: dict[Condition, set[str]] = {
    "enters": {"zone"},
    "leaves": {"zone"},
    "stays": {"zone", "seconds"},
    "missing": {"seconds"},
    "above": {"zone", "count"},
    "below": {"zone", "count"},
}


def _drop_altitude(position: Any) -> Any:
    return position[:2] if isinstance(position, list | tuple) and len(position) == 3 else position


def _refuse_identity_key(device: str) -> str:
    if device.casefold().startswith("irk:"):
        raise ValueError("should not be an identity key, which is secret: use the name that `fewfix devices` prints")
    return device


StoredDevice = Annotated[Device, AfterValidator(_refuse_identity_key)]
_Position = Annotated[tuple[Metres, Metres], BeforeValidator(_drop_altitude)]
_Ring = Annotated[list[_Position], Field(min_length=3, max_length=MAX_ZONE_VERTICES)]
_Polygon = Annotated[list[_Ring], Field(min_length=1)]


class ConfigurationItem(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True, extra="forbid", frozen=True)


class Zone(ConfigurationItem):
    """An area of a floor. Zones may overlap."""

    name: Name
    """Unique within the site."""
    floor: Floor | None = None
    """Without it, the zone covers every floor."""
    coordinates: Annotated[list[_Polygon], Field(min_length=1)]
    """As in a GeoJSON MultiPolygon: polygons, each an outer ring followed by its holes."""
    units: Units = "metres"
    """Whether a position is `[x, y]` or `[longitude, latitude]`. Zones are stored in metres."""

    @property
    def vertex_count(self) -> int:
        return sum(len(ring) for polygon in self.coordinates for ring in polygon)

    def to_geometry(self) -> shapely.MultiPolygon:
        require_extra("zones", "a polygon zone")
        return shapely.MultiPolygon([shapely.Polygon(shell, holes) for shell, *holes in self.coordinates])

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        if self.vertex_count > MAX_ZONE_VERTICES:
            raise InputError(
                t"the coordinates of zone {self.name!r} exceed the limit of {MAX_ZONE_VERTICES:,} vertices", "too_large"
            )
        if not (geometry := self.to_geometry()).is_valid:
            cause = shapely.is_valid_reason(geometry).replace("[", " at [").lower()
            raise InputError(t"the coordinates of zone {self.name!r} are not a valid polygon: {cause}")
        return self


class Rule(ConfigurationItem):
    """A condition that raises alerts. It applies to the devices that match all of `device`, `kind` and `tag`."""

    name: Name
    """Unique within the site."""
    when: Condition
    """A device `enters` or `leaves` `zone`, `stays` in it longer than `seconds`, or is `missing` for `seconds`; or the
    number of devices in `zone` is `above` or `below` `count`."""
    zone: Name | None = None
    seconds: float | None = Field(default=None, gt=0, le=MAX_RULE_SECONDS)
    count: int | None = Field(default=None, ge=0, le=1_000_000)
    device: StoredDevice | None = None
    """Only this device. The shots topic retains this value indefinitely, so prefer `tag` for a person's device."""
    kind: Name | None = None
    """Only the registered devices of this kind."""
    tag: Name | None = None
    """Only the registered devices with this tag."""

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        for field in ("zone", "seconds", "count"):
            is_required = field in _FIELDS_BY_CONDITION[self.when]
            if is_required == (getattr(self, field) is None):
                requirement = "is required for" if is_required else "does not apply to"
                raise ValueError(f"{field} {requirement} the condition {self.when}")
        return self


class Anchor(ConfigurationItem):
    """An access point, beacon or gateway in the registry. In an update, omitted fields keep their values."""

    anchor: Name
    """Its name or address in frames."""
    name: Name | None = None
    """A display name."""
    kind: Name | None = None
    """Free text, such as `gateway` or `beacon`."""
    x: Metres | None = None
    """Metres, in the site's coordinates. Requires `y`."""
    y: Metres | None = None
    floor: Floor | None = None

    @model_validator(mode="after")
    def _validate_coordinates(self) -> Self:
        if (self.x is None) != (self.y is None):
            raise ValueError("x and y must be given together")
        return self


class ControlPoint(ConfigurationItem):
    """One point, in the site's metres and in WGS 84 degrees."""

    x: Metres
    y: Metres
    latitude: Latitude
    longitude: Longitude


class ControlPoints(ConfigurationItem):
    """Two points that tie the site's coordinates, on all floors, to the Earth."""

    first: ControlPoint
    second: ControlPoint
    mirrored: bool = False
    """Seen from above, the y axis lies clockwise of the x axis, as when x runs east and y south."""


class SiteConfiguration(ConfigurationItem):
    """The result of a site's `configure` and `remove` corrections. Each mapping is keyed by the item's name."""

    format: Literal[1] = 1
    site: Name = DEFAULT_SITE
    version: int = 0
    """The position of the last change in the shots topic."""
    zones: dict[str, Zone] = {}
    rules: dict[str, Rule] = {}
    anchors: dict[str, Anchor] = {}
    control_points: ControlPoints | None = None
    has_had_rules: bool = False
    """From the first rule on, the workers report the site's presence to the alert agent."""

    @property
    def is_empty(self) -> bool:
        return not (self.zones or self.rules or self.anchors or self.control_points)
