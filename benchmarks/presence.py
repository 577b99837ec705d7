"""The rate of false zone changes of stationary devices, and the delay of real ones.

Usage: python -m benchmarks.presence [STILL_TASK WALKING_TASK], whose zones are the quadrants of their surveys.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import Frame
from tests.support.presence_simulation import BorderScenario, compute_zone_events
from tests.support.simulation import build_model, compute_fixes

from .tasks import Task, read_task

MIN_DWELL_SCANS = 10
"""The number of scans that a device must spend in both quadrants for a crossing to count as a move."""


def count_raw_zone_changes(model: SiteModel, frames: list[Frame]) -> int:
    """Return how often the `zone` of a device's location events changes, before hysteresis."""
    zones_by_device = defaultdict(list)
    for event in compute_fixes(model, frames):
        zones_by_device[event["device"]].append(event["zone"])
    return sum(a != b for device_zones in zones_by_device.values() for a, b in pairwise(device_zones))


def format_false_changes(model: SiteModel, frames: list[Frame]) -> str:
    times_by_device = defaultdict(list)
    for frame in frames:
        times_by_device[frame.device].append(frame.ts)
    hours = sum(map(np.ptp, times_by_device.values())) / 3600
    exit_count = sum(event["event"] == "exit" for event in compute_zone_events(model, frames))
    raw_count = count_raw_zone_changes(model, frames)
    return f"{exit_count / hours:.2f} false changes an hour in {hours:.1f} h ({raw_count / hours:.0f} in the fixes)"


def format_delays(delays: list[float]) -> str:
    finite_delays = [delay for delay in delays if delay < np.inf]
    median, p90 = np.percentile(finite_delays, [50, 90])
    summary = f"median {median:.0f}, p90 {p90:.0f}, longest {max(finite_delays):.0f} scans"
    return f"{len(finite_delays)} of {len(delays)} moves reported, after {summary}"


def build_quadrant_model(task: Task) -> tuple[SiteModel, Callable[[float, float], str]]:
    xy = np.array([(shot.x, shot.y) for shot in task.shots], float)
    center = (xy.min(0) + xy.max(0)) / 2

    def get_quadrant(x: float, y: float) -> str:
        return "SN"[int(y > center[1])] + "WE"[int(x > center[0])]

    shots = [
        shot.model_copy(update={"zone": get_quadrant(*position)}) for shot, position in zip(task.shots, xy, strict=True)
    ]
    return build_model(shots, "auto"), get_quadrant


def measure_entry_delays(task: Task) -> list[float]:
    """Return the number of scans from each border crossing to its `enter` event, or infinity if there is none."""
    model, get_quadrant = build_quadrant_model(task)
    entries = {
        (event["device"], event["ts"], event["zone"])
        for event in compute_zone_events(model, task.frames)
        if event["event"] == "enter"
    }
    paths, delays = defaultdict(list), []
    for frame, position in zip(task.frames, task.xy, strict=True):
        paths[frame.device].append((get_quadrant(*position), frame.ts))
    for device, path in paths.items():
        visits = [(zone, [ts for _, ts in run]) for zone, run in groupby(path, lambda step: step[0])]
        for (_, previous_times), (zone, times) in pairwise(visits):
            if min(len(previous_times), len(times)) >= MIN_DWELL_SCANS:
                scan_offsets = (
                    n for n, ts in enumerate(previous_times[-3:] + times, -3) if (device, ts, zone) in entries
                )
                delays.append(next(scan_offsets, np.inf))
    return delays


def main() -> None:
    for name, scenario in (("coordinates", BorderScenario()), ("rooms only", BorderScenario(coordinates=False))):
        stationary_frames = scenario.simulate_stationary_devices(hours=20)
        print(f"Simulator, {name}:\n  on a border: {format_false_changes(scenario.model, stationary_frames)}")
        print(f"  to 3 m inside the next room: {format_delays(scenario.measure_entry_delays(200))}")
    if len(sys.argv) > 1:
        stationary_task, walking_task = (read_task(Path(directory)) for directory in sys.argv[1:])
        model, _ = build_quadrant_model(stationary_task)
        print(f"{stationary_task.name}: {format_false_changes(model, stationary_task.frames)}")
        print(f"{walking_task.name}: {format_delays(measure_entry_delays(walking_task))}")


if __name__ == "__main__":
    main()
