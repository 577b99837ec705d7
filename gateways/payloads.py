"""Validation of third-party payloads, with errors that name the field and the cause."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from ..schemas.errors import InputError


class Payload(BaseModel):
    """Base of the payload models. Undeclared fields are discarded."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


def validate_payload[Model: BaseModel](model: type[Model], payload: Any, field_prefix: str = "") -> Model:
    """Validate decoded `payload`, or raise a one-line `InputError` whose field path starts with `field_prefix`."""
    if not isinstance(payload, dict):
        raise InputError("should be an object", field=field_prefix or "the payload")
    try:
        return model.model_validate(payload)
    except ValidationError as error:
        input_error = InputError.from_error(error)
        raise input_error.with_field(".".join(filter(None, (field_prefix, input_error.field)))) from None


type ErrorHandler = Callable[[ValueError], None]
"""Receives the error of one invalid item of a payload, so that parsing continues with the next."""


def raise_error(error: ValueError) -> None:
    """The `ErrorHandler` with which one invalid item fails the whole payload."""
    raise error from None
