"""Routes that teach shots, apply corrections and undo changes."""

import asyncio
from secrets import token_hex
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import Field

from ...gateways.payloads import validate_payload
from ...schemas.corrections import Correction, Undo, parse_correction
from ...schemas.frames import Name, Shot
from ...schemas.reports import Receipt, Refused
from ...schemas.serialization.correction_records import encode_correction
from ...schemas.serialization.shot_records import encode_shot_records
from ...streams.client.site_queries import NothingToUndoError
from ..responses import ApiError, Refusal
from ..services.app_state import AppState
from ..services.producer import OutgoingRecord
from .dependencies import (
    ApiRequest,
    DefaultSiteQuery,
    QueryModel,
    SiteQuery,
    convert_value_errors,
    create_json_response,
    create_router,
    describe_operation,
)
from .frames import list_items, raise_for_refusals

router = create_router()

RECEIPT_RESPONSES: dict = {
    200: {"model": Receipt},
    202: {"model": Receipt, "description": "Kafka has the change, but no worker sent a receipt within `wait` seconds."},
}


class ReceiptQuery(QueryModel):
    wait: float = Field(default=30, ge=0, le=300)
    """Seconds to wait for the receipt."""


class TeachQuery(ReceiptQuery, DefaultSiteQuery):
    pass


class UndoQuery(ReceiptQuery, SiteQuery):
    batch: Name | None = None
    """The id of a batch or of another change. By default, the newest change of any kind."""


@router.post(
    "/api/shots", responses=RECEIPT_RESPONSES, **describe_operation("post_shots", "teach", body=Shot | list[Shot])
)
async def post_shots(request: ApiRequest, query: Annotated[TeachQuery, Query()]) -> Response:
    """Teach a shot, or a list of them.

    The shots that name no `batch` form one new batch. If some items are invalid, the status is 422 and the valid ones
    are taught.
    """
    items, batch_id = list_items(await request.read_content()), token_hex(8)
    shots, refusals = list[Shot](), list[Refusal]()
    for index, item in enumerate(items):
        try:
            shots.append(shot := validate_payload(Shot, add_default_site(item, query.site)))
            # The id lets the trainer deduplicate a record that the producer sends twice.
            shot.batch, shot.id = shot.batch or batch_id, shot.id or f"{batch_id}-{index}"
        except ValueError as error:
            refusals.append(Refusal(index=index, reason=str(error)))
    receipt = await request.app_state.producer.publish_changes(list(encode_shot_records(shots)), query.wait)
    raise_for_refusals(refusals, len(items), receipt=receipt)
    return create_receipt_response(receipt, *dict.fromkeys(shot.batch or batch_id for shot in shots))


@router.post(
    "/api/corrections", responses=RECEIPT_RESPONSES, **describe_operation("post_correction", "teach", body=Correction)
)
async def post_correction(request: ApiRequest, query: Annotated[TeachQuery, Query()]) -> Response:
    """Correct shots, labels or anchors, configure the site, roll back the encoder, or start or stop a recording.

    `op` selects the correction. The status is 422 if the trainer refuses it.
    """
    content = add_default_site(await request.read_content(), query.site)
    with convert_value_errors():
        correction = await asyncio.to_thread(parse_correction, content)
    return await publish_correction(request.app_state, correction, query.wait)


@router.post("/api/undo", responses=RECEIPT_RESPONSES, **describe_operation("undo", "teach"))
async def undo_change(request: ApiRequest, query: Annotated[UndoQuery, Query()]) -> Response:
    """Undo a batch or another change.

    The request has no body. Without `batch`, the status is 404 if the site has no change to undo.
    """
    if await request.read_body() not in (b"", b"{}"):  # Ignoring a batch named in the body would undo the wrong change.
        raise ApiError(422, "an undo has no body: pass site and batch in the query")
    try:
        change_id = query.batch or await asyncio.to_thread(request.app_state.sites.find_newest_change, query.site)
    except NothingToUndoError as error:
        raise ApiError(404, str(error)) from None
    with convert_value_errors():
        correction = Undo(site=query.site, change=change_id)
    return await publish_correction(request.app_state, correction, query.wait)


def check_receipt(receipt: Receipt | None) -> None:
    """Raise a 422 if the trainer refused any item."""
    if receipt and receipt.refused:
        raise ApiError(422, str(Refused(receipt)), receipt=receipt)


def create_receipt_response(receipt: Receipt | None, *batch_ids: str) -> Response:
    """Return `receipt` with status 200 or, if none arrived, one that holds only `batch_ids` with status 202."""
    check_receipt(receipt)
    return create_json_response(receipt or Receipt(batches=list(batch_ids)), 200 if receipt else 202)


async def publish_correction(app_state: AppState, correction: Correction, timeout_seconds: float) -> Response:
    return create_receipt_response(await send_correction(app_state, correction, timeout_seconds))


async def send_correction(app_state: AppState, correction: Correction, timeout_seconds: float) -> Receipt | None:
    correction, alias = await asyncio.to_thread(app_state.control_log.replace_device, correction)
    if alias is not None:
        key, value = alias.to_record()
        await app_state.producer.send_records([OutgoingRecord(app_state.settings.topics.control, 0, value, key)])
    values = await asyncio.to_thread(encode_correction, correction)
    return await app_state.producer.publish_changes(values, timeout_seconds)


def add_default_site(item: Any, site: str) -> Any:
    return {"site": site} | item if isinstance(item, dict) else item
