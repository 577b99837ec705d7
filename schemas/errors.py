"""User-facing exceptions, with error codes and redaction of input values."""

from collections.abc import Callable
from copy import copy
from string.templatelib import Interpolation, Template, convert
from typing import Literal, Self

from pydantic import ValidationError

ErrorCode = Literal["undecodable", "too_large", "invalid"]

_MAX_QUOTED_CHARACTERS = 60
_REDACTED = "<hidden>"
_SIZE_ERROR_TYPES = {"too_long", "string_too_long", "bytes_too_long"}  # of pydantic


class FewfixError(Exception):
    """A problem that the user can fix. The message is one line and names the cause."""


class InputError(ValueError):
    """Invalid input, with a machine-readable `code` and the path of the offending `field`.

    In a template string `message`, each `{value!r}` marks a value from the input. It may be a secret or a device
    name, so the redacted text omits it.
    """

    def __init__(self, message: str | Template, code: ErrorCode = "invalid", field: str = "") -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.field = field
        """The path of the field in the message, such as `rssi.ap-1`."""
        self._cause, self._redacted_cause = (_render_message(message, is_redacted) for is_redacted in (False, True))

    @classmethod
    def from_error(cls, error: Exception, skipped_fields: int = 0) -> InputError:
        """Convert `error`. Of a `ValidationError`, use the first error and drop `skipped_fields` leading path items."""
        if isinstance(error, InputError):
            return error
        if not isinstance(error, ValidationError):
            return cls(str(error) or type(error).__name__)
        detail = error.errors(include_url=False)[0]
        context, code = detail.get("ctx", {}), "too_large" if detail["type"] in _SIZE_ERROR_TYPES else "invalid"
        if isinstance(context.get("error"), ValueError):
            input_error = copy(cls.from_error(context["error"]))
        elif detail["type"] == "union_tag_invalid":
            input_error = cls(
                t"{context['discriminator']} should be one of {context['expected_tags']}, not {context['tag']!r}"
            )
        else:
            input_error = cls(detail["msg"].replace(" after validation", ""), code)
        input_error.field = ".".join(str(part)[:_MAX_QUOTED_CHARACTERS] for part in detail["loc"][skipped_fields:])
        if isinstance(detail["input"], str | int | float):
            input_error._cause += f" (got {detail['input']!r:.{_MAX_QUOTED_CHARACTERS}})"
        return input_error

    def __str__(self) -> str:
        return self.format_text(is_redacted=False)

    def format_text(self, is_redacted: bool) -> str:
        """Return one line with the field and the cause."""
        cause = self._redacted_cause if is_redacted else self._cause
        return " ".join((f"{self.field}: {cause}" if self.field else cause).splitlines())

    def with_field(self, field: str) -> Self:
        result = copy(self)
        result.field = field
        return result

    def map_text(self, function: Callable[[str], str]) -> Self:
        """Return the error with `function` applied to its field and its cause."""
        result = self.with_field(function(self.field))
        result._cause, result._redacted_cause = function(self._cause), function(self._redacted_cause)
        return result


def format_error(error: Exception) -> str:
    """Return `error` as one line. For a validation error, include the field and the value."""
    return str(InputError.from_error(error))


def _render_message(message: str | Template, is_redacted: bool) -> str:
    if isinstance(message, str):
        return " ".join(message.split())
    return "".join(part if isinstance(part, str) else _render_value(part, is_redacted) for part in message)


def _render_value(part: Interpolation, is_redacted: bool) -> str:
    if isinstance(part.value, Exception):
        return InputError.from_error(part.value).format_text(is_redacted)
    if is_redacted and part.conversion == "r":
        return _REDACTED
    return format(convert(part.value, part.conversion), part.format_spec)
