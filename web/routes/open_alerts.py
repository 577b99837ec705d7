"""The route that lists the alerts that are firing."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from ...schemas.events import Alert
from ...schemas.frames import MAX_ITEMS
from .dependencies import ApiRequest, SiteQuery, create_router, describe_operation

router = create_router()


class AlertQuery(SiteQuery):
    limit: int = Field(default=1000, ge=1, le=MAX_ITEMS)
    """The maximum number of alerts."""


@router.get("/api/alerts", **describe_operation("alerts", "read"))
async def list_open_alerts(request: ApiRequest, query: Annotated[AlertQuery, Query()]) -> list[Alert]:
    """List the alerts of a site that are firing, newest first.

    At startup, the server reads the newest FEWFIX_HTTP_REPLAY records of the alerts topic.
    """
    return request.app_state.alert_view.list_open_alerts(query.site)[: query.limit]
