"""Decoding of the records of the locations, zones and erasures topics into a batch for the store."""

from collections.abc import Sequence

import msgspec
import structlog
from confluent_kafka import Message

from ..models.core.frame_delay import MIN_UNIX_TIME
from ..schemas.events import Location, ZoneEvent
from ..schemas.frames import MAX_NAME_LENGTH, MAX_UNIX_SECONDS
from ..schemas.serialization.encoding import decode_record, detect_encoding
from ..schemas.topics import Topics
from ..streams.client.erasure_notices import ErasureIndex
from .storage.fix_runs import Fix
from .storage.store import EventBatch
from .storage.visit_writes import ZoneRecord

log = structlog.get_logger("fewfix.history")

_FIX_DECODERS = {"json": msgspec.json.Decoder(Fix).decode, "msgpack": msgspec.msgpack.Decoder(Fix).decode}


def decode_batch(records: Sequence[Message], topics: Topics, erasure_index: ErasureIndex) -> EventBatch:
    """Add the notices in `records` to `erasure_index`. Omit late, untrained, erased and malformed events."""
    topic_names = [record.topic() for record in records]
    notices = [r.value() or b"" for r, topic in zip(records, topic_names, strict=True) if topic == topics.erasures]
    batch, malformed_count = EventBatch(erasures=erasure_index.index_notices(notices)), 0
    for record, topic in zip(records, topic_names, strict=True):
        value, offset, stored_at = record.value() or b" ", record.offset() or 0, record.timestamp()[1] / 1000
        try:
            if topic == topics.locations:
                fix = _FIX_DECODERS[detect_encoding(value)](value)
                is_ignored = fix.late or fix.status == "untrained"
                if not is_ignored and not erasure_index.is_offset_erased(fix.site, fix.device, Location, offset):
                    fix.stored_at = stored_at
                    if fix.ts < MIN_UNIX_TIME:  # the device's clock counts from its boot
                        fix.ts = stored_at
                    batch.fixes.append(fix)
            elif topic == topics.zones and not erasure_index.is_erased(event := _decode_zone_event(value), offset):
                batch.zone_records.append(ZoneRecord(event, stored_at))
        except msgspec.DecodeError, ValueError, RecursionError:
            malformed_count += 1
    if malformed_count:
        log.warning("skipped records that are not valid events", count=malformed_count)
    return batch


def _decode_zone_event(value: bytes) -> ZoneEvent:
    """Raise ValueError for values that only another program can have written, and that a database may refuse."""
    event = ZoneEvent.model_validate(decode_record(value))
    has_valid_times = all(0 <= seconds <= MAX_UNIX_SECONDS for seconds in (event.ts, event.dwell or 0))
    if not has_valid_times or max(map(len, (event.site, event.device, event.zone or ""))) > MAX_NAME_LENGTH:
        raise ValueError("a time or a name is out of range")
    if event.zone is None and event.event != "away":
        raise ValueError("zone is missing")
    return event
