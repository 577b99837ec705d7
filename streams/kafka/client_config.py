"""The connection, TLS and SASL configuration of all Kafka clients, for librdkafka and for aiokafka."""

import logging
from ssl import SSLContext
from typing import Any

from ...schemas.settings import Settings
from .tls import create_tls_context

ISOLATION_LEVEL = "read_committed"
"""Used by every consumer, so that no component sees the records of an aborted transaction."""

_MAX_RECONNECT_BACKOFF_MS = 1000


def build_librdkafka_config(settings: Settings) -> dict[str, Any]:
    logger = logging.getLogger("librdkafka")  # silenced, since failures are raised as `FewfixError`
    logger.setLevel(logging.DEBUG if settings.log_level == "debug" else logging.CRITICAL)
    return {
        "bootstrap.servers": settings.brokers,
        "logger": logger,
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": _MAX_RECONNECT_BACKOFF_MS,
        "socket.keepalive.enable": True,
        "security.protocol": settings.protocol,
        **_build_librdkafka_tls_config(settings),
        **_build_sasl_config(settings, "sasl.mechanism", "sasl.username", "sasl.password"),
    }


def build_aiokafka_config(settings: Settings) -> dict[str, Any]:
    return {"bootstrap_servers": settings.brokers} | build_aiokafka_security_config(settings)


def build_aiokafka_security_config(settings: Settings) -> dict[str, Any]:
    return {
        "security_protocol": settings.protocol,
        "ssl_context": _get_tls_context(settings),
        **_build_sasl_config(settings, "sasl_mechanism", "sasl_plain_username", "sasl_plain_password"),
    }


def _get_tls_context(settings: Settings) -> SSLContext | None:
    files = settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file
    return create_tls_context("FEWFIX_KAFKA", *files) if settings.uses_tls else None


def _build_librdkafka_tls_config(settings: Settings) -> dict[str, str]:
    if _get_tls_context(settings) is None:  # this also validates the files, with clearer errors than librdkafka's
        return {}
    options = {
        "ssl.endpoint.identification.algorithm": "https",
        "ssl.ca.location": settings.kafka_ca_file or "probe",
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file or settings.kafka_cert_file,
    }
    return {name: str(value) for name, value in options.items() if value}


def _build_sasl_config(settings: Settings, mechanism_key: str, username_key: str, password_key: str) -> dict[str, Any]:
    """Return the SASL credentials under the option names of a client library."""
    if not (settings.uses_sasl and settings.kafka_password):
        return {}
    return {
        mechanism_key: settings.kafka_mechanism or "SCRAM-SHA-512",
        username_key: settings.kafka_username,
        password_key: settings.kafka_password.get_secret_value(),
    }
