"""The integrity check of a file from `fewfix shots export`."""

import pytest

from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Shot
from fewfix.schemas.plans import Plan
from fewfix.surveys.datasets.readers import read_survey
from fewfix.surveys.datasets.site_export import write_export
from tests.support.browser import CONTROL_POINTS, create_image


def write_backup(path, site="default", labels=("hall", "lab", "desk")):
    shots = [Shot(site=site, label=label, id=label, rssi={"a": -40 - 9 * index}) for index, label in enumerate(labels)]
    write_export(path, shots, [], [Plan(site=site, picture=create_image(), **CONTROL_POINTS)])
    return path


def test_backup_truncated_at_any_offset_is_rejected(tmp_path):
    content = write_backup(path := tmp_path / "backup.jsonl").read_bytes()
    assert len(read_survey(path)) == 3
    line_ends = [index + 1 for index, byte in enumerate(content[:-1]) if byte == ord("\n")]
    for length in {*line_ends, *range(0, len(content) - 1, 37)}:
        path.write_bytes(content[:length])
        with pytest.raises(FewfixError, match="incomplete" if length in line_ends else None):
            read_survey(path, on_non_shot_item=lambda _: None)
