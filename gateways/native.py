"""Parser of frames and heartbeats in fewfix's native format, as received over MQTT or HTTP."""

from collections.abc import Callable
from typing import Any

from ..schemas.frames import DEFAULT_SITE, Frame, Heartbeat
from ..schemas.serialization.encoding import decode_record
from ..schemas.serialization.record_items import enumerate_items, reencode_item
from .payloads import validate_payload
from .secret_redaction import redact_identity_keys

SCAN_TOPIC_FILTER = "fewfix/scans/#"

type ItemErrorHandler = Callable[[ValueError, bytes, int], None]
"""Receives the error, the encoded item and its index in the list."""


def parse_messages(
    payload: bytes, on_item_error: ItemErrorHandler, site: str = DEFAULT_SITE, ts: float | None = None
) -> list[Frame | Heartbeat]:
    """Parse one message or a list, encoded as on the scans topic. `site` and `ts` are defaults for missing fields.

    An invalid list item goes to `on_item_error`.
    """
    messages = []
    for index, item in enumerate_items(decode_record(payload)):
        try:
            messages.append(_parse_message(item, site, ts))
        except ValueError as error:
            if index is None:
                raise
            on_item_error(error, reencode_item(item, payload), index)
    return messages


def _parse_message(item: Any, site: str, ts: float | None) -> Frame | Heartbeat:
    if not isinstance(item, dict):
        raise ValueError("a frame should be an object")
    if "op" in item:
        return validate_payload(Heartbeat, {"site": site} | item)
    frame = validate_payload(Frame, {"site": site} | item)
    if (device := redact_identity_keys(frame.device)) != frame.device:
        frame.device = device
    if frame.ts is None:
        frame.ts = ts
    return frame
