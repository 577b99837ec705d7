"""Parsers of CSI capture formats: Intel 5300, Atheros, Nexmon (pcap) and ESP32.

csiread decodes one record at a time. Record framing is implemented here, because csiread trusts the length fields
of a file, does not detect the hardware, and does not report truncation.
"""

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import csiread

from ..files.source_file import SourceFile, decode_text
from .nexmon_subcarriers import OCCUPIED_RANGE_BY_FFT_SIZE, extract_amplitudes


class CsiPacket(NamedTuple):
    timestamp_microseconds: int
    """On the receiver's clock, which may wrap at 2³²."""
    sender: str | None
    links: tuple[int, ...]
    """The antenna port or core of each row of `amplitude`."""
    amplitude: NDArray[np.floating]
    """[links, subcarriers], linear scale."""


type PacketIterator = Iterator[CsiPacket | None]
"""Yields None for a corrupt packet. Raises EOFError if the file ends inside a packet."""

_INTEL_CSI_RECORD_CODE = 0xBB
# Chains on ports 0, 1, 2: csiread loses an antenna when it permutes fewer than three.
_INTEL_IDENTITY_PERMUTATION = b"\x24"
_INTEL_RECORD_PATTERN = re.compile(rb"[\x00-\x0f].(\xc1|\xbb.{8}[\x01-\x03]{2})", re.DOTALL)
# Record length, timestamp, CSI length, subcarrier count, receive and transmit antenna counts, payload length.
_ATHEROS_HEADER_FORMAT = "HQH6xBBB4xH"
_PCAP_FORMAT_BY_MAGIC = {
    b"\xd4\xc3\xb2\xa1": ("<", 1),
    b"\xa1\xb2\xc3\xd4": (">", 1),
    b"\x4d\x3c\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\x3c\x4d": (">", 1000),
}  # byte order, and ticks per microsecond
_UDP_OFFSET = 16 + 14 + 20  # after the pcap, Ethernet and IP headers
_MAX_PADDING = 16  # 32-bit words after the CSI, within the UDP length
_NEXMON_CHIP_BY_ID = {0x0001: "4339", 0x0003: "4358", 0xDEAD: "4358", 0x006A: "4366c0", 0xE834: "4366c0"}
# Contains bracketed lists, and is not JSON.
_ESP32_LOG_PATTERN = re.compile(r'(?!.*\{\s*")(?=.*\[).*\b(CSI_DATA|local_timestamp)\b', re.DOTALL)
# Groups: the sender's MAC address, the metadata fields, and the CSI values.
_ESP32_LINE_PATTERN = re.compile(r"((?:[0-9a-f]{2}:){5}[0-9a-f]{2})([^\[]{0,500})\[([^\[\]]*)\]", re.IGNORECASE)


def parse_packets(source: SourceFile) -> PacketIterator | None:
    """Detect the capture format from the start of `source`, and parse it lazily. Return None if no format matches."""
    leading_bytes = source.leading_bytes
    if leading_bytes[:4] in _PCAP_FORMAT_BY_MAGIC:
        return _parse_nexmon(source.read_bytes(), *_PCAP_FORMAT_BY_MAGIC[leading_bytes[:4]])
    for start, byte_order in ((0, "<"), (0, ">"), (1, "<"), (1, ">")):  # some logs start with a byte order marker
        if _parse_atheros_header(leading_bytes[start : start + 27], byte_order):
            return _parse_atheros(source.read_bytes()[start:], byte_order)
    if _INTEL_RECORD_PATTERN.match(leading_bytes):
        return _parse_intel(source.read_bytes())
    if _ESP32_LOG_PATTERN.match(leading_bytes.replace(b"\0", b"").decode("latin-1")):  # also in UTF-16
        return _parse_esp32(decode_text(source.path, source.read_bytes()))
    return None


def _split_records(data: bytes, header_size: int, parse_length: Callable[[bytes], int]) -> Iterator[bytes]:
    """Split `data` into length-prefixed records. `parse_length` returns the body size that a header declares."""
    start = 0
    while start < len(data):
        if (end := start + header_size) > len(data) or (end := end + parse_length(data[start:end])) > len(data):
            raise EOFError
        yield data[start:end]
        start = end


def _parse_intel(data: bytes) -> PacketIterator:
    """Yield the channel from the first transmit antenna to each receive antenna, ordered by antenna port.

    Inverting the spatial mapping makes it independent of the packet's number of spatial streams.
    """
    decoder: Any = csiread.Intel(None, nrxnum=3, ntxnum=3, if_report=False)
    for record in _split_records(data, 2, int.from_bytes):
        if len(record) < 23 or record[2] != _INTEL_CSI_RECORD_CODE:
            continue
        timestamp, receive_count, stream_count, permutation, csi_size = struct.unpack_from("<I4xBB5xBH", record, 3)
        ports = [permutation >> 2 * chain & 3 for chain in range(receive_count)]
        is_complete = csi_size == 60 * receive_count * stream_count + 12 <= len(record) - 23
        if is_complete and 0 < len(set(ports) - {3}) == receive_count and 0 < stream_count <= 3:
            decoder.pmsg(record[2:18] + _INTEL_IDENTITY_PERMUTATION + record[19:])
            amplitude_by_chain = abs(decoder.apply_sm(decoder.csi)[0, :, :receive_count, 0].T)
            yield CsiPacket(timestamp, None, tuple(sorted(ports)), amplitude_by_chain[np.argsort(ports)])
        else:
            yield None


