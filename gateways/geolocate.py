"""The geolocate request of the common WiFi geolocation services, and their response."""

from typing import Any

from pydantic import Field

from ..schemas.frames import MAX_ANCHORS, Frame, Name
from .payloads import Payload, validate_payload

DEVICE = "geolocate"


class _Transmitter(Payload):
    macAddress: Name
    signalStrength: float | None = None
    """dBm. A transmitter without it is skipped."""


class GeolocateRequest(Payload):
    """Other fields, such as `cellTowers` and `considerIp`, are ignored."""

    wifiAccessPoints: list[_Transmitter] = Field(default=[], max_length=MAX_ANCHORS // 2)
    bluetoothBeacons: list[_Transmitter] = Field(default=[], max_length=MAX_ANCHORS // 2)


def is_geolocate_request(content: Any) -> bool:
    return isinstance(content, dict) and not content.keys().isdisjoint(GeolocateRequest.model_fields)


def parse_geolocate_request(content: Any, site: str) -> Frame:
    request = validate_payload(GeolocateRequest, content)
    transmitters = *request.wifiAccessPoints, *request.bluetoothBeacons
    return Frame(site=site, device=DEVICE, rssi={entry.macAddress: entry.signalStrength for entry in transmitters})
