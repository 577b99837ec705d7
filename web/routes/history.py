"""Queries about the past: tracks, visits, occupancy and heat maps."""

from typing import Annotated, Any

from fastapi import Query, Response

from ...history.queries import parameters
from ...history.queries.formats import MEDIA_TYPES
from ...history.queries.items import HeatMapCell, OccupancyInterval, Page, TrackPoint, Visit
from ...history.queries.parameters import HeatMapQuery, OccupancyQuery, OccupantsQuery, TrackQuery, VisitsQuery
from .dependencies import ApiRequest, create_router, describe_operation

router = create_router()


class TrackPage(Page[TrackPoint]):
    pass


class VisitPage(Page[Visit]):
    pass


class OccupancyPage(Page[OccupancyInterval]):
    pass


class HeatMapPage(Page[HeatMapCell]):
    pass


def _describe_query(operation_id: str, page_type: type[Page]) -> dict[str, Any]:
    responses = {200: {"content": {MEDIA_TYPES["csv"]: {}, MEDIA_TYPES["geojson"]: {}}}}
    return {"response_model": page_type, "responses": responses, **describe_operation(operation_id, "read")}


@router.get("/api/history", **_describe_query("history", TrackPage))
async def get_track(request: ApiRequest, query: Annotated[TrackQuery, Query()]) -> Response:
    """List the fixes of a device, oldest first.

    Consecutive fixes at the same position are one item.
    """
    return await _run_query(request, query)


@router.get("/api/visits", **_describe_query("visits", VisitPage))
async def list_visits(request: ApiRequest, query: Annotated[VisitsQuery, Query()]) -> Response:
    """List the visits that overlap a time range, in the order of their start."""
    return await _run_query(request, query)


@router.get("/api/occupants", **_describe_query("occupants", VisitPage))
async def list_occupants(request: ApiRequest, query: Annotated[OccupantsQuery, Query()]) -> Response:
    """List who was in a zone at one time, as the visits that were in progress."""
    return await _run_query(request, query)


@router.get("/api/occupancy", **_describe_query("occupancy", OccupancyPage))
async def get_occupancy(request: ApiRequest, query: Annotated[OccupancyQuery, Query()]) -> Response:
    """Get the number of devices in a zone, for each interval of a time range.

    The default range is the last 24 hours.
    """
    return await _run_query(request, query)


@router.get("/api/heatmap", **_describe_query("heatmap", HeatMapPage))
async def get_heat_map(request: ApiRequest, query: Annotated[HeatMapQuery, Query()]) -> Response:
    """Get the time that devices spent in each square of a grid.

    The default range is the last 24 hours.
    """
    return await _run_query(request, query)


async def _run_query(request: ApiRequest, query: parameters.Query) -> Response:
    body, next_cursor = await request.app_state.history.run_query(query)
    return Response(body, 200, {"X-Next-Cursor": next_cursor} if next_cursor else None, MEDIA_TYPES[query.format])
