"""Reads a survey that is spread over several files."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ...schemas.frames import DEFAULT_SITE, LabeledPosition, Shot
from ...schemas.spelling import fold_name
from ..captures.csi_frames import MessageFields
from ..files.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from ..files.source_file import InvalidFileError, NoticeHandler, open_source_file
from ..tables.column_roles import assign_column_roles
from ..tables.field_columns import parse_rows
from ..tables.row_messages import MissingLevelsError, get_header_scale
from .file_content import read_table
from .readers import normalize_and_check_sites, read_survey
from .validation import scale_coordinates, validate_item

MAX_SURVEY_FILES = 20_000

_SUFFIXES = frozenset([".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json", ".jsonl", ".npz"])
_GENERIC_NAME_PATTERN = re.compile(
    r"([\W\d_]*(scan|data|survey|rssi|wifi|ble|log|sample|shot|reading|measurement|capture|run|export)s?)+"
    r"[\W\d_]*",
    re.IGNORECASE,
)
_PLACE_ROLES = ("label", "x", "y", "floor", "zone")


def read_survey_files(
    paths: Sequence[Path],
    site: str = DEFAULT_SITE,
    create_notice_handler: Callable[[Path], NoticeHandler] = lambda _: lambda _: None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    on_non_shot_item: Callable[[MessageFields], None] | None = None,
) -> list[Shot]:
    """Read `paths`, of which a directory stands for its files. Each file is a batch, as if it were taught alone.

    Among several files, one without labels or positions has its name, or its directory's, as the label. A table of
    labels and positions without levels gives the positions of the others' shots.
    """
    if len(paths) == 1 and not paths[0].is_dir():
        return read_survey(paths[0], site, create_notice_handler(paths[0]), Shot, read_options, on_non_shot_item)
    shots, places, batch_paths = list[Shot](), dict[str, LabeledPosition](), dict[tuple, Path]()
    for path, label in _derive_labels(_list_files(paths)).items():
        notify = create_notice_handler(path)
        try:
            file_shots = read_survey(path, site, notify, Shot, read_options, on_non_shot_item, label)
        except MissingLevelsError:
            if not (file_places := _read_places(path, read_options)):
                raise
            notify(f"took the positions of labels from this table, which has no levels: {len(file_places):,}")
            for place in file_places:
                if places.setdefault(fold_name(place.label), place) != place:
                    raise InvalidFileError(path, f"label {place.label!r} has two positions") from None
            continue
        if (first_path := batch_paths.setdefault(tuple(shot.id for shot in file_shots) or (path,), path)) == path:
            shots += file_shots
        else:
            notify(f"skipped the file, which is a copy of {first_path}")
    if not shots and not (on_non_shot_item and batch_paths):
        raise InvalidFileError(paths[0], "the files contain no shots")
    for shot in shots:
        _assign_place(shot, places.get(fold_name(shot.label)))
    if unused_labels := sorted(places.keys() - {fold_name(shot.label) for shot in shots}):
        create_notice_handler(paths[0])(f"labels with a position but no shots: {', '.join(unused_labels):.200}")
    normalize_and_check_sites(paths[0], shots, check_coordinates=read_options.scale != 1)
    return shots


def _list_files(paths: Iterable[Path]) -> list[Path]:
    """Of a directory, return the tables in it and below it, except for hidden files and spreadsheets' lock files."""
    files: dict[Path, None] = {}
    for path in paths:
        children = [
            child
            for child in sorted(path.rglob("*"))
            if _remove_gzip_suffix(child).suffix.lower() in _SUFFIXES
            and not any(part.startswith((".", "~$")) for part in child.relative_to(path).parts)
            and not child.name.lower().startswith("readme")
            and not (child.parent != path and (child.parent / "model.safetensors").exists())
            and child.is_file()
        ]
        if path.is_dir() and not children:
            raise InvalidFileError(path, f"the directory has no file with a suffix of {', '.join(sorted(_SUFFIXES))}")
        files |= dict.fromkeys(children or [path])
        if len(files) > MAX_SURVEY_FILES:
            raise InvalidFileError(path, f"the survey exceeds the limit of {MAX_SURVEY_FILES:,} files")
    return list(files)


def _derive_labels(paths: list[Path]) -> dict[Path, str]:
    """Return each file's default label: its name, unless only its directory tells the place."""
    root = Path(os.path.commonpath(path.absolute().parent for path in paths))
    stems = {path: _remove_gzip_suffix(path).stem for path in paths}
    nested_paths = [path for path in paths if path.absolute().parent != root]
    has_one_name = len(nested_paths) > 1 and len({fold_name(stems[path]) for path in nested_paths}) == 1
    for path in nested_paths:
        directory = path.absolute().parent.relative_to(root).as_posix()
        if has_one_name or _GENERIC_NAME_PATTERN.fullmatch(stems[path]):
            stems[path] = directory
        elif not re.search(r"[^\W\d_]", stems[path]):  # a number may denote a place, or a repetition
            stems[path] = f"{directory}/{stems[path]}"
    return stems


def _remove_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _read_places(path: Path, read_options: ReadOptions) -> list[LabeledPosition]:
    """Return the rows of a table that has only the columns of a place, and otherwise nothing."""
    with open_source_file(path) as source:
        table, column_by_role = read_table(source, read_options)[0], {}
    with suppress(ValueError):
        column_by_role = assign_column_roles(table.header, read_options, _PLACE_ROLES)
    columns = {role: column_by_role[role] for role in _PLACE_ROLES if role in column_by_role}
    if "label" not in columns or len(columns) == 1 or column_by_role.keys() & {"ts", "anchor", "rssi", "device"}:
        return []
    scale, places = read_options.scale or get_header_scale(table, columns), []
    for row_number, item in parse_rows(table, columns, read_options):
        scale_coordinates(item, scale)
        places.append(validate_item(LabeledPosition, item, path, row_number))
    return places if len({place.label for place in places}) * 2 > len(places) else []


def _assign_place(shot: Shot, place: LabeledPosition | None) -> None:
    """Set those fields of `shot` that its own row lacks."""
    if place is not None:
        if shot.x is None and shot.latitude is None:
            shot.x, shot.y = place.x, place.y
        shot.floor, shot.zone = shot.floor or place.floor, shot.zone or place.zone
