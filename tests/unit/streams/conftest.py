from types import SimpleNamespace

import pytest

from fewfix.streams.faust_adapter import lease
from fewfix.streams.kafka import reader
from fewfix.streams.monitoring import probes
from fewfix.streams.runtime import worker_metrics


@pytest.fixture
def clock(monkeypatch):
    """A fake monotonic clock, which a test advances by assigning to `now`."""
    clock = SimpleNamespace(now=1000.0)
    for module in (lease, probes, reader, worker_metrics):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock
