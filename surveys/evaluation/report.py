"""Renders an `Evaluation` as a self-contained HTML page and as JSON."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ..files.writers import write_atomically
from . import plots
from .scoring import Evaluation

DESCRIPTION_BY_METHOD = {
    "test file": "The whole survey was taught, and the scans of the test file were located.",
    "batches": "Each visit to a place was held out in turn, and its scans were located independently.",
    "points": "Whole points were held out in turn, and their scans were located independently.",
}


def _format_metres(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f} m"


def _format_percentage(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


def build_summary_rows(evaluation: Evaluation) -> list[tuple[str, str, str]]:
    """Return the name, the model's value and the kNN baseline's value of each applicable metric."""
    label_metric_name = "Nearest label" if evaluation.method == "points" else "Right label"
    metrics = (
        ("Mean error", "mean", _format_metres),
        ("Median error", "median", _format_metres),
        ("9 in 10 within", "p90", _format_metres),
        ("Right floor", "floor_hit", _format_percentage),
        ("Right zone", "zone_hit", _format_percentage),
        (label_metric_name, "label_hit", _format_percentage),
        ("Truth inside the radius", "in_radius", _format_percentage),
        ("Mean radius", "mean_radius", _format_metres),
        ("Unknown", "unknown", _format_percentage),
    )
    return [
        (name, format_value(model_value), format_value(getattr(evaluation.knn, field)))
        for name, field, format_value in metrics
        if (model_value := getattr(evaluation.model, field)) is not None
    ]


def write_report(html_path: Path, json_path: Path, evaluation: Evaluation) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(metres=_format_metres, share=_format_percentage)
    html = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        evaluation=evaluation,
        method=DESCRIPTION_BY_METHOD[evaluation.method],
        summary_rows=build_summary_rows(evaluation),
        cdf=plots.plot_error_cdf(evaluation) if evaluation.model.percentiles else None,
        learning_curve=plots.plot_learning_curve(evaluation) if len(evaluation.by_shots) > 1 else None,
        maps=plots.plot_error_maps(evaluation),
    )
    with write_atomically(html_path) as temporary_html_path, write_atomically(json_path) as temporary_json_path:
        temporary_html_path.write_text(html, encoding="utf-8")
        temporary_json_path.write_text(evaluation.model_dump_json(indent=1), encoding="utf-8")
