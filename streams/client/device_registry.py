"""A reader of the registry topic, which holds the enrolled devices."""

from threading import Lock

from ...schemas.registry import DeviceRegistry, RegisteredDevice
from ...schemas.settings import Settings
from ..kafka.reader import Subscription


class RegistryReader:
    """Thread-safe. The constructor blocks until it has read the whole topic."""

    def __init__(self, settings: Settings) -> None:
        self._subscription = Subscription(settings, settings.topics.registry, bytes, from_start=True)
        self._lock, self._registry = Lock(), DeviceRegistry()
        self.read_to_end()

    def __len__(self) -> int:
        return len(self._registry)

    def read_to_end(self) -> None:
        with self._lock:
            for record in self._subscription.read_to_end():
                self._registry.apply_record(record.key(), record.value())

    def list_devices(self, site: str | None = None) -> list[RegisteredDevice]:
        """Read to the end of the topic, and return the devices of `site`, or of all sites, sorted."""
        self.read_to_end()
        with self._lock:
            return [entry for key, entry in sorted(self._registry.items()) if site in (None, key[0])]

    def poll_changes(self) -> None:
        """Apply the records that have arrived, without blocking."""
        if self._lock.acquire(blocking=False):
            try:
                for record in self._subscription.poll_records(0):
                    self._registry.apply_record(record.key(), record.value())
            finally:
                self._lock.release()

    def is_enrolled(self, site: str, device: str) -> bool:
        """`device` is an id as it appears in Kafka. The answer is as of the last read."""
        return (site, device) in self._registry

    def close(self) -> None:
        self._subscription.close()
