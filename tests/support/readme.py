"""The README's example, which tests and benchmarks run as it is printed."""

import re

from tests.support.paths import ROOT

OFFLINE_COMMANDS = ("fit", "survey.csv", "-o", "my-site"), ("locate", "my-site", "scans.csv", "-o", "fixes.csv")


def write_example_files(directory):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"^cat > (\S+) <<'END'\n(.*?)^END$", readme, re.MULTILINE | re.DOTALL):
        (directory / name).write_text(content, encoding="utf-8")
