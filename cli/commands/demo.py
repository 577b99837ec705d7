import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
lazy from tempfile import TemporaryDirectory
lazy from urllib.request import ProxyHandler, Request, build_opener

from pydantic_core import to_json
lazy import numpy as np
lazy from numpy.typing import NDArray

from ...schemas.errors import FewfixError
from ..inputs import summarize_shots
from ..output import print_result, track_progress
from .serve import start_kafka, start_web_server, start_worker
from .watch import format_location
lazy from ...schemas.events import Location
lazy from ...schemas.settings import Settings
lazy from ...schemas.settings.kafka import KafkaSettings
lazy from ...streams.client import Client, Subscription
lazy from ...streams.local_broker.jars import KafkaUnavailableError
lazy from ...streams.local_broker.server import start_mock_broker
lazy from ...surveys.simulation.building import Area, Building
lazy from ...surveys.simulation.devices import DeviceSimulator
lazy from ...surveys.simulation.floor_plan_images import render_floor_plans
lazy from ...web.settings import WebSettings

_SITE = "demo"
_SHOTS_PER_PLACE = 3
_MEASUREMENT_SECONDS = 60  # of simulated time, both before and after the last room is taught
_TIMEOUT_SECONDS = 30.0


def run_demo() -> None:
    """Teach and track a simulated building through the real pipeline, on a temporary broker.

    Teaches one more room while the devices move, and prints the mean error before and after. On a terminal, it then
    runs until Ctrl-C and serves the console at the printed URL. Without Java or the Kafka jars, it uses librdkafka's
    mock broker.
    """
    building = Building()
    new_room = building.rooms[6]
    path_by_device = {f"walker-{index}": building.simulate_walk(building.rooms) for index in range(8)}
    path_by_device |= {
        f"cart-{index}": building.simulate_stationary_path(room)
        for index, room in enumerate([new_room] * 4 + building.rooms[::4])
    }
    simulator = DeviceSimulator(
        building, path_by_device, start_time=time.time() // 1 - 2 * _MEASUREMENT_SECONDS, site=_SITE
    )
    with _start_pipeline() as (client, url), client.events() as events:
        print_result(
            f"A simulated building: {len(building.rooms)} rooms on 2 floors, and {len(path_by_device)} devices."
        )
        for plan in render_floor_plans(building, _SITE):
            client.upload_plan(plan)
        shots = [
            shot
            for area in building.areas
            if area != new_room
            for shot in building.simulate_survey(area, _SHOTS_PER_PLACE, site=_SITE)
        ]
        client.teach(shots)
        print_result(f"Taught {summarize_shots(shots)}: all but {new_room.name}.")
        initial_errors = _measure_errors(simulator, client, events, new_room)
        shots = building.simulate_survey(new_room, _SHOTS_PER_PLACE, site=_SITE)
        client.teach(shots)
        print_result(f"Taught {new_room.name} while the devices move: {len(shots)} shots, no training run, no restart.")
        final_errors = _measure_errors(simulator, client, events, new_room)
        print_result("")
        print_result(f"{'Mean error against the truth':<30}{'before':>9}{'after':>9}")
        regions = f"in {new_room.name}", "elsewhere"
        for region, initial_error, final_error in zip(regions, initial_errors, final_errors, strict=True):
            print_result(f"  {region:<28}{initial_error:7.1f} m{final_error:7.1f} m")
        print_result("")
        print_result(f"The console is at {url}")
        if sys.stdout.isatty():
            _simulate_until_interrupt(simulator, client, events, url, list(path_by_device))
        else:
            print_result("Standard output is not a terminal, so the demo and its console exit now.")


