"""Adapter for the Cisco Meraki Scanning API, version 3, for WiFi and BLE."""

from contextlib import suppress
from hmac import compare_digest
from typing import Any

from pydantic import Field

from ..schemas.frames import DEFAULT_SITE, MAX_ANCHORS, MAX_ITEMS, Frame, Name, Time
from .beacons import Beacon, parse_advertisement
from .payloads import ErrorHandler, Payload, raise_error, validate_payload
from .sightings import Sighting, parse_address


class InvalidSecretError(ValueError):
    """The request's `secret` does not match the configured secret."""


class _Reading(Payload):
    anchor: Name = Field(alias="apMac")
    rssi: float | None = None


class _Location(Payload):
    time: Time = None
    readings: list[_Reading] | None = Field(default=None, alias="rssiRecords", max_length=MAX_ANCHORS)


class _LatestRecord(Payload):
    time: Time = None
    anchor: Name | None = Field(default=None, alias="nearestApMac")
    rssi: float | None = Field(default=None, alias="nearestApRssi")


class _Observation(Payload):
    device: Name = Field(alias="clientMac")
    locations: list[_Location] | None = Field(default=None, max_length=MAX_ITEMS)
    latest_record: _LatestRecord | None = Field(default=None, alias="latestRecord")
    beacons: Any = Field(default=None, alias="bleBeacons")

    def find_beacon_id(self) -> str | None:
        """Return the lowest iBeacon id, since a tag may advertise several in any order. Other entries are skipped."""
        beacon_ids = []
        for entry in self.beacons if isinstance(self.beacons, list) else ():
            with suppress(ValueError, TypeError, KeyError):
                if isinstance(entry, dict) and entry.get("uuid"):
                    beacon_ids.append(Beacon.model_validate(entry).format_id())
                elif beacon := parse_advertisement(bytes.fromhex(entry["rawData"])):
                    beacon_ids.append(beacon.format_id())
        return min(beacon_ids, default=None)


class _ObservationList(Payload):
    observations: list[Any]


class _RequestBody(Payload):
    version: str = Field(pattern=r"^3(\.\d+)*$")
    data: _ObservationList


def frames(payload: Any, secret: str, site: str = DEFAULT_SITE, on_error: ErrorHandler = raise_error) -> list[Frame]:
    """Parse a request body. `secret` is verified before validation; an invalid observation goes to `on_error`."""
    return [sighting.frame for sighting in parse_sightings(payload, secret, site, on_error)]


def parse_sightings(payload: Any, secret: str, site: str, on_error: ErrorHandler) -> list[Sighting]:
    if isinstance(payload, dict) and not (
        secret and compare_digest(_encode_secret(payload.get("secret", "")), _encode_secret(secret))
    ):
        raise InvalidSecretError("secret: does not match the configured secret")
    sightings = []
    for index, item in enumerate(validate_payload(_RequestBody, payload).data.observations):
        try:
            observation = validate_payload(_Observation, item, f"data.observations.{index}")
            address = parse_address(observation.device)
            device = observation.find_beacon_id() or address or observation.device
            sightings += [Sighting(frame, address) for frame in _build_frames(observation, site, device)]
        except ValueError as error:
            on_error(error)
    return sightings


def _build_frames(observation: _Observation, site: str, device: str) -> list[Frame]:
    """Return one frame per location, oldest first, or without locations the nearest access point's sighting."""
    location_frames = [
        Frame(
            site=site,
            device=device,
            ts=location.time,
            rssi={reading.anchor: reading.rssi for reading in location.readings},
        )
        for location in sorted(observation.locations or [], key=lambda location: location.time or 0.0)
        if location.readings
    ]
    if (
        location_frames
        or not (latest_record := observation.latest_record)
        or latest_record.anchor is None
        or latest_record.rssi is None
    ):
        return location_frames
    return [
        Frame(
            site=site,
            device=device,
            ts=latest_record.time,
            partial=True,
            rssi={latest_record.anchor: latest_record.rssi},
        )
    ]


def _encode_secret(secret: object) -> bytes:
    return b"" if isinstance(secret, list | dict) else str(secret).encode(errors="backslashreplace")
