"""`fewfix compare` between two model directories."""

import json

import pytest

from fewfix.schemas.errors import FewfixError
from tests.support.in_process import invoke_command

SCANS = "device,x,y,zone,a,b\n1,0,0,west,-40,-80\n2,13,4,east,-80,-40\n3,,,,-80,-40\n"


@pytest.fixture
def run_compare(tmp_path):
    """A `knn` fix is at the shot that it equals. The candidate has moved the second label by (3, 4), to a new zone."""
    for name, second_place in ("old", "10,0,hall"), ("new", "13,4,east"):
        (survey := tmp_path / f"{name}.csv").write_text(
            "label,x,y,zone,a,b\n" + 3 * f"p,0,0,west,-40,-80\nq,{second_place},-80,-40\n"
        )
        invoke_command("fit", survey, "-o", tmp_path / name, "--model", "knn")

    def compare_scans(scans, *options):
        (path := tmp_path / "scans.csv").write_text(scans)
        return invoke_command("compare", tmp_path / "new", path, "--baseline", tmp_path / "old", *options)

    return compare_scans


def test_report_has_the_changes_and_the_accuracy_of_the_rows_with_truth(run_compare):
    report = json.loads(run_compare(SCANS, "--json").splitlines()[-1])
    assert report["changed"] == pytest.approx({"status": 0, "floor": 0, "zone": 2 / 3, "label": 0})
    assert (report["fixes"], report["median_shift"]) == (3, 5)
    assert report["zone_changes"] == [{"baseline": "hall", "candidate": "east", "fixes": 2}]
    assert [report[model]["mean_error"] for model in ("baseline", "candidate")] == [2.5, 0]
    assert [report[model]["correct_zone"] for model in ("baseline", "candidate")] == [0.5, 1]


def test_text_report_omits_accuracy_without_truth(run_compare):
    assert "2.50 m" in run_compare(SCANS)
    output = run_compare("device,a,b\n1,-80,-40\n")
    assert "zone 100.0%" in output
    assert "error" not in output


def test_label_that_no_model_has_counts_as_wrong(run_compare):
    report = json.loads(run_compare("label,a,b\np,-40,-80\nelsewhere,-40,-80\n", "--json").splitlines()[-1])
    assert report["candidate"]["correct_label"] == 0.5


def test_scans_of_another_site_are_refused(run_compare):
    with pytest.raises(FewfixError, match="no readings of rssi for site 'default'"):
        run_compare("site,device,a,b\nnorth,1,-80,-40\n")
