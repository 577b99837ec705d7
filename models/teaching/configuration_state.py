"""A site's zones, rules, anchors and control points, replayed from the shots topic.

A method that raises ValueError modifies nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal

from ...schemas.configuration import MAX_REGISTERED_ANCHORS, MAX_RULES, MAX_ZONES, Anchor, Rule, SiteConfiguration, Zone
from ...schemas.corrections import Configure, Remove
from ...schemas.errors import InputError
from ...schemas.frames import Shot
from ...schemas.identifiers import compute_anchor_id
from ...schemas.spelling import fold_name
from ..inference.georeference import Georeference
from .changes import Change, LogPosition
from .quota import check_available_bytes

MAX_SITE_VERTICES = 200_000

_ITEM_BYTES, _VERTEX_BYTES = 1000, 200
_LIMIT_BY_SECTION = {"zones": MAX_ZONES, "rules": MAX_RULES, "anchors": MAX_REGISTERED_ANCHORS}
_CONTROL_POINTS_KEY = "control_points", ""
_NO_CONTROL_POINTS = "the site has no control points: set them with `fewfix georeference`"

type _Section = Literal["zones", "rules", "anchors", "control_points"]
type _Updates = dict[tuple[_Section, str], Any]
"""The new value of each item, by section and name. None removes the item."""


class ConfigurationState:
    def __init__(self, site: str, has_positioned_shots: Callable[[], bool]) -> None:
        self.current = SiteConfiguration(site=site)
        """Immutable: each change replaces it."""
        self.used_bytes = 0
        self._has_positioned_shots = has_positioned_shots
        self._georeference: Georeference | None = None
        self._has_derived_origin = False

    def apply_configure(
        self, message: Configure, label_zones: Collection[str], log_position: LogPosition, available_bytes: int
    ) -> Change | None:
        """Return None if `message` changes nothing. `label_zones` are the zones that the site's shots define."""
        georeference = Georeference(message.control_points) if message.control_points else self._georeference
        updates: _Updates = {_CONTROL_POINTS_KEY: message.control_points} if message.control_points else {}
        updates |= {("zones", zone.name): zone for zone in self._resolve_zones(message.zones, georeference)}
        polygon_names = [*self.current.zones, *(name for section, name in updates if section == "zones")]
        rules = _resolve_rules(message.rules, polygon_names or label_zones) if message.check_zones else message.rules
        updates |= {("rules", rule.name): rule for rule in rules}
        updates |= {("anchors", anchor.anchor): anchor for anchor in self._merge_anchors(message.anchors)}
        change = self._apply_updates("configure", updates, log_position, available_bytes)
        self._has_derived_origin &= message.control_points is None
        return change

    def apply_remove(self, message: Remove, log_position: LogPosition) -> Change | None:
        updates: _Updates = {}
        sections: list[tuple[_Section, Callable[[str], object]]] = [
            ("zones", fold_name),
            ("rules", str),
            ("anchors", compute_anchor_id),
        ]
        for section, normalize_name in sections:
            stored_names = {normalize_name(name): name for name in getattr(self.current, section)}
            for name in getattr(message, section):
                if (stored_name := stored_names.get(normalize_name(name))) is None:
                    raise InputError(t"site {self.current.site!r} has no {section[:-1]} {name!r}", field=section)
                updates[section, stored_name] = None
        if message.control_points:
            if self.current.control_points is None:
                raise InputError(t"site {self.current.site!r} has none", field="control_points")
            updates[_CONTROL_POINTS_KEY] = None
        return self._apply_updates("remove", updates, log_position, 0)

    def project_shot(self, shot: Shot) -> tuple[Shot, Georeference | None]:
        """Return `shot` in metres, and the georeference to pass to `adopt_georeference` once the shot is accepted.

        A site without any position in metres takes its origin from the first shot in degrees.
        """
        georeference = self._georeference
        is_origin_free = (georeference is None or self._has_derived_origin) and not self._has_positions(shot)
        if shot.latitude is None or shot.longitude is None:
            return shot, None if is_origin_free else georeference
        if is_origin_free and not (georeference and georeference.is_near_site(shot.latitude, shot.longitude)):
            georeference = Georeference.from_origin(shot.latitude, shot.longitude)
        if georeference is None:
            raise InputError(f"the site's other positions are in metres, and {_NO_CONTROL_POINTS}", field="latitude")
        return georeference.project_shot(shot).model_copy(update={"latitude": None, "longitude": None}), georeference

    def adopt_georeference(self, georeference: Georeference | None, log_position: LogPosition) -> None:
        if georeference is not self._georeference:
            updates: _Updates = {_CONTROL_POINTS_KEY: georeference and georeference.control_points}
            self._store_updates(updates, log_position, _ITEM_BYTES)
            self._has_derived_origin = georeference is not None

    def _has_positions(self, shot: Shot) -> bool:
        """Return whether anything is in metres. It is not evaluated if that cannot matter to `shot`."""
        if shot.latitude is None and (shot.x is None or self._georeference is None):
            return True
        has_anchor_positions = any(anchor.x is not None for anchor in self.current.anchors.values())
        return bool(self.current.zones) or has_anchor_positions or self._has_positioned_shots()

    def _resolve_zones(self, zones: list[Zone], georeference: Georeference | None) -> Iterator[Zone]:
        """Yield `zones` in metres, each with the spelling of the stored zone that it replaces."""
        stored_names, new_names = {fold_name(name): name for name in self.current.zones}, set[str]()
        for index, zone in enumerate(zones):
            if (folded_name := fold_name(zone.name)) in new_names:
                raise InputError(t"{zone.name!r} occurs twice: rename one, or merge them", field=f"zones.{index}.name")
            new_names.add(folded_name)
            try:
                if zone.units == "degrees" and georeference is None:
                    raise InputError(f"are in degrees, but {_NO_CONTROL_POINTS}")
                zone = georeference.project_zone(zone) if georeference and zone.units == "degrees" else zone
            except ValueError as error:
                raise InputError.from_error(error).with_field(f"zones.{index}.coordinates") from None
            yield zone.model_copy(update={"name": stored_names.get(folded_name, zone.name)})

    def _merge_anchors(self, anchors: list[Anchor]) -> list[Anchor]:
        stored_anchors = {compute_anchor_id(name): anchor for name, anchor in self.current.anchors.items()}
        merged_anchors: dict[int, Anchor] = {}
        for anchor in anchors:
            anchor_id = compute_anchor_id(anchor.anchor)
            previous = merged_anchors.get(anchor_id) or stored_anchors.get(anchor_id, anchor)
            fields = anchor.model_dump(exclude_none=True, exclude={"anchor"})
            merged_anchors[anchor_id] = previous.model_copy(update=fields)
        return list(merged_anchors.values())

    def _apply_updates(
        self, op: str, updates: _Updates, log_position: LogPosition, available_bytes: int
    ) -> Change | None:
        if not (updates := {key: item for key, item in updates.items() if item != self._get_item(*key)}):
            return None
        previous_items: _Updates = {key: self._get_item(*key) for key in updates}
        self._store_updates(updates, log_position, available_bytes)

        def restore_items(undo_position: LogPosition, undo_available_bytes: int) -> int:
            if conflicts := {key: item for key, item in updates.items() if item != self._get_item(*key)}:
                raise InputError(f"a later change affects {_summarize_items(conflicts)}: undo that first")
            self._store_updates(previous_items, undo_position, undo_available_bytes)
            return 0

        summary = f"{'set' if op == 'configure' else op} {_summarize_items(updates)}"
        retained_bytes = sum(map(_count_item_bytes, (*previous_items.values(), *updates.values())))
        return Change(op, summary, log_position, 0, retained_bytes, restore_items)

    def _store_updates(self, updates: _Updates, log_position: LogPosition, available_bytes: int) -> None:
        fields: dict[str, Any] = {}
        for section, limit in _LIMIT_BY_SECTION.items():
            items = getattr(self.current, section) | {name: item for (s, name), item in updates.items() if s == section}
            fields[section] = {name: item for name, item in items.items() if item is not None}
            self._check_limit(len(fields[section]), limit, section)
        vertex_count = sum(zone.vertex_count for zone in fields["zones"].values())
        self._check_limit(vertex_count, MAX_SITE_VERTICES, "vertices of zones")
        used_bytes = _ITEM_BYTES * sum(map(len, fields.values())) + _VERTEX_BYTES * vertex_count
        check_available_bytes(used_bytes - self.used_bytes, max(available_bytes, 0))
        if _CONTROL_POINTS_KEY in updates:
            fields["control_points"] = control_points = updates[_CONTROL_POINTS_KEY]
            self._georeference = Georeference(control_points) if control_points else None
        fields["has_had_rules"] = self.current.has_had_rules or bool(fields["rules"])
        self.current = self.current.model_copy(update=fields | {"version": log_position.record_position})
        self.used_bytes = used_bytes

    def _check_limit(self, count: int, limit: int, resource_name: str) -> None:
        if count > limit:
            raise InputError(
                t"site {self.current.site!r} has reached the limit of {limit:,} {resource_name}", "too_large"
            )

    def _get_item(self, section: _Section, name: str) -> Any:
        return self.current.control_points if section == "control_points" else getattr(self.current, section).get(name)


