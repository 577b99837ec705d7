"""`fewfix fit`: trains a site's model from files."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ...surveys.files.read_options import ReadOptions
from ..file_options import add_read_options
from ..inputs import (
    format_model_name,
    format_paths,
    load_pretrained_encoder,
    parse_model_option,
    parse_site_option,
    read_anchors,
    read_recorded_scans,
    read_site_shots,
    summarize_inputs,
)
from ..options import AnchorPositionsOption, ModelOption, OptionalSurveyArgument, PretrainedOption, SelectedSiteOption
from ..output import format_count, print_notice, print_result, show_progress
from ..receipt_output import print_anchor_changes
lazy from ...models.calibration.survey import Survey
lazy from ...models.core.frame_batch import FrameBatch
lazy from ...models.encoders.auto import DefaultRssiEncoder
lazy from ...models.encoders.auto.anchor_weights import MIN_TRAINING_PLACES
lazy from ...models.encoders.auto.traffic import compute_min_visit_count
lazy from ...models.filtering.sighting_aggregator import SightingAggregator
lazy from ...models.inference.anchor_places import add_anchor_places
lazy from ...models.inference.site_model import SiteModel
lazy from ...models.teaching.configuration_checks import list_anchor_problems
lazy from ...schemas.frames import DEFAULT_SITE, Shot
lazy from ...schemas.identifiers import normalize_device_name
lazy from ...schemas.sources import RSSI
lazy from ...surveys.datasets.model_directory import save_site


@add_read_options
def fit_model(
    survey: OptionalSurveyArgument = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The model directory to write.")],
    anchor_positions: AnchorPositionsOption = None,
    unlabeled: Annotated[
        Path | None,
        typer.Option(
            metavar="SCANS",
            help="Frames without labels, as for `locate`. They refine the map unless held-out shots get worse.",
        ),
    ] = None,
    model: ModelOption = "auto",
    pretrained: PretrainedOption = None,
    site: SelectedSiteOption = None,
    source: Annotated[
        str | None,
        typer.Option(help="The source to use, required if the survey has several: `rssi`, `csi` or `csi:RECEIVER`."),
    ] = None,
    read_options: ReadOptions,
) -> None:
    """Train a site's model on a survey, and write it to a directory for `fewfix locate` or `fewfix publish`.

    With `--pretrained`, training is skipped and only the prototypes are computed.
    """
    anchors = read_anchors(anchor_positions, survey, read_options)
    shots = _select_source_shots(survey, read_site_shots(survey, site, read_options), source) if survey else []
    site, signal = (
        (shots[0].site, shots[0].source.signal) if shots else (parse_site_option(site or DEFAULT_SITE), "rssi")
    )
    encoder_class, site_survey = parse_model_option(model, signal), Survey(shots)
    if (anchors or unlabeled) and (pretrained or encoder_class is not DefaultRssiEncoder):
        raise FewfixError("--anchor-positions and --unlabeled require RSSI and --model auto, without --pretrained")
    if anchors and any(shot.latitude is not None for shot in shots):
        raise FewfixError("--anchor-positions is in metres, and the survey is in degrees: give both in metres")
    encoder = load_pretrained_encoder(pretrained, shots)[0] if pretrained else None
    if encoder and model.lower() not in ("auto", encoder.name):
        raise FewfixError(
            f"{pretrained} contains {format_model_name(encoder.name)}, not {encoder_class.name}: omit --model"
        )
    if anchors or unlabeled:
        places = add_anchor_places(site_survey.get_calibration().shots_by_place, anchors)
        frames = _read_unlabeled_frames(unlabeled, site, read_options) if unlabeled else None
        with show_progress("Training") as report_progress:
            encoder = DefaultRssiEncoder.train_on_survey(places, report_progress, frames)
        if frames:
            print_result(
                _describe_refinement(encoder.traffic_place_count, len(frames), len(site_survey.shots_by_label))
            )
    else:
        places = site_survey.get_shots_by_place()
        with show_progress("Training") as report_progress:
            encoder = encoder or encoder_class.train_on_survey(places, report_progress)
    save_site(output, SiteModel.from_survey(site, 1, encoder, places), shots, anchors)
    summary = ", and ".join(summarize_inputs(shots, anchors))
    print_result(f"Fitted {format_model_name(encoder.name)} for site {site} to {summary}, in {output}")
    for problem in list_anchor_problems(site_survey, anchors):
        print_notice(f"Warning: {problem}")
    print_anchor_changes(site_survey.list_anchor_changes())


def _read_unlabeled_frames(path: Path, site: str, read_options: ReadOptions) -> FrameBatch:
    """Of `read_options`, those that select columns describe the survey alone."""
    options = replace(read_options, columns={}, anchors=(), skip=(), scale=None, sheet=None)
    scans = read_recorded_scans(path, site, RSSI, options)
    frames = FrameBatch.from_messages(scans, [""] * len(scans), [0.0] * len(scans))
    return SightingAggregator({}).aggregate_frames(frames, now=None)


def _describe_refinement(place_count: int, scan_count: int, label_count: int) -> str:
    if place_count:
        return f"Learned {format_count(place_count, 'place')} from {format_count(scan_count, 'unlabelled scan')}"
    return (
        f"The unlabelled scans were not used. That requires {MIN_TRAINING_PLACES} labels with coordinates, "
        f"{compute_min_visit_count(label_count):,} distinct pairs of device and label, and no loss on held-out shots"
    )


def _select_source_shots(paths: list[Path], shots: list[Shot], source: str | None) -> list[Shot]:
    """Return the `shots` of `source`, which may be None if they have only one."""
    sources = sorted({str(shot.source) for shot in shots})
    signal, separator, receiver = (source or (sources[0] if len(sources) == 1 else "")).partition(":")
    if (source := signal.lower() + separator + normalize_device_name(receiver)) not in sources:
        raise FewfixError(f"{format_paths(paths)}: choose one of its sources with --source: {', '.join(sources):.200}")
    return [shot for shot in shots if str(shot.source) == source]
