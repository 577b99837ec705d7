"""`fewfix.surveys.Locator`: its agreement with the commands, and scikit-learn's conventions."""

import pickle
import re
import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbclient import NotebookClient
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score

from fewfix.schemas.errors import FewfixError
from fewfix.surveys import Locator
from tests.support.in_process import fit_and_locate, invoke_command
from tests.support.paths import ROOT
from tests.support.readme import write_example_files
from tests.support.simulation import SimulatedSite, write_scans, write_survey
from tests.unit.cli.test_main import list_imported_modules

LEVELS = pd.DataFrame({"a": [-40, -42, -70, -72, -55, -56], "b": [-70, -71, -40, -43, -55, None]}, index=[*"uvwxyz"])
ROOMS = ["desk", "desk", "door", "door", "hall", "hall"]
XY = np.array([[0, 0], [0, 0], [8, 0], [8, 0], [4, 3], [4, 3]], float)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A simulated survey and scans, with the model and the fixes of the commands."""
    directory, simulation = tmp_path_factory.mktemp("locator"), SimulatedSite(rooms_per_side=2)
    frames, _ = simulation.simulate_walk(10)
    survey = write_survey(directory / "survey.csv", simulation.shots)
    fit_and_locate(directory, survey, write_scans(directory / "scans.csv", frames))
    return directory


@pytest.fixture(scope="module")
def survey(directory):
    return pd.read_csv(directory / "survey.csv")


@pytest.fixture(scope="module")
def scans(directory):
    return pd.read_csv(directory / "scans.csv")


@pytest.fixture(scope="module")
def locator(survey):
    return Locator().fit(survey)


def assert_fixes_equal_file(fixes, path):
    expected_fixes = pd.read_csv(path, dtype=fixes.dtypes.to_dict())
    pd.testing.assert_frame_equal(fixes, expected_fixes, check_exact=True)


def test_fixes_equal_those_of_the_commands(directory, locator, scans):
    assert_fixes_equal_file(locator.predict(scans), directory / "fixes.csv")
    assert_fixes_equal_file(pickle.loads(pickle.dumps(locator)).locate(scans), directory / "fixes.csv")


def test_model_directory_is_interchangeable_with_that_of_the_commands(directory, locator, scans, tmp_path):
    assert_fixes_equal_file(Locator.load(directory / "site").locate(scans), directory / "fixes.csv")
    locator.save(tmp_path / "site")
    invoke_command("locate", tmp_path / "site", directory / "scans.csv", "-o", tmp_path / "fixes.csv")
    assert (tmp_path / "fixes.csv").read_text() == (directory / "fixes.csv").read_text()


def test_levels_with_many_decimals_are_located_as_by_the_command(directory, locator, scans, tmp_path):
    anchors, noisy_scans = scans.columns[3:], scans.copy()
    noisy_scans[anchors] += np.random.default_rng(0).normal(size=(len(scans), len(anchors)))
    noisy_scans.to_csv(tmp_path / "scans.csv", index=False)
    invoke_command("locate", directory / "site", tmp_path / "scans.csv", "-o", tmp_path / "fixes.csv")
    assert_fixes_equal_file(locator.locate(noisy_scans), tmp_path / "fixes.csv")


def test_one_reading_per_row_is_located_as_by_the_command(directory, locator, scans, tmp_path):
    readings = scans.melt(["device", "ts"], var_name="anchor", value_name="rssi").dropna().sort_values("ts")
    readings.to_csv(tmp_path / "readings.csv", index=False)
    invoke_command("locate", directory / "site", tmp_path / "readings.csv", "-o", tmp_path / "fixes.csv")
    assert_fixes_equal_file(locator.locate(readings), tmp_path / "fixes.csv")
    with pytest.raises(FewfixError, match="one scan per row"):
        locator.predict(readings)


def test_group_k_fold_scores_coordinates_and_rooms(survey):
    X, folds = survey.filter(like=":"), GroupKFold(3)
    y, options = survey[["x", "y"]].to_numpy(), {"groups": survey["label"], "cv": folds}
    errors = np.linalg.norm(cross_val_predict(Locator(), X, y, **options) - y, axis=1)
    scores = cross_val_score(Locator(), X, y, **options)
    assert -scores == pytest.approx([errors[rows].mean() for _, rows in folds.split(X, groups=survey["label"])])
    assert errors.mean() < 3
    accuracies = cross_val_score(Locator(), X, survey["zone"], **options)
    assert accuracies == pytest.approx(cross_val_score(Locator(), X, survey["zone"], scoring="accuracy", **options))
    assert accuracies.mean() > 0.7


def test_grid_search_clones_and_sets_parameters(survey):
    search = GridSearchCV(Locator(skip=["zone"]), {"model": ["auto", "knn"]}, cv=GroupKFold(2))
    unfitted_copy = clone(search.fit(survey, groups=survey["label"]).best_estimator_)
    assert unfitted_copy.get_params().items() >= ({"skip": ["zone"]} | search.best_params_).items()
    with pytest.raises(NotFittedError):
        unfitted_copy.predict(survey)


@pytest.mark.parametrize(
    "y",
    [
        np.array(ROOMS),
        np.array([7, 7, 10, 10, 2, 2]),
        XY,
        pd.DataFrame({"room": ROOMS, "floor": [1] * 6}, index=LEVELS.index),
        pd.DataFrame(XY, columns=["pos_x", "pos_y"], index=LEVELS.index),
        pd.DataFrame(XY + 1e6, columns=["LONGITUDE", "LATITUDE"], index=LEVELS.index),
    ],
)
def test_predictions_have_the_form_of_y_also_after_loading(y, tmp_path):
    (fitted := Locator().fit(LEVELS, y)).save(tmp_path)
    for estimator in (fitted, Locator.load(tmp_path)):
        prediction = estimator.predict(LEVELS)
        assert (type(prediction), prediction.shape) == (type(y), y.shape)
        pd.testing.assert_frame_equal(pd.DataFrame(prediction), pd.DataFrame(y), check_dtype=False, rtol=0, atol=2.5)
        assert estimator.score(LEVELS, y) > -2.5


def test_degrees_are_predicted_and_scored_in_metres():
    y = pd.DataFrame({"lat": 48 + XY[:, 1] / 111_200, "lon": 11 + XY[:, 0] / 74_600})
    locator = Locator().fit(LEVELS.to_numpy(), y)
    errors = np.hypot(*((locator.predict(LEVELS.to_numpy()) - y).to_numpy() * [111_200, 74_600]).T)
    assert errors.max() < 2.5
    assert -locator.score(LEVELS.to_numpy(), y) == pytest.approx(errors.mean(), abs=0.01)


def test_partial_fit_adds_a_label_once_and_joins_spellings(tmp_path):
    Locator().partial_fit(LEVELS[:4], ROOMS[:4]).save(tmp_path)
    locator = Locator.load(tmp_path)
    for _ in range(2):
        locator.partial_fit(LEVELS[3:], ["DOOR", "hall", "hall"])
    assert (locator.classes_.tolist(), len(locator.shots_)) == (["desk", "door", "hall"], 7)
    assert locator.predict(LEVELS).tolist() == ROOMS


def test_loaded_site_keeps_its_anchor_positions(tmp_path):
    locator = Locator.load(shutil.copytree(ROOT / "tests/stored/refined-site", tmp_path / "old"))
    labels = set(locator.classes_)
    locator.partial_fit(LEVELS[:2], ["annex"] * 2).save(tmp_path / "new")
    assert set(Locator.load(tmp_path / "new").classes_) == labels | {"annex"}
    assert Locator.load(tmp_path / "new").anchor_positions_ == locator.anchor_positions_ != []


def test_stored_directory_of_format_1_opens():
    locator = Locator.load(ROOT / "tests/stored/locator-site")
    assert (locator.window, locator.predict(LEVELS).tolist()) == (5, [7, 7, 10, 10, 2, 2])


def test_command_that_overwrites_the_directory_discards_the_form_of_y(directory, scans, tmp_path):
    Locator().fit(LEVELS, ROOMS).save(tmp_path)
    invoke_command("fit", directory / "survey.csv", "-o", tmp_path)
    assert_fixes_equal_file(Locator.load(tmp_path).predict(scans), directory / "fixes.csv")


def test_scan_without_a_surveyed_anchor_has_no_prediction():
    scans = pd.DataFrame({"a": [-41, None], "b": [-70, None]})
    locator = Locator().fit(LEVELS, ROOMS)
    assert locator.predict(scans).tolist() == ["desk", None]
    assert locator.predict(scans[1:]).tolist() == [None]
    assert locator.score(scans, ["desk", "desk"]) == 0.5
    assert Locator().fit(LEVELS, XY).score(scans[1:], [[4, 0]]) == pytest.approx(-1)  # the centre is (4, 1)


@settings(max_examples=10)
@given(data=st.data())
def test_independent_fixes_do_not_depend_on_the_order_or_the_types_of_the_columns(locator, scans, data):
    levels = scans.drop(columns=["device", "ts"])
    rows = data.draw(st.lists(st.sampled_from(levels.index.tolist()), min_size=1, max_size=8))
    dtype = data.draw(st.sampled_from(["float32", "Int16", "object", "category"]))
    fixes = locator.locate(levels.loc[rows, data.draw(st.permutations(levels.columns.tolist()))].astype(dtype))
    columns = ["status", "x", "y", "label"]
    pd.testing.assert_frame_equal(fixes[columns], locator.locate(levels).loc[rows, columns])


@pytest.mark.parametrize(
    ("parameters", "X", "y", "expected_message"),
    [
        ({"model": "best"}, LEVELS, ROOMS, "there is no model 'best'"),
        ({"window": 0}, LEVELS, ROOMS, "window: .* greater than or equal to 1"),
        ({"scale": -1}, LEVELS, XY, "scale"),
        ({"dates": "ymd"}, LEVELS, ROOMS, "dates: "),
        ({"columns": {"name": "a"}}, LEVELS, ROOMS, "columns: .*'name'"),
        ({}, LEVELS, ROOMS[:2], r"one row for each of the 6 rows of X, but has shape \(2,\)"),
        ({}, LEVELS, np.zeros((6, 3)), "y must be labels"),
        ({}, LEVELS, None, "found no label or position column"),
        ({}, LEVELS[:0], None, "X has no rows"),
        ({}, [-50, -60], None, "X must be a DataFrame"),
        ({}, LEVELS.assign(a=[-40, -41, "x", -43, -44, -45]), ROOMS, "X, row 3: a: 'x' is not a number"),
        ({}, LEVELS.assign(site=[*"aaabbb"]), ROOMS, "one site"),
    ],
)
def test_invalid_input_names_its_cause(parameters, X, y, expected_message):
    with pytest.raises(FewfixError, match=expected_message):
        Locator(**parameters).fit(X, y)


def test_importing_the_package_loads_no_numerical_library():
    assert not {"sklearn", "pandas", "numpy", "numba"} & list_imported_modules("import fewfix.surveys")


def test_documented_example_runs(tmp_path, monkeypatch, capsys):
    write_example_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1], {})
    assert "kitchen" in capsys.readouterr().out


def test_notebook_runs_and_draws_its_plots(tmp_path):
    notebook = nbformat.read(ROOT / "docs/locator.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


@pytest.mark.parametrize(("fit_input", "predict_input"), [(LEVELS, LEVELS.to_numpy()), (LEVELS.to_numpy(), LEVELS)])
def test_columns_without_names_are_matched_by_position(tmp_path, fit_input, predict_input):
    Locator("knn").fit(fit_input, ROOMS).save(tmp_path)
    locator = Locator.load(tmp_path)
    assert (locator.n_features_in_, locator.predict(predict_input).tolist()) == (2, ROOMS)
    with pytest.raises(FewfixError, match="X has 1 columns, but that of fit had 2"):
        locator.predict(LEVELS.to_numpy()[:, 1:])


def test_default_folds_of_labels_are_stratified():
    assert cross_val_score(Locator("knn"), LEVELS.fillna(-55), ROOMS, cv=2).tolist() == [1, 1]
