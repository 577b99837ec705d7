"""Adapter for FIND3 scanners: the request bodies of `POST /data` and `POST /passive`, and its passive learning mode."""

import re
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from ..schemas.errors import InputError
from ..schemas.frames import MAX_ANCHORS, MAX_NAME_LENGTH, Frame, FrameTime, Name, Shot, is_valid_level
from .payloads import Payload, validate_payload
from .secret_redaction import redact_identity_keys
from .sightings import Sighting, parse_address

_SENSOR_PREFIX = re.compile(r"^(wifi|bluetooth)-", re.IGNORECASE)


def normalize_name(name: str) -> str:
    """FIND3 ignores the letter case of a family, device or location, and surrounding whitespace."""
    return name.strip().lower()[:MAX_NAME_LENGTH]


def _refuse_blank_name(name: str) -> str:
    if not name.strip():
        raise ValueError("should not be blank")
    return name


_Name = Annotated[Name, AfterValidator(_refuse_blank_name)]
_Label = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]


class _Sensors(Payload):
    """Other sensor types that a scanner may add, such as temperature, are not anchors and are ignored."""

    wifi: dict[Name, float | None] | None = None
    bluetooth: dict[Name, float | None] | None = None


class _RequestBody(Payload):
    """The field names are part of the hash input of shot ids."""

    site: _Name = Field(alias="f")
    sender: _Name = Field(alias="d")
    ts: FrameTime = Field(default=None, alias="t")
    label: _Label | None = Field(default=None, alias="l")
    sensors: _Sensors = Field(alias="s")

    def merge_levels(self) -> dict[str, float | None]:
        levels = (self.sensors.wifi or {}) | (self.sensors.bluetooth or {})
        if len(levels) > MAX_ANCHORS:
            raise InputError(t"s: has {len(levels):,} readings, and the limit is {MAX_ANCHORS:,}", "too_large")
        return levels


class _PassiveSettings(Payload):
    """`window` and `minimum_passive` are ignored: the workers adapt to each scanner's interval."""

    family: _Name
    device: Annotated[str, Field(max_length=MAX_NAME_LENGTH)] | None = None
    location: _Label | None = None


class _LearningSwitch(Payload):
    family: _Name = Field(alias="f")
    device: _Name = Field(alias="d")
    location: _Label | None = Field(default=None, alias="l")


class LearningRequest(NamedTuple):
    family: str
    """As it was posted."""
    sighting: Sighting | None
    """Identifies the device, and has no levels. None if the request names no device."""
    label: str
    """Empty to stop learning."""


def data(payload: Any) -> Frame | Shot:
    """Parse a device's own scan: a shot if `payload` has a label, and otherwise a frame."""
    body = validate_payload(_RequestBody, payload)
    levels, site = body.merge_levels(), normalize_name(body.site)
    if not (label := normalize_name(body.label or "")):
        return Frame(site=site, device=redact_identity_keys(normalize_name(body.sender)), ts=body.ts, rssi=levels)
    if not any(map(is_valid_level, levels.values())):
        raise ValueError("s: a shot needs at least one wifi or bluetooth level in dBm")
    shot = Shot(site=site, label=label, ts=body.ts, rssi=levels)
    if body.ts:  # a repeated request is idempotent, and one undo retracts one hour of one label
        shot.id = blake2b(body.model_dump_json().encode(), digest_size=12).hexdigest()
        shot.batch = f"find3-{datetime.fromtimestamp(body.ts, UTC):%Y%m%dT%H}-{label}"[:MAX_NAME_LENGTH]
    return shot


def passive(payload: Any) -> list[Frame]:
    """Parse an anchor's scan into one sighting per device. The label is ignored, since it identifies no device."""
    return [sighting.frame for sighting in parse_sightings(payload)]


def parse_sightings(payload: Any) -> list[Sighting]:
    body = validate_payload(_RequestBody, payload)
    site, anchor = normalize_name(body.site), normalize_name(body.sender)
    return [_build_sighting(site, device, body.ts, {anchor: level}) for device, level in body.merge_levels().items()]


def is_learning_switch(payload: Any) -> bool:
    """Return whether a body of `POST /passive` is the older form of a passive settings request."""
    return isinstance(payload, dict) and payload.get("t") == 1 and not payload.get("s")


def parse_learning_request(payload: Any) -> LearningRequest:
    """Parse a body of `POST /api/v1/settings/passive`, or one for which `is_learning_switch` is true."""
    body = validate_payload(_LearningSwitch if is_learning_switch(payload) else _PassiveSettings, payload)
    device = _SENSOR_PREFIX.sub("", (body.device or "").strip())
    sighting = _build_sighting(normalize_name(body.family), device, None, {}) if device else None
    return LearningRequest(body.family, sighting, normalize_name(body.location or ""))


def _build_sighting(site: str, device: str, ts: float | None, levels: dict[str, float | None]) -> Sighting:
    frame = Frame(site=site, device=redact_identity_keys(device), ts=ts, partial=True, rssi=levels)
    return Sighting(frame, None if device.isdigit() else parse_address(device))
