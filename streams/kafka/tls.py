"""TLS client contexts for Kafka and MQTT. The server's certificate and host name are always verified."""

import ssl
from functools import cache
from pathlib import Path

from ...schemas.errors import FewfixError


@cache
def create_tls_context(
    prefix: str, ca_file: Path | None, cert_file: Path | None, key_file: Path | None
) -> ssl.SSLContext:
    """Load the given PEM files. `prefix` is the prefix of their environment variables, for error messages."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise FewfixError(f"{prefix}_CA_FILE: contains no readable PEM certificate") from None
    if cert_file or key_file:
        try:
            context.load_cert_chain(cert_file or "", key_file, password="")
        except OSError:
            cause = "should be a PEM certificate and its key, with no passphrase"
            raise FewfixError(f"{prefix}_CERT_FILE and {prefix}_KEY_FILE: {cause}") from None
    return context
