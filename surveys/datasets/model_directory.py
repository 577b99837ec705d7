"""The output directory of `fewfix fit`: a site's model, and the shots that it was fitted on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...models.core.protocols import Encoder
from ...models.inference.georeference import Georeference
from ...models.inference.releases import Release
from ...models.inference.site_model import SiteModel
from ...schemas.configuration import Anchor, ControlPoints
from ...schemas.errors import format_error
from ...schemas.frames import Shot
from ..files.source_file import InvalidFileError, read_bytes
from ..files.writers import write_atomically
from .anchor_files import read_anchor_positions
from .geographic_shots import find_georeference
from .readers import read_survey

MODEL_FILE, SHOTS_FILE = "model.safetensors", "shots.jsonl"
CONTROL_POINTS_FILE = "control-points.json"
"""Optional. With it, fixes also have a latitude and a longitude."""
ANCHORS_FILE = "anchors.jsonl"
"""Optional: the positions of the anchors."""


def save_site(directory: Path, model: SiteModel, shots: Iterable[Shot], anchors: Sequence[Anchor] = ()) -> None:
    """Shots that were given in degrees are stored in degrees, since a live site may have another origin."""
    georeference = find_georeference(shots := list(shots))
    shots = [shot if shot.latitude is None else shot.model_copy(update={"x": None, "y": None}) for shot in shots]
    with write_atomically(directory / MODEL_FILE) as model_path, write_atomically(directory / SHOTS_FILE) as shots_path:
        model_path.write_bytes(Release.from_model(model).to_bytes())
        shots_path.write_text(_to_json_lines(shots), encoding="utf-8")
    _write_optional_file(
        directory / CONTROL_POINTS_FILE, georeference.control_points.model_dump_json() if georeference else ""
    )
    _write_optional_file(directory / ANCHORS_FILE, _to_json_lines(anchors))


def _to_json_lines(items: Iterable[Shot | Anchor]) -> str:
    return "".join(item.model_dump_json(exclude_none=True) + "\n" for item in items)


def _write_optional_file(path: Path, text: str) -> None:
    """Write `text`, or delete the file of an earlier fit if `text` is empty."""
    if text:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    else:
        path.unlink(missing_ok=True)


def load_model(directory: Path) -> SiteModel:
    path = directory / MODEL_FILE
    if not path.is_file():
        raise InvalidFileError(directory, f"not an output directory of `fewfix fit`: {MODEL_FILE} is missing")
    try:
        if model := _read_release(path).apply_to_model(None):
            return replace(model, georeference=_load_georeference(directory)).build_lookup_tables()
    except ValueError as error:
        raise InvalidFileError(path, str(error)) from None
    raise InvalidFileError(path, "the file is a delta release, not a complete model")


def load_shots(directory: Path) -> list[Shot]:
    path = directory / SHOTS_FILE
    return [] if load_anchors(directory) and not read_bytes(path) else read_survey(path)


def load_anchors(directory: Path) -> list[Anchor]:
    return read_anchor_positions(path) if (path := directory / ANCHORS_FILE).exists() else []


def load_encoder(path: Path) -> Encoder:
    """Load the encoder from the output of `fewfix meta-train`, or from a fitted site's model file."""
    if (encoder := _read_release(path).encoder) is None:
        raise InvalidFileError(path, "the file contains no encoder")
    return encoder


def _load_georeference(directory: Path) -> Georeference | None:
    if not (path := directory / CONTROL_POINTS_FILE).exists():
        return None
    try:
        return Georeference(ControlPoints.model_validate_json(read_bytes(path)))
    except ValueError as error:
        raise InvalidFileError(path, format_error(error)) from None


def _read_release(path: Path) -> Release:
    try:
        return Release.from_bytes(read_bytes(path))
    except ValueError as error:
        raise InvalidFileError(path, str(error)) from None
