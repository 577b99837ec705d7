"""Corrections: the operations on the shots topic, discriminated by the field `op`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from .configuration import MAX_REGISTERED_ANCHORS, MAX_RULES, MAX_ZONES, Anchor, ControlPoints, Rule, Zone
from .errors import InputError
from .frames import DEFAULT_SITE, Device, Floor, LabeledPosition, Metres, Name

MAX_RECORDING_SECONDS = 600


class _Correction(BaseModel):
    # Unknown fields are forbidden: a misspelled field must not change the meaning of a correction.
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True, extra="forbid")

    site: Name = DEFAULT_SITE
    format: Literal[1] = 1


class Retract(_Correction):
    """Remove the shots of `batch`, or the single `shot`."""

    op: Literal["retract"] = "retract"
    batch: Name | None = None
    shot: Name | None = None
    """The shot's id."""

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if (self.batch is None) == (self.shot is None):
            raise ValueError("exactly one of batch and shot is required")
        return self


class Rename(_Correction):
    """Rename `label` to `to`. If `to` exists nearby, merge the two labels."""

    op: Literal["rename"] = "rename"
    label: Name
    to: Name


class Move(_Correction):
    """Change the position, floor or zone of `label`. Omitted fields keep their values."""

    op: Literal["move"] = "move"
    label: Name
    x: Metres | None = None
    y: Metres | None = None
    floor: Floor | None = None
    zone: Name | None = None

    @model_validator(mode="after")
    def _validate_destination(self) -> Self:
        if (self.x is None) != (self.y is None) or (self.x, self.floor, self.zone) == (None, None, None):
            raise ValueError("at least one of floor, zone and the pair x, y is required")
        return self


class Delete(_Correction):
    """Remove all shots of `label`."""

    op: Literal["delete"] = "delete"
    label: Name


class Alias(_Correction):
    """Attribute the shots' readings of `anchor` to its replacement `to`. Refused if a shot contains both."""

    op: Literal["alias"] = "alias"
    anchor: Name
    to: Name


class Record(_Correction, LabeledPosition):
    """Convert the frames of `device` during the next `seconds` to one batch of shots of `label`."""

    op: Literal["record"] = "record"
    device: Device
    seconds: float = Field(default=30, gt=0, le=MAX_RECORDING_SECONDS)
    batch: Name | None = None


class Stop(_Correction):
    """End the recording of `device` early, and keep its shots."""

    op: Literal["stop"] = "stop"
    device: Device


class Rollback(_Correction):
    """Restore the previous encoder."""

    op: Literal["rollback"] = "rollback"


class Undo(_Correction):
    """Revert a batch or any other change."""

    op: Literal["undo"] = "undo"
    change: Name
    """The id of a change, or the name of a batch."""


class Configure(_Correction):
    """Add or replace zones, rules, anchors and control points, as one change. It creates the site if necessary."""

    op: Literal["configure"] = "configure"
    zones: list[Zone] = Field(default=[], max_length=MAX_ZONES)
    rules: list[Rule] = Field(default=[], max_length=MAX_RULES)
    anchors: list[Anchor] = Field(default=[], max_length=MAX_REGISTERED_ANCHORS)
    control_points: ControlPoints | None = None
    check_zones: bool = True
    """Refuse a rule whose zone the site does not have."""


class Remove(_Correction):
    """Remove zones, rules and anchors by name, or the control points, as one change."""

    op: Literal["remove"] = "remove"
    zones: list[Name] = Field(default=[], max_length=MAX_ZONES)
    rules: list[Name] = Field(default=[], max_length=MAX_RULES)
    anchors: list[Name] = Field(default=[], max_length=MAX_REGISTERED_ANCHORS)
    control_points: bool = False


Correction = Annotated[
    Retract | Rename | Move | Delete | Alias | Record | Stop | Rollback | Undo | Configure | Remove,
    Field(discriminator="op"),
]
_CORRECTION_ADAPTER = TypeAdapter[Correction](Correction)


def parse_correction(item: Any) -> Correction:
    """Validate a decoded `item`. Raise `InputError` if it is not a correction."""
    if not (isinstance(item, dict) and "op" in item):
        raise InputError("required field of a correction object is missing", field="op")
    try:
        return _CORRECTION_ADAPTER.validate_python(item)
    except ValidationError as error:
        raise InputError.from_error(error, skipped_fields=1) from None  # the path starts with the op
