"""Atomic file output, and tables as CSV or Parquet."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from ...schemas.events import Location
from .formula_escaping import escape_formula
from .source_file import InvalidFileError
lazy from .parquet import write_parquet

PARQUET_SUFFIXES = (".parquet", ".pq")

_NUMBER_FIELDS = ("ts", "x", "y", "radius", "confidence", "latitude", "longitude")
_TYPE_BY_FIELD = dict.fromkeys(_NUMBER_FIELDS, float) | {"model": int, "late": bool}
_QUOTED_CHARACTER_PATTERN = re.compile(r'[,"\r\n]')
_encode_json = msgspec.json.Encoder(enc_hook=float).encode


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. A device or pipe is written directly."""
    is_special_file = path.exists() and not path.is_file()
    temporary_path = path if is_special_file else path.resolve().with_name(f".{path.name}.partial")
    try:
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        if not is_special_file:
            temporary_path.replace(path.resolve())
    except OSError as error:
        raise InvalidFileError(path, f"cannot be written: {(error.strerror or str(error)).lower()}") from None
    finally:
        if not is_special_file:
            with suppress(OSError):
                temporary_path.unlink()


def write_fixes(path: Path, event_batches: Iterable[Sequence[Any]]) -> None:
    """Write location events with one column per field. They come from one model, and so are not fused."""
    fields = [field for field in Location.model_fields if field != "receivers"]
    write_table(
        path,
        {field: _TYPE_BY_FIELD.get(field, str) for field in fields},
        ([list(map(attrgetter(field), events)) for field in fields] for events in event_batches),
    )


def write_table(path: Path, type_by_column: Mapping[str, type], batches: Iterable[Sequence[Sequence[Any]]]) -> None:
    """Write Parquet or CSV by the suffix of `path`. Each of `batches` has a sequence of values for each column."""
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            write_parquet(temporary_path, type_by_column, batches)
            return
        with temporary_path.open("w", newline="", encoding="utf-8") as file:
            file.write(",".join(_format_column(list(type_by_column), str)) + "\r\n")
            for columns in batches:
                rows = zip(*map(_format_column, columns, type_by_column.values(), strict=True), strict=True)
                file.write("\r\n".join([*map(",".join, rows), ""]))


def _format_column(values: Sequence[Any], value_type: type) -> Iterable[str]:
    """Return the CSV cells of `values`. This takes a fraction of the time of `csv.writer`, which formats each cell."""
    if value_type is not str:
        return _encode_json(values).decode()[1:-1].replace("null", "").split(",") if values else ()
    cell_by_value = {
        value: value if value and value.isalnum() else _quote_cell(escape_formula(value or "")) for value in set(values)
    }
    return map(cell_by_value.__getitem__, values)


def _quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _QUOTED_CHARACTER_PATTERN.search(text) else text


def format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_formula(value)
    return str(value).lower() if isinstance(value, bool) else value
