"""Generates the reference pages and JSON Schemas in docs/reference/ from the code: `make docs`."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from fewfix.cli.commands.offline import MessageType, build_json_schema
from fewfix.cli.main import app
from fewfix.gateways.settings import GatewaySettings
from fewfix.history.client import History
from fewfix.history.settings import HistorySettings
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client, Subscription
from fewfix.streams.client.site_queries import Sites
from fewfix.web.app import build_openapi_document
from fewfix.web.settings import WebSettings

REFERENCE_DIRECTORY = Path(__file__).with_name("reference")

_CLIENT_METHODS = {
    Client: "__init__ send flush heartbeat teach correct undo upload_encoder upload_plan remove_plan forget "
    "enroll_devices unenroll_device events zones alerts rejects",
    Sites: "names shots batches labels changes plans get_configuration list_zone_names list_devices list_anchors "
    "health",
    Subscription: "poll close",
    History: "fetch_page iter_items serialize_page close",
}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def render_table(header: str, rows: Iterable[Iterable[str]]) -> str:
    """Return a Markdown table with the comma-separated columns of `header`, or nothing if there are no `rows`."""
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    columns = header.split(", ")
    return "\n".join(f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *lines] if lines)


def format_type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum", [schema.get("const")]))
    if options := schema.get("anyOf", schema.get("oneOf")):
        return " or ".join(format_type(option) for option in options if option.get("type") != "null")
    if "items" in schema:
        return f"list of {format_type(schema['items'])}"
    bounds = [f"{sign} {schema[key]:,.10g}" for key, sign in _BOUNDS.items() if key in schema]
    return ", ".join([schema.get("type", "any"), *bounds])


def describe_field(name: str, schema: dict[str, Any], is_required: bool) -> list[str]:
    default = "" if schema.get("default") is None else f"`{json.dumps(schema['default']).strip('"')}`"
    return [f"`{name}`", format_type(schema), "required" if is_required else default, schema.get("description", "")]


def render_fields(schema: dict[str, Any]) -> Iterator[str]:
    yield schema.get("description", "")
    fields, required_names = schema.get("properties", {}), schema.get("required", ())
    rows = (describe_field(name, field, name in required_names) for name, field in fields.items())
    yield render_table("Field, Type, Default, Description", rows)


def render_command(command: Any, path: str) -> Iterator[str]:
    context = typer.Context(command)
    yield f"## {path}"
    yield inspect.cleandoc(command.help or "")
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    yield render_table("Parameter, Description", ((f"`{name}`", text) for name, text in records))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from render_command(subcommand, f"{path} {name}")


def render_settings() -> Iterator[str]:
    yield (
        "Settings are environment variables, or files of the same names in the directory `FEWFIX_SECRETS_DIR`. "
        "An empty variable is unset, and a command's option takes precedence."
    )
    documented_names = set[str]()
    settings_by_title = {
        "All processes": Settings,
        "History": HistorySettings,
        "Gateways": GatewaySettings,
        "Web server": WebSettings,
    }
    for title, settings in settings_by_title.items():
        fields = settings.model_json_schema()["properties"]
        rows = [describe_field(f"FEWFIX_{n.upper()}", f, False) for n, f in fields.items() if n not in documented_names]
        documented_names.update(fields)
        yield f"## {title}"
        yield render_table("Variable, Type, Default, Description", rows)


def render_routes() -> Iterator[str]:
    document = build_openapi_document()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"## {method.upper()} {path}"
            yield operation["summary"]
            yield operation.get("description", "")
            rights = (requirement["token"][0] for requirement in operation.get("security", ()))
            yield f"Right: {' or '.join(rights) or 'none'}"
            parameters = operation.get("parameters", ())
            rows = (describe_field(p["name"], p["schema"], p.get("required", False)) for p in parameters)
            yield render_table("Parameter, Type, Default, Description", rows)
            messages = {"Body": operation.get("requestBody"), "Response": operation["responses"].get("200")}
            for title, message in messages.items():
                if message and (schema := message.get("content", {}).get("application/json", {}).get("schema")):
                    yield f"{title}: {format_type(schema)}"
    yield "## Schemas"
    for name, schema in document["components"]["schemas"].items():
        yield f"### {name}"
        yield from render_fields(schema)


def render_messages(schemas: dict[str, dict[str, Any]]) -> Iterator[str]:
    documented_names = set[str]()
    for message, schema in schemas.items():
        yield f"## {message.title()}"
        yield f"[JSON Schema](schemas/{message}.json)"
        yield from render_fields(schema)
        for name, definition in schema.get("$defs", {}).items():
            if name not in documented_names:
                documented_names.add(name)
                yield f"### {name}"
                yield from render_fields(definition)


def render_client() -> Iterator[str]:
    for client_class, method_names in _CLIENT_METHODS.items():
        yield f"## {client_class.__name__}"
        yield inspect.getdoc(client_class) or ""
        for name in method_names.split():
            method = getattr(client_class, name)
            signature = re.sub(r"\b(\w+\.)+(?=[A-Z])|self(, )?", "", str(inspect.signature(method)))
            yield f"`{name}{re.sub(r'Annotated\[Retract.*\](?=, \*)', 'Correction', signature)}`"
            yield inspect.cleandoc(method.__doc__ or "")


def render_page(title: str, blocks: Iterable[str]) -> str:
    notice = "<!-- Generated from the code by `make docs`. -->"
    return "\n\n".join(filter(None, [f"# {title}", notice, *blocks])) + "\n"


def render_reference() -> dict[str, str]:
    """Return the content of each generated file, by its path relative to `REFERENCE_DIRECTORY`."""
    schemas = {str(message): build_json_schema(message) for message in MessageType}
    return {
        "commands.md": render_page("Commands", render_command(typer.main.get_command(app), "fewfix")),
        "settings.md": render_page("Settings", render_settings()),
        "http.md": render_page("HTTP routes", render_routes()),
        "messages.md": render_page("Messages", render_messages(schemas)),
        "client.md": render_page("Python client", render_client()),
        **{f"schemas/{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()},
    }


if __name__ == "__main__":
    for relative_path, content in render_reference().items():
        (REFERENCE_DIRECTORY / relative_path).write_text(content, encoding="utf-8")
