"""Readers of surveys and scan files: CSV, XLSX, Parquet, JSON, `.npz` or CSI captures, optionally gzip-compressed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ...models.core.coordinate_checks import find_coordinate_problem
from ...schemas.frames import DEFAULT_SITE, Device, Floor, Frame, Metres, Name, Shot
from ...schemas.spelling import SpellingIndex
from ..captures.csi_frames import MessageFields
from ..files.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from ..files.source_file import InvalidFileError, NoticeHandler, open_source_file
from ..tables.long_format import group_readings_into_scans
from .file_content import parse_content
from .scan_file import ScanFile, spool_scans
from .site_export import check_backup_length
from .spelling_variants import find_preferred_spellings
from .validation import scale_coordinates, validate_item

_PLACE_FIELDS = frozenset(["label", "zone", "x", "y", "latitude", "longitude"])


class EvaluationScan(Shot):
    """A test scan with its ground truth. Scans that have a `device` are tracked."""

    device: Device | None = None


class RecordedScan(Frame):
    """A frame with as much of its ground truth as is known."""

    label: Name | None = None
    zone: Name | None = None
    floor: Floor | None = None
    x: Metres | None = None
    y: Metres | None = None


def read_survey[ShotType: Shot](
    path: Path,
    site: str = DEFAULT_SITE,
    notify: NoticeHandler = lambda _: None,
    shot_type: type[ShotType] = Shot,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    on_non_shot_item: Callable[[MessageFields], None] | None = None,
    default_label: str | None = None,
) -> list[ShotType]:
    """Read the shots in `path`. Ids derive from the content, `read_options` and the row, so teaching is idempotent.

    JSON lines with an `op` go to `on_non_shot_item`. If it receives any, the file need not contain shots.
    `default_label` is the label of all shots if the file has no labels, zones or positions.
    """
    with open_source_file(path) as source:
        content = parse_content(source, shot_type.model_fields, read_options, notify, has_label=bool(default_label))
        lines = check_backup_length(path, list(content.items))
        if any(_PLACE_FIELDS & item.keys() for _, item in lines):
            default_label = None
        digest = source.compute_digest(read_options.compute_id_salt(content.sheet) + (default_label or "").encode())
    items, non_shot_items = [line for line in lines if "op" not in line[1]], [item for _, item in lines if "op" in item]
    if on_non_shot_item is not None:
        for item in non_shot_items:
            on_non_shot_item(item)
    is_export = all("id" in item for _, item in items)
    for _, item in items:
        scale_coordinates(item, read_options.scale or content.scale)
    if content.is_long_format:
        items = group_readings_into_scans(path, items)
    if empty_row_numbers := [row_number for row_number, item in items if _has_no_readings(item)]:
        notify(f"skipped rows without any reading: {len(empty_row_numbers):,}, the first at row {empty_row_numbers[0]}")
        items = [(row_number, item) for row_number, item in items if not _has_no_readings(item)]
    is_unlabelled = not any("label" in item for _, item in items)
    shots = []
    for row_number, item in items:
        defaults = {"site": site, "batch": digest, "id": f"{digest}-{row_number}", "device": read_options.device}
        axes = ("x", "y") if "x" in item else ("latitude", "longitude")
        if is_unlabelled and {*axes} <= item.keys():
            defaults["label"] = "/".join(str(item[key]) for key in ("floor", *axes) if key in item)
        elif is_unlabelled and "zone" in item:
            defaults["label"] = item["zone"]
        elif default_label:
            defaults["label"] = default_label
        shots.append(validate_item(shot_type, defaults | item, path, row_number))
    if not shots and not (non_shot_items and on_non_shot_item):
        raise InvalidFileError(path, "the file contains no shots")
    if not is_export:  # an export must restore its site unchanged
        _join_label_spellings(shots, notify)
        normalize_and_check_sites(path, shots, check_coordinates=shot_type is Shot and read_options.scale != 1)
    return shots


def _join_label_spellings(shots: Sequence[Shot], notify: NoticeHandler) -> None:
    spelling_by_variant = find_preferred_spellings(Counter(shot.label for shot in shots), "label", notify)
    for shot in shots:
        shot.label = spelling_by_variant.get(shot.label, shot.label)


def normalize_and_check_sites(path: Path, shots: Iterable[Shot], check_coordinates: bool) -> None:
    """Normalize label and zone spellings per site. With `check_coordinates`, reject coordinates not in metres."""
    shots_by_site = defaultdict[str, list[Shot]](list)
    for shot in shots:
        shots_by_site[shot.site].append(shot)
    for site_shots in shots_by_site.values():
        spellings = SpellingIndex()
        for shot in site_shots:
            spellings.normalize_names(shot)
            spellings.register_names(shot)
        if check_coordinates and (problem := find_coordinate_problem(site_shots)):
            raise InvalidFileError(
                path, f"{problem}. For another unit, give --scale METRES; --scale 1 skips this check"
            )


def read_scans[FrameType: Frame](
    path: Path,
    site: str = DEFAULT_SITE,
    notify: NoticeHandler = lambda _: None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    frame_type: type[FrameType] = Frame,
) -> list[FrameType]:
    """Read the frames in `path`, in file order. A long-format table yields partial frames, in arrival order."""
    return list(open_scans(path, site, notify, read_options, frame_type).iterate_frames(frame_type))


def open_scans(
    path: Path,
    site: str = DEFAULT_SITE,
    notify: NoticeHandler = lambda _: None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    frame_type: type[Frame] = Frame,
    is_streamed: bool = False,
) -> ScanFile:
    """Like `read_scans`, but spool the frames. `is_streamed` raises the size limits, for a caller that holds few."""
    with open_source_file(path, is_streamed) as source:
        content = parse_content(source, frame_type.model_fields, read_options, notify)
        return spool_scans(path, content, site, read_options, frame_type, notify)


def _has_no_readings(item: MessageFields) -> bool:
    return item.get("rssi") == {} and not item.get("csi")
