"""Ground-truth positions from a simulation or a test walk, which the console shows beside the fixes.

They expire after seconds, exist only in this process, and never reach a model.
"""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field, TypeAdapter

from ...schemas.frames import MAX_ITEMS
from ..responses import Truth
from .dependencies import ApiRequest, SiteQuery, convert_value_errors, create_router, describe_operation

router = create_router()

_POSITIONS_ADAPTER = TypeAdapter[list[Truth]](Annotated[list[Truth], Field(max_length=MAX_ITEMS)])


@router.post(
    "/api/truth",
    status_code=204,
    response_class=Response,
    **describe_operation("post_truth", "teach", body=list[Truth]),
)
async def set_true_positions(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> None:
    """Set the ground-truth positions of a site's devices, for display in the console.

    The list replaces the previous one and expires after 10 s. It stays in this server process and reaches no model.
    """
    content, app_state = await request.read_content(), request.app_state
    with convert_value_errors():
        positions = _POSITIONS_ADAPTER.validate_python(content)
    app_state.true_positions_by_site[query.site] = [*map(app_state.settings.pseudonymize_message, positions)]


@router.get("/api/truth", **describe_operation("truth", "read"))
async def get_true_positions(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[Truth]:
    """Get the last ground-truth positions of a site, or an empty list if they are older than 10 s."""
    return request.app_state.true_positions_by_site.get(query.site, [])
