"""Detection of replaced anchors in a public survey."""

from fewfix.models.calibration.survey import Survey
from fewfix.schemas.identifiers import compute_anchor_id
from fewfix.surveys.datasets.readers import read_survey
from tests.support.paths import SHARED
from tests.support.pipeline import needs_shared


@needs_shared
def test_replaced_anchors_are_detected_from_a_tenth_of_the_labels():
    shots = read_survey(SHARED / "data/rssi/tetam-walks/survey.csv.gz")
    new_name_by_anchor = {anchor: f"new-{index}" for index, anchor in enumerate(sorted(shots[0].rssi)[::2])}
    resurveyed_labels = sorted({shot.label for shot in shots})[::10]
    new_shots = [
        shot.model_copy(
            update={
                "batch": "resurvey",
                "rssi": {new_name_by_anchor.get(anchor, anchor): level for anchor, level in shot.rssi.items()},
            }
        )
        for shot in shots
        if shot.label in resurveyed_labels
    ]
    changes = Survey([shot for shot in shots if shot.label not in resurveyed_labels] + new_shots).list_anchor_changes()
    assert {compute_anchor_id(change.previous): change.anchor for change in changes} == {
        compute_anchor_id(old_name): new_name for old_name, new_name in new_name_by_anchor.items()
    }
