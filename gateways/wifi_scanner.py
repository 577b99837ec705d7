"""WiFi scanning on the local host, with Linux's `iw` or NetworkManager's `nmcli`."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter

from ..schemas.errors import FewfixError
from ..schemas.frames import is_valid_level

type Levels = dict[str, float]
"""RSSI in dBm by BSSID."""

_MAX_READING_AGE_SECONDS = 3.0
_SCAN_TIMEOUT_SECONDS = 30
_MAX_CONSECUTIVE_FAILURES = 5
_NMCLI_ENTRY = re.compile(
    r"^[ \t*']*((?:[0-9a-f]{2}\\?:){5}[0-9a-f]{2})'?[: \t]+(100|[1-9]\d?)[ \t\r]*$", re.IGNORECASE | re.MULTILINE
)


def parse_iw_scan(output: str, scan_seconds: float = 0.0) -> Levels:
    """Parse `iw dev NAME scan`. Entries older than the scan, which took `scan_seconds`, are cached and skipped.

    A hidden network has several entries with one BSSID, of which the newest applies.
    """
    entries, max_age_seconds = [], max(scan_seconds + 0.5, _MAX_READING_AGE_SECONDS)
    for block in re.split(r"^BSS ", output, flags=re.MULTILINE)[1:]:
        address = re.match(r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}", block, re.IGNORECASE)
        level, age_seconds = _parse_iw_level(block), _parse_iw_age(block)
        if address and level is not None and is_valid_level(level) and age_seconds <= max_age_seconds:
            entries.append((age_seconds, address[0].lower(), level))
    return {address: level for _, address, level in sorted(entries, key=itemgetter(0), reverse=True)}


def parse_nmcli_scan(output: str) -> Levels:
    """Parse `nmcli -f BSSID,SIGNAL dev wifi list`, terse or not. A signal of 0 is skipped.

    Each WiFi interface lists a BSSID once, and the strongest signal applies.
    """
    entries = [(int(percent), address.replace("\\", "").lower()) for address, percent in _NMCLI_ENTRY.findall(output)]
    return {address: _convert_percent_to_dbm(percent) for percent, address in sorted(entries)}


def _parse_iw_level(block: str) -> float | None:
    """A driver without dBm reports `N/100`. Old versions of iw repeat the sign in the fraction, as in `-49.-50`."""
    if match := re.search(r"^[ \t]+signal: (-?\d+)(?:\.-?(\d+))? dBm", block, re.MULTILINE):
        return float(f"{match[1]}.{match[2] or 0}")
    match = re.search(r"^[ \t]+signal: (100|[1-9]\d?)/100", block, re.MULTILINE)
    return _convert_percent_to_dbm(int(match[1])) if match else None


def _parse_iw_age(block: str) -> float:
    """Return the seconds since the entry was received, or 0 if it has no time."""
    if match := re.search(r"^[ \t]+last seen: (-?\d+) ms ago", block, re.MULTILINE):
        return abs(float(match[1])) / 1000
    match = re.search(r"^[ \t]+last seen: (\d+\.\d+)s \[boottime\]", block, re.MULTILINE)
    return time.clock_gettime(time.CLOCK_BOOTTIME) - float(match[1]) if match else 0.0


def _convert_percent_to_dbm(percent: int) -> float:
    """Invert NetworkManager's linear map from -100 to -40 dBm."""
    return round(0.6 * percent - 100, 1)


class WifiScanner:
    """With `tool=None`, uses the first tool that succeeds. `iw` is more precise, but usually needs privileges."""

    def __init__(self, tool: str | None = None, interface: str | None = None) -> None:
        scan_function_by_tool = {"iw": self._scan_with_iw, "nmcli": self._scan_with_nmcli}
        self._scan_function_by_tool = {
            name: scan_function
            for name, scan_function in scan_function_by_tool.items()
            if tool in (None, name) and _find_executable(name)
        }
        self._interface = interface
        if not self._scan_function_by_tool:
            raise FewfixError(f"scanning needs {tool or 'iw or nmcli'} on Linux, but no such program is on PATH")

    def iterate_scans(
        self, count: int | None, interval_seconds: float, notify: Callable[[str], None]
    ) -> Iterator[Levels]:
        """Scan `count` times, or indefinitely if None, and yield each non-empty result that differs from the previous.

        A failure is retried if the radio is busy or an earlier scan succeeded. `notify` receives retries and skips.
        """
        previous_levels, scan_count, failure_count, next_scan_time = None, 0, 0, 0.0
        while scan_count != count:
            time.sleep(max(next_scan_time - time.monotonic(), 0))
            next_scan_time = time.monotonic() + interval_seconds
            try:
                levels = self._scan_once()
            except FewfixError as error:
                failure_count += 1
                if failure_count == _MAX_CONSECUTIVE_FAILURES or not (scan_count or "busy" in str(error)):
                    raise
                notify(f"{error}; retrying")
                continue
            scan_count, failure_count = scan_count + 1, 0
            if not levels:
                notify("Skipped a scan with no fresh reading")
            elif levels == previous_levels:
                notify("Skipped a scan that repeats the last one, which indicates cached results")
            else:
                yield (previous_levels := levels)

    def _scan_once(self) -> Levels:
        causes = []
        for name, scan_function in self._scan_function_by_tool.items():
            try:
                levels = scan_function()
            except FewfixError as error:
                causes.append(str(error))
            else:
                # The tools' levels differ slightly, so their scans are never mixed.
                self._scan_function_by_tool = {name: scan_function}
                return levels
        raise FewfixError("; ".join(causes))

    def _scan_with_iw(self) -> Levels:
        interface = self._interface or _select_interface(_run_program("iw", "dev"))
        start_time = time.monotonic()
        return parse_iw_scan(_run_program("iw", "dev", interface, "scan"), time.monotonic() - start_time)

    def _scan_with_nmcli(self) -> Levels:
        interface_arguments = ["ifname", self._interface] if self._interface else []
        list_arguments = "-t", "-f", "BSSID,SIGNAL", "dev", "wifi", "list", *interface_arguments
        try:
            return parse_nmcli_scan(_run_program("nmcli", *list_arguments, "--rescan", "yes"))
        except FewfixError as error:
            if "--rescan" not in str(error):  # older versions do not have the option
                raise
        with suppress(FewfixError):  # NetworkManager refuses a scan soon after the previous one
            _run_program("nmcli", "dev", "wifi", "rescan", *interface_arguments)
        return parse_nmcli_scan(_run_program("nmcli", *list_arguments))


def _select_interface(output: str) -> str:
    """Return the first managed-mode interface in the output of `iw dev`, else the first of any mode, else wlan0."""
    interfaces = re.findall(r"^[ \t]+Interface (\S+)(.*?)(?=^[ \t]+Interface |\Z)", output, re.MULTILINE | re.DOTALL)
    return min(interfaces, key=lambda entry: "type managed" not in entry[1], default=["wlan0"])[0]


def _find_executable(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def _run_program(name: str, *arguments: str) -> str:
    try:
        process = subprocess.run(
            [_find_executable(name) or name, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},
            timeout=_SCAN_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise FewfixError(f"{name} timed out after {_SCAN_TIMEOUT_SECONDS} s") from None
    if process.returncode:
        cause = " ".join(process.stderr.split())[:200] or f"status {process.returncode}"
        hint = " (scanning needs root or CAP_NET_ADMIN)" if name == "iw" and "not permitted" in cause else ""
        raise FewfixError(f"{name} failed: {cause}{hint}")
    return process.stdout
