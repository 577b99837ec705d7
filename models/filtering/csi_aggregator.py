"""Aggregation of the CSI packets of each device and receiver into preprocessed samples of 30 packets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...schemas.serialization.encoding import encode_msgpack
from ..core.csi_batch import CsiBatch
from ..core.csi_preprocessing import PACKETS_PER_SAMPLE, to_decibels
from ..core.device_state import is_late_frame
from ..core.frame_batch import DeviceKey
from .csi_packets import CsiPackets
from .sighting_aggregator import WINDOW_TIMEOUT_SECONDS, WindowAggregator

_FORMAT_VERSION = 1
_decode_state = msgspec.msgpack.Decoder(
    tuple[Literal[1], float, int, str, float, float, float, list[int], bytes]
).decode


class _RawSample(NamedTuple):
    """A sample before preprocessing."""

    id: str
    ts: float
    late: bool
    packets: NDArray[np.float32]
    """[packets, links, subcarriers] dB"""


@dataclass(slots=True)
class _ChannelState:
    """The aggregation state of one device at one receiver."""

    last_sample_ts: float = -math.inf
    """Older packets are late."""
    checksum: int = 0
    """CRC-32 of the last complete frame, which distinguishes a duplicate from another frame with the same `ts`."""
    frame_id: str = ""
    """The id of the frame that opened the current window."""
    start_ts: float = 0.0
    end_ts: float = 0.0
    deadline: float = 0.0
    """The time at which the current window is flushed, regardless of its packet count."""
    buffer: list[NDArray[np.float32]] = field(default_factory=list)
    """The packets of the current window, each [links, subcarriers] dB."""

    def to_bytes(self) -> bytes:
        packets = np.array(self.buffer, "<f4")
        header = self.last_sample_ts, self.checksum, self.frame_id, self.start_ts, self.end_ts, self.deadline
        return encode_msgpack([_FORMAT_VERSION, *header, packets.shape, packets.tobytes()])

    @classmethod
    def from_bytes(cls, state: bytes | None) -> Self:
        try:
            _, last_sample_ts, checksum, frame_id, start_ts, end_ts, deadline, shape, data = _decode_state(state or b"")
            packets = list(np.frombuffer(data, "<f4").reshape(-1, shape[1], shape[2])) if data else []
        except msgspec.DecodeError, IndexError, OverflowError, ValueError:
            return cls()
        return cls(last_sample_ts, checksum, frame_id, start_ts, end_ts, deadline, packets)

    def add_frame(self, frame: CsiPackets, now: float) -> Iterator[_RawSample]:
        """Yield the samples that `frame` completes. A late frame changes no state, and is dropped unless complete."""
        packets, checksum = to_decibels(frame.csi.array, frame.csi.unit), crc32(frame.csi.amplitude.data)
        is_complete = len(packets) >= PACKETS_PER_SAMPLE
        if is_late_frame(frame.ts - self.last_sample_ts, checksum == self.checksum):
            yield from [_RawSample(frame.id, frame.ts, True, packets)] if is_complete else []
        elif is_complete:
            yield from self.flush_window()
            self.last_sample_ts, self.checksum = frame.ts, checksum
            yield _RawSample(frame.id, frame.ts, False, packets)
        else:
            if self.buffer and (
                abs(frame.ts - self.start_ts) > WINDOW_TIMEOUT_SECONDS or self.buffer[0].shape != frame.csi.shape
            ):
                yield from self.flush_window()
            if not self.buffer:
                self.frame_id, self.deadline = frame.id, now + WINDOW_TIMEOUT_SECONDS
                self.start_ts = self.end_ts = frame.ts
            self.buffer.extend(packets)
            self.end_ts = max(self.end_ts, frame.ts)
            if len(self.buffer) >= PACKETS_PER_SAMPLE:
                yield from self.flush_window()

    def flush_window(self) -> list[_RawSample]:
        """Close the current window, if it has any packets, and return its sample."""
        if not self.buffer:
            return []
        sample = _RawSample(self.frame_id, self.end_ts, False, np.array(self.buffer))
        self.last_sample_ts, self.buffer = self.end_ts, []
        return [sample]


class CsiAggregator(WindowAggregator):
    def restore_deadlines(self, states: Iterable[tuple[DeviceKey, bytes]]) -> None:
        """Replace all deadlines with those of the open windows in `states`, which another aggregator has stored."""
        channels = ((key, _ChannelState.from_bytes(state)) for key, state in states)
        self._deadlines = {key: channel.deadline for key, channel in channels if channel.buffer}

    def aggregate_frames(self, frames: Sequence[CsiPackets], now: float) -> list[CsiBatch]:
        """Add `frames`, which arrived at `now`. Return the full and the expired windows, by receiver and shape."""
        keys = [frame.device_key for frame in frames]
        expired_keys = [key for key, deadline in self._deadlines.items() if deadline <= now]
        channels = {
            key: _ChannelState.from_bytes(self._states.get(key)) for key in dict.fromkeys([*keys, *expired_keys])
        }
        samples = [
            (key, sample)
            for key, frame in zip(keys, frames, strict=True)
            for sample in channels[key].add_frame(frame, now)
        ]
        for key, channel in channels.items():
            if channel.deadline <= now:
                samples += [(key, sample) for sample in channel.flush_window()]
            if channel.buffer:
                self._deadlines[key] = channel.deadline
            else:
                self._deadlines.pop(key, None)
        self._states.update((key, channel.to_bytes()) for key, channel in channels.items())
        return _build_batches(samples)


def _build_batches(samples: Iterable[tuple[DeviceKey, _RawSample]]) -> list[CsiBatch]:
    """Preprocess `samples` into one batch for each receiver and shape."""
    groups: defaultdict[tuple, list[tuple[str, str, _RawSample]]] = defaultdict(list)
    for (site, device, receiver), sample in samples:
        groups[receiver, sample.packets.shape[1:]].append((site, device, sample))
    return [
        replace(
            CsiBatch.from_packet_sequences([sample.packets for *_, sample in group], receiver),
            id=[sample.id for *_, sample in group],
            site=[site for site, *_ in group],
            device=[device for _, device, _ in group],
            ts=np.array([sample.ts for *_, sample in group]),
            late=np.array([sample.late for *_, sample in group]),
        )
        for (receiver, _), group in groups.items()
    ]
