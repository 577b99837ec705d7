"""`fewfix evaluate`: metrics, cross-validation splits, and the report."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame, Shot
from fewfix.surveys.datasets.readers import EvaluationScan
from fewfix.surveys.evaluation.cross_validation import split_folds
from tests.support.in_process import invoke_command
from tests.support.simulation import (
    SimulatedSite,
    build_model,
    compute_fixes,
    compute_position_errors,
    write_survey,
    write_table,
)


def run_evaluation(tmp_path, survey, *options):
    invoke_command("evaluate", survey, "-o", tmp_path / "report.html", *options)
    return json.loads((tmp_path / "report.json").read_text()), (tmp_path / "report.html").read_text()


def test_knn_position_matches_inverse_distance_weights():
    # A scan of -52 dBm is 2, 8 and 18 dB from the three nearest shots, so their weights are 36 : 9 : 4.
    shots = [Shot(label=str(x), x=x, y=0, rssi={"a": -50 - x}) for x in (0, 10, 20, 30)]
    [event] = compute_fixes(build_model(shots, "knn"), [Frame(device="d", rssi={"a": -52})])
    assert event["x"] == pytest.approx((9 * 10 + 4 * 20) / 49, abs=1e-3)


def test_metrics_of_a_test_file_match_offline_location(tmp_path):
    simulated_site = SimulatedSite(floor_count=2, shot_count=5, anchor_count=12)
    frames, truth = simulated_site.simulate_walk(40)
    test_scans = [
        EvaluationScan(label="unsurveyed", device=frame.device, ts=frame.ts, rssi=frame.rssi, x=x, y=y, floor=floor)
        for frame, (x, y, floor) in zip(frames, truth, strict=True)
    ]
    test_path = write_table(tmp_path / "test.csv", test_scans, ("device", "ts", "x", "y", "floor"))
    report, page = run_evaluation(
        tmp_path, write_survey(tmp_path / "survey.csv", simulated_site.shots), "--test", test_path
    )
    events = compute_fixes(build_model(simulated_site.shots, "auto"), frames)
    model_errors, knn_errors = (
        compute_position_errors(events, truth),
        compute_position_errors(compute_fixes(build_model(simulated_site.shots, "knn"), frames), truth),
    )
    expected = {
        "mean": model_errors.mean(),
        "median": np.median(model_errors),
        "p90": np.percentile(model_errors, 90),
        "floor_hit": np.mean(
            [event["floor"] == test_scan.floor for event, test_scan in zip(events, test_scans, strict=True)]
        ),
        "in_radius": np.mean(model_errors <= [event["radius"] for event in events]),
    }
    assert {name: report["model"][name] for name in expected} == pytest.approx(expected, abs=2e-3)
    assert report["knn"]["mean"] == pytest.approx(knn_errors.mean(), abs=2e-3)
    assert [point["shots"] for point in report["by_shots"]] == [1, 3, 5]
    assert f"{model_errors.mean():.2f} m" in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"] * 4  # two curves and two floor maps, all inline


def test_cross_validation_error_predicts_deployment_error(tmp_path):
    """Shots at one point share their fading, so a split by single shots would underestimate the error."""
    simulated_site = SimulatedSite(shot_count=5, device_count=200, rooms_per_side=4, anchor_count=12)
    frames, truth = simulated_site.simulate_walk(1)
    deployment_error = compute_position_errors(
        compute_fixes(build_model(simulated_site.shots, "auto"), frames), truth
    ).mean()
    leaky_model = build_model([shot for index, shot in enumerate(simulated_site.shots) if index % 5], "auto")
    leaked_frames = [Frame(device=str(index), rssi=shot.rssi) for index, shot in enumerate(simulated_site.shots[::5])]
    leaky_error = compute_position_errors(
        compute_fixes(leaky_model, leaked_frames), np.array([(shot.x, shot.y) for shot in simulated_site.shots[::5]])
    ).mean()
    report, _ = run_evaluation(tmp_path, write_survey(tmp_path / "survey.csv", simulated_site.shots))
    assert report["method"] == "points"
    assert leaky_error < 0.8 * deployment_error
    assert (
        0.9 * deployment_error < report["model"]["mean"] < 2 * deployment_error
    )  # a held-out point leaves a gap in the survey


_SHOT_LISTS = st.lists(
    st.builds(
        lambda point, batch: Shot(label=f"p{point}", x=point, y=0, batch=batch, rssi={"a": -50}),
        st.integers(0, 14),
        st.sampled_from(["monday", "friday"]),
    ),
    max_size=60,
).map(lambda shots: shots + [Shot(label=f"q{x}", x=x, y=1, batch="monday", rssi={"a": -50}) for x in range(4)])


@given(_SHOT_LISTS)
def test_folds_never_split_a_visit_or_test_a_shot_twice(shots):
    method, folds = split_folds(shots)
    for fold in folds:
        get_group_key = (lambda shot: (shot.label, shot.batch)) if method == "batches" else (lambda shot: shot.label)
        assert not set(map(get_group_key, fold.train_shots)) & set(map(get_group_key, fold.test_shots))
        assert len(fold.train_shots) + len(fold.test_shots) == len(shots)
    assert max(Counter(id(shot) for fold in folds for shot in fold.test_shots).values()) == 1


def test_batches_seconds_apart_count_as_one_visit():
    def create_survey(gap_seconds):
        return [
            Shot(label=str(x), x=x, y=0, ts=1000 + 10 * x + index * gap_seconds, batch=str(index), rssi={"a": -50})
            for x in range(6)
            for index in range(2)
        ]

    assert (split_folds(create_survey(gap_seconds=2))[0], split_folds(create_survey(gap_seconds=3600))[0]) == (
        "points",
        "batches",
    )


def test_report_lists_confused_labels_and_escapes_html(tmp_path):
    random = np.random.default_rng(0)
    levels_by_label = {"<script>": (-40, -80), "twin": (-40, -80), "hall": (-80, -40)}
    shots = [
        Shot(label=label, batch=day, rssi=dict(zip("ab", random.normal(levels, 3).round(), strict=True)))
        for day in ("monday", "tuesday", "friday")
        for label, levels in levels_by_label.items()
        for _ in range(10)
    ]
    report, page = run_evaluation(tmp_path, write_table(tmp_path / "survey.csv", shots, ("label", "batch")))
    assert (report["method"], report["model"]["mean"]) == ("batches", None)
    assert {frozenset((pair["label"], pair["taken_for"])) for pair in report["confused"]} == {
        frozenset(("<script>", "twin"))
    }
    assert "hall" not in [place["label"] for place in report["more_shots_at"]]
    assert 0.5 < report["model"]["label_hit"] < 0.85
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_evaluation_without_independent_test_data_is_rejected(tmp_path):
    (survey := tmp_path / "survey.csv").write_text("label,a\ndesk,-50\ndesk,-51\nhall,-70\nhall,-71\n")
    with pytest.raises(FewfixError, match="visit each place again"):
        invoke_command("evaluate", survey, "-o", tmp_path / "report.html")
    with pytest.raises(FewfixError, match="in the survey too"):
        invoke_command("evaluate", survey, "-o", tmp_path / "report.html", "--test", survey)
