"""The msgspec fast path for the common record: valid RSSI frames without extra fields.

`FastFrame` accepts a subset of `Frame`, with the same meaning. Any other record falls back to `Frame`, which also
produces the error messages.
"""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from ..frames import (
    DEFAULT_SITE,
    MAX_ANCHORS,
    MAX_FRAME_SECONDS,
    MAX_ITEMS,
    MAX_NAME_LENGTH,
    MAX_TIMESTAMP,
    parse_frame_seconds,
)
from ..identifiers import normalize_device_name
from .encoding import detect_encoding
from .record_items import MAX_INPUT_BYTES

FastName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_MAX_CACHED_ANCHORS = 1 << 16

_validated_anchors: set[str] = (
    set()
)  # validated here, since msgspec interns dict keys only if their type is unconstrained


class FastFrame(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    device: FastName
    rssi: Annotated[dict[str, float | None], Meta(max_length=MAX_ANCHORS)]
    site: FastName = DEFAULT_SITE
    ts: float | None = None
    partial: bool = False

    def __post_init__(self) -> None:
        self.device = normalize_device_name(self.device)
        if not _validated_anchors.issuperset(self.rssi):
            _validate_anchor_names(self.rssi)
        if self.ts is not None and not 0 < self.ts < MAX_FRAME_SECONDS:
            self.ts = parse_frame_seconds(self.ts)


class FrameEnvelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A `FastFrame` in JSON, before its `rssi` is parsed and its `device` and `ts` are normalized."""

    device: FastName
    rssi: msgspec.Raw
    site: FastName = DEFAULT_SITE
    ts: Annotated[float, Meta(ge=0, lt=MAX_TIMESTAMP)] | None = None
    partial: bool = False


def _validate_anchor_names(names: Iterable[str]) -> None:
    if not all(0 < len(name) <= MAX_NAME_LENGTH for name in names):
        raise ValueError(f"anchor names must have 1 to {MAX_NAME_LENGTH} characters")
    if len(_validated_anchors) > _MAX_CACHED_ANCHORS:
        _validated_anchors.clear()
    _validated_anchors.update(names)


_Record = FastFrame | Annotated[list[FastFrame], Meta(max_length=MAX_ITEMS)]
_DECODERS = {"json": msgspec.json.Decoder(_Record).decode, "msgpack": msgspec.msgpack.Decoder(_Record).decode}


def parse_fast_frames(value: bytes | None) -> FastFrame | list[FastFrame] | None:
    """Return the frames in `value`, or None if the record needs the general decoder."""
    try:
        return _DECODERS[detect_encoding(value)](value) if value and len(value) <= MAX_INPUT_BYTES else None
    except msgspec.DecodeError, ValueError:
        return None
