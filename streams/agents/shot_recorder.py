"""Recording: converts the filtered frames of a device under recording into shots on the shots topic."""

from collections import Counter
from collections.abc import Iterator, Mapping

from ...models.core.csi_batch import CsiBatch
from ...models.core.protocols import SignalBatch
from ...schemas.control_messages import Recording
from ...schemas.csi import Csi
from ...schemas.frames import LabeledPosition, Shot, is_valid_level
from ...schemas.serialization.shot_records import encode_shot_records
from ..runtime.batch import Batch
from .common.control_state import WorkerControlState

_MAX_SHOTS_PER_RECORDING = 1000
_MAX_PENDING_TIMES = 100_000


class ShotRecorder:
    """Records a frame if its log append time, or that of its first sighting or packet, lies within a recording."""

    def __init__(self, topic: str, control_state: WorkerControlState) -> None:
        self._topic, self._control_state = topic, control_state
        self._append_times: dict[str, float] = {}  # by frame id, oldest first
        self._shot_counts = Counter[tuple[str, float]]()

    def add_append_times(self, append_times: Mapping[str, float]) -> None:
        """Register the log append times of the frames of recorded devices, by frame id."""
        self._append_times |= append_times
        if len(self._append_times) > _MAX_PENDING_TIMES:  # most ids of sightings and packets are never popped
            self._append_times = dict(list(self._append_times.items())[-_MAX_PENDING_TIMES // 2 :])

    def record_shots(self, batch: Batch, scans: SignalBatch) -> None:
        if not self._control_state.recordings_by_device:
            self._shot_counts.clear()
            self._append_times.clear()
        elif shots := list(self._create_shots(scans)):
            batch.output.add_records(self._topic, 0, [(None, value) for value in encode_shot_records(shots)])

    def _create_shots(self, scans: SignalBatch) -> Iterator[Shot]:
        for row, frame_id in enumerate(scans.id):
            if (append_time := self._append_times.pop(frame_id, None)) is None or scans.late[row]:
                continue
            recording = _find_recording(
                self._control_state.recordings_by_device.get((scans.site[row], scans.device[row]), []), append_time
            )
            if recording and (signal_fields := self._get_signal_fields(scans, row)):
                self._shot_counts[recording.batch, recording.start] += 1
                if self._shot_counts[recording.batch, recording.start] <= _MAX_SHOTS_PER_RECORDING:
                    place_fields = recording.model_dump(include={"site", "batch", *LabeledPosition.model_fields})
                    yield Shot(id=f"{recording.start:.3f}-{frame_id}", **place_fields, **signal_fields)

    def _get_signal_fields(self, scans: SignalBatch, row: int) -> dict:
        if isinstance(scans, CsiBatch):
            return {"csi": Csi.of(scans.amplitude[row], "db"), "anchor": scans.receiver or None}
        readings = scans.select_rows([row]).select_measured_readings().readings[["anchor", "level"]].tolist()
        rssi = {
            name: round(level, 2)
            for anchor_id, level in readings
            if (name := self._control_state.anchor_names.get(anchor_id)) and is_valid_level(round(level, 2))
        }
        return {"rssi": rssi} if rssi else {}


def _find_recording(recordings: list[Recording], time: float) -> Recording | None:
    """Return which of one device's `recordings` (oldest first) is active at `time`. Each ends the previous one."""
    latest_recording = next((recording for recording in reversed(recordings) if recording.start <= time), None)
    return latest_recording if latest_recording and time <= latest_recording.end else None