def _resolve_rules(rules: list[Rule], zone_names: Collection[str]) -> Iterator[Rule]:
    """Yield `rules` with the site's spelling of their zones. Raise `InputError` for an unknown zone."""
    for index, rule in enumerate(rules):
        if rule.zone is None:
            yield rule
        else:
            yield rule.model_copy(update={"zone": resolve_zone_name(rule.zone, zone_names, f"rules.{index}.zone")})


def resolve_zone_name(name: str, zone_names: Collection[str], field: str = "zone") -> str:
    """Return the spelling of `name` in `zone_names`. Raise `InputError` for `field` if it is not among them."""
    if name in zone_names:
        return name
    if spelling := next((zone for zone in zone_names if fold_name(zone) == fold_name(name)), None):
        return spelling
    hint = f": its zones are {', '.join(sorted(zone_names)):.200}" if zone_names else ""
    raise InputError(t"the site has no zone {name!r}{hint}", field=field)


def _count_item_bytes(item: object) -> int:
    return _ITEM_BYTES + (_VERTEX_BYTES * item.vertex_count if isinstance(item, Zone) else 0)


def _summarize_items(updates: _Updates) -> str:
    """Return text such as `3 zones, rule overstay`."""
    names_by_section = defaultdict[str, list[str]](list)
    for section, name in updates:
        names_by_section[section].append(name)
    parts = ["the control points"] if names_by_section.pop("control_points", None) else []
    for section, names in names_by_section.items():
        parts.append(f"{section[:-1]} {names[0]}" if len(names) == 1 else f"{len(names):,} {section}")
    return ", ".join(parts)
