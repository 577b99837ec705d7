"""`fewfix teach`, `fewfix publish` and `fewfix replay`, which produce the contents of files to Kafka."""

import math
import time
from bisect import bisect
from collections import defaultdict
from itertools import pairwise
from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ...surveys.files.read_options import ReadOptions
from ..file_options import add_read_options
from ..inputs import (
    format_model_name,
    load_pretrained_encoder,
    parse_site_option,
    read_anchors,
    read_frames,
    read_shots,
    summarize_inputs,
)
from ..options import (
    AnchorPositionsOption,
    DefaultSiteOption,
    ModelDirectoryArgument,
    OptionalSurveyArgument,
    PretrainedOption,
    ScansArgument,
)
from ..output import format_count, print_result, track_progress
from ..receipt_output import print_receipt
lazy from ...models.core.protocols import Encoder
lazy from ...models.inference.releases import Release
lazy from ...schemas.configuration import Anchor
lazy from ...schemas.corrections import Configure
lazy from ...schemas.frames import Shot
lazy from ...schemas.reports import Receipt, Refused
lazy from ...schemas.serialization.chunks import Upload
lazy from ...schemas.spelling import find_spelling_variants
lazy from ...streams.client import Client
lazy from ...surveys.datasets.model_directory import load_anchors, load_model, load_shots
lazy from ...surveys.datasets.site_export import parse_site_settings, parse_uploads

_MAX_CLOCK_GAP_SECONDS = 30 * 24 * 3600  # a longer gap between timestamps separates two clocks

WaitOption = Annotated[
    float,
    typer.Option(
        min=0, help="The timeout in seconds for the new model. With 0, wait only for Kafka's acknowledgements."
    ),
]


@add_read_options
def teach_survey(
    survey: OptionalSurveyArgument = None,
    site: DefaultSiteOption = "default",
    anchor_positions: AnchorPositionsOption = None,
    pretrained: PretrainedOption = None,
    wait: WaitOption = 60,
    *,
    read_options: ReadOptions,
) -> None:
    """Publish a survey's shots, wait until they are in effect, and print the receipt.

    Teaching the same file again changes nothing. If some shots are refused, the others stay in effect and the exit
    status is 1. A file from `fewfix shots export` also restores its encoders, floor plans, zones, rules,
    control points and registry.
    """
    non_shot_items: list[dict] = []
    anchors = read_anchors(anchor_positions, survey, read_options)
    shots = read_shots(survey, site, read_options, non_shot_items.append) if survey else []
    anchor_site = _select_anchor_site(shots, site) if anchors else site
    pretrained_uploads = _create_uploads(*load_pretrained_encoder(pretrained, shots)) if pretrained else []
    exported_uploads, plans = parse_uploads(survey[0], non_shot_items) if survey else ([], [])
    configurations, devices = parse_site_settings(survey[0], non_shot_items) if survey else ([], [])
    with Client() as client:
        receipt = sum((client.correct(entry, wait=wait or None) for entry in configurations), Receipt())
        if devices:
            client.enroll_devices(devices)
        receipt += _register_anchors(client, anchor_site, anchors, wait) + _teach_shots(client, shots, wait)
        receipt += _upload_encoders(client, pretrained_uploads, Receipt(), wait)
        receipt += _upload_encoders(client, exported_uploads, receipt, wait)
        for plan in plans:
            client.upload_plan(plan, wait=wait or None)
    contents = summarize_inputs(shots, anchors)
    contents += [format_count(len(plans), "floor plan")] if plans else []
    contents += [format_count(len(configurations), "site configuration")] if configurations else []
    contents += [format_count(len(devices), "device")] if devices else []
    _report_receipt(f"{'Sent' if receipt.refused else 'Taught'} {', and '.join(contents) or 'no shots'}", receipt)


def publish_model(model_directory: ModelDirectoryArgument, wait: WaitOption = 60) -> None:
    """Deploy a fitted model: its shots, anchor positions and encoder. The site's existing shots are retained."""
    model, shots, anchors = load_model(model_directory), load_shots(model_directory), load_anchors(model_directory)
    with Client() as client:
        receipt = _register_anchors(client, model.site, anchors, wait) + _teach_shots(client, shots, wait)
        receipt += _upload_encoders(client, _create_uploads(model.encoder, shots), receipt, wait)
    summary = ", and ".join(summarize_inputs(shots, anchors))
    _report_receipt(f"Published {format_model_name(model.encoder.name)} with {summary}", receipt)


