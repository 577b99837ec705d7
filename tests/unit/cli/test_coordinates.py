"""Plausibility checks of a survey's coordinates, and notices about scans without a surveyed anchor."""

import pytest

from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.surveys.datasets.model_directory import load_shots
from fewfix.surveys.datasets.readers import read_survey
from tests.support.in_process import fit_and_locate, invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import needs_shared
from tests.support.simulation import START_TIME, SimulatedSite, write_scans, write_survey

SHOTS = SimulatedSite(shot_count=1).shots
COORDINATE_ERRORS = {
    "degrees": (lambda shot: (11.57 + shot.x / 74_000, 48.14 + shot.y / 111_000), "look like degrees"),
    "centimetres": (lambda shot: (100 * shot.x, 100 * shot.y), "look like centimetres"),
    "origin": (lambda _: (0, 0), "labels are at x 0, y 0"),
    "outlier": (lambda shot: (1e6 if shot.label == SHOTS[4].label else shot.x, shot.y), "far from all others"),
    "decimal point": (lambda shot: (shot.x, 100 * shot.y if shot is SHOTS[4] else shot.y), "far from all others"),
}


def transform_positions(transform, site="default"):
    return [shot.model_copy(update=dict(zip("xy", transform(shot), strict=True), site=site)) for shot in SHOTS]


@pytest.mark.parametrize(("transform", "expected_cause"), COORDINATE_ERRORS.values(), ids=COORDINATE_ERRORS)
def test_fit_rejects_implausible_coordinates_unless_scale_is_1(transform, expected_cause, tmp_path):
    survey = write_survey(tmp_path / "survey.csv", transform_positions(transform))
    with pytest.raises(FewfixError, match=f"{expected_cause}.*--scale"):
        invoke_command("fit", survey, "-o", tmp_path / "site")
    assert not (tmp_path / "site").exists()
    invoke_command("fit", survey, "-o", tmp_path / "site", "--scale", 1, "--model", "knn")


@pytest.mark.parametrize("row_index", [0, 1])
def test_outlier_row_within_label_is_detected_at_any_index(row_index, tmp_path):
    rows = [SHOTS[4], SHOTS[4]]
    rows[row_index] = SHOTS[4].model_copy(update={"x": 100 * SHOTS[4].x})
    with pytest.raises(FewfixError, match="check its decimal points"):
        read_survey(write_survey(tmp_path / "survey.csv", [*SHOTS[:4], *rows, *SHOTS[5:]]))


@pytest.mark.parametrize(("scale", "offset"), [(0.2, 0), (1, 0), (4, 0), (1, 5_300_000)])
def test_small_large_and_projected_surveys_are_accepted(scale, offset, tmp_path):
    shots = transform_positions(lambda shot: (offset + scale * shot.x, offset + scale * shot.y))
    assert len(read_survey(write_survey(tmp_path / "survey.csv", shots))) == len(SHOTS)


def test_survey_in_degrees_gives_fixes_in_degrees_and_metres(tmp_path):
    """At latitude 48, 0.0001 degrees of longitude are 7.463 m."""
    (survey := tmp_path / "survey.csv").write_text("Lon,Lat,a,b\n11,48,-40,-80\n11.0001,48,-80,-40\n")
    scans = write_scans(tmp_path / "scans.csv", [Frame(device="cart", ts=START_TIME, rssi={"a": -80, "b": -40})])
    [fix] = fit_and_locate(tmp_path, survey, scans)
    assert float(fix["x"]) == pytest.approx(7.463, abs=1)
    expected_degrees = 48 + float(fix["y"]) / 111_190, 11 + float(fix["x"]) / 74_630
    assert (float(fix["latitude"]), float(fix["longitude"])) == pytest.approx(expected_degrees, abs=1e-7)
    assert [(shot.x, shot.longitude) for shot in load_shots(tmp_path / "site")] == [(None, 11), (None, 11.0001)]


def test_swapped_latitude_and_longitude_columns_are_refused(tmp_path):
    (survey := tmp_path / "survey.csv").write_text("label,longitude,latitude,a\nhall,35.68,139.77,-40\n")
    with pytest.raises(FewfixError, match=r"row 2: latitude: .* not swapped"):
        read_survey(survey)


def test_scale_option_converts_centimetres(tmp_path):
    scans = write_scans(tmp_path / "scans.csv", [Frame(device="cart", ts=START_TIME, rssi=SHOTS[4].rssi)])
    survey = write_survey(tmp_path / "survey.csv", transform_positions(COORDINATE_ERRORS["centimetres"][0]))
    [fix] = fit_and_locate(tmp_path, survey, scans, "--scale", 0.01)
    assert (float(fix["x"]), float(fix["y"])) == pytest.approx((SHOTS[4].x, SHOTS[4].y), abs=3)


@needs_shared
def test_public_surveys_are_accepted():
    surveys = list((SHARED / "data").glob("rssi*/*/survey.csv.gz"))
    assert len(surveys) > 5
    assert all(map(read_survey, surveys))


@pytest.mark.parametrize("model", ["auto", "knn"])
def test_locate_reports_devices_and_files_without_surveyed_anchor(model, tmp_path):
    invoke_command("fit", write_survey(tmp_path / "survey.csv", SHOTS), "-o", tmp_path / "site", "--model", model)
    unknown_frame = Frame(device="unsurveyed", ts=1, rssi={"x-1": -50})
    known_frame = Frame(device="cart", ts=1, rssi=SHOTS[0].rssi)

    def locate_frames(*frames):
        return invoke_command(
            "locate", tmp_path / "site", write_scans(tmp_path / "scans.csv", frames), "-o", tmp_path / "f.csv"
        )

    assert "scans.csv, such as x-1" in locate_frames(unknown_frame).replace("\n", "")
    assert "none of the anchors of 1 device: unsurveyed" in locate_frames(unknown_frame, known_frame)
    assert "none of the anchors" not in locate_frames(known_frame)
