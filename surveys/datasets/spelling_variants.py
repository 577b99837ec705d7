"""Joins names that differ only by a typing variation, such as `dock`, `DOCK` and `dock.`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from ...schemas.identifiers import compute_anchor_id
from ...schemas.spelling import fold_name
from ..files.source_file import NoticeHandler
from ..tables.cell_parsing import replace_full_width

_TRAILING_PERIOD_PATTERN = re.compile(r"(?<=[^\W\d_]{2})\.$")
_SEPARATOR_PATTERN = re.compile(r"[\s_-]")
_MIN_NAME_LENGTH = 3  # `a` and `A` may be meant as two names


def find_preferred_spellings(count_by_name: Mapping[str, int], field: str, notify: NoticeHandler) -> dict[str, str]:
    """Map each variant to the most frequent spelling of its name. Among equals, the plainest and then first wins."""
    names_by_key = defaultdict[str, list[str]](list)
    for name in count_by_name:
        if len(name) >= _MIN_NAME_LENGTH:
            names_by_key[fold_name(_simplify_name(name))].append(name)
    spelling_by_variant = {}
    for names in names_by_key.values():
        spelling = max(names, key=lambda name: (count_by_name[name], name == _simplify_name(name), not name.isupper()))
        spelling_by_variant |= {name: spelling for name in names if name != spelling}
    if spelling_by_variant:
        pairs = ", ".join(f"{variant!r} as {spelling!r}" for variant, spelling in spelling_by_variant.items())
        notify(f"joined spellings of one {field}: read {pairs:.300}")
    return spelling_by_variant


def find_surveyed_spellings(anchors: Iterable[str], surveyed_ids: Collection[int]) -> dict[str, str]:
    """Map each of `anchors` that is not surveyed to the only surveyed name with other separators: `AP 3` to `AP-3`."""
    spelling_by_variant = {}
    for anchor in anchors:
        if compute_anchor_id(anchor) not in surveyed_ids:
            spellings = {_SEPARATOR_PATTERN.sub(separator, anchor) for separator in (" ", "-", "_")}
            if len(matches := [name for name in spellings if compute_anchor_id(name) in surveyed_ids]) == 1:
                spelling_by_variant[anchor] = matches[0]
    return spelling_by_variant


def _simplify_name(name: str) -> str:
    return _TRAILING_PERIOD_PATTERN.sub("", replace_full_width(name))
