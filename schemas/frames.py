"""Input messages: frames to locate, and the labelled shots that teach a place."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from .csi import Csi
from .identifiers import normalize_device_name
from .sources import RSSI, Source

DEFAULT_SITE = "default"
MAX_ANCHORS = 2000
MAX_NAME_LENGTH = 200
MAX_ITEMS = 10_000
"""Limit on the frames or shots in one record."""

# Radios use sentinels such as 0, 127 and -128 for a missing reading, so these bounds are exclusive.
MIN_LEVEL_DBM, MAX_LEVEL_DBM = -127.0, 0.0

MAX_UNIX_SECONDS = 1e11
"""Past the year 5000. Larger timestamps are read as milliseconds, microseconds or nanoseconds."""
MAX_FRAME_SECONDS = 2.0**32
"""In the year 2106. A frame's `ts` below it is in seconds."""
MAX_TIMESTAMP = 1e20
"""In any unit."""

_MIN_UNIX_MILLISECONDS, _MIN_UNIX_MICROSECONDS = 1e12, 1e15  # in the year 2001
_TIME_WITH_UNIT = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?) ?(s|ms|[uµμ]s|ns)")


def is_valid_level(value: float | None) -> bool:
    """Return whether `value` is a plausible signal level in dBm."""
    return value is not None and MIN_LEVEL_DBM < value < MAX_LEVEL_DBM


