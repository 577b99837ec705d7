"""Scales and validates the fields of one row."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ...schemas.errors import format_error
from ..captures.csi_frames import MessageFields
from ..files.source_file import InvalidFileError


def scale_coordinates(item: MessageFields, scale: float) -> None:
    if scale != 1:
        for axis in item.keys() & {"x", "y"}:
            with suppress(TypeError, ValueError, OverflowError):  # validation reports the error
                item[axis] = round(float(item[axis]) * scale, 6)


def validate_item[Message: BaseModel](
    message_type: type[Message], item: MessageFields, path: Path, row_number: int
) -> Message:
    try:
        return message_type.model_validate(item)
    except ValueError as error:
        raise InvalidFileError(path, format_error(error), row_number) from None
