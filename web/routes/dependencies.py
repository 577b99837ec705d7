"""What all routes share: authorization, the request class, query models and OpenAPI metadata.

    router = create_router()

    @router.get("/api/labels", **describe_operation("labels", "read"))
    async def list_labels(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[LabelSummary]:
        "The first paragraph is the OpenAPI summary, and the rest is the description."

Handlers read their bodies themselves, because FastAPI binds neither msgpack nor a list with some invalid items.
"""

from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, override

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.params import Body
from fastapi.routing import APIRoute
from fastapi.utils import create_model_field
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from ...schemas.errors import format_error
from ...schemas.frames import DEFAULT_SITE, Name
from ...schemas.serialization.encoding import decode_record
from ..auth import require_right
from ..responses import ApiError, Problem, Right
from ..services.app_state import AppState
from .request_body import read_body


class QueryModel(BaseModel):
    """Query parameters. Names are never path parameters, because browsers and proxies normalize `..` and `a/b`."""

    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid")


class SiteQuery(QueryModel):
    site: Name = DEFAULT_SITE
    """The name of the site."""


class DefaultSiteQuery(QueryModel):
    site: Name = DEFAULT_SITE
    """The site of the posted items that name none."""


class ApiRequest(Request):
    """A request that has passed `authorize_caller`."""

    def __init__(self, scope: Scope, receive: Receive, accepted_rights: Sequence[Right]) -> None:
        super().__init__(scope, receive)
        self.app_state: AppState = scope["app_state"]
        self.rights = authorize_caller(self, accepted_rights)

    async def read_body(self) -> bytes:
        return await read_body(self, self.app_state.web_settings.http_max_bytes)

    async def read_content(self) -> Any:
        return decode_body(await self.read_body())


class ApiRoute(APIRoute):
    """A route declared with `describe_operation`. It authorizes the caller before the query is validated."""

    def __init__(self, *arguments: Any, openapi_extra: dict[str, Any], **options: Any) -> None:
        self._accepted_rights = [requirement["token"][0] for requirement in openapi_extra["security"]]
        body_type = openapi_extra.pop("body_type")
        super().__init__(*arguments, openapi_extra=openapi_extra, **options)
        self.summary, _, self.description = self.description.partition("\n\n")
        if body_type:  # The request handler is already built, so this field affects only the OpenAPI document.
            self.body_field = create_model_field("body", body_type, field_info=Body(annotation=body_type))

    @override
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        call_endpoint = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            return await call_endpoint(ApiRequest(request.scope, request.receive, self._accepted_rights))

        return handle_request

    @override
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reject any other method, including HEAD, with an `Allow` header that lists all methods of the path."""
        if scope["method"] not in self.methods:
            routes = [route for route in scope["app"].routes if isinstance(route, ApiRoute) and route.path == self.path]
            methods = sorted(method for route in routes for method in route.methods or ())
            raise HTTPException(405, headers={"Allow": ",".join(methods)})
        await self.app(scope, receive, send)


def authorize_caller(connection: HTTPConnection, accepted_rights: Sequence[Right]) -> frozenset[Right]:
    """Return the caller's rights. Raise an error if they include none of `accepted_rights`, or if Kafka is down.

    With empty `accepted_rights` the route is public, and is also served while Kafka is down.
    """
    app_state: AppState = connection.scope["app_state"]
    rights = app_state.authenticator.authenticate_caller(connection, is_public_route=not accepted_rights)
    if accepted_rights:
        require_right(rights, *accepted_rights)
        app_state.lag_monitor.require_kafka()
    return rights


def create_router() -> APIRouter:
    error_response = {"model": Problem, "description": "An error. `message` names the field and the cause."}
    return APIRouter(route_class=ApiRoute, responses={"default": error_response})


def describe_operation(
    operation_id: str, *accepted_rights: Right, body: Any = None, media_type: str | None = None
) -> dict[str, Any]:
    """Return the keyword arguments for a route decorator.

    The caller needs one of `accepted_rights`. `body` is the type or the media type of the request body, and
    `media_type` is that of a response that is not JSON. These two are used only in the OpenAPI document.
    """
    extra = {"security": [{"token": [right]} for right in accepted_rights], "parameters": [], "body_type": body}
    if isinstance(body, str):
        extra |= {"body_type": None, "requestBody": {"required": True, "content": {body: {}}}}
    options = {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}} if media_type else {}
    return {"operation_id": operation_id, "openapi_extra": extra, **options}


def decode_body(body: bytes) -> Any:
    """Decode `body` as JSON or msgpack, whatever the `Content-Type`."""
    if not body:
        raise ApiError(400, "the body is empty")
    with convert_value_errors(400):
        return decode_record(body)


@contextmanager
def convert_value_errors(status: int = 422) -> Iterator[None]:
    """Treat a `ValueError` in the block as invalid input, and respond with `status`."""
    try:
        yield
    except ValueError as error:
        raise ApiError(status, format_error(error)) from None


def create_json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Serialize `content`, unless it is `bytes` that already hold JSON."""
    body = content if isinstance(content, bytes) else to_json(content, inf_nan_mode="null")
    return Response(body, status, headers, "application/json")
