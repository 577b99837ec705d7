"""Signal sources. A site has one model for each source that it has shots of."""

from typing import Literal, NamedTuple

Signal = Literal["rssi", "csi"]


class Source(NamedTuple):
    """The RSSI of all anchors, or the CSI of one `receiver`."""

    signal: Signal
    receiver: str = ""

    def __str__(self) -> str:
        return f"{self.signal}:{self.receiver}" if self.receiver else self.signal


RSSI = Source("rssi")
