"""Diagnosis of Kafka connection failures. librdkafka reports a wrong password as a timeout, like a broker outage."""

import re
import socket
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Producer

from ...schemas.errors import FewfixError
from ...schemas.settings import Settings
from .client_config import build_librdkafka_config

_ATTEMPT_TIMEOUTS_SECONDS = (0.5, 1.0, 2.5, 5.0)

# The errors that no retry can fix, by a regular expression for librdkafka's error text.
_CAUSE_BY_PATTERN = {
    "mechanism handshake failed.*mechanisms: ([A-Z][^(]*) ": r"offers only \1: set FEWFIX_KAFKA_MECHANISM",
    "mechanism handshake failed": "does not use SASL authentication: check FEWFIX_KAFKA_PROTOCOL and the port",
    "SASL authentication error": "rejected the credentials: check FEWFIX_KAFKA_USERNAME, _PASSWORD and _MECHANISM",
    "certificate verify failed": (
        "has a certificate that is not trusted, has expired, or is for another name: check FEWFIX_KAFKA_CA_FILE"
    ),
    "alert (.*certificate|unknown ca)": "requires a trusted client certificate: check FEWFIX_KAFKA_CERT_FILE",
}


def wait_for_broker(settings: Settings) -> None:
    """Return once a broker responds. Raise `FewfixError` on an authentication error, or after the last attempt."""
    errors = list[KafkaError]()
    client = Producer(build_librdkafka_config(settings) | {"error_cb": errors.append})
    for timeout_seconds in _ATTEMPT_TIMEOUTS_SECONDS:
        with suppress(KafkaException):
            client.list_topics(timeout=timeout_seconds)
            return
        client.poll(0)
        for pattern, cause in _CAUSE_BY_PATTERN.items():
            if match := re.search(pattern, "\n".join(error.str() for error in errors)):
                raise FewfixError(f"Kafka at {settings.brokers} {match.expand(cause)}")
    raise create_unreachable_error(settings)


def create_unreachable_error(settings: Settings) -> FewfixError:
    if any(map(_accepts_connections, settings.brokers.split(","))):
        return FewfixError(
            f"{settings.brokers} accepts connections, but does not respond as Kafka over {settings.protocol}: "
            "check the port, and whether it requires TLS or SASL (FEWFIX_KAFKA_PROTOCOL)"
        )
    return FewfixError(
        f"no Kafka broker answers at {settings.brokers}: start one with `fewfix up`, or set FEWFIX_BROKERS"
    )


def _accepts_connections(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError, ValueError, OverflowError), socket.create_connection((host.strip("[]"), int(port)), 1):
        return True
    return False
