"""The report's plots, as SVG data URIs. No plot contains user-supplied text."""

import io
from base64 import b64encode

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from .scoring import Evaluation, PlaceScore

_MODEL_COLOUR, _KNN_COLOUR = "#0b62d6", "#8a8f98"


def plot_error_cdf(evaluation: Evaluation) -> str:
    figure, axes = _create_figure()
    for name, scores, colour in (
        (evaluation.model_name, evaluation.model, _MODEL_COLOUR),
        ("weighted kNN", evaluation.knn, _KNN_COLOUR),
    ):
        axes.plot(scores.percentiles, np.linspace(0, 1, 101), color=colour, label=name, linewidth=2)
    max_error_metres = max(evaluation.model.percentiles[98], evaluation.knn.percentiles[98], 1)
    axes.set(xlabel="error (m)", ylabel="cumulative share of scans", xlim=(0, max_error_metres), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", frameon=False)
    return _encode_data_uri(figure)


def plot_learning_curve(evaluation: Evaluation) -> str:
    figure, axes = _create_figure()
    field, axis_label = ("label_hit", "label accuracy") if evaluation.model.mean is None else ("mean", "mean error (m)")
    shot_counts = [point.shots for point in evaluation.by_shots]
    for name, scores_field, colour in (
        (evaluation.model_name, "model", _MODEL_COLOUR),
        ("weighted kNN", "knn", _KNN_COLOUR),
    ):
        values = [getattr(getattr(point, scores_field), field) for point in evaluation.by_shots]
        axes.plot(shot_counts, values, "o-", color=colour, label=name, linewidth=2, clip_on=False)
    axes.set(xscale="log", xlabel="maximum shots per label", ylabel=axis_label)
    axes.set_ylim(0, 1 if field == "label_hit" else axes.get_ylim()[1] * 1.1)
    axes.set_xticks(shot_counts, map(str, shot_counts))
    axes.xaxis.set_minor_locator(NullLocator())
    if field == "label_hit":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left", frameon=False)
    return _encode_data_uri(figure)


def plot_error_maps(evaluation: Evaluation) -> dict[str | None, str]:
    """Return a map of the mean error per place for each floor, with shared axis and colour scales."""
    positioned_places = [place for place in evaluation.places if place.x is not None]
    errors = [place.mean_error for place in positioned_places if place.mean_error is not None]
    if not errors:
        return {}
    xy = np.array([(place.x, place.y) for place in positioned_places], float)
    floors = sorted({place.floor for place in positioned_places}, key=lambda floor: (len(floor or ""), floor or ""))
    max_error_metres = max(float(np.percentile(errors, 95)), 0.1)
    return {
        floor: _plot_floor_errors([place for place in positioned_places if place.floor == floor], xy, max_error_metres)
        for floor in floors
    }


def _plot_floor_errors(places: list[PlaceScore], extent: np.ndarray, max_error_metres: float) -> str:
    figure, axes = _create_figure()
    x, y, error = np.array([(place.x, place.y, place.mean_error) for place in places], float).T
    is_tested, marker_size = ~np.isnan(error), float(np.clip(5000 / len(places), 14, 80))
    axes.scatter(x[~is_tested], y[~is_tested], s=6, color=_KNN_COLOUR, linewidths=0)
    markers = axes.scatter(
        x[is_tested],
        y[is_tested],
        marker_size,
        error[is_tested],
        cmap="YlOrRd",
        vmin=0,
        vmax=max_error_metres,
        edgecolors="#555",
        linewidths=0.4,
    )
    axes.update_datalim(extent)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.autoscale_view()
    figure.colorbar(markers, label="mean error (m)", extend="max")
    return _encode_data_uri(figure)


def _create_figure() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.grid(color="#e6e8eb")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _encode_data_uri(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
