"""Writing the invalid input of HTTP gateways to the rejects topic."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from pydantic_core import to_json

from ...gateways.rejects import build_reject
from ...schemas.reports import MAX_RECEIPT_ENTRIES
from ..responses import ApiError
from ..services.producer import OutgoingRecord
from .dependencies import ApiRequest


class InvalidItem(NamedTuple):
    error: ValueError
    payload: bytes = b""
    item_index: int | None = None


async def publish_rejects(request: ApiRequest, invalid_items: list[InvalidItem]) -> None:
    """Write the first 100 `invalid_items`. A failure is ignored, because it must not hide the cause from the caller."""
    settings, source = request.app_state.settings, f"http:{request.scope['path']}"
    rejects = (
        build_reject(error, payload, source, item_index, has_device_key=settings.device_key is not None)
        for error, payload, item_index in invalid_items[:MAX_RECEIPT_ENTRIES]
    )
    records = [OutgoingRecord(settings.topics.rejects, 0, to_json(reject)) for reject in rejects]
    with suppress(ApiError):
        await request.app_state.producer.send_records(records)


@asynccontextmanager
async def reject_invalid_body(request: ApiRequest, payload: bytes = b"") -> AsyncIterator[None]:
    """Publish a reject if the block raises an `ApiError` for a `ValueError`."""
    try:
        yield
    except ApiError as error:
        if isinstance(error.__context__, ValueError):
            await publish_rejects(request, [InvalidItem(error.__context__, payload)])
        raise
