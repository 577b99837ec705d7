"""The results of the history queries. Times are Unix seconds."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Item(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    site: str


class TrackPoint(Item):
    """A fix, which also stands for the following fixes at the same position."""

    device: str
    ts: float
    until: float
    """The time of the last of these fixes. It and `ts` are clipped to the range of the query."""
    fixes: int
    """The number of these fixes."""
    status: Literal["located", "unknown"]
    x: float | None
    y: float | None
    floor: str | None
    radius: float | None
    label: str | None
    zone: str | None
    """The zone of `label`, as in the location event."""
    latitude: float | None = None
    """By the site's current control points."""
    longitude: float | None = None


class Visit(Item):
    """A device's stay in a zone, from an `enter` event to its `exit`."""

    device: str
    zone: str
    start: float
    end: float | None
    """Null while the visit is open."""
    dwell: float
    """The seconds of the whole visit, even outside the range of the query. If it is open, up to the latest fix."""


class OccupancyInterval(Item):
    """The occupancy of a zone from `start` until before `end`."""

    zone: str
    start: float
    end: float
    count: int
    """The number of different devices that were in the zone at any time of the interval."""
    peak: int
    """The largest number of devices at one time."""
    mean: float
    """The time average of the number of devices."""


class HeatMapCell(Item):
    """A square of a floor, with the time that devices spent in it."""

    floor: str | None
    x: float
    """The centre, in metres."""
    y: float
    size: float
    """The side length in metres."""
    seconds: float
    """The sum over all devices."""
    devices: int
    """The number of different devices."""
    latitude: float | None = None
    longitude: float | None = None


class Page[ItemType: Item](BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    items: list[ItemType]
    next: str | None = None
    """The `cursor` of the next page, or null on the last page."""
