"""`fewfix compare`: a candidate model against the live one, on recorded scans."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ...surveys.files.read_options import ReadOptions
from ..file_options import add_read_options
from ..inputs import convert_value_errors, read_recorded_scans
from ..output import format_count, print_result, print_table, show_progress
lazy from ...schemas.settings import Settings
lazy from ...streams.client import Client
lazy from ...surveys.datasets.model_directory import load_model
lazy from ...surveys.evaluation.comparison import Comparison, compare_models

_ROW_BY_SCORE = {  # the title and the format
    "located": ("located", "{:.1%}"),
    "mean_error": ("mean error", "{:.2f} m"),
    "p90_error": ("p90 error", "{:.2f} m"),
    "within_radius": ("within radius", "{:.1%}"),
    "correct_floor": ("correct floor", "{:.1%}"),
    "correct_zone": ("correct zone", "{:.1%}"),
    "correct_label": ("correct label", "{:.1%}"),
}


@add_read_options
def compare_candidate(
    candidate: Annotated[
        Path, typer.Argument(metavar="DIR", help="The candidate: a directory written by `fewfix fit`.")
    ],
    scans: Annotated[
        Path,
        typer.Argument(
            metavar="SCANS",
            help="A file of frames, as for `locate`. Any row may have its true x, y, floor, zone or label.",
        ),
    ],
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Compare with this model directory instead of the live model.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="The live site. Default: the candidate's.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Locate recorded scans with the live model and with a candidate, and report what would change.

    Nothing is published. For the scans that have their truth, it also reports the accuracy of both models.
    """
    new_model = load_model(candidate)
    site = site or new_model.site
    frames = read_recorded_scans(scans, site, new_model.source, read_options)
    old_model = load_model(baseline) if baseline else Client().sites.build_model(site, new_model.source)
    if old_model.source != new_model.source:
        raise FewfixError(f"--baseline is a model for {old_model.source}, and the candidate for {new_model.source}")
    old_model, new_model = replace(old_model, site=site), replace(new_model, site=site)
    with convert_value_errors(f"{scans}: "), show_progress("Locating"):
        comparison = compare_models(old_model, new_model, frames, Settings.from_environment().window)
    if as_json:
        print(comparison.model_dump_json())
    else:
        _print_comparison(comparison, "baseline" if baseline else "live")


def _print_comparison(comparison: Comparison, baseline_name: str) -> None:
    scores = comparison.baseline.model_dump(), comparison.candidate.model_dump()
    print_table(
        (format_count(comparison.fixes, "scan"), baseline_name, "candidate"),
        [
            (title, *("-" if score[name] is None else template.format(score[name]) for score in scores))
            for name, (title, template) in _ROW_BY_SCORE.items()
            if any(score[name] is not None for score in scores)
        ],
    )
    print_result("Changed: " + ", ".join(f"{field} {fraction:.1%}" for field, fraction in comparison.changed.items()))
    if comparison.median_shift is not None:
        print_result(
            f"Positions shift by {comparison.median_shift:.2f} m (median) and {comparison.p90_shift:.2f} m (p90)"
        )
    if comparison.zone_changes:
        rows = [(change.baseline, change.candidate, change.fixes) for change in comparison.zone_changes]
        print_table((f"{baseline_name} zone", "candidate zone", "scans"), rows)
