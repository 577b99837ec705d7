"""A small site's latency while the same worker records shots at a large site, and the delay of those shots."""

import sys
import time
from collections.abc import Iterator
from itertools import count, cycle
from statistics import median
from typing import NamedTuple

import numpy as np

from fewfix.cli.commands.serve import start_worker
from fewfix.schemas.corrections import Record
from fewfix.schemas.frames import Frame, Shot
from fewfix.streams.client import Client
from fewfix.streams.client.client import Subscription
from fewfix.surveys.simulation.building import Building

from . import job

LABEL_COUNT, ANCHOR_COUNT, SHOT_COUNT = 5_000, 1_000, 5
PHASE_SECONDS = 20
PROBE_INTERVAL_SECONDS = 0.05
RECORDING_INTERVAL_SECONDS = 1.0
MAX_LATENCY_RATIO = 2.0
MAX_SHOT_DELAY_SECONDS = 2.0


class PhaseResult(NamedTuple):
    p99_seconds: float
    """The latency of the small site's frames."""
    shot_delays: list[float]
    """Seconds from each record on the shots topic to the large site's first event from a model that includes it."""


def measure_phase(client: Client, probes: Iterator[Frame], tag_frames: Iterator[Frame]) -> PhaseResult:
    """Send a probe frame for each site every `PROBE_INTERVAL_SECONDS`, and one of `tag_frames` every second."""
    latencies, shot_delays, pending_shots = [], [], {}
    shots_topic = Subscription(client.settings, client.settings.topics.shots, bytes, from_start=False)
    with client.events() as events, shots_topic:
        start_time = next_probe_time = next_tag_time = time.time()
        while (now := time.time()) < start_time + PHASE_SECONDS or pending_shots:
            if now >= next_probe_time:
                client.send(next(probes).model_copy(update={"ts": now}))
                client.send(Frame(site="large", device="probe", ts=now, rssi={"any": -60}))
                next_probe_time += PROBE_INTERVAL_SECONDS
            if next_tag_time <= now < start_time + PHASE_SECONDS:
                client.send(next(tag_frames))
                next_tag_time += RECORDING_INTERVAL_SECONDS
            pending_shots |= {
                record.offset() + 1: record.timestamp()[1] / 1000 for record in shots_topic.poll_records(0)
            }
            for event in events.poll(0.002):
                if event.site == "small":
                    latencies.append(time.time() - event.ts)
                else:
                    versions = [version for version in pending_shots if version <= (event.model or 0)]
                    shot_delays += [time.time() - pending_shots.pop(version) for version in versions]
    return PhaseResult(float(np.percentile(latencies, 99)), shot_delays)


def create_tag_frames(building: Building, shot: Shot, replaced_count: int) -> Iterator[Frame]:
    """Yield the frames of a tag at `shot`, where the `replaced_count` strongest anchors have new addresses."""
    replaced_anchors = sorted(shot.rssi, key=lambda anchor: -(shot.rssi[anchor] or 0))[:replaced_count]
    for _ in count():
        [rssi] = building.simulate_scans(np.array([[shot.x, shot.y, float(shot.floor or 0)]]))
        levels = {
            f"new-{name}" if name in replaced_anchors else name: level
            for name, level in job.select_strongest(rssi).items()
        }
        yield Frame(site="large", device="tag", rssi=levels)


def main() -> None:
    small_building, small_shots = job.simulate_survey(100, 20)
    large_building, large_shots = job.simulate_survey(LABEL_COUNT, ANCHOR_COUNT, SHOT_COUNT)
    probes = cycle(
        [frame.model_copy(update={"site": "small"}) for frame in job.generate_frames(small_building, 20, 50)]
    )
    is_target_missed = False
    with (
        job.run_kafka() as (settings, _),
        start_worker(settings, settings.brokers),
        Client(settings=settings) as client,
    ):
        for site, shots in (("small", small_shots), ("large", large_shots)):
            client.teach([shot.model_copy(update={"site": site}) for shot in shots], wait=300)
        measure_phase(client, probes, create_tag_frames(large_building, large_shots[0], 0))  # warm-up
        idle_phase = measure_phase(client, probes, create_tag_frames(large_building, large_shots[0], 0))
        print(f"Isolation: p99 of a site of 100 labels is {idle_phase.p99_seconds * 1e3:.0f} ms")
        for tag_shot, replaced_count in ((large_shots[len(large_shots) // 3], 0), (large_shots[-500], 2)):
            client.correct(Record(site="large", device="tag", label=tag_shot.label, seconds=PHASE_SECONDS + 1))
            busy_phase = measure_phase(client, probes, create_tag_frames(large_building, tag_shot, replaced_count))
            ratio, max_delay = busy_phase.p99_seconds / idle_phase.p99_seconds, max(busy_phase.shot_delays)
            print(f"  While a site of {LABEL_COUNT:,} labels is recorded, with {replaced_count} anchors replaced:")
            print(f"    p99 {busy_phase.p99_seconds * 1e3:.0f} ms,", end=" ")
            print(f"{ratio:.1f} times (target: at most {MAX_LATENCY_RATIO:g})")
            print(
                f"    a shot is in effect after {median(busy_phase.shot_delays):.2f} s, at most {max_delay:.2f} s "
                f"(target: at most {MAX_SHOT_DELAY_SECONDS:g})"
            )
            is_target_missed |= ratio > MAX_LATENCY_RATIO or max_delay > MAX_SHOT_DELAY_SECONDS
    sys.exit(is_target_missed)


if __name__ == "__main__":
    main()