@add_read_options
def replay_scans(
    scans: ScansArgument,
    site: DefaultSiteOption = "default",
    speed: Annotated[
        float, typer.Option(min=0, help="The speed factor: 1 is real time, 2 is twice as fast, and 0 is unthrottled.")
    ] = 0,
    keep_times: Annotated[bool, typer.Option("--keep-times", help="Send the file's timestamps unchanged.")] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Publish recorded scans as frames, with the timestamps shifted so that the earliest is the current time.

    Timestamps more than 30 days apart from the rest count as another clock, which also starts at the current time.
    An unthrottled replay sends future timestamps, so a second replay of the same devices may be marked late.
    """
    frames = read_frames(scans, site, read_options)
    times = sorted({frame.ts or 0.0 for frame in frames})
    origins = [times[0], *(ts for previous_ts, ts in pairwise(times) if ts - previous_ts > _MAX_CLOCK_GAP_SECONDS)]
    schedule = [(frame, ts, origins[bisect(origins, ts) - 1]) for frame in frames for ts in [frame.ts or 0.0]]
    if speed:
        schedule.sort(key=lambda item: item[1] - item[2])
    with Client() as client:
        start_time = time.time()
        for frame, ts, origin_ts in track_progress(schedule, len(schedule), "Replaying"):
            if speed:
                time.sleep(max(start_time + (ts - origin_ts) / speed - time.time(), 0))
            if not keep_times:
                frame.ts = ts + math.floor(start_time - origin_ts)  # an integer shift preserves the sighting windows
            client.send(frame)
    device_count = len({frame.device for frame in frames})
    print_result(f"Sent {format_count(len(frames), 'frame')} of {format_count(device_count, 'device')}")


def _select_anchor_site(shots: list[Shot], default_site: str) -> str:
    if len(sites := {shot.site for shot in shots} or {default_site}) > 1:
        raise FewfixError("--anchor-positions belongs to one site, and the survey has several: teach it separately")
    return sites.pop()


def _register_anchors(client: Client, site: str, anchors: list[Anchor], timeout_seconds: float) -> Receipt:
    if not anchors:
        return Receipt()
    return client.correct(Configure(site=parse_site_option(site), anchors=anchors), wait=timeout_seconds or None)


def _teach_shots(client: Client, shots: list[Shot], timeout_seconds: float) -> Receipt:
    names_by_site = defaultdict[str, set[str]](set)
    for shot in shots:
        names_by_site[shot.site].update((shot.label, shot.zone or shot.label))
    for site, names in names_by_site.items():
        if variants := find_spelling_variants(names):  # only in an export of a site that stores both spellings
            client.keep_spellings(site, variants)
    try:
        return client.teach(track_progress(shots, len(shots), "Teaching"), wait=timeout_seconds or None)
    except Refused as error:
        return error.receipt


def _create_uploads(encoder: Encoder, shots: list[Shot]) -> list[Upload]:
    """Return an upload of `encoder` for every site and source in `shots`."""
    return [
        Upload(site=site, source=source, release=Release(site, 1, {}, encoder).to_bytes())
        for site, source in sorted({(shot.site, shot.source) for shot in shots})
    ]


def _upload_encoders(client: Client, uploads: list[Upload], shots_receipt: Receipt, timeout_seconds: float) -> Receipt:
    """`shots_receipt` is the receipt for the shots that the encoders were trained on."""
    receipt = Receipt()
    for upload in track_progress(uploads, len(uploads), "Uploading"):
        trained_version = shots_receipt.versions.get(upload.site, 0)
        receipt += client.upload_encoder(
            upload.site, upload.release, source=upload.source, learned=trained_version, wait=timeout_seconds or None
        )
    return receipt


def _report_receipt(summary: str, receipt: Receipt) -> None:
    """Print `receipt`, and raise `FewfixError` if it has refused shots."""
    print_receipt(summary, receipt)
    if refused_count := sum(receipt.refused.values()):
        raise FewfixError(f"the trainer refused {format_count(refused_count, 'shot')}, and accepted the rest")
