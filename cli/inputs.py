"""Load and validate the files that commands take as arguments."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..schemas.errors import FewfixError
from ..surveys.files.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from .output import create_notice_handler, format_count, show_progress
lazy from ..models.calibration.survey import Survey
lazy from ..models.core.protocols import Encoder
lazy from ..models.encoders.registry import get_encoder_class, get_encoder_signal
lazy from ..models.teaching.quota import MAX_TAUGHT_BYTES, SiteQuota
lazy from ..schemas.configuration import Anchor
lazy from ..schemas.csi import check_shape, format_shape
lazy from ..schemas.frames import MAX_NAME_LENGTH, Frame, Shot
lazy from ..schemas.identifiers import compute_anchor_id
lazy from ..schemas.sources import Signal, Source
lazy from ..surveys.datasets.anchor_files import read_anchor_positions
lazy from ..surveys.datasets.geographic_shots import find_georeference, project_shots
lazy from ..surveys.datasets.model_directory import load_encoder
lazy from ..surveys.datasets.readers import RecordedScan, read_scans
lazy from ..surveys.datasets.survey_files import read_survey_files


@contextmanager
def convert_value_errors(prefix: str = "") -> Iterator[None]:
    """Reraise a ValueError as a `FewfixError`, which `main` prints as one line, with `prefix` before its message."""
    try:
        yield
    except ValueError as error:
        raise FewfixError(f"{prefix}{error}") from None


def parse_model_option(name: str, signal: Signal = "rssi") -> type[Encoder]:
    with convert_value_errors():
        return get_encoder_class(name.lower(), signal)


def parse_site_option(site: str) -> str:
    if not 0 < len(site) <= MAX_NAME_LENGTH:
        raise FewfixError(f"--site must have 1 to {MAX_NAME_LENGTH} characters")
    return site


def format_model_name(encoder_name: str) -> str:
    """Return `encoder_name` as a value of `--model`."""
    return encoder_name.removesuffix("-csi")


def format_paths(paths: Sequence[Path]) -> str:
    return f"{paths[0]} and {format_count(len(paths) - 1, 'other file')}" if len(paths) > 1 else str(paths[0])


def read_shots(
    paths: Sequence[Path],
    site: str,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    on_non_shot_item: Callable[[dict], None] | None = None,
) -> list[Shot]:
    """Read a survey, with `site` as the default site, and check that each CSI source has a single shape."""
    with show_progress("Reading"):
        shots = read_survey_files(paths, site, create_notice_handler, read_options, on_non_shot_item)
    path = format_paths(paths)
    if shots and site != "default" and all(shot.site != site for shot in shots):
        raise FewfixError(f"{path}: no row belongs to --site {site!r}: the rows specify their site, {shots[0].site!r}")
    shape_by_source = {}
    for shot in shots:
        if shot.csi:
            expected_shape = shape_by_source.setdefault((shot.site, shot.source), shot.csi.shape)
            with convert_value_errors(f"{path}: label {shot.label!r}: "):
                check_shape(shot.csi.shape, expected_shape, "an earlier shot")
    return shots


def read_site_shots(paths: Sequence[Path], site: str | None, read_options: ReadOptions) -> list[Shot]:
    """Read the shots of `site`, or of the survey's only site, and apply the trainer's place and quota checks."""
    shots, path = read_shots(paths, site or "default", read_options), format_paths(paths)
    sites = sorted({shot.site for shot in shots})
    if (site := site or (sites[0] if len(sites) == 1 else None)) not in sites:
        raise FewfixError(f"{path}: choose one of its sites with --site: {', '.join(sites):.200}")
    shots, survey_by_source = [shot for shot in shots if shot.site == site], defaultdict(Survey)
    quota = SiteQuota(shots[0].site)
    with convert_value_errors(f"{path}: "):
        shots = project_shots(shots, find_georeference(shots))
        for shot in shots:
            survey_by_source[shot.source].check_place(shot)
            if survey_by_source[shot.source].add_shot(shot, now=time.time()):
                quota.admit_shot(shot, MAX_TAUGHT_BYTES - quota.used_bytes)
    return shots


def read_frames(path: Path, site: str, read_options: ReadOptions) -> list[Frame]:
    with show_progress("Reading"):
        return read_scans(path, site, create_notice_handler(path), read_options)


def read_recorded_scans(path: Path, site: str, source: Source, read_options: ReadOptions) -> list[RecordedScan]:
    """Read the frames that a model of `site` and `source` locates, with their truth where the file has it."""
    with show_progress("Reading"):
        scans = read_scans(path, site, create_notice_handler(path), read_options, RecordedScan)
    if scans := [scan for scan in scans if (scan.site, scan.source) == (site, source) and (scan.rssi or scan.csi)]:
        return scans
    raise FewfixError(f"{path}: it has no readings of {source} for site {site!r}")


def read_anchors(path: Path | None, survey: Sequence[Path] | None, read_options: ReadOptions) -> list[Anchor]:
    """Read `--anchor-positions`. Beside a `survey`, which the other options describe, only `--scale` applies."""
    if path is None and not survey:
        raise FewfixError("there is nothing to learn from: pass a SURVEY, --anchor-positions FILE, or both")
    if path is None:
        return []
    return read_anchor_positions(path, ReadOptions(scale=read_options.scale) if survey else read_options)


def load_pretrained_encoder(path: Path, shots: list[Shot]) -> tuple[Encoder, list[Shot]]:
    """Return the encoder in `path`, and those of `shots` that have its signal type."""
    encoder = load_encoder(path)
    signal = get_encoder_signal(encoder.name)
    if not (matching_shots := [shot for shot in shots if shot.source.signal == signal]):
        raise FewfixError(
            f"{path}: {format_model_name(encoder.name)} is a model for {signal}, and the survey contains none"
        )
    return encoder, matching_shots


def summarize_inputs(shots: list[Shot], anchors: list[Anchor]) -> list[str]:
    return ([summarize_shots(shots)] if shots else []) + [format_count(len(anchors), "anchor position")] * bool(anchors)


def summarize_shots(shots: list[Shot]) -> str:
    labels = {(shot.site, shot.label) for shot in shots}
    labels_with_coordinates = {(shot.site, shot.label) for shot in shots if (shot.x, shot.latitude) != (None, None)}
    anchors = set(map(compute_anchor_id, {anchor for shot in shots for anchor in shot.rssi}))
    shapes = sorted({format_shape(shot.csi.shape) for shot in shots if shot.csi})
    signals = [format_count(len(anchors), "anchor")] * bool(anchors) + [f"CSI of {shape}" for shape in shapes]
    return (
        f"{format_count(len(shots), 'shot')} of {format_count(len(labels), 'label')} "
        f"({len(labels_with_coordinates):,} with coordinates) and {' and '.join(signals)}"
    )
