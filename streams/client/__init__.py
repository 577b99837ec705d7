"""The Python client. See docs/client.md."""

from ..kafka.reader import Subscription
from .client import Client

__all__ = ["Client", "Subscription"]
