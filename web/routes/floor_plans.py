"""Routes that list, download, upload and remove floor plans."""

import asyncio
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from ...schemas.frames import DEFAULT_SITE, Metres, Name
from ...schemas.plans import (
    MAX_PLAN_BYTES,
    FloorReference,
    Pixels,
    Placement,
    Plan,
    PlanSummary,
    PlanTooLargeError,
    RemovePlan,
    validate_image,
)
from ...schemas.reports import Receipt
from ..responses import ApiError
from .dependencies import ApiRequest, SiteQuery, create_router, describe_operation
from .request_body import read_body
from .shots import create_receipt_response

router = create_router()

_RECEIPT_TIMEOUT_SECONDS = 10
_RECEIPT_RESPONSES: dict = {
    200: {"model": Receipt},
    202: {"model": Receipt, "description": "The change is in effect, but no worker sent a receipt within 10 s."},
}


class FloorQuery(FloorReference):
    site: Name = Field(default=DEFAULT_SITE, description="The name of the site.")


class PlacementQuery(FloorQuery, Placement):
    left1: Pixels = Field(description="Point 1: pixels from the left edge of the image.")
    top1: Pixels = Field(description="Point 1: pixels from the top edge of the image.")
    x1: Metres = Field(description="Point 1: x in metres.")
    y1: Metres = Field(description="Point 1: y in metres.")
    left2: Pixels = Field(description="Point 2: pixels from the left edge of the image.")
    top2: Pixels = Field(description="Point 2: pixels from the top edge of the image.")
    x2: Metres = Field(description="Point 2: x in metres.")
    y2: Metres = Field(description="Point 2: y in metres.")


@router.get("/api/plans", **describe_operation("plans", "read"))
async def list_plans(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[PlanSummary]:
    """List the floor plans of a site, without their images."""
    return await asyncio.to_thread(lambda: [plan.to_summary() for plan in request.app_state.sites.plans(query.site)])


@router.get("/api/plan", **describe_operation("plan_picture", "read", media_type="image/*"))
async def get_plan_image(request: ApiRequest, query: Annotated[FloorQuery, Query()]) -> Response:
    """Get the image of a floor plan.

    The status is 404 if the floor has no plan.
    """
    for plan in await asyncio.to_thread(request.app_state.sites.plans, query.site):
        if plan.floor == query.floor:
            return Response(plan.picture, media_type=validate_image(plan.picture))
    raise ApiError(404, f"site {query.site!r} has no plan of floor {query.floor!r}")


@router.post("/api/plan", responses=_RECEIPT_RESPONSES, **describe_operation("post_plan", "teach", body="image/*"))
async def upload_plan(request: ApiRequest, query: Annotated[PlacementQuery, Query()]) -> Response:
    """Store or replace a floor plan. The shots are unchanged.

    The body is a PNG, JPEG or WebP image of at most 10 MiB. The query gives two control points, each in pixels and in
    metres. The status is 413 if the image is too large, and 422 if it is invalid.
    """
    image = await read_body(request, MAX_PLAN_BYTES)
    try:
        await asyncio.to_thread(validate_image, image, decode_pixels=True)
    except ValueError as error:
        raise ApiError(413 if isinstance(error, PlanTooLargeError) else 422, str(error)) from None
    return await _publish_records(request, Plan(**query.model_dump(), picture=image).to_records())


@router.delete("/api/plan", responses=_RECEIPT_RESPONSES, **describe_operation("delete_plan", "teach"))
async def remove_plan(request: ApiRequest, query: Annotated[FloorQuery, Query()]) -> Response:
    """Remove a floor plan. The shots are unchanged."""
    return await _publish_records(request, [RemovePlan(**query.model_dump()).model_dump_json().encode()])


async def _publish_records(request: ApiRequest, values: list[bytes]) -> Response:
    return create_receipt_response(await request.app_state.producer.publish_changes(values, _RECEIPT_TIMEOUT_SECONDS))
