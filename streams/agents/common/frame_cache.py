"""The frames that the filter agent has sent, so that the locate agent of the same worker need not decode them."""

from cachetools import FIFOCache

from ....models.core.frame_batch import FrameBatch

_MAX_BYTES = 32 << 20
_ROW_BYTES, _BATCH_BYTES = 200, 2000  # besides the readings


class FrameCache:
    """Frames by the value of their record. Kafka still orders and delivers the records, so a miss only costs time."""

    def __init__(self) -> None:
        self._frames_by_value = FIFOCache[bytes | None, FrameBatch](_MAX_BYTES, _estimate_bytes)

    def add_frames(self, value: bytes, frames: FrameBatch) -> None:
        if _estimate_bytes(frames) <= _MAX_BYTES:
            self._frames_by_value[value] = frames

    def decode_frames(self, value: bytes | None) -> FrameBatch:
        return self._frames_by_value.pop(value, None) or FrameBatch.from_msgpack(value)


def _estimate_bytes(frames: FrameBatch) -> int:
    return frames.readings.nbytes + _ROW_BYTES * len(frames) + _BATCH_BYTES
