"""Admission of external frames: pseudonymization, allow-list filtering, and heartbeats for excluded frames."""

from collections.abc import Callable, Iterable, Sequence

from cachetools import TTLCache

from ...schemas.frames import Frame, Heartbeat
from ...schemas.settings import Settings
from ..sightings import Sighting
from .allow_list import AllowList
from .device_ids import DeviceIds
from .recent_devices import RecentDevices

_HEARTBEAT_INTERVAL_SECONDS = 5.0
_MAX_SITES = 10_000


class DeviceFilter:
    """For one thread. Pass `recent_devices` to `serve_discovery_requests`, so that `fewfix devices` lists them."""

    def __init__(
        self, allow_list: AllowList, settings: Settings, is_enrolled: Callable[[str, str], bool] = lambda *_: False
    ) -> None:
        """`is_enrolled(site, device)` tells whether the registry has a device, which is then tracked too."""
        self._is_enrolled, self._device_ids = is_enrolled, DeviceIds(allow_list.address_resolver)
        self._get_pseudonym = None if settings.device_key is None else settings.device_id
        self._allow_list, self._pseudonymize_message = allow_list, settings.pseudonymize_message
        self._recent_heartbeat_by_site = TTLCache[str, Heartbeat](_MAX_SITES, _HEARTBEAT_INTERVAL_SECONDS)
        self.recent_devices = RecentDevices()
        self.excluded_frame_count = 0

    def admit_frames(self, frames: Iterable[Frame], is_passive: bool = False) -> list[Frame | Heartbeat]:
        """Return the pseudonymized `frames` of tracked devices, and rate-limited site heartbeats for the others.

        `is_passive` is true for sightings by gateways, and false for scans that a device posts itself.
        """
        messages: list[Frame | Heartbeat] = []
        for frame in frames:
            site, device = frame.site, frame.device
            is_tracked = self._is_listed(site, device) or self._allow_list.is_tracked(device, is_passive)
            messages += self._admit_frame(frame, is_tracked)
        return messages

    def admit_sighting(self, sighting: Sighting) -> Sequence[Frame | Heartbeat]:
        """Like `admit_frames`, for a passive report whose device may have several ids."""
        return self._admit_frame(*self.identify_device(sighting))

    def identify_device(self, sighting: Sighting) -> tuple[Frame, bool]:
        """Return the frame of `sighting` with the name that the user has chosen, and whether the device is tracked."""
        frame = sighting.frame
        device, is_tracked = self._select_name(frame.site, self._device_ids.list_ids(sighting), sighting.shared_id)
        return frame if device == frame.device else frame.model_copy(update={"device": device}), is_tracked

    def _is_listed(self, site: str, device: str) -> bool:
        """Return whether `device` is enrolled or has an exact entry, under its name or its pseudonym."""
        if self._allow_list.has_exact_entry(device):
            return True
        if self._get_pseudonym is None:
            return self._is_enrolled(site, device)
        pseudonym = self._get_pseudonym(device)  # the name that `fewfix devices` prints
        return self._allow_list.has_exact_entry(pseudonym) or self._is_enrolled(site, pseudonym)

    def _select_name(self, site: str, ids: list[str], shared_id: str | None) -> tuple[str, bool]:
        """Select an alias, else the first of `ids` that is listed, else the first that matches a pattern."""
        if alias_by_id := self._allow_list.alias_by_id:
            for device in (*ids, shared_id or ""):
                if alias := alias_by_id.get(device.casefold()):
                    return alias, True
        for device in ids:
            if self._is_listed(site, device):
                return device, True
        for device in ids:
            if self._allow_list.is_tracked(device, is_passive=True):
                return device, True
        if shared_id is None:
            return ids[0], False
        return ids[0], self._is_listed(site, shared_id) or self._allow_list.is_tracked(shared_id, is_passive=True)

    def _admit_frame(self, original_frame: Frame, is_tracked: bool) -> Sequence[Frame | Heartbeat]:
        frame = original_frame if self._get_pseudonym is None else self._pseudonymize_message(original_frame)
        self.recent_devices.record_frame(frame, is_tracked)
        if is_tracked:
            return [frame]
        self.excluded_frame_count += 1
        return self.emit_heartbeat(frame.site)

    def emit_heartbeat(self, site: str) -> list[Heartbeat]:
        """Return a heartbeat for `site`, or none if it had one within `_HEARTBEAT_INTERVAL_SECONDS`."""
        if site in self._recent_heartbeat_by_site:
            return []
        self._recent_heartbeat_by_site[site] = heartbeat = Heartbeat(site=site)
        return [heartbeat]
