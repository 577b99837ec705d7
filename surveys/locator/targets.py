"""Converts scikit-learn's `y` to columns of a survey, and fixes back to the form of `y`."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from ...schemas.errors import FewfixError
from ..files.read_options import ReadOptions
from ..tables.column_roles import find_geographic_columns, get_default_role
from .data_frames import format_text

_TEXT_FIELDS = ("label", "zone", "floor")
_FIELDS = (*_TEXT_FIELDS, "x", "y", "latitude", "longitude")
_METRE_FIELD_BY_DEGREE_FIELD = {"longitude": "x", "latitude": "y"}

type _Scalar = str | bool | int | float


class TargetFormat(BaseModel, frozen=True):
    """The form of the `y` that an estimator was fitted with."""

    container: Literal["vector", "matrix", "data_frame"]
    name_by_field: dict[str, _Scalar]
    """The column of `y` that has each field of a shot, in the order of `y`."""
    value_by_text: dict[str, dict[str, _Scalar]]
    """For each field that a shot stores as text, the original value of each text, such as an integer label."""

    def merge_values(self, other: Self) -> Self:
        if self.name_by_field.keys() != other.name_by_field.keys():
            raise FewfixError(f"y has the fields {[*other.name_by_field]}, but earlier had {[*self.name_by_field]}")
        values = {field: values | other.value_by_text[field] for field, values in self.value_by_text.items()}
        return self.model_copy(update={"value_by_text": values})

    def convert_fixes(self, fixes: pd.DataFrame, has_degrees: bool) -> pd.DataFrame | NDArray:
        """Without `has_degrees`, a longitude and a latitude are projected coordinates, which were read as x and y."""
        columns = {}
        for field, name in self.name_by_field.items():
            column = fixes[field if has_degrees else _METRE_FIELD_BY_DEGREE_FIELD.get(field, field)]
            columns[name] = _restore_values(column, self.value_by_text[field]) if field in _TEXT_FIELDS else column
        table = pd.DataFrame(columns, index=fixes.index)
        if self.container == "data_frame":
            return table
        array = table.to_numpy() if self.container == "matrix" else table.iloc[:, 0].to_numpy()
        is_missing = pd.isna(array)
        return np.where(is_missing, np.array(None), array) if self.value_by_text and is_missing.any() else array


def join_targets(
    data_frame: pd.DataFrame, y: Any, read_options: ReadOptions
) -> tuple[pd.DataFrame, ReadOptions, TargetFormat | None]:
    """Return `data_frame` with the columns of `y` in place of its own, the options that read it, and `y`'s format."""
    if y is None:
        return data_frame, read_options, None
    targets, target_format = _parse_targets(y, len(data_frame))
    fields = {*targets.columns, *(("x", "y") if "latitude" in targets else ())}
    replaced_names = {*fields, *(name for field, name in read_options.columns.items() if field in fields)}
    features = data_frame.drop(columns=list(replaced_names), errors="ignore")
    columns = {field: name for field, name in read_options.columns.items() if field not in fields}
    joined = pd.concat([table.reset_index(drop=True) for table in (targets, features)], axis="columns")
    return joined.set_axis(data_frame.index), replace(read_options, columns=columns), target_format


def _parse_targets(y: Any, row_count: int) -> tuple[pd.DataFrame, TargetFormat]:
    """Return `y` as columns that are named after the fields of a shot, and its format."""
    if np.ndim(y) not in (1, 2) or len(y) != row_count:
        raise FewfixError(f"y must have one row for each of the {row_count:,} rows of X, but has shape {np.shape(y)}")
    container = "data_frame" if isinstance(y, pd.DataFrame) else "vector" if np.ndim(y) == 1 else "matrix"
    table = pd.DataFrame(y).reset_index(drop=True)
    names = table.columns.tolist()
    table.columns = ["label"] if container == "vector" else _find_fields(list(map(str, names)))
    value_by_text = {}
    for field in _TEXT_FIELDS:
        if field in table:
            value_by_text[field] = {format_text(value): value for value in table[field].dropna().unique().tolist()}
            table[field] = table[field].map(format_text, na_action="ignore")
    if not all(isinstance(value, str | int | float) for values in value_by_text.values() for value in values.values()):
        raise FewfixError("the labels, zones and floors in y must be strings or numbers")
    name_by_field = dict(zip(table.columns, names, strict=True))
    return table, TargetFormat(container=container, name_by_field=name_by_field, value_by_text=value_by_text)


def _find_fields(names: list[str]) -> list[str]:
    fields = list(map(get_default_role, names))
    for axis, index in find_geographic_columns(names).items():
        fields[index] = "longitude" if axis == "x" else "latitude"
    if not any(fields) and len(names) <= 2:
        return ["label"] if len(names) == 1 else ["x", "y"]
    if fields.count("label") == 2 and "zone" not in fields:  # as in a file, a room beside a label is its zone
        fields = ["zone" if name.casefold() == "room" else field for name, field in zip(names, fields, strict=True)]
    if not set(fields) <= set(_FIELDS) or len(set(fields)) < len(fields):
        raise FewfixError(
            f"y must be labels, [rows, 2] coordinates, or a DataFrame with columns among {', '.join(_FIELDS)}; "
            f"its columns are {', '.join(names):.200}"
        )
    return list(map(str, fields))


def _restore_values(texts: Any, value_by_text: dict[str, _Scalar]) -> pd.Series:
    value_by_fix_text = {text: value_by_text.get(text, text) for text in texts.dropna().unique()}
    return texts.astype(object).map(value_by_fix_text).infer_objects()
