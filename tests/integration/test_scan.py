"""`fewfix scan` against a running pipeline, with a stub script for iw."""

from tests.support.in_process import invoke_command
from tests.support.pipeline import collect_items
from tests.unit.gateways.test_wifi_scanner import IW_SCRIPT, install_stub_tools


def test_scanning_device_is_located_at_the_label_that_it_taught(pipeline, site, tmp_path):
    environment = pipeline.settings.to_environment() | install_stub_tools(tmp_path, iw=IW_SCRIPT)
    command = "scan", "--interval", 0, "--site", site
    output = invoke_command(*command, "--label", "Küche", "--x", 2, "--y", 3, environment=environment)
    assert "Taught 10 shots of Küche" in output
    with pipeline.client.events() as events:
        invoke_command(*command, "--device", "laptop", "--count", 1, environment=environment)
        [event] = collect_items(events, 1, lambda event: event.site == site)
    assert (event.device, event.label) == ("laptop", "Küche")
