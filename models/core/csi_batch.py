"""The columnar batch of preprocessed CSI samples, the counterpart of `FrameBatch`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...schemas.csi import Shape, Unit
from ...schemas.errors import InputError
from ...schemas.frames import DEFAULT_SITE
from ...schemas.serialization.encoding import decode_record, encode_msgpack
from ...schemas.sources import Source
from .csi_preprocessing import PACKETS_PER_SAMPLE, preprocess_samples, resample_packets, to_decibels
from .frame_batch import ColumnarBatch

_FORMAT_VERSION = 1
_DTYPE_BY_COLUMN = {"ts": "<f8", "late": "?", "amplitude": "<f4"}


@dataclass(frozen=True, eq=False)
class CsiBatch(ColumnarBatch):
    """A batch of n preprocessed samples with the same receiver and shape."""

    late: NDArray[np.bool_]
    amplitude: NDArray[np.float32]
    """[n, 30 packets, links, subcarriers] dB above the packet's mean power"""
    receiver: str = ""

    @classmethod
    def from_amplitudes(cls, amplitude: ArrayLike, unit: Unit) -> Self:
        """Preprocess the raw `amplitude` [n, packets, links, subcarriers] into samples without device or time."""
        samples = preprocess_samples(resample_packets(to_decibels(amplitude, unit)))
        n = len(samples)
        return cls([""] * n, [DEFAULT_SITE] * n, [""] * n, np.zeros(n), np.zeros(n, np.bool_), samples)

    @classmethod
    def from_packet_sequences(cls, sequences: Sequence[NDArray[np.float32]], receiver: str) -> Self:
        """Return one sample for each of `sequences`: raw dB [packets, links, subcarriers], of any packet count."""
        return replace(
            cls.from_amplitudes([resample_packets(packets) for packets in sequences], "db"), receiver=receiver
        )

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        """Concatenate one or more `batches` with the same receiver and shape."""
        lists = {
            name: [item for batch in batches for item in getattr(batch, name)] for name in ("id", "site", "device")
        }
        arrays = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in _DTYPE_BY_COLUMN}
        return replace(batches[0], **lists, **arrays)

    @property
    def source(self) -> Source:
        return Source("csi", self.receiver)

    @property
    def shape(self) -> Shape:
        return self.amplitude.shape[2], self.amplitude.shape[3]

    def select_rows(self, selection: ArrayLike) -> Self:
        rows = np.arange(len(self))[np.asarray(selection)].tolist() if np.size(selection) else []
        ids, sites, devices = ([column[row] for row in rows] for column in (self.id, self.site, self.device))
        return type(self)(ids, sites, devices, self.ts[rows], self.late[rows], self.amplitude[rows], self.receiver)

    def _encode_columns(self, columns: dict[str, Any]) -> bytes:
        arrays = {name: columns[name].tobytes() for name in _DTYPE_BY_COLUMN}
        return encode_msgpack({"format": _FORMAT_VERSION, "shape": self.shape} | columns | arrays)

    @classmethod
    def from_msgpack(cls, value: bytes | None) -> Self:
        """Decode a `value` from `to_msgpack`. Raise ValueError for any other value."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            columns = decode_record(value)
            version, (link_count, subcarrier_count) = columns.pop("format"), columns.pop("shape")
            arrays: dict[str, NDArray] = {
                name: np.frombuffer(columns[name], dtype).copy() for name, dtype in _DTYPE_BY_COLUMN.items()
            }
            arrays["amplitude"] = arrays["amplitude"].reshape(-1, PACKETS_PER_SAMPLE, link_count, subcarrier_count)
            samples = cls(**columns | arrays)
            if (
                version == _FORMAT_VERSION
                and {len(columns["site"]), len(columns["device"]), *map(len, arrays.values())} == {len(samples)}
                and set(map(type, chain(samples.id, samples.site, samples.device, [samples.receiver]))) == {str}
            ):
                return samples
        raise InputError(f"not a CSI batch in msgpack format {_FORMAT_VERSION}", "undecodable")
