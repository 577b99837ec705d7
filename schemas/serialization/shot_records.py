"""Encoding of shots as records of the shots topic."""

from collections.abc import Iterable, Iterator

from ..frames import Shot

_TARGET_RECORD_BYTES = 256 * 1024  # a record may exceed it by one shot
_MIN_SHOT_BYTES = 64  # keeps the length of a list below MAX_ITEMS


def encode_shot_records(shots: Iterable[Shot]) -> Iterator[bytes]:
    """Yield `shots` as JSON lists of bounded size."""
    texts, size = [], 0
    for shot in shots:
        texts.append(shot.model_dump_json(exclude_defaults=True))
        size += max(len(texts[-1]), _MIN_SHOT_BYTES)
        if size > _TARGET_RECORD_BYTES:
            yield f"[{','.join(texts)}]".encode()
            texts, size = [], 0
    if texts:
        yield f"[{','.join(texts)}]".encode()