@contextmanager
def _start_pipeline() -> Iterator[tuple[Client, str]]:
    """Start a broker, a worker and a web server. Yield a client and the console's URL."""
    # A real deployment's tokens and allow-list would reject the demo, and its key and history are not the demo's.
    for name in (
        *WebSettings.model_fields,
        *KafkaSettings.model_fields,
        "replication",
        "device_key",
        "secrets_dir",
        "database_url",
    ):
        os.environ.pop(f"FEWFIX_{name.upper()}", None)
    settings = Settings.from_environment()
    settings = settings if "log_level" in settings.model_fields_set else settings.copy_with(log_level="warning")
    with ExitStack() as stack:
        try:
            data_directory = Path(stack.enter_context(TemporaryDirectory(prefix="fewfix-demo-")))
            brokers = stack.enter_context(start_kafka(data_directory, port=0))
            print_result(f"Apache Kafka is running at {brokers}.")
        except KafkaUnavailableError as error:
            brokers = stack.enter_context(start_mock_broker(settings.topics))
            print_result(f"Using librdkafka's mock broker at {brokers}, because {error}.")
        stack.enter_context(start_worker(settings, brokers))
        _, url = stack.enter_context(start_web_server(settings, brokers, "--host=127.0.0.1", "--port=0"))
        yield stack.enter_context(Client(brokers, settings=settings)), url


def _measure_errors(
    simulator: DeviceSimulator, client: Client, events: Subscription[Location], room: Area
) -> tuple[float, float]:
    """Return the mean position error in metres over `_MEASUREMENT_SECONDS`, inside and outside `room`."""
    seconds = track_progress(range(_MEASUREMENT_SECONDS), _MEASUREMENT_SECONDS, "Tracking")
    steps = [_simulate_second(simulator, client, events) for _ in seconds]
    true_positions = np.concatenate([positions for _, positions in steps])
    fixes = np.array([(event.x, event.y) for locations, _ in steps for event in locations], float)
    errors, is_inside = np.linalg.norm(fixes - true_positions[:, :2], axis=1), room.contains_positions(true_positions)
    return float(np.nanmean(errors[is_inside])), float(np.nanmean(errors[~is_inside]))


def _simulate_second(
    simulator: DeviceSimulator, client: Client, events: Subscription[Location]
) -> tuple[list[Location], NDArray]:
    """Send the next frame of every device. Return their events, and [devices, 3] the true x, y and floor."""
    frames, true_positions = simulator.advance_one_second()
    for frame in frames:
        client.send(frame)
    event_by_frame, deadline = {}, time.monotonic() + _TIMEOUT_SECONDS
    while not all((frame.device, frame.ts) in event_by_frame for frame in frames):
        if time.monotonic() > deadline:
            raise FewfixError(f"timed out after {_TIMEOUT_SECONDS:.0f} s waiting for the worker's location events")
        event_by_frame |= {(event.device, event.ts): event for event in events.poll()}
    return [event_by_frame[frame.device, frame.ts] for frame in frames], true_positions


def _simulate_until_interrupt(
    simulator: DeviceSimulator, client: Client, events: Subscription[Location], url: str, devices: list[str]
) -> None:
    print_result(f"The devices keep moving. To see them all: FEWFIX_BROKERS={client.settings.brokers} fewfix watch")
    print_result("Here is one of them. Ctrl-C ends the demo.")
    with suppress(KeyboardInterrupt):
        while True:
            [event, *_], true_positions = _simulate_second(simulator, client, events)
            _post_ground_truth(url, devices, true_positions)
            x, y, _ = true_positions[0]
            print_result(f"{format_location(event)}  (ground truth x {x:4.1f}  y {y:4.1f})  {url}")
            time.sleep(1 - time.time() % 1)


def _post_ground_truth(url: str, devices: list[str], true_positions: NDArray) -> None:
    positions = [
        {"device": device, "x": x, "y": y, "floor": f"{floor:.0f}"}
        for device, (x, y, floor) in zip(devices, true_positions.tolist(), strict=True)
    ]
    request = Request(f"{url}/api/truth?site={_SITE}", to_json(positions))
    try:
        build_opener(ProxyHandler({})).open(request, timeout=_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise FewfixError(f"cannot post the ground truth to the web server at {url}: {error}") from None
