"""The wire format of channel state information (CSI): amplitude by packet, link and subcarrier."""

import base64
import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator
lazy import numpy as np
lazy from numpy.typing import ArrayLike, NDArray

from .distribution import require_extra
from .errors import InputError

MAX_PACKET_VALUES = 2048
"""Limit on links × subcarriers."""
MAX_VALUES = 1 << 17
"""Limit on packets × links × subcarriers in one frame or shot, so that it fits a Kafka record."""

Unit = Literal["db", "linear"]
Shape = tuple[int, int]
"""(link count, subcarrier count)."""

_RANGE_BY_UNIT = {"db": (-1000.0, 1000.0), "linear": (0.0, math.inf)}
_NESTING_ERROR = "should be numbers as [packet][link][subcarrier], in lists of equal lengths"

_Length = Annotated[int, Field(ge=1)]
_Binary = Annotated[
    bytes,
    BeforeValidator(lambda data: base64.b64decode(data, validate=True) if isinstance(data, str) else data),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
]


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


class PackedAmplitude(BaseModel):
    """An amplitude array as raw bytes."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    shape: tuple[_Length, _Length, _Length]
    """Packets, links and subcarriers."""
    dtype: Literal["float16", "float32"]
    data: _Binary
    """Little-endian, with the subcarrier changing fastest. Binary in msgpack, and base64 in JSON."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        require_extra("csi", "CSI")
        if math.prod(self.shape[1:]) > MAX_PACKET_VALUES or math.prod(self.shape) > MAX_VALUES:
            limits = f"{MAX_PACKET_VALUES:,} values per packet and {MAX_VALUES:,} in total"
            raise InputError(f"shape {format_shape(self.shape)} is too large: the limits are {limits}", "too_large")
        if len(self.data) != (size := math.prod(self.shape) * np.dtype(self.dtype).itemsize):
            raise ValueError(f"{format_shape(self.shape)} of {self.dtype} takes {size:,} bytes, not {len(self.data):,}")
        return self


def _pack_amplitude(amplitude: Any) -> Any:
    if isinstance(amplitude, dict | PackedAmplitude):
        return amplitude
    require_extra("csi", "CSI")
    try:
        array = np.asarray(amplitude)
    except ValueError:
        raise ValueError(_NESTING_ERROR) from None
    if array.ndim != 3 or array.dtype.kind not in "fiu" or not array.size:
        raise ValueError(f"{_NESTING_ERROR} (got {array.dtype.name} of shape {format_shape(array.shape) or 1})")
    with np.errstate(over="ignore"):  # overflow gives infinity, which `Csi` rejects
        array = array.astype("<f2" if array.dtype == np.float16 else "<f4")
    return {"shape": array.shape, "dtype": array.dtype.name, "data": array.tobytes()}


class Csi(BaseModel):
    """The channel amplitudes between one device and one receiver, for one or more packets."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    amplitude: Annotated[
        PackedAmplitude,
        BeforeValidator(_pack_amplitude, json_schema_input_type=list[list[list[float]]] | PackedAmplitude),
    ]
    """[packet][link][subcarrier], as nested lists or packed. A link is a pair of transmit and receive antennas."""
    unit: Unit
    """The reference level is arbitrary, and shots and frames may use different units."""

    @classmethod
    def of(cls, amplitude: ArrayLike, unit: Unit) -> Self:
        return cls.model_validate({"amplitude": amplitude, "unit": unit})

    @property
    def array(self) -> NDArray[np.floating]:
        """The amplitudes in `unit`, with shape [packets, links, subcarriers]."""
        packed = self.amplitude
        return np.frombuffer(packed.data, np.dtype(packed.dtype).newbyteorder("<")).reshape(packed.shape)

    @property
    def shape(self) -> Shape:
        return self.amplitude.shape[1:]

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        array, (minimum, maximum) = self.array, _RANGE_BY_UNIT[self.unit]
        if not (is_valid := np.isfinite(array) & (minimum <= array) & (array <= maximum)).all():
            index = tuple(np.argwhere(~is_valid)[0].tolist())
            cause = f"impossible in unit {self.unit}" if np.isfinite(array[index]) else "not finite"
            raise ValueError(
                f"amplitude of shape {format_shape(array.shape)} is {cause}: {array[index]:g} at {list(index)}"
            )
        return self


def check_shape(shape: Shape, expected_shape: Shape | None, reference_name: str) -> None:
    """Raise ValueError if `shape` differs from `expected_shape`, that of the shots or model in `reference_name`."""
    if expected_shape not in (None, shape):
        actual, expected = format_shape(shape), format_shape(expected_shape)
        raise ValueError(f"csi has {actual} links x subcarriers, but {reference_name} has {expected}")
