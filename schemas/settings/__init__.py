"""Settings, read from the `FEWFIX_*` environment variables."""

from .service import Settings

__all__ = ["Settings"]
