"""Fixtures that the history's and the console's tests share."""

import pytest

from tests.support.web import api  # noqa: F401


@pytest.fixture(scope="session")
def database_url(api, tmp_path_factory):  # noqa: F811
    """The one history of the shared pipeline, because its web server keeps the first file that a writer announces."""
    assert "start `fewfix history-writer`" in api.get("/api/visits", 503)["message"]
    return f"sqlite:///{tmp_path_factory.mktemp('history') / 'history.sqlite'}"
