"""Extracts the amplitudes of a Nexmon packet, which also has FFT bins that contain no measurement."""

import numpy as np
from numpy.typing import NDArray

OCCUPIED_RANGE_BY_FFT_SIZE = {64: (1, 28), 128: (2, 58), 256: (2, 122)}
"""The first and last subcarrier that carry a signal, on each side of the centre frequency."""

_SPIKE_RATIO = 3.0  # to the packet's 90th percentile, which fading does not reach
_GUARD_RATIO = 0.2  # to the adjacent subcarriers
# 802.11a/g occupies two subcarriers fewer at each edge of a 20 MHz channel than 802.11n does.
_LEGACY_GUARD_INDICES, _LEGACY_EDGE_INDICES = [0, 1, -2, -1], [2, 3, -4, -3]


def extract_amplitudes(bins: NDArray[np.complexfloating]) -> NDArray[np.float64]:
    """Return the linear amplitudes of the occupied subcarriers in the FFT `bins`, in ascending frequency.

    A subcarrier that the firmware has overwritten, or that the packet leaves empty, is interpolated from its
    neighbours, so that all packets of a bandwidth have one shape.
    """
    first_index, last_index = OCCUPIED_RANGE_BY_FFT_SIZE[len(bins)]
    frequencies = np.r_[-last_index : 1 - first_index, first_index : last_index + 1]
    amplitudes = abs(bins[frequencies])
    is_measured = amplitudes <= _SPIKE_RATIO * np.sort(amplitudes)[len(amplitudes) * 9 // 10]
    if len(bins) == 64:
        guard_amplitude = np.where(is_measured, amplitudes, 0)[_LEGACY_GUARD_INDICES].mean()
        is_measured[_LEGACY_GUARD_INDICES] &= guard_amplitude >= _GUARD_RATIO * amplitudes[_LEGACY_EDGE_INDICES].mean()
    return np.interp(frequencies, frequencies[is_measured], amplitudes[is_measured])
