"""Classification of old frames as delayed (a replay, a gateway's backlog) or as stamped by an offset clock.

Both have a `ts` long before their arrival. An offset clock advances at the rate of the arrivals, and a backlog faster.
"""

from typing import NamedTuple

MIN_UNIX_TIME = 1e9
"""A smaller `ts` counts from a boot, or comes from a clock that was never set."""

_MIN_OBSERVATION_SECONDS = 5.0
_JITTER_SECONDS, _RATE_TOLERANCE = 2.0, 0.25


class Lateness(NamedTuple):
    """The state of a device whose last frame had a `ts` long before its arrival."""

    is_delayed: bool
    first_ts: float
    """The `ts` of the frame since which the device's clock has advanced at the rate of the arrivals."""
    first_arrival: float
    last_arrival: float


def update_lateness(
    previous: Lateness | None, ts: float, arrival_time: float, max_age_seconds: float
) -> Lateness | None:
    """Return the next state, or None if the frame is at most `max_age_seconds` old or `ts` is not a Unix time."""
    if arrival_time - ts <= max_age_seconds or ts < MIN_UNIX_TIME:
        return None
    if previous is not None:
        elapsed_seconds = arrival_time - previous.first_arrival
        if abs(ts - previous.first_ts - elapsed_seconds) <= _JITTER_SECONDS + _RATE_TOLERANCE * elapsed_seconds:
            return previous._replace(is_delayed=elapsed_seconds < _MIN_OBSERVATION_SECONDS, last_arrival=arrival_time)
    return Lateness(True, ts, arrival_time, arrival_time)
