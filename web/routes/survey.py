"""Queries about a survey in progress: its recordings, and the anchors that its shots contain."""

import asyncio
import time
from collections.abc import Iterable
from typing import Annotated

from fastapi import Query

from ...schemas.frames import Shot, is_valid_level
from ...schemas.identifiers import compute_anchor_id
from ..responses import RecordingStatus, SurveyedAnchor
from ..services.app_state import AppState
from .dependencies import ApiRequest, SiteQuery, create_router, describe_operation

_LISTED_SECONDS = 600.0
_SHOT_DELAY_SECONDS = 1.5  # how long after the end of a recording its shots may arrive, without consumer lag

router = create_router()


@router.get("/api/recordings", **describe_operation("recordings", "read"))
async def list_recordings(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[RecordingStatus]:
    """List the newest recording of each device of a site, newest first.

    A recording is listed until 10 minutes after its end, or until a correction changes its batch or its label.
    """
    return await asyncio.to_thread(_read_recordings, request.app_state, query.site)


@router.get("/api/surveyed-anchors", **describe_operation("surveyed_anchors", "read"))
async def list_surveyed_anchors(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[SurveyedAnchor]:
    """List the anchors in the shots of a site, each with the place of its highest level, strongest first."""
    return await asyncio.to_thread(lambda: _find_strongest_places(request.app_state.sites.shots(query.site)))


def _read_recordings(app_state: AppState, site: str) -> list[RecordingStatus]:
    now = time.time()
    if not (recordings := app_state.sites.list_recordings(site, now - _LISTED_SECONDS)):
        return []
    device_by_alias = {entry.alias: entry.device for entry in app_state.control_log.read_state().aliases.values()}
    processed_time = now - _SHOT_DELAY_SECONDS - app_state.lag_monitor.get_lag().seconds
    return [
        RecordingStatus(
            **recording.model_dump(include={"batch", "label", "start", "end"}),
            device=device_by_alias.get(recording.device, recording.device),
            shots=shot_count,
            state="running" if recording.end > now else "finishing" if recording.end > processed_time else "finished",
        )
        for recording, shot_count in recordings
    ]


def _find_strongest_places(shots: Iterable[Shot]) -> list[SurveyedAnchor]:
    strongest_by_anchor_id: dict[int, tuple[float, str, Shot]] = {}
    for shot in shots:
        for anchor, level in shot.rssi.items():
            strongest = strongest_by_anchor_id.get(anchor_id := compute_anchor_id(anchor))
            if level is not None and is_valid_level(level) and (strongest is None or level > strongest[0]):
                strongest_by_anchor_id[anchor_id] = level, anchor, shot
    return [
        SurveyedAnchor(anchor=anchor, level=level, label=shot.label, x=shot.x, y=shot.y, floor=shot.floor)
        for level, anchor, shot in sorted(strongest_by_anchor_id.values(), key=lambda entry: -entry[0])
    ]
