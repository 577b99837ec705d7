"""An adapter that runs `PresenceTracker` on a state store of bytes."""

from collections.abc import Iterable

from fewfix.models.core.device_state import BinaryStateStore
from fewfix.models.core.frame_batch import DeviceKey
from fewfix.models.inference.location_events import Event
from fewfix.models.inference.presence import (
    PresenceState,
    PresenceTracker,
    ZoneEventFields,
    decode_presence_state,
    encode_presence_state,
)
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.settings import Settings


class PresenceStore:
    def __init__(self, states: BinaryStateStore, settings: Settings) -> None:
        self._states = states
        self._presence = PresenceTracker(self, settings.away_min_seconds, settings.away_max_seconds)

    def get(self, key: DeviceKey) -> PresenceState:
        return decode_presence_state(self._states.get(key))

    def update(self, states: Iterable[tuple[DeviceKey, PresenceState]]) -> None:
        self._states.update((key, encode_presence_state(state)) for key, state in states)

    def compute_zone_events(self, events: list[Event], models: dict[str, SiteModel]) -> list[ZoneEventFields]:
        self._presence.process_locations(events, models)
        zone_events = [event for device_events in self._presence.pending_events.values() for event in device_events]
        self._presence.acknowledge_events()
        return zone_events
