"""CSI preprocessing, identical for shots and scans: resampling, gain removal, median filter, power normalization.

1. Convert the amplitudes to dB, and resample each sample to exactly 30 packets.
2. Subtract each packet's upper quartile, because the receiver's automatic gain control shifts a whole packet.
   The quartile is robust to spikes and dead antennas.
3. Apply a running median over five packets, which removes spikes of one or two packets and reduces the noise.
   Unlike a mean, it preserves the step when the channel switches between two frequency responses.
4. Normalize each packet to a mean power of 0 dB.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...schemas.csi import Unit

PACKETS_PER_SAMPLE = 30
_MAX_DEVIATION_DB = 40.0  # from a packet's upper quartile; a deeper fade is receiver noise, or a zero
_MIN_LINEAR_AMPLITUDE = 1e-30


def to_decibels(amplitude: ArrayLike, unit: Unit) -> NDArray[np.float32]:
    values = np.asarray(amplitude, np.float32)
    return values if unit == "db" else 20 * np.log10(np.maximum(values, _MIN_LINEAR_AMPLITUDE))


def resample_packets(packets: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return 30 evenly spaced `packets`, [..., 30, links, subcarriers]. Packets repeat if there are fewer."""
    return packets.take(np.arange(PACKETS_PER_SAMPLE) * packets.shape[-3] // PACKETS_PER_SAMPLE, axis=-3)


def preprocess_samples(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Apply steps 2 to 4 to `samples`, [n, 30, links, subcarriers] dB."""
    n, _, link_count, subcarrier_count = samples.shape
    packets = samples.reshape(n, PACKETS_PER_SAMPLE, link_count * subcarrier_count)
    gain_db = np.sort(packets)[..., link_count * subcarrier_count * 3 // 4, None]
    filtered_db = _apply_median_filter((packets - gain_db).clip(-_MAX_DEVIATION_DB, _MAX_DEVIATION_DB))
    power = np.exp(filtered_db * np.float32(np.log(10) / 10)).mean(-1, keepdims=True)
    return (filtered_db - 10 * np.log10(power)).reshape(samples.shape)


def _apply_median_filter(packets: NDArray[np.float32]) -> NDArray[np.float32]:
    """Filter `packets` [n, 30, values] with a window of five. The first and last two repeat the nearest median."""
    a, b, c, d, e = (packets[:, offset : offset + PACKETS_PER_SAMPLE - 4] for offset in range(5))
    # The minimum and the maximum of four values cannot be the median of five.
    p, q = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.pad(e.clip(np.minimum(p, q), np.maximum(p, q)), ((0, 0), (2, 2), (0, 0)), "edge")
