"""Detection of several Theengs gateways on the default topic, where no message identifies its sender."""

import math
import time
from collections.abc import Callable

import structlog
from cachetools import TTLCache

from ...schemas.errors import InputError
from ...schemas.frames import Frame, is_valid_level
from ...streams.monitoring.problems import ProblemReporter
from ..theengs import DEFAULT_GATEWAY, DEFAULT_TOPIC

_ADVICE = "give each Theengs gateway its own publish_topic, such as home/kitchen/BTtoMQTT"
_DEFAULT_TOPIC_MESSAGE = f"a gateway uses the default topic {DEFAULT_TOPIC}, which does not identify it: {_ADVICE}"
_SHARED_TOPIC_MESSAGE = f"several gateways publish on {DEFAULT_TOPIC}, so their sightings are dropped: {_ADVICE}"

_MIN_JUMP_DB = 12.0
_MAX_PAIR_SECONDS, _MAX_DEVICES = 15.0, 10_000
_SINGLE_JUMP_RATE, _SHARED_JUMP_RATE = 0.15, 0.5  # among consecutive levels of a device, from one gateway or several
_JUMP_SCORE = math.log(_SHARED_JUMP_RATE / _SINGLE_JUMP_RATE)
_NO_JUMP_SCORE = math.log((1 - _SHARED_JUMP_RATE) / (1 - _SINGLE_JUMP_RATE))
_ALARM_SCORE = 12.0  # 10 consecutive jumps
_REJECT_INTERVAL_SECONDS = 60.0
_PROBLEM_TIMEOUT_SECONDS = 120.0

log = structlog.get_logger("fewfix.bridge")


class SharedTopicDetector:
    """A CUSUM test of the log-likelihood ratio: interleaved gateways make a device's level jump between reports."""

    def __init__(self, site: str, problem_reporter: ProblemReporter) -> None:
        self._site, self._problem_reporter = site, problem_reporter
        self._level_by_device = TTLCache[str, float](_MAX_DEVICES, _MAX_PAIR_SECONDS)
        self._score, self._is_shared, self._problem = 0.0, False, ""
        self._last_seen_time = self._next_reject_time = 0.0

    def accept_frame(self, frame: Frame, add_reject: Callable[[ValueError], None]) -> bool:
        """Return whether `frame`, from the default topic, is usable. Dropped frames share one reject per minute."""
        if (level := frame.rssi[DEFAULT_GATEWAY]) is not None and is_valid_level(level):
            if (previous_level := self._level_by_device.get(frame.device)) is not None:
                step = _JUMP_SCORE if abs(level - previous_level) >= _MIN_JUMP_DB else _NO_JUMP_SCORE
                self._score = min(max(self._score + step, 0.0), 2 * _ALARM_SCORE)
                self._is_shared = self._score >= _ALARM_SCORE or (self._is_shared and self._score > 0)
            self._level_by_device[frame.device] = level
        self._last_seen_time = now = time.monotonic()
        if (problem := _SHARED_TOPIC_MESSAGE if self._is_shared else _DEFAULT_TOPIC_MESSAGE) != self._problem:
            self._problem = problem
            self._problem_reporter.set_problem(DEFAULT_TOPIC, problem, self._site)
            log.warning(problem)
        if self._is_shared and now >= self._next_reject_time:
            self._next_reject_time = now + _REJECT_INTERVAL_SECONDS
            add_reject(InputError(_SHARED_TOPIC_MESSAGE))
        return not self._is_shared

    def expire_problem(self) -> None:
        """Clear the health problem once the default topic is silent."""
        if self._problem and time.monotonic() > self._last_seen_time + _PROBLEM_TIMEOUT_SECONDS:
            self._score, self._is_shared, self._problem = 0.0, False, ""
            self._problem_reporter.clear_problem(DEFAULT_TOPIC)
