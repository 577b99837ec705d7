"""The route that ingests frames and heartbeats."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Query

from ...gateways import native
from ...gateways.admission.allow_list import ENROLMENT_ADVICE
from ...schemas.frames import Frame, Heartbeat
from ...schemas.reports import MAX_RECEIPT_ENTRIES
from ...schemas.serialization.record_items import enumerate_items
from ..responses import ApiError, Refusal, Stored
from ..services.app_state import AppState
from ..services.fast_ingest import parse_fast_body
from ..services.frame_ingest import AdmissionResult
from .dependencies import (
    ApiRequest,
    DefaultSiteQuery,
    convert_value_errors,
    create_router,
    decode_body,
    describe_operation,
)
from .rejects import InvalidItem, publish_rejects, reject_invalid_body

router = create_router()


@router.post(
    "/api/frames", **describe_operation("post_frames", "ingest", body=Frame | Heartbeat | list[Frame | Heartbeat])
)
async def post_frames(request: ApiRequest, query: Annotated[DefaultSiteQuery, Query()]) -> Stored:
    """Store a frame, a heartbeat, or a list of them.

    The response is sent once Kafka has acknowledged all records. If some items are invalid, the status is 422 and the
    valid ones are stored. The first 100 invalid ones are written to the rejects topic.
    """
    app_state, body = request.app_state, await request.read_body()
    # The fast path does not pseudonymize device names.
    if app_state.settings.device_key is None and (fast_body := parse_fast_body(body, query.site)):
        admission = app_state.frame_ingest.admit_fast_body(fast_body)
        del fast_body  # Many requests may wait for Kafka at the same time.
        return await _store_admitted(app_state, admission)
    invalid_items = list[InvalidItem]()
    async with reject_invalid_body(request, body):
        item_count = len(list_items(decode_body(body)))
        with convert_value_errors():
            messages = native.parse_messages(body, lambda *item: invalid_items.append(InvalidItem(*item)), query.site)
    result = await ingest_messages(app_state, messages)
    await publish_rejects(request, invalid_items)
    refusals = [Refusal(index=item.item_index, reason=str(item.error)) for item in invalid_items]
    raise_for_refusals(refusals, item_count, frames=result.frames)
    return result


async def ingest_messages(
    app_state: AppState, messages: Sequence[Frame | Heartbeat], is_passive: bool = False
) -> Stored:
    """Store the `messages` that the allow-list admits. `is_passive` means that anchors observed the devices."""
    return await _store_admitted(app_state, app_state.frame_ingest.admit_messages(messages, is_passive))


def list_items(content: object) -> list:
    """Return the items of a decoded body, which is one item or a list. Too long a list gives a 413."""
    with convert_value_errors(413):
        return [item for _, item in enumerate_items(content)]


def raise_for_refusals(refusals: list[Refusal], item_count: int, **details: object) -> None:
    """Raise a 422 if any of `item_count` items was invalid. `details` are `Problem` fields about the valid items."""
    if refusals:
        message, index = refusals[0].reason, refusals[0].index
        if item_count > 1:
            message = f"item {index}: {message}; refused {len(refusals):,} of {item_count:,} items, accepted the rest"
        raise ApiError(422, message, refused=refusals[:MAX_RECEIPT_ENTRIES], **details)


async def _store_admitted(app_state: AppState, admission: AdmissionResult) -> Stored:
    await app_state.producer.send_records(admission.records)
    advice = f"; the allow-list excluded some devices. {ENROLMENT_ADVICE}" if admission.excluded_count else ""
    return Stored(
        message=f"frames stored: {admission.frame_count}{advice}",
        frames=admission.frame_count,
        kept_out=admission.excluded_count,
    )
