"""Runs commands in the test's process, which avoids the interpreter's startup time."""

from typer.testing import CliRunner

from fewfix.cli.main import app
from tests.support.pipeline import read_csv


def invoke_command(*arguments, environment=None, status=0):
    """Return the command's standard output and standard error. Exceptions propagate."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def fit_and_locate(directory, survey, scans, *options):
    """Run `fit` and `locate`, both with `options`, and return the rows of the fixes."""
    invoke_command("fit", survey, "-o", directory / "site", *options)
    invoke_command("locate", directory / "site", scans, "-o", directory / "fixes.csv", *options)
    return read_csv(directory / "fixes.csv")
