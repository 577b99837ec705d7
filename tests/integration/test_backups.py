"""Restoring a backup from `fewfix shots export` with `fewfix teach`."""

import pytest

from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Shot
from fewfix.schemas.reports import Refused
from tests.support.browser import create_image
from tests.support.in_process import invoke_command
from tests.unit.surveys.test_site_export import write_backup


def test_truncated_backup_publishes_nothing(pipeline, site, tmp_path):
    path = write_backup(tmp_path / "backup.jsonl", site)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    with pytest.raises(FewfixError, match="the backup is incomplete, with 2 of 4 lines"):
        invoke_command("teach", path, environment=pipeline.settings.to_environment())
    assert site not in pipeline.client.sites.names()


def test_site_with_only_floor_plan_is_restored(pipeline, site, tmp_path):
    path = write_backup(tmp_path / "backup.jsonl", site, labels=())
    assert "Taught 1 floor plan" in invoke_command("teach", path, environment=pipeline.settings.to_environment())
    assert [plan.picture for plan in pipeline.client.sites.plans(site)] == [create_image()]
    with pytest.raises(FewfixError, match="only floor plans"):
        write_backup(tmp_path / "backup.csv", site, labels=())


def test_restore_preserves_labels_that_differ_only_in_case(pipeline, site, tmp_path):
    path = write_backup(tmp_path / "backup.jsonl", site, labels=("Kitchen", "kitchen"))
    invoke_command("teach", path, environment=pipeline.settings.to_environment())
    assert [summary.label for summary in pipeline.client.sites.labels(site)] == ["Kitchen", "kitchen"]


def test_rejected_encoder_is_not_exported_and_does_not_change_version(pipeline, site):
    client = pipeline.client
    version = client.teach([Shot(site=site, label="hall", rssi={"a": -40})]).versions[site]
    with pytest.raises(Refused):
        client.upload_encoder(site, b"no encoder")
    assert (client.sites.list_encoders(site), client.sites.get_model_versions()[site]) == ([], version)
