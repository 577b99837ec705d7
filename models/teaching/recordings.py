"""A site's recordings, replayed from the shots topic."""

from collections.abc import Callable

from ...schemas.control_messages import Recording
from ...schemas.corrections import Record
from ...schemas.errors import InputError
from .changes import LogPosition

_LATE_SHOT_SECONDS = 600.0  # how long after the end of a recording its shots may still be in flight


class Recordings:
    def __init__(self) -> None:
        self.recording_by_device: dict[str, Recording] = {}
        """The newest recording of each device."""
        self.started_count = 0
        self._closed_until_by_batch: dict[str | None, float] = {}

    def start_recording(self, record: Record, log_position: LogPosition) -> Recording:
        fields = {
            "batch": record.batch or log_position.record_id,
            "start": log_position.time,
            "end": log_position.time + record.seconds,
        }
        recording = self.recording_by_device[record.device] = Recording(
            **record.model_dump(exclude={"op", "seconds"}) | fields
        )
        self._closed_until_by_batch.pop(record.batch, None)
        self.started_count += 1
        return recording

    def stop_recording(self, device: str, time: float) -> None:
        if (recording := self.recording_by_device.get(device)) is None:
            raise InputError("has not been recorded at this site", field="device")
        self.recording_by_device[device] = recording.model_copy(update={"end": min(recording.end, time)})

    def close_recordings(self, is_selected: Callable[[Recording], bool], time: float) -> bool:
        """Stop the recordings that satisfy `is_selected`, and drop their late shots. Return whether any was running."""
        recordings = list(filter(is_selected, self.recording_by_device.values()))
        for recording in recordings:
            self._closed_until_by_batch[recording.batch] = min(recording.end, time) + _LATE_SHOT_SECONDS
            self.stop_recording(recording.device, time)
        return any(recording.end > time for recording in recordings)

    def is_closed(self, batch: str | None, time: float) -> bool:
        return time < self._closed_until_by_batch.get(batch, 0.0)
