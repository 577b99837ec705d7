"""Encoding of corrections as records of the shots topic."""

from collections.abc import Iterator

from ..corrections import Configure, Correction

_MAX_RECORD_BYTES = 900_000  # Kafka's default limit is 1 MB


def encode_correction(correction: Correction) -> list[bytes]:
    """Return one record value, or several for a large `Configure`, each of which is then a change of its own."""
    parts = split_configure(correction) if isinstance(correction, Configure) else [correction]
    return [part.model_dump_json().encode() for part in parts]


def split_configure(message: Configure) -> Iterator[Configure]:
    """Yield corrections that together equal `message`. Control points precede zones, and zones precede rules."""
    items = [(section, item) for section in ("zones", "anchors", "rules") for item in getattr(message, section)]
    if len(items) < 2 or len(message.model_dump_json().encode()) <= _MAX_RECORD_BYTES:
        yield message
        return
    halves = (items[: len(items) // 2], message.control_points), (items[len(items) // 2 :], None)
    for half, control_points in halves:
        sections = {name: [item for section, item in half if section == name] for name in ("zones", "anchors", "rules")}
        yield from split_configure(message.model_copy(update=sections | {"control_points": control_points}))
