"""The reader of anchor positions: a table or JSON with anchor, x, y, and optionally floor and name."""

from collections.abc import Iterable
from pathlib import Path

from ...schemas.configuration import MAX_REGISTERED_ANCHORS, Anchor
from ...schemas.identifiers import compute_anchor_id
from ..files.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from ..files.source_file import InvalidFileError, open_source_file
from ..tables.column_roles import assign_column_roles, format_column_names, normalize_column_name, parse_anchor_name
from ..tables.field_columns import parse_rows
from ..tables.row_chunk import RowItem
from ..tables.row_messages import get_header_scale
from ..tables.table import Table
from .file_content import is_json_file, read_table
from .json_lines import read_json_values, require_objects
from .validation import scale_coordinates, validate_item

_ROLES = ("anchor", "x", "y", "floor")


def read_anchor_positions(path: Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> list[Anchor]:
    """Raise `InvalidFileError` for a row without a position, or for an anchor with two."""
    anchor_by_id: dict[int, Anchor] = {}
    items, header_scale = _parse_items(path, read_options)
    for row_number, item in items:
        scale_coordinates(item, read_options.scale or header_scale)
        anchor = validate_item(Anchor, item, path, row_number)
        if anchor.x is None:
            raise InvalidFileError(
                path, f"anchor {anchor.anchor!r} has no x and y: add them, or delete the row", row_number
            )
        previous = anchor_by_id.setdefault(compute_anchor_id(anchor.anchor), anchor)
        if (previous.x, previous.y, previous.floor) != (anchor.x, anchor.y, anchor.floor):
            raise InvalidFileError(path, f"anchor {anchor.anchor!r} has another position in an earlier row", row_number)
        if len(anchor_by_id) > MAX_REGISTERED_ANCHORS:
            raise InvalidFileError(path, f"the file exceeds the limit of {MAX_REGISTERED_ANCHORS:,} anchors")
    if not anchor_by_id:
        raise InvalidFileError(path, "the file contains no anchors")
    return list(anchor_by_id.values())


def _parse_items(path: Path, read_options: ReadOptions) -> tuple[Iterable[RowItem], float]:
    """Return the rows of `path`, and the metres per unit according to its header."""
    with open_source_file(path) as source:
        if not source.leading_bytes.strip():
            return [], 1.0
        if is_json_file(source):
            return list(require_objects(path, read_json_values(source))), 1.0
        table, _ = read_table(source, read_options)
    columns = _assign_columns(table, read_options)
    items = list(parse_rows(table, columns, read_options))
    for _, item in items:
        if "anchor" in item:  # the same name as in the header of a survey
            item["anchor"] = parse_anchor_name(item["anchor"])
    return items, 1.0 if read_options.scale else get_header_scale(table, columns)


def _assign_columns(table: Table, read_options: ReadOptions) -> dict[str, int]:
    try:
        column_by_role = assign_column_roles(table.header, read_options, _ROLES)
    except ValueError as error:
        raise InvalidFileError(table.path, str(error)) from None
    column_by_name = {normalize_column_name(name): index for index, name in enumerate(table.header)}
    columns = {role: column_by_role[role] for role in _ROLES if role in column_by_role}
    for column in (column_by_role.get("device"), column_by_name.get("id"), column_by_name.get("name")):
        if column is not None:  # a column such as `mac` has the role of a device
            columns.setdefault("anchor", column)
    if column_by_name.get("name", columns.get("anchor")) != columns.get("anchor"):
        columns["name"] = column_by_name["name"]
    if missing_roles := [role for role in ("anchor", "x", "y") if role not in columns]:
        raise InvalidFileError(
            table.path,
            f"expected the columns anchor, x and y in metres, but found no {' and no '.join(missing_roles)} "
            f"among {format_column_names(table.header):.200}",
        )
    return columns
