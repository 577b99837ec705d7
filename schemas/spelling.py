"""Case folding and Unicode normalization of labels and zones: `Kitchen` and `kitchen` are the same name."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal
from unicodedata import normalize

from pydantic import BaseModel

from .frames import DEFAULT_SITE, LabeledPosition, Name


class FoldSpellings(BaseModel):
    """A marker on the shots topic. Names are compared exactly before it, and case-insensitively after it."""

    op: Literal["fold-spellings"] = "fold-spellings"
    format: Literal[1] = 1


class KeepSpellings(BaseModel):
    """On the shots topic: `names` are exempt from folding, as they were at the site that a backup comes from."""

    op: Literal["keep-spellings"] = "keep-spellings"
    format: Literal[1] = 1
    site: Name = DEFAULT_SITE
    names: list[Name]


class SpellingIndex:
    """Maps each label and zone of a site to the spelling in which it first occurred."""

    def __init__(self, label_exists: Callable[[str], bool] | None = None) -> None:
        """`label_exists` returns whether a label still exists. By default, all registered labels exist."""
        self.exact_names = set[str]()
        """Names that are never replaced."""
        self._label_exists, self._registered_zones = label_exists, set[str]()
        self._labels_by_key, self._zones_by_key = dict[str, str](), dict[str, str]()

    def register_names(self, position: LabeledPosition) -> None:
        if self._find_label(position.label) is None:
            self._labels_by_key[fold_name(position.label)] = position.label
        if position.zone:
            self._zones_by_key.setdefault(fold_name(position.zone), position.zone)
            self._registered_zones.add(position.zone)

    def resolve_label(self, label: str) -> str:
        is_exact = label in self.exact_names or (self._label_exists is not None and self._label_exists(label))
        return label if is_exact else self._find_label(label) or label

    def resolve_zone(self, zone: str | None) -> str | None:
        """Return the first spelling of `zone`. It may be that of a label, since a label is its own default zone."""
        if zone is None or zone in self.exact_names or zone in self._registered_zones:
            return zone
        return self._zones_by_key.get(fold_name(zone)) or self.resolve_label(zone)

    def normalize_names(self, position: LabeledPosition) -> None:
        position.label, position.zone = self.resolve_label(position.label), self.resolve_zone(position.zone)

    def _find_label(self, label: str) -> str | None:
        spelling = self._labels_by_key.get(fold_name(label))
        return (
            spelling if spelling is not None and (self._label_exists is None or self._label_exists(spelling)) else None
        )


def fold_name(name: str) -> str:
    """Return the key of Unicode's canonical caseless match."""
    return normalize("NFD", normalize("NFD", name).casefold())


def find_spelling_variants(names: Iterable[str]) -> list[str]:
    """Return the `names` that are equal to another one after folding."""
    distinct_names = set(names)
    counts = Counter(map(fold_name, distinct_names))
    return sorted(name for name in distinct_names if counts[fold_name(name)] > 1)
