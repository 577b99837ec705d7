"""Replay of the samples topic, which has live frames without their devices."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from ...schemas.control_messages import HealthSample, TrafficSample, parse_control_message
from ...schemas.settings import Settings
from ..kafka.reader import Subscription


class SampleLog[Sample: (HealthSample, TrafficSample)]:
    """A blocking reader of the samples of one type. Calls after the first read only the new records."""

    def __init__(self, settings: Settings, sample_type: type[Sample]) -> None:
        self._settings, self._sample_type = settings, sample_type
        self._samples_by_site: defaultdict[str, dict[bytes | None, Sample]] = defaultdict(dict)

    def read_samples(self, site: str) -> list[Sample]:
        for record in self._subscription.read_to_end():
            with suppress(ValueError):
                if isinstance(message := parse_control_message(record.value()), self._sample_type):
                    self._samples_by_site[message.site][record.key()] = message
        return list(self._samples_by_site[site].values())

    @cached_property
    def _subscription(self) -> Subscription[bytes]:
        return Subscription(self._settings, self._settings.topics.samples, bytes, from_start=True)
