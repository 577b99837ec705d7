"""Normalization and hashing of device and anchor names."""

import hmac
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

_MAC_ADDRESS = re.compile(
    r"[0-9a-f]{2}([:-]?)(?:[0-9a-f]{2}\1){4}[0-9a-f]{2}|(?:[0-9a-f]{4}\.){2}[0-9a-f]{4}", re.IGNORECASE
)
_UNFORMATTED_MAC_LINE = re.compile(
    rf"\n(?=[-.:0-9A-Fa-f]{{12}})(?!{':'.join(['[0-9a-f][0-9a-f]'] * 6)}\n)(?i:{_MAC_ADDRESS.pattern})(?=\n)"
)
_PSEUDONYM = re.compile(r"hmac-[0-9a-f]{32}")
_MAX_CACHED_ANCHORS = 1 << 16

_packed_id_by_name: dict[str, bytes] = {}  # a dict lookup takes a third of the time of an `lru_cache` call


def _normalize_mac_address(name: str) -> str:
    return bytes.fromhex(re.sub("[:.-]", "", name)).hex(":") if _MAC_ADDRESS.fullmatch(name) else name


@lru_cache(maxsize=1 << 18)
def normalize_device_name(name: str) -> str:
    """Format a MAC address as `aa:bb:cc:00:11:22`. A `name` of only digits is a serial number and is unchanged."""
    return name if name.isdigit() else _normalize_mac_address(name)


def normalize_device_names(names: list[str]) -> list[str]:
    """Like `normalize_device_name` for each of `names`, but a single search confirms that none needs it."""
    has_other_format = _UNFORMATTED_MAC_LINE.search("\n".join(["", *names, ""]))
    return list(map(normalize_device_name, names)) if has_other_format else names


def compute_pseudonym(device: str, key: str) -> str:
    """Return the HMAC of `device` under `key`. Idempotent, so every stage of the pipeline may apply it."""
    if _PSEUDONYM.fullmatch(device):
        return device
    return f"hmac-{hmac.digest(key.encode(), device.encode(), 'sha256')[:16].hex()}"


@lru_cache(maxsize=_MAX_CACHED_ANCHORS)
def compute_anchor_id(name: str) -> int:
    """Return the signed 64-bit id of the anchor `name`, independent of letter case and MAC address format.

    The id is a hash, so workers agree on it without a registry. Stored models and state contain these ids.
    """
    digest = blake2b(_normalize_mac_address(name.strip()).casefold().encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def pack_anchor_ids(names: Sequence[str]) -> bytes:
    """Return the anchor id of each of `names` as little-endian int64."""
    with suppress(KeyError):
        return b"".join(map(_packed_id_by_name.__getitem__, names))
    batch_ids = {name: compute_anchor_id(name).to_bytes(8, "little", signed=True) for name in set(names)}
    if len(_packed_id_by_name) > _MAX_CACHED_ANCHORS:
        _packed_id_by_name.clear()
    _packed_id_by_name.update(batch_ids)
    return b"".join(map(batch_ids.__getitem__, names))
