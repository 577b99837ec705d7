"""Loading of settings from `FEWFIX_*` variables, or from files of those names in `FEWFIX_SECRETS_DIR`."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ..errors import FewfixError, InputError

SECRETS_DIR = "FEWFIX_SECRETS_DIR"


class EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FEWFIX_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def from_environment(cls, **options: Any) -> Self:
        """Load the settings. Precedence: `options` that are not None, then variables, then secret files."""
        overrides = {name: value for name, value in options.items() if value is not None}
        secrets_directory = os.environ.get(SECRETS_DIR) or None
        if (
            secrets_directory and not Path(secrets_directory).is_dir()
        ):  # ignoring it would silently disable the device key
            raise FewfixError(f"{SECRETS_DIR}: directory {secrets_directory} does not exist")
        try:
            return cls(**overrides | {"_secrets_dir": secrets_directory})
        except ValidationError as error:
            raise FewfixError(cls._format_error(error, overrides)) from None

    @classmethod
    def _format_error(cls, error: ValidationError, options: dict[str, Any]) -> str:
        """Format `error`. Omit the value of an address or of a setting without a default, as it may be a secret."""
        detail, input_error = error.errors()[0], InputError.from_error(error)
        if not detail["loc"]:
            return str(input_error)
        name = str(detail["loc"][0])
        source = f"--{name.removesuffix('_url')}" if name in options else f"FEWFIX_{name.upper()}"
        is_hidden = detail["type"] == "value_error" or cls.model_fields[name].default is None
        return input_error.with_field(source).format_text(is_redacted=is_hidden)
