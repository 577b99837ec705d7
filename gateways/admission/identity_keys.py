"""Resolution of rotating Bluetooth addresses with identity resolving keys (IRKs).

A resolvable private address is 24 random bits that start with 01, followed by 24 bits of their AES-128 encryption
under the key (the function `ah` of the Bluetooth Core Specification, volume 3, part H).
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from pyaes import AES

from ...schemas.errors import FewfixError
from ..secret_redaction import redact_identity_keys

_KEY_PREFIX = "irk:"
_KEY_DIGITS = re.compile(r"[0-9a-f]{32}", re.IGNORECASE)
_MAX_CACHED_ADDRESSES = 1 << 16


class AddressResolver:
    def __init__(self, entries: Iterable[str]) -> None:
        """Use the `irk:KEY` items of `entries`. Tools print a key in either byte order, so both are tried."""
        self._ciphers: list[tuple[AES, str]] = []
        for entry in dict.fromkeys(entry.lower() for entry in entries):
            if entry.startswith(_KEY_PREFIX):
                if not _KEY_DIGITS.fullmatch(digits := entry.removeprefix(_KEY_PREFIX)):
                    raise FewfixError("the KEY of an irk:KEY entry should be 32 hexadecimal digits")
                key = bytes.fromhex(digits)
                self._ciphers += [(AES(variant), redact_identity_keys(entry)) for variant in (key, key[::-1])]
        self.has_keys = bool(self._ciphers)
        self.resolve_address = lru_cache(_MAX_CACHED_ADDRESSES)(self._resolve_address)

    def _resolve_address(self, address: str) -> str | None:
        """Return the `irk-` name of the key that generated `address`, which is formatted as `aa:bb:cc:00:11:22`."""
        address_bytes = bytes.fromhex(address.replace(":", ""))
        if address_bytes[0] >> 6 != 0b01:
            return None
        plaintext, address_hash = bytes(13) + address_bytes[:3], address_bytes[3:]
        return next(
            (name for cipher, name in self._ciphers if bytes(cipher.encrypt(plaintext)[-3:]) == address_hash), None
        )
