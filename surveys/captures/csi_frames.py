"""Groups the packets of a CSI capture into frames."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ...models.core.csi_preprocessing import PACKETS_PER_SAMPLE
from ..files.source_file import InvalidFileError, NoticeHandler, SourceFile
from .log_formats import CsiPacket, PacketIterator, parse_packets

type MessageFields = dict[str, Any]
"""The fields of a frame or shot, before validation."""

_CLOCK_PERIOD_MICROSECONDS = 1 << 32  # a radio's 32-bit clock wraps around
_MIN_UNIX_MICROSECONDS = 10**15  # the year 2001; a smaller timestamp is an uptime


def read_capture_frames(source: SourceFile, notify: NoticeHandler) -> dict[str, list[MessageFields]] | None:
    """Return `ts` and `csi` per 30 packets, by sender in descending packet count. None for another file.

    A sender's last frame also contains its remaining packets. If the format has no sender, the file name is used.
    """
    if (packet_iterator := parse_packets(source)) is None:
        return None
    packets_by_sender = defaultdict[str, list[CsiPacket]](list)
    for packet in _collect_valid_packets(source.path, packet_iterator, notify):
        packets_by_sender[packet.sender or source.path.name].append(packet)
    return {
        sender: _split_into_frames(_select_dominant_layout(packets, notify))
        for sender, packets in sorted(packets_by_sender.items(), key=lambda item: -len(item[1]))
    }


def _collect_valid_packets(path: Path, packet_iterator: PacketIterator, notify: NoticeHandler) -> list[CsiPacket]:
    all_packets, is_truncated = list[CsiPacket | None](), False
    try:
        all_packets.extend(packet_iterator)
    except EOFError:
        is_truncated = True
    if not (packets := [packet for packet in all_packets if packet is not None]):
        cause = "is truncated before its first complete CSI packet" if is_truncated else "contains no CSI packets"
        raise InvalidFileError(path, f"the capture {cause}")
    if is_truncated:
        notify(f"the capture is truncated; complete packets read: {len(packets):,}")
    if corrupt_count := len(all_packets) - len(packets):
        notify(f"skipped corrupt packets: {corrupt_count:,} of {len(all_packets):,}")
    return packets


def _select_dominant_layout(packets: list[CsiPacket], notify: NoticeHandler) -> list[CsiPacket]:
    """Keep the most frequent antenna and subcarrier layout. Among those within 20% of its count, the smallest wins."""
    layouts = [(packet.links, packet.amplitude.shape) for packet in packets]
    count_by_layout = Counter(layouts)
    min_count = 0.8 * max(count_by_layout.values())
    dominant_layout = min(layout for layout, count in count_by_layout.items() if count >= min_count)
    if skipped_count := len(packets) - count_by_layout[dominant_layout]:
        notify(f"skipped packets with other antennas or another bandwidth: {skipped_count:,} of {len(packets):,}")
    return [packet for packet, layout in zip(packets, layouts, strict=True) if layout == dominant_layout]


def _split_into_frames(packets: list[CsiPacket]) -> list[MessageFields]:
    """Give each frame the unwrapped time of its last packet. A capture without Unix times starts at second 1."""
    period, first_timestamp = _CLOCK_PERIOD_MICROSECONDS, packets[0].timestamp_microseconds
    clock = np.array([packet.timestamp_microseconds % period for packet in packets])
    step_microseconds = (np.diff(clock, prepend=clock[0]) + period // 2) % period - period // 2
    start_seconds = first_timestamp / 1e6 if first_timestamp > _MIN_UNIX_MICROSECONDS else 1.0
    timestamps = start_seconds + step_microseconds.clip(0).cumsum() / 1e6
    amplitudes = np.array([packet.amplitude for packet in packets])
    split_indices = range(PACKETS_PER_SAMPLE, len(packets) - PACKETS_PER_SAMPLE + 1, PACKETS_PER_SAMPLE)
    return [
        {"ts": float(ts[-1]), "csi": {"amplitude": amplitude, "unit": "linear"}}
        for ts, amplitude in zip(np.split(timestamps, split_indices), np.split(amplitudes, split_indices), strict=True)
    ]
