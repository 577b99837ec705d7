"""The delivery guarantees as rules over a `History`. Neither this module nor `history` imports fewfix.

The workload makes the rules checkable: (device, ts) is unique per frame, every record of shots teaches a new label,
and the run ends with probe frames on every partition, whose `expect` field is the correct label.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .history import History, StoredRecord

Rule = Callable[[History], Iterator[str]]
"""Yields one message per violation."""

_VALID_NEXT_EVENTS = {"enter": {"exit"}, "exit": {"enter", "away"}, "away": {"enter"}}


def check_frames_have_output(history: History) -> Iterator[str]:
    """Each valid frame has a location event, and each item without a device has a reject."""
    located_frames = {_get_frame_key(event.content) for event in history.locations}
    rejected_positions = {(*_get_source_position(reject), reject.content["index"]) for reject in history.rejects}
    for record, index, item in _iterate_items(history.frames):
        if not (
            _get_frame_key(item) in located_frames if "device" in item else (*record[:3], index) in rejected_positions
        ):
            yield f"{record.topic} {record.partition}/{record.offset}, item {index}, has neither event nor reject"


def check_acknowledged_frames_stored(history: History) -> Iterator[str]:
    stored_frames = {_get_frame_key(item) for *_, item in _iterate_items(history.frames) if "device" in item}
    yield from (
        f"{_get_frame_key(frame)} is not on scans"
        for frame in history.acknowledged
        if _get_frame_key(frame) not in stored_frames
    )


def check_aborted_records_ignored(history: History) -> Iterator[str]:
    """No event derives from an aborted record. `history` contains committed records only."""
    frames = {_get_frame_key(item) for *_, item in _iterate_items(history.frames) if "device" in item}
    labels = {None, *(shot["label"] for *_, shot in _iterate_items(history.shots))}
    for event in (record.content for record in history.locations):
        if _get_frame_key(event) not in frames or event["label"] not in labels:
            yield f"{event} has a frame or a label that was not committed"


def check_zone_events_posted(history: History) -> Iterator[str]:
    if history.posted is not None:
        missing_ids = {record.content["id"] for record in history.zones} - {event["id"] for event in history.posted}
        yield from (f"the webhook did not get {event_id}" for event_id in missing_ids)


def check_poison_records_rejected(history: History) -> Iterator[str]:
    rejected_positions = set(map(_get_source_position, history.rejects))
    for record in history.poison:
        if record[:3] not in rejected_positions:
            yield f"{record.topic} {record.partition}/{record.offset} has no reject"


def check_shots_applied(history: History) -> Iterator[str]:
    """Each record has a receipt for all its shots, and every probe frame of its label is located there."""
    receipts = {(receipt.content["offset"], receipt.content["shots"]) for receipt in history.receipts}
    labels_by_expected_label = defaultdict(set)
    for frame, event in _iterate_probe_results(history):
        labels_by_expected_label[frame["expect"]].add(event.content["label"])
    for record in history.shots:
        if (record.offset, len(record.content)) not in receipts:
            yield f"the shots at {record.offset} have no receipt"
        if labels_by_expected_label[label := record.content[0]["label"]] != {label}:
            yield f"probes of {label} were located at {labels_by_expected_label[label] or 'no label'}"


def check_event_ids_stable(history: History) -> Iterator[str]:
    """Redelivered events keep their id, and distinct events have distinct ids. A frame stored twice has two."""
    copy_counts = Counter(_get_frame_key(item) for *_, item in _iterate_items(history.frames) if "device" in item)
    ids_by_key, contents_by_id = defaultdict(set), defaultdict(set)
    for event in (record.content for record in history.locations + history.zones):
        event_key = (event["device"], "zone event", event["sequence"]) if "sequence" in event else _get_frame_key(event)
        ids_by_key[event_key].add(event["id"])
        contents_by_id[event["id"]].add(
            (event_key, event["event"], event["zone"]) if "sequence" in event else event_key
        )
    yield from (
        f"{event_key} has the ids {values}"
        for event_key, values in ids_by_key.items()
        if len(values) > copy_counts.get(event_key, 1)
    )
    yield from (f"{id} identifies {values}" for id, values in contents_by_id.items() if len(values) > 1)


def check_zone_event_order(history: History) -> Iterator[str]:
    """After deduplication, `sequence` has no gaps, and each `enter` is followed by the `exit` of the same zone."""
    last_event_by_device: dict[str, dict[str, Any]] = {}
    for event in {record.content["id"]: record.content for record in history.zones}.values():
        previous = last_event_by_device.get(event["device"], {"event": "away", "sequence": 0})
        is_valid = event["event"] in _VALID_NEXT_EVENTS[previous["event"]]
        is_valid = is_valid and (event["event"] != "exit" or event["zone"] == previous["zone"])
        if not is_valid or event["sequence"] != previous["sequence"] + 1:
            yield f"{event} follows {previous}"
        last_event_by_device[event["device"]] = event
    tracked_devices = {
        item["device"] for *_, item in _iterate_items(history.frames) if "device" in item and "expect" not in item
    }
    yield from (f"{device} has no zone event" for device in tracked_devices - last_event_by_device.keys())


def check_models_converged(history: History) -> Iterator[str]:
    """Every partition ends on the latest model version, which is the last shot record's offset + 1."""
    latest_version, models = history.shots[-1].offset + 1, defaultdict(set)
    for _, event in _iterate_probe_results(history):
        models[event.partition].add(event.content["model"])
    for partition in {event.partition for event in history.locations}:
        if models[partition] != {latest_version}:
            yield f"partition {partition} ends on {models[partition] or 'no model'}, and the newest is {latest_version}"


RULES: tuple[Rule, ...] = (
    check_frames_have_output,
    check_acknowledged_frames_stored,
    check_aborted_records_ignored,
    check_zone_events_posted,
    check_poison_records_rejected,
    check_shots_applied,
    check_event_ids_stable,
    check_zone_event_order,
    check_models_converged,
)


def find_violations(history: History) -> dict[str, list[str]]:
    """Return the violation messages by the name of the violated rule."""
    return {rule.__name__: violations for rule in RULES if (violations := list(rule(history)))}


def measure_recovery_seconds(history: History, start_time: float) -> float:
    """Return the time from `moment` until every partition had located a frame that was appended after it."""
    later_frames = {
        _get_frame_key(item)
        for record, _, item in _iterate_items(history.frames)
        if record.time > start_time and "device" in item
    }
    first_event_times = dict.fromkeys((event.partition for event in history.locations), math.inf)
    for event in history.locations:
        if _get_frame_key(event.content) in later_frames:
            first_event_times[event.partition] = min(first_event_times[event.partition], event.time)
    return max(first_event_times.values()) - start_time


def _iterate_items(records: Iterable[StoredRecord]) -> Iterator[tuple[StoredRecord, int | None, dict[str, Any]]]:
    for record in records:
        if isinstance(record.content, list):
            yield from ((record, index, item) for index, item in enumerate(record.content))
        else:
            yield record, None, record.content


def _iterate_probe_results(history: History) -> Iterator[tuple[dict[str, Any], StoredRecord]]:
    probes = {_get_frame_key(item): item for *_, item in _iterate_items(history.frames) if "expect" in item}
    return ((frame, event) for event in history.locations if (frame := probes.get(_get_frame_key(event.content))))


def _get_frame_key(message: dict[str, Any]) -> tuple[str, float]:
    return message["device"], message["ts"]


def _get_source_position(reject: StoredRecord) -> tuple[str, int, int]:
    return reject.content["topic"], reject.content["partition"], reject.content["offset"]
