"""Site exports (backups): one file with a site's shots, encoders, plans and configuration, for `fewfix teach`."""

from collections.abc import Iterable, Sequence
from itertools import batched, pairwise
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

from ...schemas.configuration import SiteConfiguration
from ...schemas.corrections import Configure
from ...schemas.errors import format_error
from ...schemas.frames import Shot
from ...schemas.plans import Plan, validate_image
from ...schemas.registry import RegisteredDevice
from ...schemas.serialization.chunks import Upload
from ..files.source_file import InvalidFileError
from ..files.writers import PARQUET_SUFFIXES, write_atomically, write_table

TABLE_SUFFIXES = (".csv", *PARQUET_SUFFIXES)

_COLUMNS = ("site", "label", "x", "y", "floor", "zone", "batch", "id", "ts")
_SHOTS_PER_BATCH = 1024


class _Header(BaseModel):
    """The first line of a backup. Format 1 has none. Format 3 also contains configurations or devices."""

    op: Literal["export"] = "export"
    format: Literal[2, 3] = 2
    lines: int
    """The number of lines after the header."""


def check_backup_length(path: Path, lines: list[tuple[int, dict[str, Any]]]) -> list[tuple[int, dict[str, Any]]]:
    """Return `lines` without backup headers. Raise `InvalidFileError` if a header declares more lines than follow."""
    header_indices = [index for index, (_, item) in enumerate(lines) if item.get("op") == "export"]
    for start, end in pairwise([*header_indices, len(lines)]):
        try:
            expected_count = _Header.model_validate(lines[start][1]).lines
        except ValueError as error:
            raise InvalidFileError(path, f"unsupported backup header: {format_error(error)}", lines[start][0]) from None
        if (actual_count := end - start - 1) < expected_count:
            advice = "copy it again, or delete its first line to restore the remaining lines"
            raise InvalidFileError(
                path, f"the backup is incomplete, with {actual_count:,} of {expected_count:,} lines: {advice}"
            )
    return [line for line in lines if line[1].get("op") != "export"] if header_indices else lines


def write_export(
    path: Path,
    shots: Sequence[Shot],
    encoders: Sequence[Upload],
    plans: Sequence[Plan] = (),
    configurations: Sequence[SiteConfiguration] = (),
    devices: Sequence[RegisteredDevice] = (),
) -> None:
    """Write JSON Lines, or by the suffix of `path` a table, which has only RSSI shots and no encoder."""
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    if not is_table and path.suffix.lower() not in (".jsonl", ".json", ""):
        raise InvalidFileError(path, "the export's suffix must be .parquet, .jsonl or .csv")
    settings = [*(_to_correction(entry) for entry in configurations if not entry.is_empty), *devices]
    if not shots and not plans and not settings:
        raise InvalidFileError(path, "the site has no shots to export: choose another with --site")
    if is_table and not shots:
        raise InvalidFileError(
            path, "the site has only floor plans or settings, which a table cannot store: export to a .jsonl file"
        )
    if is_table and any(shot.csi for shot in shots):
        raise InvalidFileError(path, "a table cannot store CSI: export to a .jsonl file")
    if is_table:
        anchors = sorted({anchor for shot in shots for anchor in shot.rssi})
        types = {"shot_id" if name == "id" else name: float if name in ("x", "y", "ts") else str for name in _COLUMNS}
        if reserved_names := types.keys() & anchors:
            raise InvalidFileError(path, f"a table cannot store the anchor {min(reserved_names)!r}: export to .jsonl")
        batches = (
            [[getattr(shot, name) for shot in batch] for name in _COLUMNS]
            + [[shot.rssi.get(anchor) for shot in batch] for anchor in anchors]
            for batch in batched(shots, _SHOTS_PER_BATCH, strict=False)
        )
        write_table(path, types | dict.fromkeys(anchors, float), batches)
        return
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
        lines = (*shots, *encoders, *plans, *settings)
        header = _Header(format=3 if settings else 2, lines=len(lines))
        file.writelines(item.model_dump_json(exclude_none=True) + "\n" for item in (header, *lines))


def parse_site_settings(
    path: Path, non_shot_items: Sequence[dict[str, Any]]
) -> tuple[list[Configure], list[RegisteredDevice]]:
    """Return the configurations and the enrolled devices among an export's `non_shot_items`."""
    try:
        return (
            [Configure.model_validate(item) for item in non_shot_items if item["op"] == "configure"],
            [RegisteredDevice.model_validate(item) for item in non_shot_items if item["op"] == "device"],
        )
    except ValueError as error:
        raise InvalidFileError(path, f"invalid configuration or device: {format_error(error)}") from None


def _to_correction(configuration: SiteConfiguration) -> Configure:
    return Configure(
        site=configuration.site,
        zones=list(configuration.zones.values()),
        rules=list(configuration.rules.values()),
        anchors=list(configuration.anchors.values()),
        control_points=configuration.control_points,
        check_zones=False,
    )


def parse_uploads(path: Path, non_shot_items: Iterable[dict[str, Any]]) -> tuple[list[Upload], list[Plan]]:
    """Return the encoders and floor plans among an export's `non_shot_items`."""
    encoders, plans = list[Upload](), list[Plan]()
    for item in non_shot_items:
        if item["op"] in ("configure", "device"):
            continue
        is_plan = item["op"] == "plan"
        try:
            if is_plan:
                plans.append(Plan.model_validate_json(to_json(item)))
                validate_image(plans[-1].picture, decode_pixels=True)
            else:
                encoders.append(Upload.model_validate_json(to_json(item)))
        except ValueError as error:
            raise InvalidFileError(
                path, f"a line with an op is not {'a floor plan' if is_plan else 'an encoder'}: {format_error(error)}"
            ) from None
    return encoders, plans
