"""Routes that locate scans within the request, and store nothing."""

from typing import Annotated, Any

import msgspec
from fastapi import Query, Response

from ...gateways.geolocate import GeolocateRequest, is_geolocate_request, parse_geolocate_request
from ...gateways.payloads import validate_payload
from ...models.inference.location_events import Event
from ...schemas.errors import InputError
from ...schemas.frames import Frame
from ..responses import ApiError, Fixes, Geolocation
from .dependencies import (
    ApiRequest,
    DefaultSiteQuery,
    SiteQuery,
    convert_value_errors,
    create_json_response,
    create_router,
    describe_operation,
)
from .frames import list_items

router = create_router()

LOCATE_RIGHTS = "ingest", "read"


class GeolocateQuery(SiteQuery):
    key: str | None = None
    """Ignored. Clients of other services send it."""


@router.post(
    "/api/locate",
    response_model=Fixes,
    **describe_operation("post_locate", *LOCATE_RIGHTS, body=Frame | list[Frame] | GeolocateRequest),
)
async def locate_frames(request: ApiRequest, query: Annotated[DefaultSiteQuery, Query()]) -> Response:
    """Locate a frame or a list of frames, and store nothing.

    The fixes are those of `fewfix locate`: the frames of a device are filtered and tracked within the request only. An
    event's `id` is the 1-based index of its frame. A frame without `device` is located on its own. The body may also
    be a geolocate request, and the response then has the fields of `/v1/geolocate` too.
    """
    content = await request.read_content()
    if is_geolocate_request(content):
        event = await _locate_geolocate_request(request, content, query.site)
        return create_json_response(msgspec.json.encode({"items": [event]} | (_to_geolocation(event) or {})))
    items = list_items(content)
    with convert_value_errors():
        frames = [_parse_frame(item, index, query.site, isinstance(content, list)) for index, item in enumerate(items)]
        events = await request.app_state.locator.locate_frames(frames) if frames else []
    return create_json_response(msgspec.json.encode({"items": events}))


@router.post(
    "/v1/geolocate",
    response_model=Geolocation,
    **describe_operation("post_geolocate", *LOCATE_RIGHTS, body=GeolocateRequest),
)
async def geolocate(request: ApiRequest, query: Annotated[GeolocateQuery, Query()]) -> Response:
    """Locate a scan in the format of the common WiFi geolocation services, and store nothing.

    The status is 404 if the scan matches no surveyed place, or if the site has no control points.
    """
    event = await _locate_geolocate_request(request, await request.read_content(), query.site)
    if (geolocation := _to_geolocation(event)) is None:
        cause = "the site has no control points" if event.status == "located" else f"its status is {event.status}"
        raise ApiError(404, f"the scan has no latitude and longitude at site {query.site!r}: {cause}")
    return create_json_response(geolocation)


def _parse_frame(item: Any, index: int, site: str, is_list: bool) -> Frame:
    try:
        defaults = {"site": site, "device": f"scan-{index + 1}"}
        return validate_payload(Frame, defaults | item if isinstance(item, dict) else item)
    except InputError as error:
        raise InputError(t"item {index}: {error}") if is_list else error from None


async def _locate_geolocate_request(request: ApiRequest, content: Any, site: str) -> Event:
    with convert_value_errors():
        [event] = await request.app_state.locator.locate_frames([parse_geolocate_request(content, site)])
    return event


def _to_geolocation(event: Event) -> dict[str, Any] | None:
    if event.status != "located" or event.latitude is None:
        return None
    return {"location": {"lat": event.latitude, "lng": event.longitude}, "accuracy": event.radius}
