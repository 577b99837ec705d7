"""Queries about sites and about the state of the pipeline."""

import asyncio
import time
from collections import Counter
from importlib.metadata import version
from itertools import islice
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field
from pydantic_core import to_json

from ...schemas.frames import MAX_ITEMS, Name, Shot
from ...schemas.reports import BatchSummary, ChangeSummary, Health, LabelSummary
from ..responses import RejectEntry, Rights, SiteSummary, Status
from ..services.app_state import MAX_REJECTS
from .dependencies import (
    ApiRequest,
    QueryModel,
    SiteQuery,
    create_json_response,
    create_router,
    describe_operation,
)

router = create_router()


class ShotQuery(SiteQuery):
    label: Name | None = None
    """Only the shots of this label."""
    batch: Name | None = None
    """Only the shots of this batch."""
    offset: int = Field(default=0, ge=0)
    """The number of matching shots to skip."""
    limit: int = Field(default=1000, ge=1, le=MAX_ITEMS)
    """The maximum number of shots."""


class RejectQuery(QueryModel):
    limit: int = Field(default=100, ge=1, le=MAX_REJECTS)
    """The maximum number of rejects."""


@router.get("/api/rights", **describe_operation("rights"))
async def get_rights(request: ApiRequest) -> Rights:
    """Get the rights of the caller, and whether the server requires tokens."""
    return Rights(tokens=request.app_state.web_settings.has_token, rights=sorted(request.rights))


@router.get("/api/status", **describe_operation("status", "read"))
async def get_status(request: ApiRequest) -> Status:
    """Get the model versions, the consumer lag of the workers, and the problems of the deployment."""
    lag = await asyncio.to_thread(request.app_state.lag_monitor.get_lag)
    version_by_site = await asyncio.to_thread(request.app_state.sites.get_model_versions)
    control_state = await asyncio.to_thread(request.app_state.control_log.read_state)
    problems = request.app_state.kafka_monitor.list_problems() + control_state.list_problems()
    now, last_heard = time.time(), control_state.last_seen_by_site
    min_active_time = now - request.app_state.settings.away_min_seconds
    return Status(
        version=version("fewfix"),
        time=now,
        models=version_by_site,
        lag=lag,
        problems=problems,
        last_heard=last_heard,
        active_sites=sorted(site for site, heard_time in last_heard.items() if heard_time >= min_active_time),
    )


@router.get("/api/sites", **describe_operation("sites", "read"))
async def list_sites(request: ApiRequest) -> list[SiteSummary]:
    """List the sites that have been taught or have devices, sorted by name."""
    versions = await asyncio.to_thread(request.app_state.sites.get_model_versions)
    counts = Counter((entry.site, entry.state) for entry in request.app_state.device_view.iter_entries())
    return [
        SiteSummary(site=site, model=versions.get(site), present=counts[site, "present"], stale=counts[site, "stale"])
        for site in sorted({*versions, *(site for site, _ in counts)})
    ]


@router.get("/api/labels", **describe_operation("labels", "read"))
async def list_labels(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[LabelSummary]:
    """List the labels of a site with their places and shot counts, sorted by name."""
    return await asyncio.to_thread(request.app_state.sites.labels, query.site)


@router.get("/api/batches", **describe_operation("batches", "read"))
async def list_batches(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[BatchSummary]:
    """List the batches of a site, ordered by their last added shot, oldest first."""
    return await asyncio.to_thread(request.app_state.sites.batches, query.site)


@router.get("/api/changes", **describe_operation("changes", "read"))
async def list_changes(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[ChangeSummary]:
    """List the changes of a site, other than batches, that can be undone, oldest first."""
    return await asyncio.to_thread(request.app_state.sites.changes, query.site)


@router.get("/api/shots", response_model=list[Shot], **describe_operation("shots", "read"))
async def list_shots(request: ApiRequest, query: Annotated[ShotQuery, Query()]) -> Response:
    """List the shots of a site with corrections applied, grouped by label.

    The result can be posted to `/api/shots` unchanged.
    """

    def serialize_page() -> bytes:
        shots = [
            shot
            for shot in request.app_state.sites.shots(query.site)
            if query.label in (None, shot.label) and query.batch in (None, shot.batch)
        ]
        return to_json(shots[query.offset : query.offset + query.limit], exclude_none=True)

    return create_json_response(await asyncio.to_thread(serialize_page))


@router.get("/api/health", **describe_operation("health", "read"))
async def get_health(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> Health:
    """Get the health report of a site.

    It lists problems; silent, new and changed anchors; drifted and confusable labels; and the labels to teach again.
    """
    return await asyncio.to_thread(request.app_state.sites.health, query.site)


@router.get("/api/rejects", **describe_operation("rejects", "read"))
async def list_rejects(request: ApiRequest, query: Annotated[RejectQuery, Query()]) -> list[RejectEntry]:
    """List the rejects of all sites, newest first.

    The server retains the newest 1,000.
    """
    return list(islice(reversed(request.app_state.rejects), query.limit))
