"""Filtering posted frames by the allow-list, and packing them into records of the scans topic."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from time import monotonic
from typing import NamedTuple

import msgspec

from ...gateways.admission.allow_list import AllowList
from ...gateways.admission.device_filter import DeviceFilter
from ...schemas.frames import MAX_ITEMS, Frame, Heartbeat
from ...schemas.settings import Settings
from ...schemas.topics import group_by_partition
from .fast_ingest import FastBody, PostedFrame
from .producer import MAX_RECORD_BYTES, OutgoingRecord

_SAMPLE_INTERVAL_SECONDS, _MAX_SAMPLED_KEYS = 5.0, 100_000

type _JsonItem = PostedFrame | msgspec.Raw


class AdmissionResult(NamedTuple):
    records: list[OutgoingRecord]
    frame_count: int
    excluded_count: int


class FrameIngest:
    """Each frame goes to the partition of its device, which preserves its order and avoids repartitioning."""

    def __init__(
        self, settings: Settings, partition_count: int, allow_list: AllowList, is_enrolled: Callable[[str, str], bool]
    ) -> None:
        self._topic, self._partition_count, self._allow_list = settings.topics.scans, partition_count, allow_list
        self.device_filter, self._is_enrolled = DeviceFilter(allow_list, settings, is_enrolled), is_enrolled
        self._sampled_keys, self._sample_reset_time = set[tuple](), 0.0

    def admit_messages(self, messages: Sequence[Frame | Heartbeat], is_passive: bool) -> AdmissionResult:
        frames = [message for message in messages if type(message) is Frame]
        filter_output = self.device_filter.admit_frames(frames, is_passive)
        tracked_frames = [message for message in filter_output if type(message) is Frame]
        encoded_frames = [msgspec.Raw(frame.model_dump_json(exclude_unset=True)) for frame in tracked_frames]
        devices = [frame.device for frame in tracked_frames]
        return self._build_records(devices, encoded_frames, (*filter_output, *messages), len(frames))

    def admit_fast_body(self, body: FastBody) -> AdmissionResult:
        """Pass a tracked device to `device_filter` only once per sample interval, which `fewfix devices` needs."""
        if monotonic() > self._sample_reset_time or len(self._sampled_keys) > _MAX_SAMPLED_KEYS:
            self._sampled_keys, self._sample_reset_time = set(), monotonic() + _SAMPLE_INTERVAL_SECONDS
        (frames, keys), allow_list = body, self._allow_list
        excluded_keys = {
            key
            for key in (keys if allow_list.is_configured else ())
            if key[1] not in allow_list and not self._is_enrolled(*key[:2])
        }
        sampled_frames, sampled_keys = [], self._sampled_keys
        if excluded_keys or not sampled_keys.issuperset(keys):
            for frame, key in zip(frames, keys, strict=True):
                if key in excluded_keys or key not in sampled_keys:
                    sampled_keys.add(key)
                    sampled_frames.append(Frame.model_validate_json(msgspec.json.encode(frame)))
        if excluded_keys:
            is_tracked = [key not in excluded_keys for key in keys]
            frames, keys = list(compress(frames, is_tracked)), list(compress(keys, is_tracked))
        filter_output = self.device_filter.admit_frames(sampled_frames)
        return self._build_records([key[1] for key in keys], frames, filter_output, len(body.frames))

    def _build_records(
        self, devices: list[str], frames: Sequence[_JsonItem], messages: Iterable[Frame | Heartbeat], posted_count: int
    ) -> AdmissionResult:
        """Partition `frames` by `devices`, and add one heartbeat for each site that has one in `messages`."""
        sites = list({message.site for message in messages if type(message) is Heartbeat})
        heartbeats = [msgspec.Raw(Heartbeat(site=site).model_dump_json()) for site in sites]
        items_by_partition = group_by_partition(devices + sites, [*frames, *heartbeats], self._partition_count)
        records = [
            OutgoingRecord(self._topic, partition, value)
            for partition, items in items_by_partition.items()
            for value in _pack_json_lists(items)
        ]
        return AdmissionResult(records, len(frames), posted_count - len(frames))


def _pack_json_lists(items: list[_JsonItem]) -> list[bytes]:
    """Join the JSON `items` into lists that each fit a record, unless a single item is too large."""
    value, middle_index = msgspec.json.encode(items), len(items) // 2
    if (len(value) <= MAX_RECORD_BYTES and len(items) <= MAX_ITEMS) or not middle_index:
        return [value]
    return _pack_json_lists(items[:middle_index]) + _pack_json_lists(items[middle_index:])
