"""Output messages: location events, zone events, alerts and rejects."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from .configuration import Condition
from .errors import ErrorCode, InputError
from .frames import OMIT_NULL
from .sources import Signal

MAX_ORIGINAL_BYTES = 4096


class Location(BaseModel):
    """The position estimate for one frame. Fields that the model cannot estimate are null."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    """Derived from the frame's topic, partition, offset and list index. A redelivered event has the same id."""
    site: str
    device: str
    ts: float
    """The frame's time in Unix seconds."""
    status: Literal["located", "unknown", "untrained"]
    """`unknown`: the frame matches no surveyed place; any position is a best guess. `untrained`: no shots yet."""
    x: float | None = None
    """Metres, in the survey's coordinates."""
    y: float | None = None
    floor: str | None = None
    radius: float | None = None
    """The 90% error radius around (x, y), in metres."""
    label: str | None = None
    """The best matching place. `zone` and `floor` are those of this place."""
    zone: str | None = None
    confidence: float | None = None
    """The probability that `label` is correct."""
    model: int | None = None
    """The version of the site's model. It increases with every change."""
    late: bool = False
    """The frame was a duplicate or out of order, and changed no state."""
    signal: Signal = "rssi"
    """The frame's signal type. A device that sends both types is tracked separately for each."""
    reason: Literal["no_known_anchor", "poor_match", "other_csi_shape"] | None = None
    """Present only with the status `unknown`."""
    latitude: Annotated[float | None, OMIT_NULL] = None
    """(x, y) in WGS 84 degrees. Present only if the site has control points, or was taught in degrees."""
    longitude: Annotated[float | None, OMIT_NULL] = None
    receiver: Annotated[str | None, OMIT_NULL] = None
    """Present only for CSI: the `anchor` of the frames, if they name one."""
    receivers: Annotated[list[str] | None, OMIT_NULL] = None
    """Present only if the fix is fused: the CSI receivers that contributed to it."""


class ZoneEvent(BaseModel):
    """A device entered a zone, left it, or timed out. For each zone, `enter` and `exit` alternate."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    """A redelivered event has the same id."""
    site: str
    device: str
    ts: float
    """The time of the deciding frame. For `away`, and the `exit` before it, the time of the device's last frame."""
    event: Literal["enter", "exit", "away"]
    zone: str | None
    """For `away`, the zone that the device was last in, if any."""
    dwell: float | None = None
    """For `exit`, the seconds since the `enter`."""
    sequence: int
    """Numbers a device's events from 1. It restarts after the device has been away and idle."""
    zones: Annotated[list[str] | None, OMIT_NULL] = None
    """Present only for polygon zones, which may overlap: all that the device is in afterwards, smallest first."""

    @property
    def current_zones(self) -> list[str]:
        """The zones that the device is in after this event."""
        if self.zones is not None:
            return self.zones
        return [self.zone] if self.event == "enter" and self.zone else []


class Alert(BaseModel):
    """A rule's condition has started or stopped to hold."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    """Identifies the occurrence. Its `firing` and `resolved` alerts have the same id."""
    site: str
    rule: str
    """The name of the rule."""
    when: Condition
    device: str | None
    """Null for a count rule."""
    zone: str | None
    """The rule's zone. For `missing`, the zone that the device was last in, if that is known."""
    ts: float
    """The time at which the condition started or stopped to hold, in Unix seconds."""
    state: Literal["firing", "resolved"]
    count: int | None = None
    """For a count rule, the number of matching devices in the zone."""


class Reject(BaseModel):
    """A record, or one item of a list, that failed decoding or validation."""

    model_config = ConfigDict(use_attribute_docstrings=True, ser_json_bytes="base64", val_json_bytes="base64")

    reason: str
    """Human-readable. The wording may change between releases."""
    code: ErrorCode = "invalid"
    """Machine-readable. `too_large` means that a size or count limit was exceeded."""
    topic: str
    """The Kafka topic, or `mqtt:` and the MQTT topic. An MQTT message has partition and offset -1."""
    partition: int
    offset: int
    index: int | None = None
    """The item's zero-based index in the record's list, or null for the whole record."""
    original: bytes
    """The first 4,096 bytes of the record, or of the item, in URL-safe base64."""

    @classmethod
    def from_error(cls, error: Exception, original: bytes, is_redacted: bool, **source: Any) -> Self:
        """`source` has `topic`, and for Kafka `partition` and `offset`. With `is_redacted`, omit all input."""
        input_error, source = InputError.from_error(error), {"partition": -1, "offset": -1} | source
        original = b"" if is_redacted else original[:MAX_ORIGINAL_BYTES]
        return cls(reason=input_error.format_text(is_redacted), code=input_error.code, original=original, **source)
