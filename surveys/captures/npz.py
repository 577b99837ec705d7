"""Reader of CSI samples in numpy `.npz` archives: `amplitude`, `unit`, and one array per further message field."""

import io
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from ...schemas.csi import format_shape
from ...schemas.errors import format_error
from ..files.source_file import InvalidFileError, check_size

# Raised by zipfile and numpy for a corrupt archive, a corrupt array header, or an array that requires pickle.
_ARCHIVE_ERRORS = (
    BadZipFile,
    EOFError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    ValueError,
    zlib.error,
)


def read_npz_items(path: Path, data: bytes, fields: Iterable[str]) -> list[dict[str, Any]]:
    """Return the `fields` of each sample. A single value is broadcast; NaN or an empty string is a missing value."""
    array_by_name = _load_arrays(path, data, {"amplitude", "unit", *fields} - {"rssi", "csi"})
    if missing_names := {"amplitude", "unit"} - array_by_name.keys():
        raise InvalidFileError(
            path, f"array {min(missing_names)!r} is missing: CSI needs amplitude, and unit as db or linear"
        )
    amplitude = array_by_name.pop("amplitude")
    if amplitude.ndim != 4 or not amplitude.size:
        raise InvalidFileError(
            path, f"amplitude should be [sample, packet, link, subcarrier], not {format_shape(amplitude.shape) or 1}"
        )
    check_size(path, row_count=len(amplitude))
    items: list[dict[str, Any]] = [{"csi": {"amplitude": sample}} for sample in amplitude]
    for name, array in array_by_name.items():
        if array.size != 1 and array.squeeze().shape != (len(items),):
            raise InvalidFileError(
                path, f"amplitude has {len(items):,} samples, but {name} has shape {format_shape(array.shape)}"
            )
        for item, value in zip(items, np.resize(array, len(items)).tolist(), strict=True):
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            if name == "unit":
                item["csi"]["unit"] = str(value).lower()
            elif value == value and value != "":
                item[name] = value
    return items


def _load_arrays(path: Path, data: bytes, names: set[str]) -> dict[str, NDArray]:
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            member_by_name = {
                name: info for info in archive.infolist() if (name := info.filename.removesuffix(".npy")) in names
            }
            check_size(path, byte_count=sum(info.file_size for info in member_by_name.values()))
            return {name: _read_array(archive.open(info)) for name, info in member_by_name.items()}
    except _ARCHIVE_ERRORS as error:
        raise InvalidFileError(path, f"not an archive of numeric or string arrays: {format_error(error)}") from None


def _read_array(file: IO[bytes]) -> NDArray:
    array = np.lib.format.read_array(file)
    if array.dtype.kind not in "biufSUMc":
        raise ValueError(f"unsupported dtype {array.dtype.name}")
    if array.dtype.kind == "U":  # numpy would create Python strings with invalid code points
        code_points = np.frombuffer(array.tobytes(), np.dtype("u4").newbyteorder(array.dtype.byteorder))
        if code_points.max(initial=0) > sys.maxunicode:
            raise ValueError("a string array contains invalid Unicode code points")
    return array
