"""Labels and zones that differ only in letter case or Unicode form."""

from unicodedata import normalize

from hypothesis import given
from hypothesis import strategies as st

from fewfix.schemas.frames import Shot
from fewfix.schemas.spelling import FoldSpellings
from fewfix.surveys.datasets.readers import read_survey
from tests.support.simulation import InMemoryTrainer

COMPOSED, DECOMPOSED = (normalize(form, "Küche") for form in ("NFC", "NFD"))


def create_shots(*labels, **fields):
    return [Shot(label=label, rssi={"a": -40 - index}, **fields) for index, label in enumerate(labels)]


@given(st.lists(st.sampled_from([COMPOSED, DECOMPOSED, "KÜCHE", "küche"]), min_size=1, max_size=5))
def test_a_label_keeps_its_first_spelling(spellings):
    trainer = InMemoryTrainer()
    trainer.apply_record(FoldSpellings(), *create_shots(*spellings))
    assert [shot.label for shot in trainer.site_state] == [spellings[0]] * len(spellings)


def test_a_file_has_one_spelling_of_each_label_and_zone(tmp_path):
    (survey := tmp_path / "survey.csv").write_text(
        f"label,zone,a\n{COMPOSED},East,-40\n{DECOMPOSED},EAST,-41\nhall,east,-70\n"
    )
    assert {(shot.label, shot.zone) for shot in read_survey(survey)} == {(COMPOSED, "East"), ("hall", "East")}


def test_a_site_that_was_stored_with_both_spellings_keeps_them():
    trainer = InMemoryTrainer()
    trainer.apply_record(*create_shots("Kitchen", "kitchen"))
    trainer.apply_record(FoldSpellings(), *create_shots("kitchen", "KITCHEN"))
    assert [shot.label for shot in trainer.site_state] == ["Kitchen", "Kitchen", "kitchen", "kitchen"]
