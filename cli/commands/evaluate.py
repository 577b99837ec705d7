from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ...surveys.files.read_options import ReadOptions
from ..file_options import add_read_options
from ..inputs import convert_value_errors, format_paths, parse_model_option, read_site_shots, summarize_shots
from ..options import ModelOption, SelectedSiteOption, SurveyArgument
from ..output import create_notice_handler, print_result, show_progress
lazy from ...schemas.frames import Shot
lazy from ...surveys.datasets.geographic_shots import find_georeference, project_shots
lazy from ...surveys.datasets.readers import EvaluationScan, read_survey
lazy from ...surveys.evaluation.report import DESCRIPTION_BY_METHOD, build_summary_rows, write_report
lazy from ...surveys.evaluation.scoring import evaluate_encoder


@add_read_options
def evaluate_survey(
    survey: SurveyArgument,
    test: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Labelled test scans in the format of a survey, recorded separately from SURVEY. Scans with a "
            "device and a timestamp are filtered and tracked.",
        ),
    ] = None,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="REPORT.html",
            help="The path of the HTML report. The JSON report has the same path with the suffix `.json`.",
        ),
    ] = Path("report.html"),
    model: ModelOption = "auto",
    site: SelectedSiteOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Measure a model's accuracy on an RSSI survey against kNN, and write a report as HTML and JSON.

    Without `--test`, it cross-validates with at most 10 folds. It holds out whole visits if over half of the labels
    were visited more than once, and otherwise whole places, which requires 4 places with distinct coordinates.
    """
    html_path, json_path = output.resolve().with_suffix(".html"), output.resolve().with_suffix(".json")
    if conflicts := {html_path, json_path} & {path.resolve() for path in (*survey, test) if path}:
        raise FewfixError(f"the report would overwrite {conflicts.pop()}: choose another name with -o")
    shots, test_scans = read_site_shots(survey, site, read_options), None
    _require_rssi(format_paths(survey), shots)
    encoder_class = parse_model_option(model)
    if test:
        site = shots[0].site
        scans = read_survey(test, site, create_notice_handler(test), EvaluationScan, read_options)
        if not (test_scans := [scan for scan in scans if scan.site == site]):
            raise FewfixError(f"{test}: the file contains no scans of site {site}")
        _require_rssi(test, test_scans)
        with convert_value_errors(f"{test}: "):
            test_scans = project_shots(test_scans, find_georeference(shots))
        survey_readings = {frozenset(shot.rssi.items()) for shot in shots}
        if all(frozenset(scan.rssi.items()) in survey_readings for scan in test_scans):
            raise FewfixError(f"{test}: all of its scans are in the survey too: --test requires held-out scans")
    with show_progress("Evaluating") as report_progress:
        evaluation = evaluate_encoder(encoder_class, shots, test_scans, report_progress)
    write_report(html_path, json_path, evaluation)
    print_result(f"{summarize_shots(shots)}. {DESCRIPTION_BY_METHOD[evaluation.method]}")
    for metric, model_value, knn_value in [("", encoder_class.name, "kNN"), *build_summary_rows(evaluation)]:
        print_result(f"  {metric:<25}{model_value:>9}{knn_value:>9}")
    print_result(f"Wrote {output.with_suffix('.html')} and {output.with_suffix('.json')}")


def _require_rssi(path: Path | str, shots: Sequence[Shot]) -> None:
    if any(shot.csi for shot in shots):
        raise FewfixError(f"{path}: evaluate takes signal levels only: test CSI with `fewfix fit` and `fewfix locate`")
