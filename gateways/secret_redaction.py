"""Redaction of gateway secrets before they reach Kafka or the logs.

A Bluetooth identity resolving key (IRK) lets its holder track a phone across all rotations of its address.
"""

import re
from hashlib import blake2b

_IRK_PATTERN = re.compile(r"(?<![a-z])irk:([^/\s'\"]+)", re.IGNORECASE)
_SECRET_FIELD_PATTERN = re.compile(rb"irk|secret|passw|token|key(?!s)", re.IGNORECASE)


def redact_identity_keys(text: str) -> str:
    """Replace each `irk:KEY` in `text` with a stable name, derived from the key by a one-way hash."""
    if "k:" not in text.lower():  # several times as fast as the pattern
        return text
    return _IRK_PATTERN.sub(lambda match: "irk-" + blake2b(match[1].lower().encode(), digest_size=8).hexdigest(), text)


def may_contain_secret(payload: bytes) -> bool:
    """Search `payload` for the names of secret fields. A malformed payload cannot be redacted field by field."""
    return _SECRET_FIELD_PATTERN.search(payload) is not None
