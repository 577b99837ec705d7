"""Repartitioning of the scans topic: each frame goes to the partition of its device."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from ...models.core.frame_batch import DeviceKey, FrameBatch
from ...models.filtering.csi_packets import CsiPackets
from ...schemas.csi import check_shape
from ...schemas.errors import InputError
from ...schemas.events import Reject
from ...schemas.frames import Forget, Frame, Heartbeat
from ...schemas.settings import Settings
from ...schemas.topics import get_partition, get_partitions
from ..runtime.batch import Batch
from .common.control_state import WorkerControlState
from .common.internal_records import (
    receive_append_times,
    receive_erasures,
    receive_frames,
    receive_packets,
    send_append_time,
    send_erasures,
    send_packets,
    send_scans,
)
from .common.model_cache import ModelCache
from .scan_decoder import DecodedScans, decode_scans, format_frame_ids
from .shot_recorder import ShotRecorder

_ANCHOR_NAME_FRAME_COUNT = 8  # frames per batch whose anchor names are published, which soon covers all regular anchors


class LocalScans(NamedTuple):
    """The input for the devices of this worker's partitions."""

    frames: FrameBatch
    packets: list[CsiPackets]
    erased_keys: list[DeviceKey]


class ScanRouter:
    def __init__(
        self,
        settings: Settings,
        partition_count: int,
        model_cache: ModelCache,
        control_state: WorkerControlState,
        recorder: ShotRecorder,
        counters: Counter[str],
    ) -> None:
        self._topics, self._partition_count, self._counters = settings.topics, partition_count, counters
        self._model_cache, self._control_state, self._recorder = model_cache, control_state, recorder
        self._id_prefix = f"{crc32(self._topics.scans.encode()):08x}"
        self._get_pseudonym = lru_cache(settings.max_devices)(settings.device_id) if settings.device_key else None

    def route_batch(self, batch: Batch) -> LocalScans:
        """Forward the messages of `batch` that are on the wrong partition. Return the rest and any forwarded here."""
        self._control_state.publish_key_fingerprint(batch)
        if not batch.records_by_partition:
            return LocalScans(FrameBatch.from_batches([]), [], [])
        forwarded_topic, scans = self._topics.forwarded, self._decode_scans(batch)
        recorded_rows = self._list_recorded_rows(scans.frames)
        self._publish_control_messages(batch, scans, recorded_rows)
        self._recorder.add_append_times(
            receive_append_times(batch, forwarded_topic) | self._route_append_times(batch, scans, recorded_rows)
        )
        frames = self._route_rssi_frames(batch, scans)
        packets, erased_keys = self._route_other_messages(batch, scans)
        return LocalScans(
            FrameBatch.from_batches([receive_frames(batch, forwarded_topic), frames]),
            receive_packets(batch, forwarded_topic) + packets,
            receive_erasures(batch, forwarded_topic) + erased_keys,
        )

    def reject_frames(self, batch: Batch, frame_ids: list[str], error: InputError) -> None:
        """Reject `frame_ids`. Their records may be unavailable, so the source position is parsed from each id."""
        for frame_id in frame_ids:
            partition, offset, index = (
                int(part) if part.isdecimal() else -1 for part in f"--{frame_id}".split("-")[-3:]
            )
            source = {"topic": self._topics.scans, "partition": partition, "offset": offset, "index": index}
            batch.emit_reject(Reject.from_error(error, b"", is_redacted=False, **source))

    def _decode_scans(self, batch: Batch) -> DecodedScans:
        scans = decode_scans(batch, self._topics.scans, self._id_prefix, self._validate_message)
        self._counters.update(frames=len(scans.frames), dropped_readings=scans.dropped_reading_count)
        if not self._get_pseudonym:
            return scans
        for message, *_ in scans.other_messages:
            if not isinstance(message, Heartbeat):
                message.device = self._get_pseudonym(message.device)
        return scans._replace(frames=replace(scans.frames, device=list(map(self._get_pseudonym, scans.frames.device))))

    def _validate_message(self, item: Any) -> Any:
        match item:
            case {"op": "heartbeat"}:
                return Heartbeat.model_validate(item)
            case {"op": "forget"}:
                return Forget.model_validate(item)
        frame = Frame.model_validate(item)
        if frame.csi is not None and (model := self._model_cache.get_models(frame.source).get(frame.site)):
            check_shape(frame.csi.shape, model.shape, f"the model of site {frame.site!r}")
        return frame

    def _publish_control_messages(self, batch: Batch, scans: DecodedScans, recorded_rows: list[int]) -> None:
        other_sites = {message.site for message, *_ in scans.other_messages if type(message) is not Forget}
        self._control_state.publish_liveness(batch, {*scans.frames.site, *other_sites} & self._model_cache.sites)
        frames = scans.frames
        rows = [
            row
            for row in (*range(min(len(frames), _ANCHOR_NAME_FRAME_COUNT)), *recorded_rows)
            if self._control_state.has_unpublished_anchor(
                frames.readings["anchor"][frames.start[row] : frames.start[row + 1]].tolist()
            )
        ]
        self._control_state.publish_anchor_names(batch, scans.list_anchor_names(rows))

    def _list_recorded_rows(self, frames: FrameBatch) -> list[int]:
        recordings = self._control_state.recordings_by_device
        return [row for row, key in enumerate(frames.device_keys) if key in recordings] if recordings else []

    def _route_append_times(self, batch: Batch, scans: DecodedScans, recorded_rows: list[int]) -> dict[str, float]:
        """Return the log append times of the local frames of recorded devices, by frame id.

        The append time of a frame on the wrong partition is forwarded ahead of the frame.
        """
        local_times = {}
        for key, record, index in chain(
            ((scans.frames.device_keys[row], scans.records[row], scans.item_indices[row]) for row in recorded_rows),
            (
                ((item.site, item.device), record, index)
                for item, record, index in scans.other_messages
                if type(item) is Frame
            ),
        ):
            recordings, append_time = self._control_state.recordings_by_device.get(key), record.timestamp / 1000
            if recordings and recordings[0].start <= append_time <= recordings[-1].end:
                [frame_id] = format_frame_ids(self._id_prefix, [record], [index])
                if (partition := get_partition(key[1], self._partition_count)) == record.partition:
                    local_times[frame_id] = append_time
                else:
                    send_append_time(batch, self._topics.forwarded, partition, frame_id, append_time)
        return local_times

    def _route_rssi_frames(self, batch: Batch, scans: DecodedScans) -> FrameBatch:
        frames = scans.frames
        is_local = np.equal(get_partitions(frames.device, self._partition_count), scans.partitions)
        if not is_local.all():
            send_scans(batch, self._topics.forwarded, frames.select_rows(~is_local), self._partition_count)
        return frames.select_rows(is_local)

    def _route_other_messages(self, batch: Batch, scans: DecodedScans) -> tuple[list[CsiPackets], list[DeviceKey]]:
        local_packets, erased_keys = [], []
        for message, record, index in scans.other_messages:
            if isinstance(message, Heartbeat):
                continue
            partition = get_partition(message.device, self._partition_count)
            if isinstance(message, Frame):
                self._counters["csi_frames"] += 1
                [frame_id] = format_frame_ids(self._id_prefix, [record], [index])
                packets = CsiPackets.from_frame(message, frame_id, record.timestamp / 1000)
                if partition == record.partition:
                    local_packets.append(packets)
                else:
                    send_packets(batch, self._topics.forwarded, partition, packets)
            elif partition == record.partition:
                erased_keys.append((message.site, message.device))
            else:
                send_erasures(batch, self._topics.forwarded, [(message.site, message.device)], self._partition_count)
        return local_packets, erased_keys
