"""The FastAPI application: its routes, error responses, security headers and OpenAPI document."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import structlog
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..history.queries.parameters import InvalidQueryError
from ..schemas.errors import FewfixError, InputError
from ..streams.client.site_queries import UnknownSiteError
from .responses import ApiError
from .routes import (
    configuration,
    console,
    device_erasure,
    devices,
    discovery,
    event_stream,
    floor_plans,
    frames,
    ground_truth,
    history,
    locate,
    open_alerts,
    shots,
    sites,
    survey,
    vendors,
)
from .routes.dependencies import (
    ApiRequest,
    DefaultSiteQuery,
    convert_value_errors,
    create_json_response,
    create_router,
    describe_operation,
)
from .services.app_state import AppState

log = structlog.get_logger("fewfix.web")

_MODULES = (
    frames,
    locate,
    shots,
    sites,
    survey,
    devices,
    history,
    configuration,
    open_alerts,
    discovery,
    device_erasure,
    event_stream,
    floor_plans,
    ground_truth,
    vendors,
    console,
)
"""The modules that define a `router`. Routes are matched in this order."""
_DESCRIPTION = (
    "If no token is configured, the server listens on loopback and requires none. Every path is also served below "
    "`/s/{token}`, for clients that cannot send a header. A JSON body may also be msgpack, whatever its "
    "`Content-Type`, and any body may be compressed with the `Content-Encoding` gzip, deflate or zstd."
)
_TOKEN_PREFIX = re.compile(r"/s/([^/]+)(/.*)")
_SECURITY_HEADERS = {
    b"cache-control": b"no-store",
    b"content-security-policy": b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
    b"x-frame-options": b"DENY",
}
"""Defaults for every response."""
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    500: {"Connection": "close"},  # uvicorn closes the connection after an unhandled exception.
    503: {"Retry-After": "5"},
}

router = create_router()


@router.get("/openapi.json", **describe_operation("openapi"))
async def get_openapi_document() -> dict[str, Any]:
    """Get this OpenAPI document."""
    return build_openapi_document()


@cache
def build_openapi_document() -> dict[str, Any]:
    """Return the document that `/openapi.json` serves. No connection to Kafka is needed."""
    document = _create_fastapi_app().openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document


def create_app(app_state: AppState, count_response: Callable[[int], None]) -> ASGIApp:
    """Return the ASGI application. It calls `count_response` with the status of each response."""
    app = _create_fastapi_app()

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        """Strip the prefix `/s/TOKEN` and add the security headers. As the outermost layer, it covers a 500 too."""

        async def send_with_headers(message: Message) -> None:
            if message["type"].endswith((".start", ".accept")):
                message["headers"] = [*(_SECURITY_HEADERS | dict(message["headers"])).items()]
                count_response(message.get("status", HTTPStatus.SWITCHING_PROTOCOLS.value))
            await send(message)

        if match := _TOKEN_PREFIX.fullmatch(scope["path"]):
            scope["path_token"], scope["path"] = match.groups()
        scope["app_state"] = app_state
        is_hot_path = scope["path"] in ("/api/frames", "/api/locate") and scope.get("method") == "POST"
        await (_post_directly if is_hot_path else app)(scope, receive, send_with_headers)

    return handle_request


async def _post_directly(scope: Scope, receive: Receive, send: Send) -> None:
    """Serve a hot path without FastAPI's middleware and query binding, which slow down small posts noticeably."""
    try:
        is_locate = scope["path"] == "/api/locate"
        request = ApiRequest(scope, receive, locate.LOCATE_RIGHTS if is_locate else ["ingest"])
        with convert_value_errors():
            query = _parse_frames_query(scope["query_string"])
        if is_locate:
            response = await locate.locate_frames(request, query)
        else:
            response = create_json_response(await frames.post_frames(request, query))
    except Exception as error:
        response = await _create_error_response(HTTPConnection(scope), error)
    await response(scope, receive, send)


@lru_cache(maxsize=256)
def _parse_frames_query(query_string: bytes) -> DefaultSiteQuery:
    return DefaultSiteQuery.model_validate(dict(QueryParams(query_string)))


def _create_fastapi_app() -> FastAPI:
    error_types = (ApiError, FewfixError, RequestValidationError, HTTPException, Exception)
    app = FastAPI(
        title="fewfix",
        version=version("fewfix"),
        description=_DESCRIPTION,
        openapi_url=None,  # Also disables Swagger UI and ReDoc, which load scripts from a CDN.
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys(error_types, _create_error_response),
    )
    # `include_router` would rebuild the routes without their body schemas, and adds a dispatch step to each request.
    app.router.routes += [*(route for module in _MODULES for route in module.router.routes), *router.routes]
    return app


async def _create_error_response(connection: HTTPConnection, error: Exception) -> Response:
    """Map `error` to a `Problem`. Neither the response nor the log contains the query or the prefix `/s/TOKEN`."""
    headers = None
    match error:
        case ApiError():
            api_error = error
        case InvalidQueryError():
            api_error = ApiError(422, str(error))
        case FewfixError():
            api_error = ApiError(404 if isinstance(error, UnknownSiteError) else 503, str(error))
        case RequestValidationError():
            validation_error = ValidationError.from_exception_data("query", list(error.errors()))
            api_error = ApiError(422, str(InputError.from_error(validation_error, 1)))  # Omit the leading "query".
        case HTTPException():
            message = f"{error.detail.lower()}: /openapi.json lists the paths and their methods"
            api_error, headers = ApiError(error.status_code, message), error.headers
        case _:
            log.error("request failed", path=connection["path"], exc_info=error)
            api_error = ApiError(500, "internal error: see the log of fewfix for details")
    content = api_error.problem.model_dump(exclude_none=True)
    return create_json_response(content, api_error.status, _HEADERS_BY_STATUS.get(api_error.status, headers))