def _parse_atheros_header(record: bytes, byte_order: str) -> tuple[int, int, int, int] | None:
    """Return the timestamp and the CSI byte, subcarrier and receive antenna counts, or None if inconsistent."""
    if len(record) < 27:
        return None
    record_size, timestamp, csi_size, subcarrier_count, receive_count, transmit_count, payload_size = (
        struct.unpack_from(byte_order + _ATHEROS_HEADER_FORMAT, record)
    )
    is_shape_valid = (
        subcarrier_count in (56, 114)
        and 0 < receive_count <= 3
        and 0 < transmit_count <= 3
        and csi_size >= 2.5 * subcarrier_count * receive_count * transmit_count
    )
    return (
        (timestamp, csi_size, subcarrier_count, receive_count)
        if record_size == 25 + csi_size + payload_size and (is_shape_valid or not csi_size)
        else None
    )


def _parse_atheros(data: bytes, byte_order: str) -> PacketIterator:
    """Yield the first spatial stream at each receive antenna."""
    get_decoder: Any = cache(partial(csiread.Atheros, None, nrxnum=3, ntxnum=3, if_report=False))
    for record in _split_records(data, 2, lambda header: struct.unpack(byte_order + "H", header)[0]):
        match _parse_atheros_header(record, byte_order):
            case timestamp, csi_size, subcarrier_count, receive_count if csi_size:
                (decoder := get_decoder(tones=subcarrier_count)).pmsg(
                    record[2:], "little" if byte_order == "<" else "big"
                )
                yield CsiPacket(
                    timestamp, None, tuple(range(receive_count)), abs(decoder.csi[0, :, :receive_count, 0].T)
                )
            case None:
                yield None


def _parse_nexmon(data: bytes, byte_order: str, ticks_per_microsecond: int) -> PacketIterator:
    """Yield the first spatial stream at one core: the occupied subcarriers, in ascending frequency."""
    get_decoder: Any = cache(partial(csiread.Nexmon, None, if_report=False))
    for record in _split_records(data[24:], 16, lambda header: struct.unpack_from(byte_order + "I", header, 8)[0]):
        if record[22:28] != b"NEXMON":
            continue
        udp_length = int.from_bytes(record[_UDP_OFFSET + 4 : _UDP_OFFSET + 6])
        message = record[_UDP_OFFSET + 8 : _UDP_OFFSET + udp_length if udp_length else None]
        value_count = (len(message) - 18) // 4
        fft_size = next((size for size in OCCUPIED_RANGE_BY_FFT_SIZE if 0 <= value_count - size <= _MAX_PADDING), 0)
        if not fft_size or message[:2] != b"\x11\x11" or len(message) < udp_length - 8 - 4 * _MAX_PADDING:
            yield None
            continue
        seconds, fraction = struct.unpack_from(byte_order + "II", record)
        sender, core_and_stream, chip_id = struct.unpack_from("<6s2xH2xH", message, 4)
        decoder = get_decoder(chip=_NEXMON_CHIP_BY_ID.get(chip_id, "43455c0"), bw=fft_size * 20 // 64)
        decoder.pmsg(b"\x11" * 4 + message[4 : 18 + 4 * fft_size])  # later firmware has the RSSI in bytes 2 and 3
        amplitude = extract_amplitudes(decoder.csi[0])[None]
        yield CsiPacket(
            seconds * 10**6 + fraction // ticks_per_microsecond, sender.hex(":"), (core_and_stream,), amplitude
        )


def _parse_esp32(text: str) -> PacketIterator:
    """Yield the subcarriers in log order, without the first two, which the chip may overwrite with other data.

    The long line format has a second and third subcarrier set in only some packets, so only the first is used.
    """
    lines = text.strip().splitlines()
    for line_number, line in enumerate(lines, 1):
        if line_match := _ESP32_LINE_PATTERN.search(line):
            yield _parse_esp32_packet(*line_match.groups())
        elif "CSI_DATA" in line and "local_timestamp" not in line:
            if line_number == len(lines):
                raise EOFError
            yield None


def _parse_esp32_packet(sender: str, metadata: str, values: str) -> CsiPacket | None:
    fields = re.split(r"[,;\t]", metadata.replace('"', ""))
    is_long_format = len(fields) > 20
    try:
        timestamp = int(fields[16 if is_long_format else 7])
        iq_pairs = np.array(values.replace(",", " ").split(), np.int16).reshape(-1, 2)[
            2 : 64 if is_long_format else None
        ]
    except ValueError, IndexError, OverflowError:
        return None
    return CsiPacket(timestamp, sender.lower(), (0,), np.hypot(*iq_pairs.T)[None]) if len(iq_pairs) else None
