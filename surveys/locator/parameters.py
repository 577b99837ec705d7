"""Validates the parameters of a `Locator`. By scikit-learn's convention, its constructor only stores them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from ...models.core.protocols import Encoder
from ...models.encoders.registry import get_encoder_class
from ...schemas.errors import FewfixError, format_error
from ...schemas.frames import Name
from ...schemas.settings import Settings
from ..files.read_options import ReadOptions
from ..tables.column_roles import COLUMN_ROLES

_LIST_PARAMETERS = ("anchors", "skip", "not_heard")


class Parameters(BaseModel):
    model: str
    window: Annotated[int, Settings.model_fields["window"]]
    site: Name
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None
    read_options: ReadOptions

    def get_encoder_class(self) -> type[Encoder]:
        try:
            return get_encoder_class(self.model.lower(), "rssi")
        except ValueError as error:
            raise FewfixError(str(error)) from None


def parse_parameters(values: Mapping[str, Any]) -> Parameters:
    options = {field.name: values[field.name] for field in fields(ReadOptions) if values.get(field.name) is not None}
    for name in options.keys() & _LIST_PARAMETERS:
        options[name] = np.atleast_1d(options[name]).tolist() or ()
    try:
        parameters = Parameters.model_validate({**values, "read_options": options})
    except ValueError as error:
        raise FewfixError(format_error(error).removeprefix("read_options.")) from None
    if unknown_fields := sorted(parameters.read_options.columns.keys() - COLUMN_ROLES):
        raise FewfixError(f"columns: the field {unknown_fields[0]!r} is not one of {', '.join(COLUMN_ROLES)}")
    return parameters
