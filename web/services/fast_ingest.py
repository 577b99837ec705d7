"""The fast path for the most common request body: JSON frames that have only the basic fields.

Building and serializing a `Frame` costs more than storing it in Kafka. So the frames are validated by the worker's
fastest decoder, and their levels are forwarded as they came.
"""

from typing import Annotated, NamedTuple

import msgspec

from ...gateways.secret_redaction import redact_identity_keys
from ...models.core.json_levels import ParsedLevels, parse_json_levels
from ...schemas.frames import DEFAULT_SITE, MAX_ITEMS
from ...schemas.identifiers import normalize_device_names
from ...schemas.serialization.fast_frames import FastName, FrameEnvelope


class PostedFrame(FrameEnvelope, omit_defaults=True):
    site: FastName = ""
    """Empty if the frame names none."""


_decode_frames = msgspec.json.Decoder(
    PostedFrame | Annotated[list[PostedFrame], msgspec.Meta(min_length=1, max_length=MAX_ITEMS)]
).decode


class FastBody(NamedTuple):
    frames: list[PostedFrame]
    frame_keys: list[tuple[str, str, str | None]]
    """The site and device of each frame and, for a sighting, its first anchor."""


def parse_fast_body(body: bytes, default_site: str) -> FastBody | None:
    """Return None if `body` needs the general path. `default_site` is the site of the frames that name none."""
    try:
        frames = content if isinstance(content := _decode_frames(body), list) else [content]
    except msgspec.DecodeError, ValueError, RecursionError:
        return None
    levels, devices = parse_json_levels([frame.rssi for frame in frames]), [frame.device for frame in frames]
    if not levels.is_regular.all() or redact_identity_keys(device_names := " ".join(devices)) != device_names:
        return None
    if default_site != DEFAULT_SITE:
        for frame in frames:
            frame.site = frame.site or default_site
    frame_keys = [
        (frame.site or default_site, device, _get_first_anchor(levels, row) if frame.partial else None)
        for row, (frame, device) in enumerate(zip(frames, normalize_device_names(devices), strict=True))
    ]
    return FastBody(frames, frame_keys)


def _get_first_anchor(levels: ParsedLevels, row: int) -> str | None:
    has_readings = levels.start[row] < levels.start[row + 1]
    return levels.anchor_names[levels.name_indices[levels.start[row]]] if has_readings else None
