"""Association of the ids under which gateways report one device."""

import time

from ..beacons import BEACON_ID_PREFIX, normalize_beacon_id
from ..sightings import Sighting
from .identity_keys import AddressResolver

_GENERATION_SECONDS = 120.0  # longer than the scan cycle of any supported gateway
_MAX_GENERATION_SIZE = 50_000


class DeviceIds:
    """Remembers the specific id of each recent address, for the reports that have only the address.

    The entries are in two generations, since a `TTLCache` is too slow to update for every sighting.
    """

    def __init__(self, address_resolver: AddressResolver) -> None:
        self._address_resolver, self._generation_end_time = address_resolver, 0.0
        self._id_by_address: dict[str, str] = {}
        self._previous_id_by_address: dict[str, str] = {}

    def list_ids(self, sighting: Sighting) -> list[str]:
        """Return the ids of the device of `sighting`, most stable first: its key, its specific id, and its address."""
        device, address = sighting.frame.device, sighting.address
        if address is None:
            return _list_spellings(device)
        if (now := time.monotonic()) > self._generation_end_time or len(self._id_by_address) >= _MAX_GENERATION_SIZE:
            is_recent = now < self._generation_end_time + _GENERATION_SECONDS
            self._previous_id_by_address, self._id_by_address = self._id_by_address if is_recent else {}, {}
            self._generation_end_time = now + _GENERATION_SECONDS
        if device != address:
            self._id_by_address.setdefault(address, device)
        else:
            device = self._id_by_address.get(address) or self._previous_id_by_address.get(address, address)
        ids = [address] if device == address else [*_list_spellings(device), address]
        if self._address_resolver.has_keys and (key_name := self._address_resolver.resolve_address(address)):
            ids.insert(0, key_name)
        return ids


def _list_spellings(device: str) -> list[str]:
    """A user may have listed a beacon under the id with a signed major and minor."""
    return [device, normalize_beacon_id(device, is_signed=True)] if device.startswith(BEACON_ID_PREFIX) else [device]
