"""Queries about devices and zones. They are served from the in-memory `DeviceView` and never wait for Kafka."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from ...schemas.events import ZoneEvent
from ...schemas.frames import MAX_ITEMS, Device, Name
from ..responses import ApiError, DeviceState, Occupancy, Whereabouts
from ..services.device_view import MAX_ZONE_EVENTS, DeviceEntry
from .dependencies import ApiRequest, SiteQuery, create_json_response, create_router, describe_operation

router = create_router()


class DeviceQuery(SiteQuery):
    device: Device
    """The name of the device."""


class ZoneQuery(SiteQuery):
    zone: Name | None = None
    """Only this zone. By default, all zones."""


class DeviceListQuery(ZoneQuery):
    state: DeviceState | None = None
    """Only devices in this state."""
    search: Device | None = None
    """A case-insensitive substring of the device name. With FEWFIX_DEVICE_KEY, the whole name or a substring of its
    pseudonym."""
    limit: int = Field(default=MAX_ITEMS, ge=1, le=10 * MAX_ITEMS)
    """The maximum number of devices."""


class ZoneEventQuery(ZoneQuery):
    device: Device | None = None
    """Only the events of this device."""
    limit: int = Field(default=100, ge=1, le=MAX_ZONE_EVENTS)
    """The maximum number of events."""


@router.get("/api/device", response_model=Whereabouts, **describe_operation("device", "read"))
async def get_device(request: ApiRequest, query: Annotated[DeviceQuery, Query()]) -> Response:
    """Get the state, zone and newest fix of a device.

    The status is 404 if the device is unknown or has been evicted (FEWFIX_HTTP_DEVICES).
    """
    query = request.app_state.settings.pseudonymize_message(query)
    if (entry := request.app_state.device_view.get_entry(query.site, query.device)) is None:
        raise ApiError(404, f"device {query.device!r} has no recent fix at site {query.site!r}")
    return create_json_response(entry.to_json())


@router.get("/api/devices", response_model=list[Whereabouts], **describe_operation("devices", "read"))
async def list_devices(request: ApiRequest, query: Annotated[DeviceListQuery, Query()]) -> Response:
    """List the devices of a site, most recently changed first."""
    substring = (query.search or "").casefold()
    device_id = query.search and request.app_state.settings.device_id(query.search)
    entries = (
        entry
        for entry in request.app_state.device_view.iter_entries(query.site)
        if query.state in (None, entry.state) and query.zone in (None, *entry.zones)
        if substring in entry.device.casefold() or entry.device == device_id
    )
    return create_json_response(serialize_entries(islice(entries, query.limit)))


@router.get("/api/zones", **describe_operation("zones", "read"))
async def list_zone_occupancy(request: ApiRequest, query: Annotated[ZoneQuery, Query()]) -> list[Occupancy]:
    """List the devices in each occupied zone, sorted by zone.

    With `zone`, the list has exactly that zone, even if it is empty. Stale devices are included.
    """
    entries_by_zone: dict[str, list[DeviceEntry]] = {query.zone: []} if query.zone else {}
    for entry in request.app_state.device_view.iter_entries(query.site):
        for zone in entry.zones:
            if query.zone in (None, zone):
                entries_by_zone.setdefault(zone, []).append(entry)
    return [
        Occupancy(
            zone=zone,
            count=len(entries),
            devices=sorted(entry.device for entry in entries),
            stale=sorted(entry.device for entry in entries if entry.state == "stale"),
        )
        for zone, entries in sorted(entries_by_zone.items())
    ]


@router.get("/api/zone-events", **describe_operation("zone_events", "read"))
async def list_zone_events(request: ApiRequest, query: Annotated[ZoneEventQuery, Query()]) -> list[ZoneEvent]:
    """List the zone events of a site, newest first.

    The server retains the newest 10,000 events of all sites together.
    """
    query = request.app_state.settings.pseudonymize_message(query)
    events = request.app_state.device_view.iter_zone_events(query.site, query.device)
    return list(islice((event for event in events if query.zone in (None, event.zone)), query.limit))


def serialize_entries(entries: Iterable[DeviceEntry]) -> bytes:
    return b"[%b]" % b",".join(entry.to_json() for entry in entries)
