"""`fewfix scan`, with stub scripts for iw and nmcli on PATH."""

import json
import os
import time

import pytest
from typer.testing import CliRunner

from fewfix.cli.main import app
from fewfix.schemas.errors import FewfixError

# Each scan reads 1 dB lower than the previous one.
IW_SCRIPT = r"""
if [ "$*" = dev ]; then printf 'phy#0\n\tInterface ap0\n\t\ttype AP\n\tInterface wlp3s0\n\t\ttype managed\n'; exit; fi
[ "$*" = "dev wlp3s0 scan" ] || exit 9
echo >> "$0.calls"
cat <<END
BSS 0a:00:00:00:0a:01(on wlp3s0) -- associated
	last seen: 5120.211s [boottime]
	signal: -$((40 + $(wc -l < "$0.calls"))).00 dBm
	last seen: 88 ms ago
	SSID: signal: -1.00 dBm
	BSS Load:
		* station count: 2
BSS 0A:00:00:00:0A:02 (on wlp3s0)
	signal: -77.50 dBm
	last seen: 900 ms ago
BSS 0a:00:00:00:0a:03(on wlp3s0)
	signal: -60.00 dBm
	last seen: 12950 ms ago
BSS 0a:00:00:00:0a:04(on wlp3s0)
	signal: 0.00 dBm
	last seen: 10 ms ago
END
"""
NMCLI_SCRIPT = r"""
[ "$*" = "-t -f BSSID,SIGNAL dev wifi list --rescan yes" ] || exit 9
printf '%s\n' '0A\:00\:00\:00\:0A\:01:70' '0A\:00\:00\:00\:0A\:02:100' '0A\:00\:00\:00\:0A\:03:0'
"""
PERMISSION_DENIED_SCRIPT = "echo 'command failed: Operation not permitted (-1)' >&2; exit 255"


def install_stub_tools(directory, iw=PERMISSION_DENIED_SCRIPT, nmcli="exit 8"):
    """Write the scripts to `directory`, and return an environment that has them on PATH."""
    for name, script in {"iw": iw, "nmcli": nmcli}.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}")
        (directory / name).chmod(0o755)
    return {"PATH": f"{directory}:{os.environ['PATH']}"}


def run_scan(directory, options, **scripts):
    """Return the levels that `fewfix scan --print` writes to stdout, and its stderr."""
    environment = install_stub_tools(directory, **scripts)
    result = CliRunner().invoke(app, f"scan --print --interval 0 {options}", env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line)["rssi"] for line in result.stdout.splitlines()], result.stderr


def test_iw_scan_skips_cached_and_invalid_readings(tmp_path):
    scans, _ = run_scan(tmp_path, "--count 2", iw=IW_SCRIPT)
    assert scans == [{"0a:00:00:00:0a:01": level, "0a:00:00:00:0a:02": -77.5} for level in (-41, -42)]


def test_nmcli_is_the_fallback_and_repeated_scans_are_skipped(tmp_path):
    scans, stderr = run_scan(tmp_path, "--count 3", nmcli=NMCLI_SCRIPT)
    assert scans == [{"0a:00:00:00:0a:01": -58, "0a:00:00:00:0a:02": -40}]
    assert stderr.count("repeats the last one") == 2


def test_iw_percentages_signed_fractions_boot_times_and_repeated_addresses_are_read(tmp_path):
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    entries = [
        (1, "signal: 70/100"),
        (2, "signal: -61.-50 dBm"),
        (3, "signal: -50.00 dBm\n\tlast seen: 20 ms ago"),
        (3, "signal: -70.00 dBm\n\tlast seen: 2000 ms ago"),
        (4, f"last seen: {max(now - 30, 0):.3f}s [boottime]\n\tsignal: -40.00 dBm"),
        (5, f"last seen: {now + 60:.3f}s [boottime]\n\tsignal: -45.00 dBm"),
        (6, "signal: 0/100"),
    ]
    output = "".join(f"BSS 0a:00:00:00:0a:0{number}(on wlan0)\n\t{fields}\n" for number, fields in entries)
    [scan], _ = run_scan(tmp_path, "--count 1 --interface wlan0", iw=f"cat <<END\n{output}END")
    assert {int(address[-1]): level for address, level in scan.items()} == {1: -58, 2: -61.5, 3: -50, 5: -45}


@pytest.mark.parametrize(
    "output",
    [
        "BSSID              SIGNAL \n0A:00:00:00:0A:01  70     ",
        "0A:00:00:00:0A:01:70",
        "0A\\:00\\:00\\:00\\:0A\\:01:70\n\n0A\\:00\\:00\\:00\\:0A\\:01:30",
    ],
    ids=["table", "unescaped", "two interfaces"],
)
def test_nmcli_without_the_rescan_option_is_read_in_each_output_form(tmp_path, output):
    script = f"""case "$*" in
        *--rescan*) echo "Error: invalid extra argument '--rescan'." >&2; exit 2;;
        *rescan) touch "$0.scanned";;
        *) [ -e "$0.scanned" ] && printf '%s\\n' '{output}';;
    esac"""
    assert run_scan(tmp_path, "--count 1", nmcli=script)[0] == [{"0a:00:00:00:0a:01": -58}]


def test_scan_is_retried_when_the_radio_is_busy(tmp_path):
    script = f'[ -e "$0.busy" ] || {{ touch "$0.busy"; echo "resource busy (-16)" >&2; exit 240; }}\n{IW_SCRIPT}'
    scans, _ = run_scan(tmp_path, "--count 1 --tool iw", iw=script)
    assert len(scans) == 1


@pytest.mark.parametrize(
    ("options", "scripts", "message"),
    [
        ("--tool iw", {}, "iw failed: command failed: Operation not permitted (-1) (scanning needs root"),
        ("--count 1", {"nmcli": "true"}, "no scan had a fresh reading"),
        ("--zone hall", {}, "--zone needs --label"),
        ("--label hall --x 1", {}, "x and y must be given together"),
    ],
)
def test_scan_failure_names_its_cause(tmp_path, options, scripts, message):
    with pytest.raises(FewfixError) as error_info:
        run_scan(tmp_path, options, **scripts)
    assert message in str(error_info.value)
