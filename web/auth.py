"""Authorization by bearer token, and the host and origin checks (CSRF, DNS rebinding) that apply without tokens."""

import re
from hmac import compare_digest
from typing import get_args

from starlette.requests import HTTPConnection

from .responses import ApiError, Right
from .settings import WebSettings

_ALL_RIGHTS = frozenset[Right](get_args(Right))
_LOOPBACK_HOST = re.compile(r"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_PROXY_HEADERS = (b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip")


class Authenticator:
    def __init__(self, web_settings: WebSettings) -> None:
        grants: list[tuple] = [
            (web_settings.token, _ALL_RIGHTS),
            (web_settings.read_token, {"read"}),
            (web_settings.ingest_token, {"ingest"}),
            (web_settings.teach_token, {"teach"}),
        ]
        self._grants = [(token.get_secret_value().encode(), rights) for token, rights in grants if token]

    def authenticate_caller(self, connection: HTTPConnection, is_public_route: bool) -> frozenset[Right]:
        """Return the rights of the bearer token and of the token in the path.

        If no token is configured, grant all rights after the origin check. Otherwise that check is unnecessary, because
        a browser never attaches a token to a cross-site request.
        """
        headers: dict[bytes, bytes] = dict(reversed(connection.scope["headers"]))  # The first duplicate wins.
        if not self._grants:
            _check_origin(headers, allows_navigation=is_public_route and connection.scope["method"] == "GET")
            return _ALL_RIGHTS
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        header_token = credentials.strip() if scheme.lower() == b"bearer" else b""
        path_token = connection.scope.get("path_token", "").encode(errors="replace").lower()
        return frozenset(
            right
            for token, rights in self._grants
            if compare_digest(token, header_token) or compare_digest(token.lower(), path_token)
            for right in rights
        )


def require_right(granted_rights: frozenset[Right], *accepted_rights: Right) -> None:
    """Raise `ApiError` unless `granted_rights` contains one of `accepted_rights`."""
    if not granted_rights:
        raise ApiError(401, "the token is missing or invalid: send `Authorization: Bearer TOKEN`, or use /s/TOKEN/")
    if granted_rights.isdisjoint(accepted_rights):
        raise ApiError(403, f"this token has no right to {' or '.join(accepted_rights)}")


def _check_origin(headers: dict[bytes, bytes], allows_navigation: bool) -> None:
    """Accept only local programs and same-origin pages; with `allows_navigation`, also links from other sites."""
    host = headers.get(b"host", b"").lower()
    if not _LOOPBACK_HOST.fullmatch(host.decode("latin-1")):
        raise ApiError(403, "Host: should be localhost or a loopback address, unless FEWFIX_TOKEN is set")
    if not headers.keys().isdisjoint(_PROXY_HEADERS):
        raise ApiError(403, "a request through a proxy needs a token: set FEWFIX_TOKEN")
    is_navigation = allows_navigation and headers.get(b"sec-fetch-dest") == b"document"
    is_same_origin = headers.get(b"sec-fetch-site", b"none") in (b"none", b"same-origin")
    own_origin = b"http://" + host
    if not (is_navigation or is_same_origin) or headers.get(b"origin", own_origin).lower() != own_origin:
        raise ApiError(403, "Origin: cross-origin requests are not allowed")
