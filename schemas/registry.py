"""The registry's devices, and the status of its anchors.

Devices have their own compacted topic, because an erasure cannot delete a record from the shots topic.
"""

from contextlib import suppress
from typing import Literal

from pydantic import Field

from .configuration import Anchor, ConfigurationItem, StoredDevice
from .frames import DEFAULT_SITE, Name
from .serialization.encoding import decode_record, encode_msgpack

MAX_DEVICE_TAGS = 50


class RegisteredDevice(ConfigurationItem):
    """An enrolled device. Bridges and web servers track it, even if the allow-list does not name it."""

    op: Literal["device"] = "device"
    format: Literal[1] = 1
    site: Name = DEFAULT_SITE
    device: StoredDevice
    """Its name or address in frames. With a device key, only the pseudonym is stored."""
    name: Name | None = None
    """A display name, which history queries also accept."""
    kind: Name | None = None
    """Free text, such as `pump`."""
    tags: list[Name] = Field(default=[], max_length=MAX_DEVICE_TAGS)


class AnchorStatus(Anchor):
    """A registered anchor and its activity."""

    last_report: float | None
    """The Unix time at which a frame last contained the anchor, to within 10 s. Null if none has since registration."""
    status: Literal["active", "silent", "offline"]
    """`offline`: its MQTT status says so. `active`: reported within FEWFIX_AWAY_MIN_SECONDS. `silent`: neither."""


def encode_device_key(site: str, device: str) -> bytes:
    return encode_msgpack([site, device])


def decode_device_key(record_key: bytes | None) -> tuple[str, str]:
    """Return the site and device in `record_key`. Raise ValueError if it has another structure."""
    match decode_record(record_key):
        case [str(site), str(device)]:
            return site, device
    raise ValueError("the record key is not a list of site and device")


class DeviceRegistry(dict[tuple[str, str], RegisteredDevice]):
    """The materialized registry topic, by site and device."""

    def apply_record(self, record_key: bytes | None, value: bytes | None) -> None:
        """Apply an entry or a tombstone. A malformed record is skipped."""
        with suppress(ValueError):
            key = decode_device_key(record_key)
            if value is None:
                self.pop(key, None)
            else:
                self[key] = RegisteredDevice.model_validate_json(value)
