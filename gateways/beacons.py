"""The ids of iBeacons: `iBeacon:UUID-MAJOR-MINOR`, which stay constant when a beacon's address rotates."""

import re
import struct
from typing import Annotated
from uuid import UUID

from pydantic import Field

from .payloads import Payload

BEACON_ID_PREFIX = "iBeacon:"

_BEACON_ID = re.compile(r"iBeacon:([0-9a-f-]{36})-(-?[0-9]{1,5})-(-?[0-9]{1,5})", re.IGNORECASE)
_ADVERTISEMENT_PREFIX = bytes.fromhex("ff4c000215")  # manufacturer data, Apple's company id, iBeacon type and length
_ADVERTISEMENT_FIELDS = struct.Struct(">16sHH")

_Integer16 = Annotated[int, Field(ge=-0x8000, le=0xFFFF)]


class Beacon(Payload):
    """`major` and `minor` are unsigned 16-bit integers, which some decoders read as signed."""

    uuid: UUID
    major: _Integer16
    minor: _Integer16

    def format_id(self) -> str:
        return _format_id(self.uuid, self.major & 0xFFFF, self.minor & 0xFFFF)


def parse_advertisement(data: bytes) -> Beacon | None:
    """Return the iBeacon in the raw advertising `data`, if any."""
    _, _, fields = data.partition(_ADVERTISEMENT_PREFIX)
    if len(fields) < _ADVERTISEMENT_FIELDS.size:
        return None
    uuid, major, minor = _ADVERTISEMENT_FIELDS.unpack_from(fields)
    return Beacon(uuid=UUID(bytes=uuid), major=major, minor=minor)


def normalize_beacon_id(device: str, is_signed: bool = False) -> str:
    """Return `device` with an unsigned major and minor, or signed ones if `is_signed`. Other names are unchanged."""
    if not (match := _BEACON_ID.fullmatch(device)):
        return device
    offset = 0x8000 if is_signed else 0
    return _format_id(match[1].lower(), *((int(number) + offset) % 0x10000 - offset for number in match.groups()[1:]))


def _format_id(uuid: UUID | str, major: int, minor: int) -> str:
    return f"{BEACON_ID_PREFIX}{uuid}-{major}-{minor}"
