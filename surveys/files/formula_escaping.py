"""Protection against CSV formula injection: text that a spreadsheet would evaluate gets a leading apostrophe."""

import re

# Existing leading apostrophes are escaped too, so that they survive a round trip.
_FORMULA_PATTERN = re.compile(r"'*(?![-+]?[\d.]+$)[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA_PATTERN.match(cell) else cell
