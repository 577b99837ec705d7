"""Invalid options of `fewfix bridge`, all of which are rejected before any connection is opened."""

from threading import Event

import pytest

from fewfix.gateways.admission.allow_list import AllowList
from fewfix.gateways.bridge.runner import run_bridge
from fewfix.gateways.bridge.webhooks import WebhookSender
from fewfix.gateways.settings import GatewaySettings
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.settings import Settings


def start_bridge(address, mqtt_url=None, allow=None):
    run_bridge(
        Settings(brokers=address),
        GatewaySettings.from_environment(mqtt_url=mqtt_url and mqtt_url.format(address)),
        AllowList.from_options(allow),
        site=None,
        home_assistant=False,
        webhook_topics=["zones"],
        stop_event=Event(),
        on_ready=pytest.fail,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to bridge"),
        ({"mqtt_url": "mqtt://anna:sesame@{}"}, "--mqtt: must not contain a user name or password"),
        ({"mqtt_url": "{}"}, "--mqtt: should be mqtt://HOST"),
        ({"mqtt_url": "mqtt://{}", "allow": [","]}, "the allow-list names no device"),
    ],
)
def test_invalid_option_is_named_in_one_line_without_secrets(closed_address, options, message):
    with pytest.raises(FewfixError) as error_info:
        start_bridge(closed_address, **options)
    [line] = str(error_info.value).splitlines()
    assert message in line
    assert "sesame" not in line


def test_missing_webhook_secret_is_named_without_the_url_path(closed_address):
    with pytest.raises(FewfixError, match="needs FEWFIX_WEBHOOK_SECRET") as error_info:
        WebhookSender(GatewaySettings(webhook_url=f"http://{closed_address}/sesame"), Event(), None)
    [line] = str(error_info.value).splitlines()
    assert "sesame" not in line
