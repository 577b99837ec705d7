"""Infers from column names the role (message field) and unit of each column, and which cannot be anchors."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from unicodedata import normalize

from ..files.formula_escaping import unescape_formula
from ..files.read_options import ReadOptions, TimeUnit

_NAMES_BY_ROLE = {
    "label": "label place location point room position locationid pointid rp",
    "zone": "zone area",
    "x": "x posx xpos positionx xposition coordx xcoord xcoordinate xm easting",
    "y": "y posy ypos positiony yposition coordy ycoord ycoordinate ym northing",
    "latitude": "",  # these two are found by `find_geographic_columns`, or selected by the user
    "longitude": "",
    "floor": "floor floorid floornumber storey",
    "device": "device deviceid devicename devicemac tag tagid tagmac",
    "ts": "ts time timestamp datetime unixtime epoch uptime elapsedrealtime timesinceboot millis micros nanos",
    "date": "date",
    "site": "site",
    "batch": "batch",
    "id": "shotid",
    "anchor": "anchor anchorid ap apid apmac bssid gateway gatewayid gatewaymac receiver",
    "rssi": "rssi rss rssidbm dbm signal signalstrength signallevel signalquality",
    "file": "file filename capture path",
}
COLUMN_ROLES = tuple(_NAMES_BY_ROLE)
_ROLE_BY_NAME = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split()}
_ADDRESS_NAMES = frozenset(["mac", "macaddress", "address", "beacon", "beaconid"])  # the anchor or the device
_GEOGRAPHIC_NAMES_BY_AXIS = {"x": ("longitude", "lon", "lng", "long"), "y": ("latitude", "lat")}
LEVEL_WORDS = frozenset(["rssi", "rss", "dbm", "db", "signal", "strength", "level", "quality"])
_TIME_UNIT_BY_NAME = {
    name: TimeUnit(names.split()[0])
    for names in (
        "s sec secs seconds",
        "ms msec millis milliseconds",
        "us μs usec micros microseconds",
        "ns nsec nanos nanoseconds",
    )
    for name in names.split()
}
_TIME_NAME_PATTERN = re.compile(f"({_NAMES_BY_ROLE['ts'].replace(' ', '|')}|)({'|'.join(_TIME_UNIT_BY_NAME)})")
_HEX_PAIR = "[0-9a-f]{2}"
_ADDRESS_PATTERN = re.compile(
    "|".join(
        rf"(?<![^\W_])(?<!\b{_HEX_PAIR}{separator})(?:{_HEX_PAIR}{separator}){{5}}{_HEX_PAIR}"
        rf"(?![^\W_]|{separator}{_HEX_PAIR}\b)"
        for separator in ":-_"
    )
    + r"|(?<![\w.])(?:[0-9a-f]{4}\.){2}[0-9a-f]{4}(?![\w.])|(?<=[(\[])[0-9a-f]{12}(?=[)\]])"
    + r"|(?<=^rssi[ _])[0-9a-f]{12}$|^[0-9a-f]{12}(?=[ _]rssi$)",
    re.IGNORECASE,
)
_BRACKETED_UNIT_PATTERN = re.compile(r"(?<!\s)\s*[(\[]([^()\[\]]*)[)\]]$")
_NON_ANCHOR_PATTERN = re.compile(
    r"(pos|mag|acc|accel|gyro?)?[xyz](pos|m|cm|mm)?|lat|lon|lng|long|alt|temp|level"
    r"|(mean|avg|average|median|min|max|best|total|sum)(rssi?|dbm|signal|level)?|rssi?(mean|avg|median|min|max)"
    r"|(.* )?(latitude|longitude|altitude|elevation|height|heading|azimuth|yaw|pitch|roll|angle|temperature"
    r"|noise|noisefloor|snr|rtt|tx|txpower|power|offset|gain|threshold)( (dbm?|c|deg|level|floor|[\d ]+))?"
)
_POSITIVE_QUANTITY_PATTERN = re.compile(
    r"id|index|count|seq|(.* )?(battery|charge|humidity|confidence|accuracy|channel|frequency|age|speed|distance)( .*)?"
)
_OTHER_QUANTITY_PATTERN = re.compile(r"noise(floor)?|snr|rtt|tx(power)?|offset|channel|freq(uency)?|age|count|distance")


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without separators and without a bracketed unit."""
    return re.sub(r"[\s_#.:/-]", "", _BRACKETED_UNIT_PATTERN.sub("", normalize("NFKC", name)).casefold())


def parse_unit(name: str) -> str:
    unit_match = _BRACKETED_UNIT_PATTERN.search(normalize("NFKC", name))
    return unit_match[1].strip().lower() if unit_match else "%" * name.endswith("%")


def parse_time_unit(name: str) -> TimeUnit | None:
    """Return the unit in a name such as `timestamp (us)`, `time [ms since boot]` or `timestamp_ns`."""
    name_match = _TIME_NAME_PATTERN.fullmatch(normalize_column_name(name))
    words = [*parse_unit(name).split(), name_match[2] if name_match else ""]
    return next(filter(None, map(_TIME_UNIT_BY_NAME.get, words)), None)


@lru_cache(maxsize=1 << 14)
def parse_anchor_name(name: str, is_whole: bool = False) -> str:
    """Return `name` without its unit. Unless `is_whole`, return only its MAC address if it contains exactly one."""
    if not is_whole and len(addresses := _ADDRESS_PATTERN.findall(name)) == 1:
        return addresses[0].replace("_", ":")
    has_level_unit = parse_unit(name) in ("db", "dbm", "%")
    return unescape_formula(_BRACKETED_UNIT_PATTERN.sub("", name).removesuffix("%").strip() if has_level_unit else name)


