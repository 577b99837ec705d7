"""The records of the transitions topic, with which the locate agents report presence to the alert agent."""

from typing import Literal

import msgspec


class Transition(msgspec.Struct, tag="transition", gc=False):
    """The fields of a zone event, other than its site and device, which are the record's key."""

    id: str
    ts: float
    event: Literal["enter", "exit", "away"]
    zone: str | None
    dwell: float | None
    format: Literal[1] = 1


class PresenceSnapshot(msgspec.Struct, tag="snapshot", gc=False):
    """A device's whole presence. It follows the device's transitions, so it is the record that compaction keeps."""

    ts: float
    """The time of the device's last frame."""
    is_present: bool
    entered_ts_by_zone: dict[str, float]
    format: Literal[1] = 1


type PresenceReport = Transition | PresenceSnapshot

_DECODER = msgspec.msgpack.Decoder(Transition | PresenceSnapshot)


def encode_presence_report(report: PresenceReport) -> bytes:
    return msgspec.msgpack.encode(report)


def decode_presence_report(value: bytes) -> PresenceReport:
    """Raise ValueError if `value` is malformed."""
    try:
        return _DECODER.decode(value)
    except msgspec.DecodeError as error:
        raise ValueError(f"not a presence report: {error}") from None
