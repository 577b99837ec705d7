"""Startup recovery of the present devices whose last events are older than the replayed part of the output topics."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import structlog
from confluent_kafka import Message

from ...models.inference.presence import decode_presence_state
from ...schemas.errors import FewfixError
from ...schemas.events import Location
from ...schemas.serialization.encoding import decode_record
from ...schemas.settings import Settings
from ...schemas.topics import get_partition
from ...streams.kafka.reader import Subscription
from .device_view import DeviceKey, DeviceView

_SEARCH_TIMEOUT_SECONDS = 15.0
_MAX_CHECKPOINT_DELAY_SECONDS = 5.0

log = structlog.get_logger("fewfix.web")


def recover_present_devices(settings: Settings, view: DeviceView, partition_count: int) -> None:
    """Add every device that the workers consider present to `view`, with its zone and its last fix."""
    missing_fixes_by_partition = defaultdict[int, dict[DeviceKey, float]](dict)
    for key, zones, checkpoint_time in _read_present_devices(settings):
        if view.restore_device(key, zones, checkpoint_time, time.time()).encoded_fix is None:
            missing_fixes_by_partition[get_partition(key[1], partition_count)][key] = checkpoint_time
    deadline = time.monotonic() + _SEARCH_TIMEOUT_SECONDS
    lookback_seconds = settings.checkpoint_seconds + _MAX_CHECKPOINT_DELAY_SECONDS
    try:
        for partition, checkpoint_time_by_key in missing_fixes_by_partition.items():
            intervals = _merge_search_intervals(sorted(checkpoint_time_by_key.values()), lookback_seconds)
            records = _read_intervals(settings, partition, intervals, deadline)
            _apply_newest_fixes(view, set(checkpoint_time_by_key), records)
    except FewfixError, TimeoutError:
        log.warning("the search for last fixes timed out: some devices have no fix until their next frame")


def _read_present_devices(settings: Settings) -> Iterator[tuple[DeviceKey, list[str], float]]:
    """Yield the key, zones and last checkpoint time of each present device in the compacted presence changelog."""
    state_by_key: dict[bytes | None, tuple[list[str], float]] = {}
    with Subscription(settings, settings.topics.presence_changelog, bytes, from_start=True) as changelog:
        for record in changelog.read_to_end():
            if (presence := decode_presence_state(record.value())).is_present:
                state_by_key[record.key()] = list(presence.get_zones()), record.timestamp()[1] / 1000
            else:
                state_by_key.pop(record.key(), None)
    return ((tuple(decode_record(key)), *state) for key, state in state_by_key.items())


def _merge_search_intervals(checkpoint_times: list[float], lookback_seconds: float) -> list[tuple[float, float]]:
    """Return disjoint time intervals that cover `lookback_seconds` before each of the sorted `checkpoint_times`.

    The last fix of a device was written shortly before its last checkpoint.
    """
    intervals: list[tuple[float, float]] = []
    for checkpoint_time in checkpoint_times:
        start_time = checkpoint_time - lookback_seconds
        has_overlap = intervals and start_time <= intervals[-1][1]
        intervals.append((intervals.pop()[0] if has_overlap else start_time, checkpoint_time + 1))
    return intervals


def _read_intervals(
    settings: Settings, partition: int, intervals: list[tuple[float, float]], deadline: float
) -> Iterator[Message]:
    """Yield at least the location records of `partition` within `intervals`, until the monotonic `deadline`."""
    with Subscription(settings, settings.topics.locations, bytes, from_start=False, partition=partition) as locations:
        [(topic_partition, log_end_offset)] = locations.positions.items()
        for interval in intervals:
            start_offset, end_offset = (locations.query_offsets(int(ts * 1000))[topic_partition] for ts in interval)
            locations.assign_offsets({topic_partition: log_end_offset if start_offset < 0 else start_offset})
            for record in locations.read_to_end({topic_partition: log_end_offset if end_offset < 0 else end_offset}):
                if time.monotonic() > deadline:
                    raise TimeoutError
                yield record


def _apply_newest_fixes(view: DeviceView, keys: set[DeviceKey], records: Iterator[Message]) -> None:
    """Apply the newest fix of each of `keys` only after all `records`, so that a timeout leaves no outdated fix."""
    record_keys, newest_fix_by_key = {device.encode() for _, device in keys}, {}
    for record in records:
        if record.key() in record_keys:
            with suppress(ValueError):
                event = Location.model_validate(decode_record(value := record.value() or b""))
                if (key := (event.site, event.device)) in keys and not event.late:
                    newest_fix_by_key[key] = event, value, record.timestamp()[1] / 1000
    for event, value, record_time in newest_fix_by_key.values():
        view.apply_location(event, value, record_time, time.time())
