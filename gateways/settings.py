"""The settings of the bridge and the allow-list, read from `FEWFIX_*` environment variables."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, FilePath, SecretStr

from ..schemas.settings.base import EnvironmentSettings


def _create_url_validator(*schemes: str, credential_settings: str) -> AfterValidator:
    def validate_url(url: str) -> str:
        """Return `url` if it has one of `schemes` and no user info. Errors never quote it."""
        try:
            parts = urlsplit(url)
            has_valid_host = (
                parts.scheme in schemes and parts.hostname and parts.port != 0 and parts.hostname.encode("idna")
            )
        except ValueError:
            parts, has_valid_host = None, False
        if not (parts and has_valid_host and url.isascii() and url.isprintable() and " " not in url):
            raise ValueError(f"should be {' or '.join(f'{scheme}://HOST[:PORT]' for scheme in schemes)}")
        if parts.username is not None:
            raise ValueError(f"must not contain a user name or password: use {credential_settings}")
        return url

    return AfterValidator(validate_url)


_MqttUrl = Annotated[
    str, _create_url_validator("mqtt", "mqtts", credential_settings="FEWFIX_MQTT_USERNAME and FEWFIX_MQTT_PASSWORD")
]
_HttpUrl = Annotated[str, _create_url_validator("http", "https", credential_settings="FEWFIX_WEBHOOK_SECRET")]


class GatewaySettings(EnvironmentSettings):
    allow: str | None = Field(default=None, repr=False)
    """The allow list: comma-separated names, addresses, `irk:KEY` entries, or patterns with `*`."""
    aliases: SecretStr | None = None
    """Comma-separated `NAME=ID` pairs. A device that gateways report as ID is tracked as NAME, which may have several
    ids. ID is an address, a beacon's id, an ESPresense id or `irk:KEY`."""
    bridge_name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._-]{1,100}$")
    """Names the MQTT session and the webhook's consumer groups. Bridges of the same `--site` need distinct names."""
    mqtt_url: _MqttUrl | None = None
    """`mqtt://HOST[:1883]`, or `mqtts://HOST[:8883]` for TLS."""
    mqtt_username: str | None = None
    """The MQTT user name."""
    mqtt_password: SecretStr | None = None
    """The MQTT password. Without TLS, it is sent unencrypted."""
    mqtt_ca_file: FilePath | None = None
    """PEM certificates to trust instead of the system's."""
    mqtt_cert_file: FilePath | None = None
    """A PEM client certificate."""
    mqtt_key_file: FilePath | None = None
    """The client certificate's key, without a passphrase."""
    mqtt_buffer: int = Field(default=100_000, ge=1, le=1_000_000)
    """The number of QoS 0 records that are buffered while Kafka is down."""
    webhook_url: _HttpUrl | None = Field(default=None, repr=False)
    """The URL to post events to. Prefer this variable to `--webhook` if the URL contains a secret."""
    webhook_secret: SecretStr | None = None
    """The HMAC key that signs the posts. Required for a webhook."""
