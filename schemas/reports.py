"""Receipts, summaries of a site's shots, and health and erasure reports."""

from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from .errors import FewfixError

MAX_RECEIPT_ENTRIES = 100
"""Limit on each of the reasons, batches, labels and anchor changes in one receipt."""


class _Report(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


ChangeKind = Literal["replaced", "moved", "stronger", "weaker", "new", "gone"]


class AnchorChange(_Report):
    """A change of an anchor that recalibration detected. It applies to all labels of the site."""

    anchor: str
    change: ChangeKind
    previous: str | None = None
    """The anchor whose radio map `anchor` inherits, after replacing it or moving to its position."""
    offset_db: float = 0.0
    """The level of `anchor` relative to the inherited map, or to its own."""

    def __str__(self) -> str:
        if self.change == "replaced":
            return f"{self.previous} was replaced by {self.anchor}"
        if self.change == "moved":
            return f"{self.anchor} has moved" + (f" to where {self.previous} was" if self.previous else "")
        amount = f"{abs(self.offset_db):.0f} dB " if self.change in ("stronger", "weaker") else ""
        return f"{self.anchor} is {amount}{self.change}"


def subtract_changes(changes: list[AnchorChange], earlier: list[AnchorChange]) -> list[AnchorChange]:
    """Return the `changes` that are not in `earlier`, disregarding `offset_db`."""
    earlier_keys = {(change.anchor, change.change, change.previous) for change in earlier}
    return [change for change in changes if (change.anchor, change.change, change.previous) not in earlier_keys]


class Receipt(_Report):
    """The trainer's acknowledgement of a record on the shots topic, sent once its effect is published."""

    offset: int = 0
    """The record's offset."""
    versions: dict[str, int] = {}
    """By site, the first model version that includes the record."""
    shots: int = 0
    """The number of shots that were added, or changed by a correction."""
    repeats: int = 0
    """The number of shots that were skipped as duplicates by id."""
    batches: list[str] = []
    """The batches of the shots. Each can be undone."""
    changes: list[str] = []
    """The ids of the other changes. Each can be undone."""
    undone: list[str] = []
    """A summary of each reverted change."""
    refused: dict[str, int] = {}
    """The number of refused items by reason. Each is also on the rejects topic; the other items are applied."""
    confusable: dict[str, list[str]] = {}
    """By taught label, up to three labels in other zones and over 5 m away whose levels are within 3 dB."""
    anchor_changes: list[AnchorChange] = []
    """Up to 100 anchor changes that were first detected in this model version."""
    warnings: list[str] = []
    """Failed plausibility checks of the site's coordinates, zones and rules."""

    def __add__(self, later: Self) -> Self:
        revised_anchors = {name for change in later.anchor_changes for name in (change.anchor, change.previous)}
        return type(self)(
            offset=later.offset,
            versions=Counter(self.versions) | Counter(later.versions),
            shots=self.shots + later.shots,
            repeats=self.repeats + later.repeats,
            batches=list(dict.fromkeys(self.batches + later.batches)),
            changes=self.changes + later.changes,
            undone=self.undone + later.undone,
            warnings=later.warnings if later.shots else list(dict.fromkeys(self.warnings + later.warnings)),
            refused=Counter(self.refused) + Counter(later.refused),
            confusable=self.confusable | later.confusable,
            anchor_changes=[
                *(c for c in self.anchor_changes if c.anchor not in revised_anchors),
                *later.anchor_changes,
            ],
        )


class Refused(FewfixError):
    """The trainer refused some items. The others are applied."""

    def __init__(self, receipt: Receipt) -> None:
        reason, *other_reasons = receipt.refused
        super().__init__(
            f"refused: {reason}" + (f" (and for {len(other_reasons)} other reasons)" if other_reasons else "")
        )
        self.receipt = receipt


class BatchSummary(_Report):
    batch: str
    shots: int
    labels: list[str]
    ts: float
    """The time at which the batch's last shot was taught."""


class ChangeSummary(_Report):
    id: str
    op: str
    summary: str
    shots: int
    ts: float


class LabelSummary(_Report):
    label: str
    zone: str
    floor: str | None
    x: float | None
    y: float | None
    shots: int


class Health(_Report):
    site: str
    last_heard: float | None
    """The arrival time of the site's latest frame or heartbeat."""
    silent: bool
    """No frame or heartbeat arrived within the minimum away timeout."""
    problems: list[str] = []
    """Full disks, failing webhooks, offline gateways, lost MQTT sessions and implausible coordinates."""
    frames: int = 0
    """The number of sampled live frames from which the next four fields are computed."""
    silent_anchors: list[str] = []
    """Surveyed anchors that are no longer detected where expected."""
    new_anchors: list[str] = []
    """Anchors that are detected regularly and occur in no shot."""
    replacements: dict[str, str] = {}
    """By silent anchor, the new anchor that has its levels."""
    drifted_labels: list[str] = []
    """Labels whose live frames no longer match their shots."""
    confusable: dict[str, list[str]] = {}
    anchor_changes: list[AnchorChange] = []
    """The changes that recalibration detected. The model already includes them."""
    suggested_labels: list[str] = []
    """The labels to teach again, in descending order of expected benefit."""


class Remains(_Report):
    """The result of erasing a device."""

    device: str
    """The device's id in the topics."""
    sites: list[str]
    """The sites at which the workers deleted its state."""
    until: dict[str, float | None]
    """By topic, the Unix time until which its records may be retained. Null means indefinitely."""
