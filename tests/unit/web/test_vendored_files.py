"""The console's libraries are unmodified copies of the locked releases."""

import pytest

from tests.support.paths import ROOT

VENDOR_DIRECTORY = ROOT / "web/static/vendor"


@pytest.mark.skipif(not (ROOT / "node_modules").exists(), reason="requires `npm ci`")
def test_vendored_files_equal_their_releases():
    lines = (VENDOR_DIRECTORY / "files.txt").read_text().splitlines()
    source_by_target = {target: source for source, target in (line.split() for line in lines if line[0] != "#")}
    stored_files = set(VENDOR_DIRECTORY.glob("*/*"))
    assert stored_files == {VENDOR_DIRECTORY / target for target in source_by_target}
    for target, source in source_by_target.items():
        assert (VENDOR_DIRECTORY / target).read_bytes() == (ROOT / "node_modules" / source).read_bytes(), target
