"""Erasure notices, which identify the past events of an erased device, so that consumers can omit them."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from ...schemas.events import Alert, Location, ZoneEvent
from ...schemas.settings import Settings
from ..kafka.reader import Subscription


class ErasureNotice(BaseModel):
    """A record of the erasures topic (`forgotten`). It uses offsets instead of times, because of clock skew."""

    format: Literal[1] = 1
    site: str | None
    """None means all sites."""
    device: str
    seen_at: list[str]
    """The sites of the device's zone events, for which a bridge may have published retained MQTT messages."""
    locations: int
    zones: int
    """The end offsets of the device's partition of the locations and zones topics, at the time of the erasure."""
    alerts: int = 0
    """The end offset of the alerts topic."""

    def get_end_offset(self, event_type: type) -> int:
        return {Location: self.locations, ZoneEvent: self.zones, Alert: self.alerts}[event_type]

    def matches_device(self, site: str, device: str) -> bool:
        return device == self.device and self.site in (None, site)


class ErasureIndex:
    """The erasure notices by device. The constructor blocks until it has read the whole topic."""

    def __init__(self, settings: Settings) -> None:
        self._subscription = Subscription(settings, settings.topics.erasures, bytes, from_start=True)
        self._notices_by_device: dict[str, list[ErasureNotice]] = {}
        self.index_notices([record.value() or b"" for record in self._subscription.read_to_end()])

    def list_notices(self) -> list[ErasureNotice]:
        return [notice for notices in self._notices_by_device.values() for notice in notices]

    def poll_notices(self) -> list[ErasureNotice]:
        """Return the notices that have arrived since the last call, without blocking."""
        return self.index_notices(self._subscription.poll(0))

    def is_erased(self, event: Location | ZoneEvent | Alert, offset: int) -> bool:
        return event.device is not None and self.is_offset_erased(event.site, event.device, type(event), offset)

    def is_offset_erased(self, site: str, device: str, event_type: type, offset: int) -> bool:
        """Return whether a notice covers the event of `device` at `offset` in the topic of `event_type`."""
        return device in self._notices_by_device and any(
            notice.matches_device(site, device) and offset < notice.get_end_offset(event_type)
            for notice in self._notices_by_device[device]
        )

    def close(self) -> None:
        """Disconnect. `is_erased` and `list_notices` remain usable."""
        self._subscription.close()

    def index_notices(self, values: list[bytes]) -> list[ErasureNotice]:
        """Add the notices in the record `values`, and return them."""
        new_notices = []
        for value in values:
            with suppress(ValueError):  # a foreign record
                new_notices.append(notice := ErasureNotice.model_validate_json(value))
                self._notices_by_device.setdefault(notice.device, []).append(notice)
        return new_notices
