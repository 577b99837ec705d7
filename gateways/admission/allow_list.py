import re
from collections.abc import Iterable
from fnmatch import translate
from itertools import chain
from typing import Self

from ...schemas.errors import FewfixError
from ...schemas.frames import MAX_NAME_LENGTH
from ...schemas.identifiers import normalize_device_name
from ...schemas.settings import Settings
from ..beacons import normalize_beacon_id
from ..secret_redaction import redact_identity_keys
from ..settings import GatewaySettings
from ..sightings import parse_address
from .identity_keys import AddressResolver

ENROLMENT_ADVICE = (
    "`fewfix devices` lists them: enrol one with `fewfix registry add-device` or --allow NAME, or all with --allow '*'"
)


def normalize_entry(entry: str) -> str:
    """Return the name that the frames of `entry`, a name, an address or an `irk:KEY`, have after admission."""
    return normalize_device_name(redact_identity_keys(entry))


def parse_aliases(text: str) -> list[tuple[str, str]]:
    """Return the name and id of each comma-separated `NAME=ID` item. An item may have a key, so errors quote none."""
    aliases = []
    for number, item in enumerate(filter(str.strip, text.split(",")), 1):
        name, _, device_id = map(str.strip, item.partition("="))
        if not (0 < len(name) <= MAX_NAME_LENGTH and device_id) or "*" in name + device_id:
            raise FewfixError(f"FEWFIX_ALIASES: item {number} should be NAME=ID, without patterns")
        aliases.append((name, device_id))
    return aliases


class AllowList:
    """Case-insensitive device names, MAC addresses in any notation, and `*` patterns. `entries=None` is no list."""

    def __init__(self, entries: Iterable[str] | None = None, aliases: Iterable[tuple[str, str]] = ()) -> None:
        """`aliases` are pairs of a name and one of its ids. Their names are tracked, like exact entries."""
        self.is_configured, aliases = entries is not None, list(aliases)
        entries = ["*"] if entries is None else [re.sub(r"(?i)^irk:\*$", "irk-*", entry) for entry in entries]
        self.address_resolver = AddressResolver([*entries, *chain.from_iterable(aliases)])
        self.alias_by_id = _index_aliases(aliases)
        """By case-folded id."""
        self._entries = [*map(normalize_entry, entries), *self.alias_by_id.values()]
        self._names = {entry.casefold() for entry in self._entries}
        patterns = [translate(re.sub(r"[?[]", r"[\g<0>]", name)) for name in self._names if "*" in name]
        self._patterns = re.compile("|".join(patterns) or "(?!)")

    @classmethod
    def from_options(cls, options: Iterable[str] | None = None) -> Self:
        """Parse the comma-separated entries of the `--allow` `options`, or of FEWFIX_ALLOW if there are none."""
        settings = GatewaySettings.from_environment()
        aliases = parse_aliases(settings.aliases.get_secret_value()) if settings.aliases else []
        if (text := ",".join(options) if options else settings.allow) is None:
            return cls(None, aliases)
        if not (entries := [entry.strip() for entry in text.split(",") if entry.strip()]):
            raise FewfixError("the allow-list names no device: set --allow or FEWFIX_ALLOW to names, or to * for all")
        return cls(entries, aliases)

    def to_event_allow_list(self, settings: Settings) -> Self:
        """Return the list that matches the same devices in events, where `settings.device_key` pseudonymizes them."""
        if settings.device_key is None or "*" in self._names:
            return self
        if any("*" in entry for entry in self._entries):
            raise FewfixError("with FEWFIX_DEVICE_KEY no pattern can match an event: name each device, or allow *")
        case_variants = {variant for entry in self._entries for variant in (entry, entry.lower(), entry.upper())}
        return type(self)(map(settings.device_id, case_variants))

    def is_tracked(self, device: str, is_passive: bool) -> bool:
        """Test `device` against the list. Without a list, only devices that post their own scans are tracked."""
        return device in self and (self.is_configured or not is_passive)

    def has_exact_entry(self, device: str) -> bool:
        """Return whether `device` matches an entry that is not a pattern."""
        return device.casefold() in self._names

    def __contains__(self, device: str) -> bool:
        name = device.casefold()
        return name in self._names or self._patterns.match(name) is not None


def _index_aliases(aliases: list[tuple[str, str]]) -> dict[str, str]:
    """A name is an id of its own device too, so that `ID=OTHER_ID` joins two ids under the first."""
    alias_by_id: dict[str, str] = {}
    for alias in aliases:
        name = normalize_entry(alias[0])
        for device_id in (name, parse_address(alias[1]) or normalize_entry(alias[1])):
            if (other_name := alias_by_id.setdefault(normalize_beacon_id(device_id).casefold(), name)) != name:
                raise FewfixError(f"FEWFIX_ALIASES: {device_id!r} has two names, {other_name!r} and {name!r}")
    return alias_by_id
