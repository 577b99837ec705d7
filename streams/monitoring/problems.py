"""Publishes a process's current problems on the control topic, for `fewfix health` and the API."""

import time
from contextlib import suppress
from threading import Lock

from ...schemas.control_messages import Problem, ProblemReport
from ...schemas.errors import FewfixError
from ...schemas.reports import MAX_RECEIPT_ENTRIES
from ...schemas.settings import Settings
from ..kafka.producer import BlockingProducer

_REPEAT_INTERVAL_SECONDS = 30.0
_EXPIRY_SECONDS = 3 * _REPEAT_INTERVAL_SECONDS  # the report of a stopped process expires


class ProblemReporter:
    """Any thread may set and clear problems. One thread calls `publish_report`."""

    def __init__(self, settings: Settings, process_name: str) -> None:
        self._topic, self._process_name = settings.topics.control, process_name
        self._producer, self._lock = BlockingProducer(settings, self._topic), Lock()
        self._problem_by_name: dict[str, Problem] = {}
        self._published_problems: list[Problem] | None = None
        self._next_repeat_time = 0.0

    def set_problem(self, name: str, message: str, site: str | None = None, offline_gateway: str | None = None) -> None:
        """Add or replace the problem with the key `name`. With `site=None` it applies to all sites."""
        with self._lock:
            self._problem_by_name[name] = Problem(message=message, site=site, offline_gateway=offline_gateway)

    def clear_problem(self, name: str) -> None:
        with self._lock:
            self._problem_by_name.pop(name, None)

    def publish_report(self) -> None:
        """Enqueue the report if it has changed or its repeat interval has elapsed. Never blocks."""
        with self._lock:
            problems = list(self._problem_by_name.values())[:MAX_RECEIPT_ENTRIES]
        if problems != self._published_problems or (problems and time.monotonic() > self._next_repeat_time):
            key, value = ProblemReport(
                process=self._process_name, problems=problems, expires=time.time() + _EXPIRY_SECONDS
            ).to_record()
            with suppress(FewfixError):  # an earlier report has timed out: the next call retries
                self._producer.produce_record(self._topic, value, key=key, partition=0)
                self._published_problems, self._next_repeat_time = problems, time.monotonic() + _REPEAT_INTERVAL_SECONDS
