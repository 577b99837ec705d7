"""The settings of the HTTP API, read from `FEWFIX_*` environment variables."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from ..gateways.settings import GatewaySettings


def _validate_token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token.get_secret_value()):
        raise ValueError("should be 16 to 200 letters, digits, - or _, such as the output of `openssl rand -hex 16`")
    return token


_Token = Annotated[SecretStr, AfterValidator(_validate_token)]


class WebSettings(GatewaySettings):
    http_host: str = "127.0.0.1"
    """The address to listen on. Any but loopback requires a token."""
    http_port: int = Field(default=8003, ge=0, le=65535)
    """The port to listen on. 0 selects a free one."""
    http_max_bytes: int = Field(default=4 << 20, ge=1024, le=32 << 20)
    """The limit on a decompressed request body."""
    http_devices: int = Field(default=50_000, ge=1)
    """The number of away devices that the view retains, and separately of devices that never entered a zone."""
    http_replay: int = Field(default=200_000, ge=0)
    """The number of location events, of zone events, and of alerts that are read at startup."""
    token: _Token | None = None
    """Grants all rights. A token is 16 to 200 letters, digits, `-` or `_`."""
    read_token: _Token | None = None
    """Grants all queries. The same value in two token variables has both rights."""
    ingest_token: _Token | None = None
    """Grants posting frames."""
    teach_token: _Token | None = None
    """Grants posting shots, corrections and floor plans, and erasing devices."""
    meraki_secret: SecretStr | None = None
    """The shared secret of the Meraki Scanning API."""
    meraki_validator: SecretStr | None = None
    """The string that `GET /meraki` returns."""

    @property
    def has_token(self) -> bool:
        return any((self.token, self.read_token, self.ingest_token, self.teach_token))
