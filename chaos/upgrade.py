"""An upgrade test on the data directory of an earlier release: `python -m chaos.upgrade [COMMIT]`.

The earlier `fewfix up`, taken from the git history, stores shots, two spellings of a label, a floor plan, an encoder
and a device's presence. The current version must read all of them.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.surveys.simulation.building import Building

from .brokers import find_free_port
from .cluster import CLI_MODULE, CheckError, send_request
from .history import read_topic

LATEST_RELEASE = "a4ff060"

_POSITION_TOLERANCE_METRES = 0.1  # `auto` has gained an embedding, which moves the fixes of a stored model slightly

_PLACEMENT = "left1=0&top1=0&x1=0&y1=0&left2=40&top2=0&x2=20&y2=0"
_TIMEOUT_SECONDS = 120
_DEFAULT_TIME_TOLERANCE_SECONDS = 0.01  # the shots of one record that have no `ts` get distinct times, in their order


class Deployment:
    def __init__(self, data_directory: Path) -> None:
        self._data_directory, self._http_port, self.brokers = (
            data_directory,
            find_free_port(),
            f"127.0.0.1:{find_free_port()}",
        )

    @contextmanager
    def run_version(self, python_path: Path | None) -> Iterator[None]:
        ports = f"--port={self._http_port}", f"--kafka-port={self.brokers.rpartition(':')[2]}"
        environment = os.environ | {"FEWFIX_TRAIN_AFTER_SECONDS": "1"}
        environment |= {"PYTHONPATH": str(python_path)} if python_path else {}
        command = [sys.executable, "-m", CLI_MODULE, "up", f"--data={self._data_directory}", *ports]
        with run_child_process(
            command, env=environment, stdout=subprocess.PIPE, cwd=self._data_directory.parent
        ) as child:
            if not (child.stdout and child.stdout.readline()):
                raise CheckError("fewfix up did not start")
            yield

    def request_json(self, path: str, body: Any = None) -> Any:
        status, text = send_request(
            self._http_port, path, body if isinstance(body, bytes | None) else json.dumps(body).encode()
        )
        return json.loads(text) if status == 200 else None

    def wait_for_field(self, path: str, field: str) -> Any:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (value := (self.request_json(path) or {}).get(field)):
            if time.monotonic() > deadline:
                raise CheckError(f"{path} has no {field}")
            time.sleep(0.2)
        return value

    def read_state(self, probe: dict[str, Any]) -> dict[str, Any]:
        self.request_json("/api/frames", probe)
        fix = self.wait_for_field(f"/api/device?device={probe['device']}", "fix")
        state = {name: self.request_json(f"/api/{name}") for name in ("shots", "labels", "batches", "plans")}
        return state | {
            "zone": self.wait_for_field("/api/device?device=cart", "zone"),
            "fix": [round(fix[k], 2) for k in ("x", "y", "model")],
        }


def main() -> None:
    commit, building = (
        sys.argv[1] if sys.argv[1:] else LATEST_RELEASE,
        Building(rooms_per_side=5, floor_count=1, anchor_count=15),
    )
    shots = [
        shot.model_dump(exclude_none=True) for area in building.areas for shot in building.simulate_survey(area, 3)
    ]
    shots += [{"label": label, "rssi": {f"{index}-ap": -50}} for index, label in enumerate(("Kitchen", "kitchen"))]
    frames = [{"device": "cart", "rssi": shot["rssi"]} for shot in shots[:3]]
    Image.new("RGB", (40, 30)).save(image := BytesIO(), "PNG")
    with TemporaryDirectory(prefix="fewfix-upgrade-") as directory:
        (source := Path(directory, "source", "fewfix")).mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        deployment = Deployment(Path(directory, "data"))
        with deployment.run_version(source.parent):
            deployment.request_json(f"/api/plan?{_PLACEMENT}", image.getvalue())
            version = deployment.request_json("/api/shots", shots)["versions"]["default"]
            time.sleep(_TIMEOUT_SECONDS / 4)  # for the training
            deployment.request_json("/api/frames", frames)
            before = deployment.read_state({"device": "before", "rssi": shots[40]["rssi"]})
        if before["fix"][2] <= version or not before["plans"]:
            raise CheckError(f"{commit} has stored no trained encoder, or no floor plan")
        with deployment.run_version(None):
            after = deployment.read_state({"device": "after", "rssi": shots[40]["rssi"]})
            deployment.request_json("/api/frames", frames)
            time.sleep(2)
            events = [record.content["event"] for record in read_topic(deployment.brokers, "fewfix.zones")]
    for old, new in zip(before["shots"], after["shots"], strict=False):
        if abs(new["ts"] - old["ts"]) <= _DEFAULT_TIME_TOLERANCE_SECONDS:
            new["ts"] = old["ts"]
    if math.dist(before["fix"][:2], after["fix"][:2]) <= _POSITION_TOLERANCE_METRES:
        after["fix"][:2] = before["fix"][:2]
    if changed_fields := [name for name in before if before[name] != after[name]]:
        raise CheckError(f"the upgrade has changed: {', '.join(changed_fields)}")
    if events != ["enter"]:
        raise CheckError(f"the device's presence was not resumed: its zone events are {events}")
    print(f"The data directory of {commit} is intact: {len(after['shots'])} shots, the plan, the encoder and presence")


if __name__ == "__main__":
    main()