@lru_cache(maxsize=1 << 12)
def get_default_role(name: str) -> str | None:
    if _ADDRESS_PATTERN.search(name):
        return None
    name_match = _TIME_NAME_PATTERN.fullmatch(normalized_name := normalize_column_name(name))
    return "ts" if name_match and name_match[1] else _ROLE_BY_NAME.get(normalized_name)


def is_address_name(name: str) -> bool:
    return normalize_column_name(name) in _ADDRESS_NAMES


def is_non_anchor_name(name: str, has_positive_values: bool = False) -> bool:
    """Return whether `name` denotes another quantity, whose values may look like levels."""
    if parse_unit(name) in ("m", "cm", "mm", "ft", "s", "ms", "deg", "°", "°c", "μt", "ut"):
        return True
    name, address_count = _ADDRESS_PATTERN.subn("", name)
    words = re.findall(r"[^\W_]+", _BRACKETED_UNIT_PATTERN.sub("", name).casefold())
    if address_count:  # the rest is a network's name, unless it is exactly that of a quantity
        return bool(_OTHER_QUANTITY_PATTERN.fullmatch("".join(word for word in words if word not in LEVEL_WORDS)))
    if has_positive_values and _POSITIVE_QUANTITY_PATTERN.fullmatch(" ".join(words)):
        return True
    return bool(get_default_role(name)) or any(
        map(_NON_ANCHOR_PATTERN.fullmatch, (" ".join(words), normalize_column_name(name)))
    )


def match_columns(header: Sequence[str], patterns: Iterable[str]) -> set[int]:
    """Return the indices in `header` that match any of `patterns`, as a name or shell pattern, ignoring case."""
    return {
        index
        for pattern in map(str.casefold, patterns)
        for index, name in enumerate(map(str.casefold, header))
        if pattern in (name, parse_anchor_name(name)) or fnmatchcase(name, pattern)
    }


def find_geographic_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the column indices of longitude and latitude, under the keys x and y."""
    return {
        role: index
        for role, names in _GEOGRAPHIC_NAMES_BY_AXIS.items()
        for index, name in enumerate(header)
        if normalize_column_name(name) in names
    }


def assign_column_roles(header: Sequence[str], read_options: ReadOptions, fields: Collection[str]) -> dict[str, int]:
    """Return the column index by role. Raise ValueError if the column of one of `fields` is ambiguous."""
    column_by_role = {}
    for role, name in read_options.columns.items():
        candidates = [index for index, title in enumerate(header) if title == name] or [
            index for index, title in enumerate(header) if normalize_column_name(title) == normalize_column_name(name)
        ]
        if name and len(candidates) == 1:
            column_by_role[role] = candidates[0]
        elif name and role in fields:
            raise ValueError(f"--column {role}={name}: expected one column with that name, found {len(candidates)}")
    reserved_columns = {*column_by_role.values(), *match_columns(header, read_options.skip)}
    unassigned_name_by_column = {
        index: name
        for index, name in enumerate(header)
        if index not in reserved_columns and not _ADDRESS_PATTERN.search(name)
    }
    candidates_by_role: dict[str, list[int]] = {role: [] for role in COLUMN_ROLES if role not in read_options.columns}
    for index, name in unassigned_name_by_column.items():
        candidates_by_role.get(get_default_role(name) or "", []).append(index)

    def has_candidate(role: str) -> bool:
        return role in column_by_role or bool(candidates_by_role.get(role))

    def add_fallback_candidates(role: str, names: Collection[str]) -> None:
        if role in candidates_by_role and not candidates_by_role[role]:
            candidates_by_role[role] = [
                index for index, name in unassigned_name_by_column.items() if normalize_column_name(name) in names
            ]

    room_columns = [index for index, name in unassigned_name_by_column.items() if normalize_column_name(name) == "room"]
    if room_columns and ("label" in column_by_role or candidates_by_role.get("label", room_columns) != room_columns):
        candidates_by_role["label"] = [
            index for index in candidates_by_role.get("label", []) if index not in room_columns
        ]
        add_fallback_candidates("zone", ["room"])
    has_address = any(map(is_address_name, unassigned_name_by_column.values()))
    add_fallback_candidates(
        "rssi" if not has_candidate("rssi") and (has_candidate("anchor") or has_address) else "floor", ["level"]
    )
    if has_candidate("anchor") or has_address:
        add_fallback_candidates("rssi", ["quality", "signal%", "quality%"])
    add_fallback_candidates(
        "anchor" if has_candidate("rssi") and not has_candidate("anchor") else "device", _ADDRESS_NAMES
    )
    for role, candidates in candidates_by_role.items():
        candidates = [index for index in candidates if normalize_column_name(header[index]) == role] or candidates
        if len(candidates) > 1 and role in fields:
            first, second = (header[index] for index in candidates[:2])
            advice = "rename one" if first == second else f"choose with --column {role}=NAME"
            raise ValueError(f"columns {first!r} and {second!r} both match the field {role}: {advice}")
        if candidates:
            column_by_role[role] = candidates[0]
    return column_by_role


def format_column_names(names: Iterable[str]) -> str:
    """Join `names`, abbreviating as a range four or more that are MAC addresses or differ only in their digits."""
    names_by_pattern: dict[str, list[str]] = {}
    for name in names:
        is_address = re.fullmatch(r"[0-9a-f]{12}", normalize_column_name(name))
        names_by_pattern.setdefault("address" if is_address else re.sub(r"\d+", "0", f" {name}"), []).append(
            name or "(no name)"
        )
    return ", ".join(
        ", ".join(group) if len(group) < 4 else f"{group[0]} to {group[-1]}" for group in names_by_pattern.values()
    )
