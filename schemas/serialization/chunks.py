"""Chunking and reassembly of values that exceed the size limit of a Kafka record."""

from hashlib import sha256
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..errors import InputError
from ..frames import Name
from ..sources import RSSI, Source
from .encoding import encode_msgpack

CHUNK_BYTES = 512 * 1024
MAX_CHUNKS = 2048
MAX_UPLOAD_BYTES = 32 << 20
"""Limit on an uploaded encoder."""
MAX_INCOMPLETE_VALUES = 16
"""Limit on interleaved values in a topic. A failed producer leaves its value incomplete permanently."""

Op = Literal["encoder", "promotion", "release", "plan", "configuration"]
"""Users upload an `encoder` or a `plan`. The trainer writes a `promotion` of its own encoder, a model `release`,
or a site's `configuration`."""


class Chunk(BaseModel):
    """Part of an encoder or a floor plan on the shots topic, or of a release or a configuration on the models topic."""

    op: Op
    format: Literal[1] = 1
    site: Name
    source: Source = RSSI
    version: int = 0
    """The model version of a release, or the version whose shots an encoder was trained on."""
    digest: Name
    """SHA-256 of the whole value."""
    index: Annotated[int, Field(ge=0, lt=MAX_CHUNKS)]
    count: Annotated[int, Field(ge=1, le=MAX_CHUNKS)]
    data: Annotated[bytes, Field(max_length=CHUNK_BYTES)]

    @property
    def key(self) -> bytes:
        return f"{self.digest}/{self.index}".encode()

    def to_bytes(self) -> bytes:
        return encode_msgpack(self.model_dump())


class Upload(BaseModel):
    """A complete encoder, as a line of an export."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    op: Literal["encoder"] = "encoder"
    format: Literal[1] = 1
    site: Name
    source: Source = RSSI
    release: bytes


def split_into_chunks(op: Op, site: str, value: bytes, version: int = 0, source: Source = RSSI) -> list[Chunk]:
    digest = sha256(value).hexdigest()
    parts = [value[start : start + CHUNK_BYTES] for start in range(0, len(value), CHUNK_BYTES)]
    return [
        Chunk(op=op, site=site, source=source, version=version, digest=digest, index=index, count=len(parts), data=part)
        for index, part in enumerate(parts)
    ]


class ChunkAssembler:
    """Reassembles values from chunks that may arrive out of order or duplicated."""

    def __init__(self, max_bytes: int = MAX_CHUNKS * CHUNK_BYTES) -> None:
        self._max_bytes = max_bytes
        self._parts_by_value: dict[tuple[str, Source, str], dict[int, bytes]] = {}

    def add_chunk(self, chunk: Chunk) -> bytes | None:
        """Return the value that `chunk` completes, if any. Raise ValueError if it is too large or corrupt."""
        if chunk.count * CHUNK_BYTES > self._max_bytes:
            raise InputError(t"upload exceeds the limit of {self._max_bytes >> 20} MiB", "too_large")
        if chunk.index >= chunk.count:
            raise InputError(t"chunk index {chunk.index} is out of range for count {chunk.count}")
        parts = self._parts_by_value.setdefault(key := (chunk.site, chunk.source, chunk.digest), {})
        parts[chunk.index] = chunk.data
        if len(parts) < chunk.count:
            if len(self._parts_by_value) > MAX_INCOMPLETE_VALUES:
                del self._parts_by_value[next(iter(self._parts_by_value))]
            return None
        del self._parts_by_value[key]
        value = b"".join(parts[index] for index in sorted(parts))
        if sha256(value).hexdigest() != chunk.digest:
            raise ValueError("the reassembled chunks do not match their digest")
        return value