def parse_unix_seconds(value: Any) -> float | None:
    """Parse Unix time in s, ms, µs or ns, or ISO 8601 (default offset: UTC). Return None for zero."""
    if value is None:
        return None
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        try:
            timestamp = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        except TypeError, ValueError:
            raise ValueError("should be Unix time or ISO 8601") from None
        number = timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    if not 0 <= number < MAX_TIMESTAMP:
        raise ValueError("should be a time after 1970")
    if number >= MAX_UNIX_SECONDS:
        number /= 1000 ** int((math.log10(number) - 8) // 3)
    return number or None


def parse_frame_seconds(value: Any) -> float | None:
    """Like `parse_unix_seconds`, and also for a clock that counts from boot.

    A number that is a Unix time between 2001 and 2106 in no unit counts microseconds, unless it is below
    `MAX_FRAME_SECONDS`. Text may state the unit, as in `"5120 ms"`.
    """
    if type(value) is float and 0 < value < MAX_FRAME_SECONDS:
        return value
    if isinstance(value, str) and (match := _TIME_WITH_UNIT.fullmatch(value)):
        value = float(match[1]) / {"s": 1, "ms": 1e3, "ns": 1e9}.get(match[2], 1e6)
    with suppress(TypeError, ValueError, OverflowError):
        is_unix_milliseconds = _MIN_UNIX_MILLISECONDS <= (number := float(value)) < 1000 * MAX_FRAME_SECONDS
        if MAX_FRAME_SECONDS <= number < _MIN_UNIX_MICROSECONDS and not is_unix_milliseconds:
            return number / 1e6
    seconds = parse_unix_seconds(value)
    return None if seconds is None or seconds >= MAX_FRAME_SECONDS else seconds  # a wrong clock is no clock


def _validate_latitude(latitude: float) -> float:
    if not -90 <= latitude <= 90:
        raise ValueError("should be between -90 and 90: check that latitude and longitude are not swapped")
    return latitude


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Device = Annotated[Name, AfterValidator(normalize_device_name)]
Time = Annotated[float | None, BeforeValidator(parse_unix_seconds, json_schema_input_type=float | str | None)]
FrameTime = Annotated[float | None, BeforeValidator(parse_frame_seconds, json_schema_input_type=float | str | None)]
Floor = Annotated[Name, AfterValidator(lambda name: re.sub(r"^(-?\d+)[.,]0+$", r"\1", name))]
Metres = Annotated[float, Field(ge=-1e8, le=1e8, allow_inf_nan=False)]
Latitude = Annotated[float, AfterValidator(_validate_latitude)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
OMIT_NULL = Field(exclude_if=lambda value: value is None)
"""Annotates a field that is serialized only if it has a value."""


class _Measurement(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True)

    site: Name = DEFAULT_SITE
    """The building or campus. Each site has its own model."""
    ts: Time = None
    """Unix time in s, ms, µs or ns, or ISO 8601. If absent or 0, the Kafka record's timestamp."""
    rssi: dict[Name, float | None] = Field(default_factory=dict, max_length=MAX_ANCHORS)
    """Signal level in dBm by anchor. A reading that is null, or not strictly between -127 and 0, is dropped."""
    csi: Csi | None = None
    """Channel state information, instead of `rssi`."""
    anchor: Device | None = None
    """The receiver that measured `csi`. Each receiver has a separate model."""

    @property
    def source(self) -> Source:
        return RSSI if self.csi is None else Source("csi", self.anchor or "")

    @model_validator(mode="after")
    def _validate_signal(self) -> Self:
        if self.rssi:
            if self.csi is not None:
                raise ValueError("rssi and csi are mutually exclusive: send them in separate messages")
        elif self.csi is None and "rssi" not in self.model_fields_set:
            raise ValueError("rssi or csi is required")
        return self


class Frame(_Measurement):
    """One measurement of one device: its signal levels by anchor, or its CSI at one receiver."""

    ts: FrameTime = None
    """Unix time in s, ms, µs or ns, ISO 8601, or the time since boot. If absent or 0, the Kafka record's timestamp."""
    device: Device
    """The name or hardware address of the device to locate."""
    partial: bool = False
    """The frame is one gateway's sighting, so an absent anchor is unobserved rather than out of range."""


class Heartbeat(BaseModel):
    """On the scans topic: the gateways of `site` are running, even if they detect no device."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    op: Literal["heartbeat"] = "heartbeat"
    site: Name = DEFAULT_SITE


class Forget(BaseModel):
    """On the scans topic: the workers delete all table state of `device`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    op: Literal["forget"] = "forget"
    site: Name = DEFAULT_SITE
    device: Device


class LabeledPosition(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True)

    label: Name
    """The name of the place, unique within the site across floors. All shots of a label form one prototype."""
    x: Metres | None = None
    """Metres. Requires `y`. Without coordinates, events have a label but no position."""
    y: Metres | None = None
    floor: Floor | None = None
    """Text. A number is accepted, and 2.0 is the same floor as 2."""
    zone: Name | None = None
    """The room or area that contains the place. Defaults to the label. The latest value for a label applies."""

    @model_validator(mode="after")
    def _validate_coordinates(self) -> Self:
        if (self.x is None) != (self.y is None):
            raise ValueError("x and y must be given together")
        return self


class Shot(LabeledPosition, _Measurement):
    """A measurement taken at a known place. `rssi` must contain at least one valid level."""

    latitude: Annotated[Latitude | None, OMIT_NULL] = None
    """WGS 84 degrees, instead of `x` and `y`. Requires `longitude`. Both are ignored if `x` is given."""
    longitude: Annotated[Longitude | None, OMIT_NULL] = None
    batch: Name | None = None
    """Groups shots for undo. Defaults to one batch per record."""
    id: Name | None = None
    """Idempotency key: shots with the same id are applied once."""
    format: Literal[1] = 1
    """The version of the stored format."""

    @model_validator(mode="before")
    @classmethod
    def _prefer_metres(cls, fields: Any) -> Any:
        return drop_degrees(fields) if isinstance(fields, dict) and fields.get("x") is not None else fields

    @model_validator(mode="after")
    def _validate_degrees(self) -> Self:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("latitude and longitude must be given together")
        return self

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        if self.csi is None and not any(map(is_valid_level, self.rssi.values())):
            raise ValueError(f"rssi contains no level between {MIN_LEVEL_DBM:.0f} and {MAX_LEVEL_DBM:.0f} dBm")
        return self


class ReadDegrees(BaseModel):
    """A marker on the shots topic. In the shots before it, `latitude` and `longitude` are unknown fields."""

    op: Literal["read-degrees"] = "read-degrees"
    format: Literal[1] = 1


def drop_degrees(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the `fields` of a shot without its latitude and longitude."""
    if "latitude" not in fields and "longitude" not in fields:
        return fields
    return {name: value for name, value in fields.items() if name not in ("latitude", "longitude")}
