"""A gateway's report of one device, with the several ids that the device may have."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..schemas.frames import Frame

_ADDRESS_DIGITS = re.compile(r"[0-9a-f]{12}", re.IGNORECASE)


class Sighting(NamedTuple):
    frame: Frame
    """Its `device` is the most specific id in the report."""
    address: str | None = None
    """The hardware address of the transmitter, as `aa:bb:cc:00:11:22`."""
    shared_id: str | None = None
    """An id that other devices of the same kind have too."""


@lru_cache(maxsize=1 << 16)
def parse_address(text: str) -> str | None:
    """Return the hardware address in `text`, which may have only decimal digits, or None if it has another format."""
    digits = re.sub("[:.-]", "", text)
    return bytes.fromhex(digits).hex(":") if _ADDRESS_DIGITS.fullmatch(digits) else None
