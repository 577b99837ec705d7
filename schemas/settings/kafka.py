"""Kafka connection settings: broker addresses, TLS and SASL."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, FilePath, SecretStr, model_validator

from .base import EnvironmentSettings

Protocol = Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]

_ToUpperCase = BeforeValidator(lambda text: str(text).upper())


def _normalize_addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    if not all(re.fullmatch(r"[^\s/@]+:\d{1,5}", address) for address in addresses):
        raise ValueError("should be HOST:PORT, or a comma-separated list of them")
    return ",".join(addresses)


class KafkaSettings(EnvironmentSettings):
    brokers: Annotated[str, AfterValidator(_normalize_addresses)] = "127.0.0.1:9092"
    """`HOST:PORT`, or a comma-separated list. `up` and `demo` use their own broker instead."""
    kafka_protocol: Annotated[Protocol, _ToUpperCase] | None = None
    """If unset: `SASL_SSL` with credentials, `SSL` with only a certificate, and otherwise `PLAINTEXT`, which
    ignores the other `FEWFIX_KAFKA_*` settings."""
    kafka_ca_file: FilePath | None = None
    """PEM certificates to trust instead of the system's."""
    kafka_cert_file: FilePath | None = None
    """A PEM client certificate for mutual TLS. It may also contain the key."""
    kafka_key_file: FilePath | None = None
    """The client certificate's key, without a passphrase."""
    kafka_mechanism: Annotated[Mechanism, _ToUpperCase] | None = None
    """If unset, `SCRAM-SHA-512`. Kerberos and OAuth are not supported."""
    kafka_username: str | None = None
    """The SASL user name."""
    kafka_password: SecretStr | None = None
    """The SASL password."""

    @property
    def protocol(self) -> Protocol:
        """The security protocol. By default, credentials or a certificate imply TLS."""
        if self.kafka_protocol:
            return self.kafka_protocol
        return "SASL_SSL" if self._has_credentials else "SSL" if self._has_certificate else "PLAINTEXT"

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @property
    def _has_credentials(self) -> bool:
        return any((self.kafka_mechanism, self.kafka_username, self.kafka_password))

    @property
    def _has_certificate(self) -> bool:
        return any((self.kafka_ca_file, self.kafka_cert_file, self.kafka_key_file))

    @model_validator(mode="after")
    def _validate_security_settings(self) -> Self:
        """PLAINTEXT ignores the other settings, so one variable redirects a secured setup to a local broker."""
        if self.uses_sasl and not (self.kafka_username and self.kafka_password):
            raise ValueError("SASL requires both FEWFIX_KAFKA_USERNAME and FEWFIX_KAFKA_PASSWORD")
        if self.uses_tls and self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("FEWFIX_KAFKA_KEY_FILE requires FEWFIX_KAFKA_CERT_FILE")
        if self.protocol == "SSL" and self._has_credentials:
            raise ValueError("Kafka credentials are set, but FEWFIX_KAFKA_PROTOCOL=SSL ignores them: use SASL_SSL")
        if self.protocol == "SASL_PLAINTEXT" and self._has_certificate:
            raise ValueError("a Kafka certificate is set, but SASL_PLAINTEXT is not encrypted: use SASL_SSL")
        return self
