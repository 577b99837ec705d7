"""Parsing options that cannot be inferred from a file. Each field is a command-line option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class DateFormat(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    serial = "serial"
    """Spreadsheet serial dates: days since 1899-12-30."""
    unix = "unix"


class TimeUnit(StrEnum):
    s = "s"
    ms = "ms"
    us = "us"
    ns = "ns"


class LevelUnit(StrEnum):
    percent = "percent"
    unsigned = "unsigned"
    """dBm without the minus sign."""


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """Column name by message field. An empty name means that no column contains the field."""
    anchors: Sequence[str] = ()
    """Names or shell patterns of the anchor columns. If empty, they are detected from their values."""
    skip: Sequence[str] = ()
    """Names or shell patterns of the columns to ignore."""
    not_heard: Sequence[float] = ()
    """Sentinel levels that mean "not heard", in addition to the common ones."""
    scale: float | None = None
    """Metres per unit of x and y."""
    device: str | None = None
    """The default for scans without a device."""
    dates: DateFormat | None = None
    sheet: str | None = None
    levels: LevelUnit | None = None
    """The unit of positive levels that have none."""
    time_unit: TimeUnit | None = None
    """The unit of numeric timestamps. It overrides a unit in the header."""

    def compute_id_salt(self, sheet: str | None = None) -> bytes:
        """Return the salt of shot ids, so that one file read with other options yields other ids. Empty by default."""
        option_values = [
            sorted(self.columns.items()),
            *map(sorted, (self.anchors, self.skip, self.not_heard)),
            self.scale,
            str(self.dates or ""),
            sheet,
            *(str(unit) for unit in (self.levels, self.time_unit) if unit),
        ]
        return repr(option_values).encode() if any(option_values) else b""


DEFAULT_READ_OPTIONS = ReadOptions()
