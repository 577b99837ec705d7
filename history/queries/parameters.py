"""The parameters of the history queries, which the HTTP API, the commands and the Python client share."""

import math
import re
import time
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ...schemas.configuration import Units
from ...schemas.errors import FewfixError
from ...schemas.frames import DEFAULT_SITE, MAX_ITEMS, Floor, Name, parse_unix_seconds
from .items import HeatMapCell, Item, OccupancyInterval, TrackPoint, Visit

DAY_SECONDS = 24 * 3600
MAX_RANGE_DAYS = 366
MAX_HEAT_MAP_DAYS = 31
MAX_INTERVALS = 100_000

OutputFormat = Literal["json", "csv", "geojson"]

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": DAY_SECONDS}


class InvalidQueryError(FewfixError):
    """A parameter does not match the site or its history. The message starts with the parameter's name."""


def parse_duration(value: Any) -> Any:
    """Convert text such as `90s`, `15m`, `2h` or `1d` to seconds. Return any other `value` unchanged."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", value) if isinstance(value, str) else None
    return float(match[1]) * _SECONDS_BY_UNIT[match[2]] if match else value


def _parse_time(value: Any) -> float | None:
    if isinstance(value, str):  # in a URL, an unescaped + before the UTC offset becomes a space
        value = re.sub(r"(?<=\d)(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", value)
    return None if value is None else parse_unix_seconds(value) or 0.0


_Time = Annotated[float | None, BeforeValidator(_parse_time, json_schema_input_type=float | str | None)]


class Query[ItemType: Item](BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, extra="forbid", validate_by_name=True, coerce_numbers_to_str=True
    )

    item_type: ClassVar[type[Item]]

    site: Name = DEFAULT_SITE
    """The name of the site."""
    format: OutputFormat = "json"
    """The format of the result. With `csv`, the header `X-Next-Cursor` has the value of `next`."""
    units: Units | None = None
    """The coordinates of `geojson`. By default, degrees if the site has control points."""
    limit: int = Field(default=1000, ge=1, le=MAX_ITEMS)
    """The maximum number of items per page."""
    cursor: str | None = Field(default=None, max_length=2000)
    """The `next` of the previous page. The other parameters must be unchanged."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_parameters(cls, fields: Any) -> Any:
        """An HTML form sends an omitted value as `name=`."""
        return {name: value for name, value in fields.items() if value != ""} if isinstance(fields, dict) else fields


class RangeQuery[ItemType: Item](Query[ItemType]):
    max_days: ClassVar[int] = MAX_RANGE_DAYS

    start: _Time = Field(default=None, validation_alias="from")
    """The start of the range: Unix time, or ISO 8601 (default offset: UTC)."""
    end: _Time = Field(default=None, validation_alias="to")
    """The end of the range, which is excluded."""

    def resolve_range(self) -> tuple[float, float]:
        """Return the start and end. An omitted one is infinite."""
        return -math.inf if self.start is None else self.start, math.inf if self.end is None else self.end

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        start, end = self.resolve_range()
        if end < start:
            raise ValueError("to: should not be before `from`")
        if self.max_days * DAY_SECONDS < end - start < math.inf:
            raise ValueError(f"to: should be at most {self.max_days} days after `from`")
        return self


class TrackQuery(RangeQuery[TrackPoint]):
    """A device's fixes, oldest first."""

    item_type = TrackPoint

    device: Name
    """The device, or its name in the registry."""


class VisitsQuery(RangeQuery[Visit]):
    """The visits that overlap the range, in the order of their start."""

    item_type = Visit

    device: Name | None = None
    """Only the visits of this device, which may be given by its name in the registry."""
    zone: Name | None = None
    """Only the visits to this zone."""


class OccupantsQuery(Query[Visit]):
    """The visits that were in progress in a zone at one time."""

    item_type = Visit

    zone: Name
    """The name of the zone."""
    at: _Time = None
    """Unix time, or ISO 8601 (default offset: UTC). By default, now."""

    def resolve_range(self) -> tuple[float, float]:
        return (at := time.time() if self.at is None else self.at), at


class OccupancyQuery(RangeQuery[OccupancyInterval]):
    """The number of devices in a zone, for each interval of the range: by default, the last 24 hours."""

    item_type = OccupancyInterval

    zone: Name
    """The name of the zone."""
    interval: Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=float | str)] = Field(
        default=3600, ge=1, le=MAX_RANGE_DAYS * DAY_SECONDS
    )
    """The length of an interval: seconds, or text such as `15m`, `1h` or `1d`."""

    def resolve_range(self) -> tuple[float, float]:
        """An omitted start is a multiple of `interval`."""
        start, end = _apply_default_range(self.start, self.end)
        return start // self.interval * self.interval if self.start is None else start, end

    @model_validator(mode="after")
    def _validate_interval_count(self) -> Self:
        start, end = self.resolve_range()
        if (end - start) / self.interval > MAX_INTERVALS:
            raise ValueError(f"interval: divides the range into more than {MAX_INTERVALS:,} intervals")
        return self


class HeatMapQuery(RangeQuery[HeatMapCell]):
    """The time that devices spent in each square of a grid: by default, during the last 24 hours."""

    item_type = HeatMapCell
    max_days = MAX_HEAT_MAP_DAYS

    cell: float = Field(default=2, ge=0.1, le=1000)
    """The side length of a square, in metres."""
    floor: Floor | None = None
    """Only this floor."""
    device: Name | None = None
    """Only this device, which may be given by its name in the registry."""

    def resolve_range(self) -> tuple[float, float]:
        return _apply_default_range(self.start, self.end)


def _apply_default_range(start: float | None, end: float | None) -> tuple[float, float]:
    end = max(time.time(), start or 0) if end is None else end
    return end - DAY_SECONDS if start is None else start, end
