"""Rejects of gateway input, without the secrets that a malformed payload may contain."""

from ..schemas.errors import InputError
from ..schemas.events import MAX_ORIGINAL_BYTES, Reject
from .secret_redaction import may_contain_secret, redact_identity_keys

_MAX_SOURCE_LENGTH = 505


def build_reject(error: ValueError, payload: bytes, source: str, index: int | None, has_device_key: bool) -> Reject:
    """`source` is `mqtt:` and a topic, or `http:` and a path. With `has_device_key`, the reject quotes no input."""
    input_error, is_redacted = InputError.from_error(error).map_text(redact_identity_keys), has_device_key
    if not has_device_key and (may_contain_secret(payload[:MAX_ORIGINAL_BYTES]) or "irk:" in source.lower()):
        message = t"{input_error} (the payload is omitted: it may contain a secret)"
        input_error, is_redacted = InputError(message, input_error.code), True
    topic = redact_identity_keys(source)[:_MAX_SOURCE_LENGTH]
    return Reject.from_error(input_error, payload, is_redacted, topic=topic, index=index)
