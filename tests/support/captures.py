"""Encoders of known channels in the log formats of the CSI tools."""

import struct

import numpy as np

SENDER = "02:00:00:aa:bb:01"
# The Intel 5300's spatial mapping matrices at 20 MHz, from the CSI Tool's sm_matrices.m.
_SPATIAL_MAPPING = {1: np.eye(1), 2: np.array([[1, 1], [1, -1]]) / 2**0.5}


def generate_channels(*shape, seed=0):
    """Return complex integers that are in range for every format."""
    parts = np.random.default_rng(seed).integers(-40, 40, (2, *shape))
    return parts[0] + 1j * parts[1]


def _pack_bits(fields):
    """Pack the (value, width) pairs in `fields`, least significant bit first."""
    total = bit_count = 0
    for value, width in fields:
        total, bit_count = total | (int(value) & (1 << width) - 1) << bit_count, bit_count + width
    return total.to_bytes(-(-bit_count // 8), "little")


def encode_intel_packet(channel, time=0, ports=(0, 1, 2), streams=1):
    """`channel`: [3 ports, 30 subcarriers, 2 transmit antennas]. `ports` maps receive chains to ports."""
    received = (channel[list(ports), :, :streams] @ _SPATIAL_MAPPING[streams]).round()
    fields = []
    for subcarrier in received.transpose(1, 0, 2):
        fields += [(0, 3), *((part, 8) for value in subcarrier.ravel() for part in (value.real, value.imag))]
    order, body = sum(port << 2 * chain for chain, port in enumerate(ports)), _pack_bits(fields)
    header = struct.pack("<IHHBB3BbBBHH", time, 0, 0, len(ports), streams, 40, 40, 40, -90, 30, order, len(body), 0x100)
    return struct.pack(">HB", 1 + len(header) + len(body), 0xBB) + header + body


def encode_intel_log(channel, microseconds=10_000):
    """`channel`: [packets, 3, 30]."""
    return b"".join(encode_intel_packet(packet[..., None], n * microseconds) for n, packet in enumerate(channel))


def encode_atheros_log(channel, order="<"):
    """`channel`: [packets, receive antennas, 56 or 114]."""
    records = []
    for n, packet in enumerate(channel):
        body = _pack_bits((part, 10) for value in packet.T.ravel() for part in (value.imag, value.real))
        body += bytes(len(body) % 2)
        antenna_count, subcarrier_count = packet.shape
        header_fields = (
            n * 10_000,
            len(body),
            2437,
            0,
            0,
            0x80,
            subcarrier_count == 114,
            subcarrier_count,
            antenna_count,
            1,
            40,
            40,
            40,
            40,
            4,
        )
        records.append(struct.pack(order + "HQHH11BH", 25 + len(body) + 4, *header_fields) + body + b"data")
    return b"".join(records)


def encode_nexmon_pcap(channel, sender=SENDER, header=True, padding=b"", udp_padding=b""):
    """`channel`: [packets, 1, 56], subcarriers -28 to 28 without 0. Unused bins hold junk values, as on a chip.

    `udp_padding` follows the CSI within the UDP datagram, and `padding` follows the datagram.
    """
    records = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)] * header
    for n, [packet] in enumerate(channel):
        bins = np.r_[9000, packet[28:], np.full(7, 9000), packet[:28]]
        message = b"\x11\x11\xc4\x08" + bytes.fromhex(sender.replace(":", "")) + struct.pack("<4H", n, 0, 0x1006, 0x65)
        message += np.c_[bins.real, bins.imag].astype("<i2").tobytes() + udp_padding
        udp_header = struct.pack(">4H", 5500, 5500, 8 + len(message), 0)
        frame = b"\xff" * 6 + b"NEXMON" + bytes(22) + udp_header + message + padding
        records.append(struct.pack("<4I", 1_700_000_000, n * 10_000, len(frame), len(frame)) + frame)
    return b"".join(records)


def encode_esp32_log(channel):
    """`channel`: [packets, 1, 62]. The log also contains the chip's status lines."""
    lines = ["I (312) wifi: mode : sta"]
    for n, [packet] in enumerate(channel):
        values = " ".join(f"{value.imag:.0f} {value.real:.0f}" for value in [99 + 99j, 5j, *packet])
        lines.append(
            f"CSI_DATA,AP,{SENDER.upper()},-73,11,1,0,0,1,1,0,0,0,0,-93,0,1,1,{n}0000,0,9,0,0,8.3,128,[{values} ]"
        )
    return "\r\n".join(lines).encode()
