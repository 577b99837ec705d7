"""The internal record of one CSI frame's packets, before they are aggregated into a sample."""

from typing import Literal, Self

from pydantic import BaseModel

from ...schemas.csi import Csi
from ...schemas.frames import Frame
from ...schemas.serialization.encoding import decode_record, encode_msgpack
from ..core.frame_batch import DeviceKey


class CsiPackets(BaseModel):
    """A CSI frame with an assigned id and timestamp."""

    format: Literal[1] = 1
    id: str
    site: str
    device: str
    receiver: str
    ts: float
    csi: Csi

    @classmethod
    def from_frame(cls, frame: Frame, id: str, default_time: float) -> Self:
        """`default_time` is the `ts` if `frame` has none."""
        assert frame.csi is not None
        receiver, ts = frame.source.receiver, frame.ts or default_time
        return cls(id=id, site=frame.site, device=frame.device, receiver=receiver, ts=ts, csi=frame.csi)

    @property
    def device_key(self) -> DeviceKey:
        return self.site, self.device, self.receiver

    def to_msgpack(self) -> bytes:
        return encode_msgpack(self.model_dump())

    @classmethod
    def from_msgpack(cls, value: bytes | None) -> Self:
        """Decode a `value` from `to_msgpack`. Raise ValueError for any other."""
        return cls.model_validate(decode_record(value))
