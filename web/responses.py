"""The JSON bodies of the HTTP API that are not messages of `fewfix.schemas`.

Class names, field names and docstrings appear in the OpenAPI document.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from ..schemas.events import Location, Reject
from ..schemas.frames import Device, Floor, Metres
from ..schemas.reports import Receipt

Right = Literal["read", "ingest", "teach"]
DeviceState = Literal["present", "stale", "away"]


class _Body(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Refusal(_Body):
    """An invalid item of a posted list."""

    index: int | None = None
    """Zero-based index of the item in the list."""
    reason: str
    """The invalid field and the cause."""


class Stored(_Body):
    """The result of a post that Kafka has acknowledged."""

    success: bool = True
    message: str
    frames: int = 0
    """Number of frames stored."""
    kept_out: int = 0
    """Number of frames dropped because their device is not on the allow-list."""
    refused: list[Refusal] = []
    """The first 100 invalid items."""


class Problem(_Body):
    """The body of an error response."""

    success: Literal[False] = False
    message: str
    """For invalid input, the field and the cause."""
    refused: list[Refusal] | None = None
    """The first 100 invalid items of a list."""
    frames: int | None = None
    """Number of valid frames of that list that were stored."""
    receipt: Receipt | None = None
    """The receipt for the valid shots of that list, or for a change that the trainer refused."""


class ApiError(Exception):
    """Ends a request with `status` and a `Problem` body that holds `message` and the fields in `details`."""

    def __init__(self, status: int, message: str, **details: object) -> None:
        self.status, self.problem = status, Problem.model_validate({"message": message, **details})


class Whereabouts(_Body):
    """The current state and location of a device."""

    site: str
    device: str
    state: DeviceState
    """`present`: heard within FEWFIX_AWAY_MIN_SECONDS. `away`: declared away by the workers. `stale`: neither, as while
    the whole site is silent."""
    zone: str | None
    """The zone that the device has entered and not left. Hysteresis makes it more stable than the zone of `fix`.
    Of overlapping polygons, it is the smallest."""
    zones: list[str]
    """All zones that the device is in, smallest first."""
    last_zone: str | None
    """The zone that the device entered last, even if it has left."""
    last_heard: float | None
    """Unix seconds by the workers' clock; for a delayed frame, its `ts`."""
    fix: Location | None
    """The newest location event that was not late."""


class Truth(_Body):
    """The ground-truth position of a device, in metres."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    device: Device
    x: Metres
    y: Metres
    floor: Floor | None = None


class Occupancy(_Body):
    """The devices in a zone."""

    zone: str
    count: int
    """Length of `devices`."""
    devices: list[str]
    """Device names, sorted."""
    stale: list[str]
    """The subset of `devices` whose state is `stale`."""


class Fixes(_Body):
    items: list[Location]
    """One event per complete RSSI frame, in order; then those of sightings and of CSI."""


class Degrees(_Body):
    lat: float
    lng: float


class Geolocation(_Body):
    location: Degrees
    accuracy: float | None
    """The 90% error radius, in metres."""


class SiteSummary(_Body):
    site: str
    model: int | None
    """The model version that includes all changes of the site. Null for a site that has only sent frames."""
    present: int
    """Number of devices whose state is `present`."""
    stale: int
    """Number of devices whose state is `stale`."""


class Lag(_Body):
    """The consumer lag of the workers."""

    records: int
    """Number of uncommitted records. It always includes those of the current checkpoint interval."""
    seconds: float
    """Age of the oldest uncommitted record minus the checkpoint interval. 0 while the workers keep up."""


class Status(_Body):
    version: str
    """The version of fewfix."""
    time: float
    """The server's time, in Unix seconds."""
    models: dict[str, int]
    """The model version, by site."""
    lag: Lag
    problems: list[str]
    """Full disks, failing webhooks, offline gateways and lost MQTT sessions."""
    last_heard: dict[str, float]
    """By site that has a model, the arrival time of its latest frame or heartbeat."""
    active_sites: list[str]
    """Those of these sites that were heard within FEWFIX_AWAY_MIN_SECONDS."""


class RejectEntry(Reject):
    """A reject, with its time and advice."""

    ts: float
    """The time at which it was rejected, in Unix seconds."""
    advice: str
    """How to correct the input. The wording may change between releases."""


class RecordingStatus(_Body):
    batch: str
    device: str
    label: str
    start: float
    end: float
    """Unix seconds. A `stop` moves it to the present."""
    shots: int
    """Number of shots so far."""
    state: Literal["running", "finishing", "finished"]
    """`finishing`: it has ended, but the workers may still add shots."""


class SurveyedAnchor(_Body):
    """An anchor, and the place of the shot with its highest level."""

    anchor: str
    level: float
    """In dBm."""
    label: str
    x: float | None
    y: float | None
    floor: str | None


class Rights(_Body):
    tokens: bool
    """Whether this server requires tokens."""
    rights: list[Right]
    """The rights of the caller."""
