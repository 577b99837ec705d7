"""The parsing options of every command that reads a survey or a file of scans."""

import gc
import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from ..schemas.errors import FewfixError
from ..surveys.files.read_options import DateFormat, LevelUnit, ReadOptions, TimeUnit
from ..surveys.tables.column_roles import COLUMN_ROLES


def _create_option(metavar: str | None, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="File parsing", case_sensitive=False)


def _parse_read_options(
    column: Annotated[
        list[str] | None,
        _create_option(
            "FIELD=NAME",
            f"Read FIELD from the column NAME, or from no column if NAME is empty. FIELD is one of "
            f"{', '.join(COLUMN_ROLES)}. Repeatable. Tables only.",
        ),
    ] = None,
    anchors: Annotated[
        list[str] | None,
        _create_option(
            "PATTERN",
            "Use only the matching columns as anchors: a name or a shell pattern such as `'WAP*'`, case-insensitive. "
            "Default: inferred from the values. Repeatable. Tables only.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        _create_option("PATTERN", "Ignore the columns that match a name or a shell pattern. Repeatable. Tables only."),
    ] = None,
    not_heard: Annotated[
        list[float] | None,
        _create_option(
            "DBM",
            "A level that marks an undetected anchor, in addition to the common markers. It disables the inference "
            "of a marker from the weakest level. Repeatable. Tables only.",
        ),
    ] = None,
    scale: Annotated[
        float | None,
        _create_option(
            "METRES",
            "Metres per unit of x and y, such as 0.6 for grid cells. It overrides a unit in the header. "
            "`--scale 1` skips the plausibility check of the coordinates.",
        ),
    ] = None,
    device: Annotated[str | None, _create_option("NAME", "The device of the scans that specify none.")] = None,
    dates: Annotated[
        DateFormat | None,
        _create_option(
            None,
            "The format of ambiguous timestamps: `dmy` or `mdy` for 01/02/2027; `serial` (spreadsheet days) or "
            "`unix` for numbers. Tables only.",
        ),
    ] = None,
    sheet: Annotated[
        str | None, _create_option("NAME", "The worksheet to read, if several in a workbook contain signal levels.")
    ] = None,
    levels: Annotated[
        LevelUnit | None,
        _create_option(
            None,
            "The unit of positive levels: `percent` for signal quality, or `unsigned` for dBm without the minus sign.",
        ),
    ] = None,
    time_unit: Annotated[
        TimeUnit | None,
        _create_option(
            None,
            "The unit of numeric timestamps, such as those that count from boot. It overrides a unit in the header.",
        ),
    ] = None,
) -> ReadOptions:
    if scale is not None and not 0 < scale < math.inf:
        raise FewfixError(
            f"--scale is the length of one unit in metres, and must be finite and above 0 (got {scale:g})"
        )
    column_by_field = {}
    for assignment in column or ():
        field, separator, name = assignment.partition("=")
        field = field.strip().lower()
        if not separator or (field := "ts" if field == "time" else field) not in COLUMN_ROLES:
            raise FewfixError(
                f"--column {assignment}: write FIELD=NAME, where FIELD is one of {', '.join(COLUMN_ROLES)}"
            )
        column_by_field[field] = name.strip()
    return ReadOptions(
        column_by_field, anchors or (), skip or (), not_heard or (), scale, device, dates, sheet, levels, time_unit
    )


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword parameter `read_options` of `command` by the options of `_parse_read_options`."""
    option_by_name = inspect.signature(_parse_read_options).parameters
    parameter_by_name = {**inspect.signature(command).parameters, **option_by_name}
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, parameter in parameter_by_name.items()
        if name != "read_options"
    ]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        gc.set_threshold(200_000)  # parsing allocates many objects, which the garbage collector would rescan
        read_options = _parse_read_options(**{name: arguments.pop(name) for name in option_by_name})
        command(**arguments, read_options=read_options)

    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
