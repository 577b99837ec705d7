"""Routes for a site's polygon zones, its configuration and the registry."""

import asyncio
from typing import Annotated, Any

from fastapi import Query, Response

from ...gateways.payloads import validate_payload
from ...history.queries.formats import MEDIA_TYPES
from ...schemas.configuration import SiteConfiguration, Units
from ...schemas.corrections import Configure
from ...schemas.registry import AnchorStatus, RegisteredDevice, encode_device_key
from ...surveys.datasets.geojson import export_zones, parse_zones
from ..responses import ApiError, Stored
from ..services.producer import OutgoingRecord
from .dependencies import (
    ApiRequest,
    DefaultSiteQuery,
    SiteQuery,
    convert_value_errors,
    create_json_response,
    create_router,
    describe_operation,
)
from .devices import DeviceQuery
from .frames import list_items
from .shots import RECEIPT_RESPONSES, ReceiptQuery, add_default_site, publish_correction

router = create_router()


class ZoneExportQuery(SiteQuery):
    units: Units | None = None
    """By default, degrees if the site has control points."""


class ZoneImportQuery(ReceiptQuery, SiteQuery):
    units: Units | None = None
    """By default, degrees if every polygon would be under 5 cm wide in metres."""


@router.get("/api/configuration", **describe_operation("configuration", "read"))
async def get_configuration(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> SiteConfiguration:
    """Get the polygon zones, rules, anchors and control points of a site.

    The corrections `configure` and `remove` change them.
    """
    return await asyncio.to_thread(request.app_state.sites.get_configuration, query.site)


@router.get("/api/polygons", **describe_operation("polygons", "read", media_type=MEDIA_TYPES["geojson"]))
async def get_polygons(request: ApiRequest, query: Annotated[ZoneExportQuery, Query()]) -> Response:
    """Get the polygon zones of a site as GeoJSON."""
    configuration = await asyncio.to_thread(request.app_state.sites.get_configuration, query.site)
    with convert_value_errors():
        collection = await asyncio.to_thread(export_zones, configuration, query.units)
    return create_json_response(collection, headers={"Content-Type": MEDIA_TYPES["geojson"]})


@router.post(
    "/api/polygons", responses=RECEIPT_RESPONSES, **describe_operation("post_polygons", "teach", body=dict[str, Any])
)
async def post_polygons(request: ApiRequest, query: Annotated[ZoneImportQuery, Query()]) -> Response:
    """Add or replace zones, from GeoJSON polygons with the properties `name` and `floor`.

    If a polygon is invalid, none is stored.
    """
    content = await request.read_content()
    with convert_value_errors():
        correction = await asyncio.to_thread(
            lambda: Configure(site=query.site, zones=parse_zones(content, query.units))
        )
    return await publish_correction(request.app_state, correction, query.wait)


@router.get("/api/registry/anchors", **describe_operation("registry_anchors", "read"))
async def list_anchors(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[AnchorStatus]:
    """List the registered anchors and gateways of a site, with their last report and status."""
    return await asyncio.to_thread(request.app_state.sites.list_anchors, query.site)


@router.get("/api/registry/devices", **describe_operation("registry_devices", "read"))
async def list_enrolled_devices(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[RegisteredDevice]:
    """List the enrolled devices of a site."""
    return await asyncio.to_thread(request.app_state.registry.list_devices, query.site)


@router.post(
    "/api/registry/devices",
    **describe_operation("post_registry_devices", "teach", body=RegisteredDevice | list[RegisteredDevice]),
)
async def enroll_devices(request: ApiRequest, query: Annotated[DefaultSiteQuery, Query()]) -> Stored:
    """Enrol a device or a list of devices, or replace their entries.

    If an item is invalid, none is stored.
    """
    settings, records = request.app_state.settings, []
    for index, item in enumerate(items := list_items(await request.read_content())):
        with convert_value_errors():
            entry = validate_payload(
                RegisteredDevice, add_default_site(item, query.site), f"{index}" * (len(items) > 1)
            )
        entry = settings.pseudonymize_message(entry)
        key = encode_device_key(entry.site, entry.device)
        records.append(OutgoingRecord(settings.topics.registry, 0, entry.model_dump_json().encode(), key))
    await _write_registry(request, records)
    return Stored(message=f"devices enrolled: {len(records)}")


@router.delete("/api/registry/devices", **describe_operation("delete_registry_device", "teach"))
async def unenroll_device(request: ApiRequest, query: Annotated[DeviceQuery, Query()]) -> Stored:
    """Remove a device from the registry. Its history is retained."""
    app_state = request.app_state
    device = app_state.settings.device_id(query.device)
    await asyncio.to_thread(app_state.registry.read_to_end)
    if not app_state.registry.is_enrolled(query.site, device):
        raise ApiError(404, f"device: {device!r} is not enrolled at site {query.site!r}")
    key = encode_device_key(query.site, device)
    await _write_registry(request, [OutgoingRecord(app_state.settings.topics.registry, 0, None, key)])
    return Stored(message="device removed")


async def _write_registry(request: ApiRequest, records: list[OutgoingRecord]) -> None:
    """Return once `records` apply to this server's admission of frames."""
    await request.app_state.producer.send_records(records)
    await asyncio.to_thread(request.app_state.registry.read_to_end)
