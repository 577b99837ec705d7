"""What a `Locator` adds to a model directory: its parameters, the columns of its `X`, and the form of its `y`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ...schemas.errors import format_error
from ..datasets.model_directory import MODEL_FILE
from ..files.source_file import InvalidFileError, compute_digest, read_bytes
from ..files.writers import write_atomically
from .targets import TargetFormat

STATE_FILE = "locator.json"


class SavedState(BaseModel):
    format: Literal[1] = 1
    model_digest: str
    parameters: dict[str, Any]
    target_format: TargetFormat | None
    column_names: list[str] | None = None


def save_state(
    directory: Path, parameters: dict[str, Any], target_format: TargetFormat | None, column_names: list[str] | None
) -> None:
    state = SavedState(
        model_digest=_compute_model_digest(directory),
        parameters=parameters,
        target_format=target_format,
        column_names=column_names,
    )
    with write_atomically(directory / STATE_FILE) as path:
        path.write_text(state.model_dump_json(fallback=lambda array: array.tolist()), encoding="utf-8")


def load_state(directory: Path) -> SavedState | None:
    """Return None if there is no state, or if `fewfix fit` has since replaced the model."""
    if not (path := directory / STATE_FILE).exists():
        return None
    try:
        state = SavedState.model_validate_json(read_bytes(path))
    except ValueError as error:
        raise InvalidFileError(path, format_error(error)) from None
    return state if state.model_digest == _compute_model_digest(directory) else None


def _compute_model_digest(directory: Path) -> str:
    return compute_digest(read_bytes(directory / MODEL_FILE))
