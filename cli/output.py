"""Terminal output. Results go to standard output; progress bars and notices go to standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
lazy from pydantic import BaseModel
lazy from rich.progress import Progress

_stderr_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that user-supplied `text` cannot inject terminal escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_result(text: str) -> None:
    print(escape_unprintable(text), flush=True)


def print_notice(text: str) -> None:
    _stderr_console.print(escape_unprintable(text))


def create_notice_handler(path: Path) -> Callable[[str], None]:
    """Return a function that prints a notice with `path` as its prefix."""
    return lambda text: print_notice(f"{path}: {text}")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_local_time(ts: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(ts or 0, 1e11)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns of plain text, without wrapping. `rich.table` would take seconds for a large listing."""
    lines = [list(map(_format_cell, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(set_cell_size, line, widths, strict=True)).rstrip() for line in lines))


def print_models(
    columns: Sequence[str], models: Iterable[BaseModel], as_json: bool, **format_by_column: Callable[[Any], str]
) -> None:
    """Print `models` as JSON Lines, or their `columns` as a table."""
    if as_json:
        print("".join(model.model_dump_json() + "\n" for model in models), end="")
        return
    rows = ([(format_by_column.get(name), getattr(model, name)) for name in columns] for model in models)
    print_table(columns, ([to_text(v) if to_text and v is not None else v for to_text, v in row] for row in rows))


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction. Until its first call, the progress bar is indeterminate."""
    with Progress(
        console=_stderr_console, transient=True, disable=not sys.stderr.isatty(), redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda fraction: bar.update(task, total=1, completed=fraction)


def track_progress[Item](items: Iterable[Item], item_count: int, title: str) -> Iterator[Item]:
    """Yield `items`, and update a progress bar at most 500 times."""
    with show_progress(title) as report_progress:
        for index, item in enumerate(items):
            if index % (item_count // 500 + 1) == 0:
                report_progress(index / item_count)
            yield item


def _format_cell(cell: object) -> str:
    return "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else escape_unprintable(str(cell))
