"""Adapter for the MQTT messages of ESPresense nodes."""

from functools import lru_cache
from typing import Annotated

import msgspec

from ..schemas.errors import InputError
from ..schemas.frames import DEFAULT_SITE, MAX_NAME_LENGTH, Frame, Name
from ..schemas.serialization.encoding import decode_record
from .beacons import normalize_beacon_id
from .payloads import Payload, validate_payload
from .secret_redaction import redact_identity_keys
from .sightings import Sighting, parse_address

SIGHTING_TOPIC_FILTER = "espresense/devices/+/+"
STATUS_TOPIC_FILTER = "espresense/rooms/+/status"

# These ids are derived from the type and length of an advertisement, or from a model number.
_SHARED_ID_PREFIXES = ("ad:", "apple:", "exp:", "md:", "msft:", "sd:", "smarttag:")
_MAX_ADDRESS_LENGTH = 17  # limits the size of a cache entry


class _Report(Payload):
    id: Name
    mac: object = None
    rssi: float | None = None


class _FastReport(msgspec.Struct, gc=False):
    """Accepts a subset of `_Report`, which handles the other payloads and produces the error messages."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    mac: str | None = None
    rssi: float | None = None


_decode_fast_report = msgspec.json.Decoder(_FastReport).decode


def frames(topic: str, payload: bytes, site: str = DEFAULT_SITE, ts: float | None = None) -> list[Frame]:
    """Parse a message on `espresense/devices/DEVICE/NODE` into one sighting, or none if `payload` has no RSSI.

    The payload has no timestamp, so `ts` is its arrival time.
    """
    return [sighting.frame for sighting in parse_sightings(topic, payload, site, ts)]


def parse_sightings(topic: str, payload: bytes, site: str, ts: float | None) -> list[Sighting]:
    topic_levels = topic.split("/")
    if len(topic_levels) != 4:
        return []
    report = _parse_report(payload)
    if report.rssi is None:
        return []
    address = parse_address(report.mac) if type(report.mac) is str and len(report.mac) <= _MAX_ADDRESS_LENGTH else None
    device, shared_id = _select_device(report.id, address)
    fields = {"site": site, "device": device, "ts": ts, "partial": True, "rssi": {topic_levels[3]: report.rssi}}
    return [Sighting(validate_payload(Frame, fields), address, shared_id)]


def _parse_report(payload: bytes) -> _FastReport | _Report:
    try:
        return _decode_fast_report(payload)
    except msgspec.DecodeError, ValueError, RecursionError:
        pass
    try:
        return validate_payload(_Report, decode_record(payload))
    except ValueError as error:
        raise InputError.from_error(error).map_text(redact_identity_keys) from None


@lru_cache(maxsize=1 << 16)
def _select_device(report_id: str, address: str | None) -> tuple[str, str | None]:
    """Return the device's most specific id, and `report_id` if many devices share it."""
    if address and report_id.startswith(_SHARED_ID_PREFIXES):
        return address, report_id
    if address and address == parse_address(report_id):
        return address, None
    return normalize_beacon_id(redact_identity_keys(report_id)), None
