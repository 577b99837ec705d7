"""Messages between processes on the control topic (`pulses`), and samples of live frames on the samples topic.

Both topics are compacted: the latest record of a key replaces the earlier ones.
"""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field, TypeAdapter

from .frames import LabeledPosition
from .serialization.encoding import decode_record, encode_msgpack

_MAX_LAG_SECONDS = 3600.0


class _KeyedMessage(BaseModel):
    format: Literal[1] = 1
    key_fields: ClassVar[tuple[str, ...]]

    def to_record(self) -> tuple[bytes, bytes]:
        """Return the Kafka record's key and value."""
        key = [getattr(self, name) for name in ("kind", *self.key_fields)]
        return encode_msgpack(key), encode_msgpack(self.model_dump())


class SiteLiveness(_KeyedMessage):
    """A frame or a heartbeat of `site` arrived at `time`."""

    key_fields = ("site",)
    kind: Literal["alive"] = "alive"
    site: str
    time: float
    lagging: bool
    """The publishing worker has consumer lag, so unread frames may exist."""
    key_check: str = ""
    """The worker's `Settings.device_key_fingerprint`."""


class AnchorName(_KeyedMessage):
    """Maps an anchor id back to `name`. Downstream of the filter agent, records hold only the ids."""

    key_fields = ("name",)
    kind: Literal["name"] = "name"
    name: str


class AnchorActivity(_KeyedMessage):
    """For each registered anchor of `site`, its id and the time at which it last occurred in a frame."""

    key_fields = ("site",)
    kind: Literal["anchors"] = "anchors"
    site: str
    times: list[tuple[int, float]]


class HistoryFile(_KeyedMessage):
    """The SQLite file of the history writer, so that other processes on its host need no database setting."""

    key_fields = ()
    kind: Literal["history"] = "history"
    path: str


class Recording(_KeyedMessage, LabeledPosition):
    """The frames of `device` with a broker timestamp between `start` and `end` are converted to shots."""

    key_fields = ("site", "device", "start")
    kind: Literal["recording"] = "recording"
    site: str
    device: str
    """A `DeviceAlias.alias`, or the device's name if a third-party producer wrote it to the shots topic."""
    batch: str
    start: float
    end: float

    def is_recent(self, now: float) -> bool:
        """Return whether a lagging worker may still read frames from this recording's interval."""
        return self.end > now - _MAX_LAG_SECONDS


class DeviceAlias(_KeyedMessage):
    """The random `alias` that replaces a recorded device's name on the shots topic."""

    key_fields = ("site", "device")
    kind: Literal["alias"] = "alias"
    site: str
    device: str
    alias: str


class DeviceKeyFingerprint(_KeyedMessage):
    """Published periodically by each worker, so that other processes can detect a different device key."""

    key_fields = ()
    kind: Literal["key"] = "key"
    key_check: str


class Problem(BaseModel):
    message: str
    site: str | None
    """None if the problem affects all sites."""
    offline_gateway: str | None = None


class ProblemReport(_KeyedMessage):
    """The current problems of one bridge process, valid until `expires`."""

    key_fields = ("process",)
    kind: Literal["problems"] = "problems"
    process: str
    problems: list[Problem]
    expires: float


class _FrameSample(_KeyedMessage):
    """A live frame without its device. It replaces the earlier sample in its `slot`."""

    site: str
    slot: int
    ts: float
    anchors: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]]
    levels: list[float]


class HealthSample(_FrameSample):
    """An input of the site health check, which was located at `label`."""

    key_fields = ("site", "label", "slot")
    kind: Literal["sample"] = "sample"
    label: str


class TrafficSample(_FrameSample):
    """An unlabeled input of the background training."""

    key_fields = ("site", "slot")
    kind: Literal["traffic"] = "traffic"


ControlMessage = Annotated[
    SiteLiveness
    | AnchorName
    | AnchorActivity
    | HistoryFile
    | Recording
    | DeviceAlias
    | DeviceKeyFingerprint
    | ProblemReport
    | HealthSample
    | TrafficSample,
    Field(discriminator="kind"),
]
_MESSAGE_ADAPTER = TypeAdapter[ControlMessage](ControlMessage)


def parse_control_message(value: bytes | None) -> ControlMessage:
    """Decode and validate a record's `value`. Raise ValueError if it is not a control message."""
    return _MESSAGE_ADAPTER.validate_python(decode_record(value))
