"""Finds the columns of levels that are computed from others, such as a mean or a smoothed copy."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .column_roles import LEVEL_WORDS, parse_anchor_name

_MEAN_WORDS = frozenset(["mean", "avg", "average", "median"])
_AGGREGATE_WORDS = _MEAN_WORDS | frozenset(
    ["min", "max", "minimum", "maximum", "best", "worst", "strongest", "weakest", "std", "stdev", "sum", "total"]
)
# Alone, one of these may be the name of an anchor, such as Delta.
_TRANSFORM_WORDS = frozenset(
    [
        *("peak", "range", "diff", "difference", "delta", "smooth", "smoothed", "filtered", "kalman", "ema", "rolling"),
        *("moving", "normalized", "normalised", "corrected", "calibrated", "adjusted", "rounded", "previous"),
    ]
)
_STATISTIC_WORDS = _AGGREGATE_WORDS | _TRANSFORM_WORDS
_TOP_PATTERN = re.compile(r"(?<![a-z])top[\W_]?\d+")  # as in "top 3 mean"
_AGGREGATES = (
    *(np.nanmean, np.nanmedian, np.nanmax, np.nanmin, np.nansum),
    lambda levels, axis: np.nanmin(levels, axis) - np.nanmax(levels, axis),
)
_MIN_ROW_COUNT = 4  # with a level, before equal values count as evidence
_MAX_TESTED_COLUMNS = 16
_ROUNDING_TOLERANCE_DB = 0.501


def find_derived_names(names: Sequence[str]) -> set[int]:
    """Return the indices of the `names` that denote a statistic of all levels, or of other columns in `names`."""
    words_by_column = [
        re.findall(r"[^\W_]+", _TOP_PATTERN.sub("", parse_anchor_name(name, is_whole=True).casefold()))
        for name in names
    ]
    stems = ["".join(word for word in words if word not in _STATISTIC_WORDS | LEVEL_WORDS) for words in words_by_column]
    ranks = [  # of the columns with one stem, those of the lowest rank are the measurements
        0 if (_STATISTIC_WORDS if stem else _AGGREGATE_WORDS).isdisjoint(words) else 1 + _MEAN_WORDS.isdisjoint(words)
        for stem, words in zip(stems, words_by_column, strict=True)
    ]
    min_rank_by_stem = dict(sorted(zip(stems, ranks, strict=True), reverse=True))
    min_rank_by_stem |= dict.fromkeys(["", "all", "aps", "row", "overall"], 0)
    folded_names = {name.casefold() for name in names}

    def is_difference(name: str) -> bool:
        operators = re.finditer(r"\s?(-|−|minus)\s?", name)
        return any({name[: operator.start()], name[operator.end() :]} <= folded_names for operator in operators)

    return {
        index
        for index, name in enumerate(names)
        if ranks[index] > min_rank_by_stem[stems[index]] or is_difference(name.casefold())
    }


def find_derived_values(names: Sequence[str], levels: NDArray[np.floating]) -> set[int]:
    """Return the indices of the columns of `levels` [rows, columns] that equal an aggregate of the other columns.

    `levels` is NaN where not heard. A column with a digit in its name, as in an address, is never derived.
    """
    candidates = [index for index, name in enumerate(names) if name and not re.search(r"\d", name)]
    candidates, derived_indices = candidates[::-1][:_MAX_TESTED_COLUMNS], set[int]()
    tested_indices = candidates.copy()

    def is_aggregate(index: int) -> bool:
        """Compare with all other columns, and with those alone that are never derived."""
        return any(matches_aggregate(index, excluded) for excluded in ([index, *derived_indices], tested_indices))

    def matches_aggregate(index: int, excluded_indices: list[int]) -> bool:
        rows = levels[~np.isnan(levels[:, index])]
        other_levels = np.delete(rows, excluded_indices, axis=1)
        if other_levels.shape[1] < 2 or len(np.unique(rows[:, index])) < _MIN_ROW_COUNT:
            return False
        with warnings.catch_warnings(action="ignore"):  # about a row without other levels
            aggregates = [aggregate(other_levels, axis=1) for aggregate in _AGGREGATES]
        return any((abs(values - rows[:, index]) <= _ROUNDING_TOLERANCE_DB).all() for values in aggregates)

    while (index := next(filter(is_aggregate, candidates), None)) is not None:
        derived_indices.add(index)
        candidates.remove(index)
    return derived_indices
