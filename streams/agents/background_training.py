"""Background encoder training: one site at a time, in a child process, after a debounce delay without teaching.

A site whose encoder has not learned from unlabeled traffic is tried again periodically.

Run as a module, this is the child process. It reads the training input from stdin, and writes a new encoder, if there
is one, to stdout.
"""

import asyncio
import os
import signal
import sys
import time
from asyncio.subprocess import PIPE
from typing import NamedTuple

import structlog

from ...models.encoders.auto import DefaultRssiEncoder
from ...models.encoders.auto.traffic import compute_min_visit_count
from ...models.inference.releases import decode_encoder
from ...models.teaching.site_state import SiteState
from ...models.teaching.training import TrainingInput, train_next_release
from ...schemas.control_messages import TrafficSample
from ...schemas.errors import FewfixError
from ...schemas.frames import Shot
from ...schemas.serialization.chunks import Chunk, split_into_chunks
from ...schemas.serialization.encoding import decode_record, encode_msgpack
from ...schemas.settings import Settings
from ...schemas.sources import RSSI
from ..client.sample_log import SampleLog
from ..runtime.batch import Batch

log = structlog.get_logger("fewfix.trainer")

_MAX_RETRY_SECONDS = 3600.0


class _TrainingJob(NamedTuple):
    site_state: SiteState
    trained_through_position: int
    task: asyncio.Task[list[Chunk]]


class BackgroundTraining:
    def __init__(self, settings: Settings) -> None:
        self._debounce_seconds = self._retry_seconds = settings.train_after_seconds
        self._shots_topic, self._refine_seconds = settings.topics.shots, settings.refine_every_seconds
        self._sample_log = SampleLog(settings, TrafficSample)
        self._due_times: dict[SiteState, float] = {}
        self._job: _TrainingJob | None = None

    def schedule_site(self, site_state: SiteState) -> None:
        """Restart the debounce timer of `site_state`, which has changed."""
        if self._debounce_seconds:
            self._due_times[site_state] = time.monotonic() + self._debounce_seconds

    def clear_schedule(self) -> None:
        self._due_times.clear()

    def poll_jobs(self, batch: Batch) -> None:
        """Collect a finished job and start the next. A new encoder goes to the shots topic, like every model input."""
        if self._job and self._job.task.done():
            self._finish_job(batch, self._job)
            self._job = None
        for state in [state for state, due_time in self._due_times.items() if due_time < time.monotonic()]:
            if self._job:
                return
            del self._due_times[state]
            position, has_changed = (
                max(state.versions.get(RSSI, 0), state.last_correction.record_position),
                state.needs_training(),
            )
            if has_changed:
                state.encoders.mark_trained(position)
            if is_refinable := self._refine_seconds and state.accepts_refinement():
                self._due_times[state] = time.monotonic() + self._refine_seconds
            if has_changed or is_refinable:
                inputs = TrainingInput(shots=list(state.surveys[RSSI]), anchors=list(state.anchor_positions.values()))
                training = self._train_site(inputs, state.encoders.get_active_release(RSSI), position, has_changed)
                self._job = _TrainingJob(state, position, asyncio.create_task(training))

    async def _train_site(
        self, inputs: TrainingInput, active_release: bytes | None, position: int, has_changed: bool
    ) -> list[Chunk]:
        """Return the chunks of a promotion. Unless the shots have changed, train only if there is traffic to learn."""
        site, label_count = inputs.shots[0].site, len({shot.label for shot in inputs.shots})
        if not has_changed and active_release and not _can_learn_traffic(active_release):
            return []
        if self._refine_seconds:
            try:
                inputs.samples = await asyncio.to_thread(self._sample_log.read_samples, site)
            except FewfixError as error:
                log.warning("training without unlabeled traffic", site=site, cause=str(error))
        if not has_changed and len(inputs.samples) < compute_min_visit_count(label_count):
            return []
        return split_into_chunks("promotion", site, await _train_in_subprocess(inputs, active_release), position)

    def _finish_job(self, batch: Batch, job: _TrainingJob) -> None:
        """Emit the result of `job`. After a failure, keep the active encoder and retry with exponential backoff."""
        try:
            batch.output.add_records(self._shots_topic, 0, [(None, chunk.to_bytes()) for chunk in job.task.result()])
            self._retry_seconds = self._debounce_seconds
        except OSError as error:
            self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)
            log.error("training failed", site=job.site_state.site, cause=str(error), retry_in=self._retry_seconds)
            job.site_state.encoders.unmark_trained(job.trained_through_position)
            retry_time = time.monotonic() + self._retry_seconds
            self._due_times[job.site_state] = min(self._due_times.get(job.site_state, retry_time), retry_time)


def _can_learn_traffic(release: bytes) -> bool:
    encoder = decode_encoder(release, "rssi")
    return isinstance(encoder, DefaultRssiEncoder) and not encoder.traffic_place_count


async def _train_in_subprocess(inputs: TrainingInput, active_release: bytes | None) -> bytes:
    """Return the new release, or nothing. Raise `OSError` if the process fails or cannot be started."""
    stdin = await asyncio.to_thread(_encode_job, inputs, active_release)
    child = await asyncio.create_subprocess_exec(sys.executable, "-m", __name__, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    release, stderr = await child.communicate(stdin)
    if child.returncode == -signal.SIGTERM:  # terminated with its worker; the next trainer repeats the job
        return b""
    if child.returncode:
        raise ChildProcessError(f"status {child.returncode}: {stderr.decode(errors='replace')[-500:]}")
    log.info("encoder promoted" if release else "encoder unchanged by training", site=inputs.shots[0].site)
    return release


def _encode_job(inputs: TrainingInput, active_release: bytes | None) -> bytes:
    """Serialize the shots one by one, because a single call would hold the GIL for seconds."""
    encoded_shots = [shot.model_dump_json() for shot in inputs.shots]
    return encode_msgpack([encoded_shots, inputs.model_dump(exclude={"shots"}), active_release])


def main() -> None:
    os.nice(10)
    encoded_shots, fields, active_release = decode_record(sys.stdin.buffer.read())
    inputs = TrainingInput(shots=list(map(Shot.model_validate_json, encoded_shots)), **fields)
    sys.stdout.buffer.write(train_next_release(inputs, active_release) or b"")


if __name__ == "__main__":
    main()
