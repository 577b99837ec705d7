"""The settings of the history store, read from `FEWFIX_*` environment variables."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from ..schemas.settings import Settings
from ..schemas.settings.base import EnvironmentSettings

_SCHEMES = ("sqlite", "sqlite+pysqlite", "postgres", "postgresql", "postgresql+psycopg")


def _validate_url(url: SecretStr) -> SecretStr:
    scheme, separator, _ = url.get_secret_value().partition("://")
    if not separator or scheme not in _SCHEMES:
        raise ValueError("should be sqlite:///PATH or postgresql://USER@HOST[:PORT]/DATABASE")
    return url


class HistorySettings(EnvironmentSettings):
    database_url: Annotated[SecretStr, AfterValidator(_validate_url)] | None = None
    """The SQLAlchemy URL of the history: `postgresql://USER@HOST/DATABASE` or `sqlite:///PATH`. If unset, the history
    writer uses SQLite in the data directory, and the other processes on its host find that file."""
    database_password: SecretStr | None = None
    """The PostgreSQL password. It takes precedence over one in the URL."""
    history_retention_hours: float | None = Field(default=None, ge=1, le=1e6)
    """The retention of fixes and of finished visits. If unset, that of the topics."""


def get_default_database_path(settings: Settings, data_directory: Path) -> Path:
    return data_directory.resolve() / f"{settings.topic_prefix}history.sqlite"
