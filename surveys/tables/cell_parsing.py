"""Parsing of numbers and timestamps in locale-dependent and spreadsheet notations."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from unicodedata import combining, normalize

lazy from dateutil import parser, tz

from ...schemas.frames import parse_frame_seconds
from ..files.read_options import DateFormat, TimeUnit
from .time_units import convert_ticks

_BLANK_MARKERS = frozenset(["", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "none", "null"])
_UNIT_SUFFIX_PATTERN = re.compile(r"(?<!\s)\s*(dbm?|m)$", re.IGNORECASE)
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
_DIGIT_GROUPING_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*((?!\1)[,.]\d+)?")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
_DAY_MONTH_PATTERN = re.compile(r"\b(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}\b")
_SERIAL_DATE_PATTERN = re.compile(r"[45]\d{4}([.,]\d+)?")  # the years 2009 to 2064
_UNIX_EPOCH_SERIAL_DATE = 25569
_MAX_DATE_LENGTH = 100  # characters; dateutil takes seconds to parse a long string


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in _BLANK_MARKERS


def normalize_text(text: str) -> str:
    """Replace no-break spaces by spaces, and compose the accents that macOS stores as separate characters."""
    if text.isascii():
        return text
    return re.sub("[\u00a0\u202f]", " ", normalize("NFC", text) if any(map(combining, text)) else text)


def replace_full_width(text: str) -> str:
    """Replace the full-width forms of ASCII characters, which East Asian input methods produce."""
    return re.sub("[\uff01-\uff5e]", lambda match: normalize("NFKC", match[0]), text)


def parse_number(cell: str) -> float:
    """Parse `cell` with a decimal point or comma and optional digit grouping. A single separator is decimal."""
    try:
        return float(cell)
    except ValueError:
        text = replace_full_width(cell.strip())
    text = _UNIT_SUFFIX_PATTERN.sub("", text).replace("−", "-").replace("–", "-")
    if negative_match := _ACCOUNTING_NEGATIVE_PATTERN.fullmatch(text):
        text = f"-{negative_match[1] or negative_match[2]}"
    if (grouping_match := _DIGIT_GROUPING_PATTERN.fullmatch(text)) and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
        text = text.replace(grouping_match[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell!r:.60} is not a number") from None


def create_number_parser(column_chunks: Iterable[list[str]]) -> Callable[[str], float]:
    """Return `parse_number` with a check that rejects an ambiguous 1,234 if the column has both commas and points."""
    separators = {separator for text in map("".join, column_chunks) for separator in ",." if separator in text}
    has_mixed_separators = len(separators) == 2

    def parse_cell(cell: str) -> float:
        if has_mixed_separators and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
            raise ValueError(
                f"{cell!r} may be thousands or a fraction: use one decimal separator, and no digit grouping"
            )
        return parse_number(cell)

    return parse_cell


def create_time_parser(
    column_chunks: Iterable[list[str]], date_format: DateFormat | None = None, time_unit: TimeUnit | None = None
) -> Callable[[str], float]:
    """Return a parser of numbers and dates, by default in UTC. The day and month order is inferred from the column."""
    dates, is_serial, has_long_fraction = set[tuple[str, str, str]](), date_format != "unix" and not time_unit, False
    for cells in column_chunks:
        dates.update(_DAY_MONTH_PATTERN.findall("\n".join(cells)))
        is_serial = is_serial and all(map(_SERIAL_DATE_PATTERN.fullmatch, filter(None, cells)))
        has_long_fraction = has_long_fraction or max(map(len, cells)) > len("46000.000")
    may_be_serial = is_serial and has_long_fraction
    is_day_first = any(int(first) > 12 or separator == "." for first, separator, _ in dates)
    is_month_first = any(int(second) > 12 for _, _, second in dates)
    if explicit_order := date_format if date_format in ("dmy", "mdy") else None:
        is_day_first, is_month_first = explicit_order == "dmy", explicit_order == "mdy"

    def resolve_timezone(name: str | None, offset: int | None) -> tz.tzoffset:
        if name and offset is None:
            raise ValueError
        return tz.tzoffset(name, offset or 0)

    def parse_cell(cell: str) -> float:
        if date_format == "serial":
            return round((parse_number(cell) - _UNIX_EPOCH_SERIAL_DATE) * 86400, 3)
        if may_be_serial:
            raise ValueError(f"{cell!r} may be a spreadsheet serial date or Unix seconds: give --dates serial or unix")
        try:
            return parse_ticks(float(cell))
        except ValueError:
            return parse_other_notation(cell)

    def parse_ticks(ticks: float) -> float:
        return convert_ticks(ticks, time_unit) if time_unit else parse_frame_seconds(ticks) or 0.0

    def parse_other_notation(cell: str) -> float:
        with suppress(ValueError):
            return parse_frame_seconds(cell) or 0.0
        with suppress(ValueError):
            return parse_ticks(parse_number(cell))
        date = _DAY_MONTH_PATTERN.search(cell)
        if date and is_day_first == is_month_first and int(date[1]) != int(date[3]):
            raise ValueError(f"in {cell!r} the day and the month cannot be told apart: give --dates dmy or mdy")
        if date and explicit_order and int(date[3 if is_day_first else 1]) > 12:
            raise ValueError(f"{cell!r} does not match --dates {explicit_order}")
        try:
            if len(cell) > _MAX_DATE_LENGTH or not re.search(r"\d[:/ .-]+\w", cell):  # such as a negative number
                raise ValueError
            parsed_time = parser.parse(
                cell, default=datetime(2000, 1, 1), dayfirst=bool(date and is_day_first), tzinfos=resolve_timezone
            )
        except ValueError, OverflowError:
            raise ValueError(f"{cell!r:.60} is neither Unix time nor a date") from None
        return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()

    return parse_cell
