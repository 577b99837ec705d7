"""`fewfix bridge` and `fewfix devices`."""

import gc
import sys
import time
from enum import StrEnum
from functools import partial
from threading import Event
from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ..inputs import convert_value_errors
from ..options import AllowOption, TerminalJsonOption
from ..output import format_count, print_notice, print_result, print_table, show_progress
lazy from ...gateways.admission.allow_list import AllowList
lazy from ...gateways.admission.device_discovery import discover_devices
lazy from ...gateways.bridge.runner import run_bridge
lazy from ...gateways.payloads import validate_payload
lazy from ...gateways.settings import GatewaySettings
lazy from ...schemas.frames import Heartbeat
lazy from ...schemas.settings import Settings
lazy from ...schemas.settings.logging_config import configure_logging


class WebhookTopic(StrEnum):
    zones = "zones"
    locations = "locations"
    alerts = "alerts"


def run_bridge_process(
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The MQTT broker: `mqtt://HOST:PORT`, or `mqtts://HOST:PORT` for TLS. PORT defaults to 1883 and 8883. "
            "Overrides `FEWFIX_MQTT_URL`.",
        ),
    ] = None,
    site: Annotated[
        str | None,
        typer.Option(
            help="The site of the gateways, and the only site whose events are sent. Without it, the gateways are "
            "in the site `default`, and the events of all sites are sent."
        ),
    ] = None,
    allow: AllowOption = None,
    home_assistant: Annotated[
        bool,
        typer.Option(
            "--home-assistant",
            help="Publish the zone of each enrolled or allowed device to MQTT, with Home Assistant discovery.",
        ),
    ] = False,
    alerts: Annotated[
        bool, typer.Option("--alerts", help="Publish the alerts to MQTT, on `fewfix/alerts/SITE/RULE`.")
    ] = False,
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="POST events to URL, signed with `FEWFIX_WEBHOOK_SECRET`. Overrides `FEWFIX_WEBHOOK_URL`; prefer "
            "the variable if the URL contains a secret.",
        ),
    ] = None,
    post: Annotated[
        list[WebhookTopic] | None,
        typer.Option(help="The event type to send to the webhook. Repeatable. Default: `zones`."),
    ] = None,
) -> None:
    """Ingest frames from MQTT (ESPresense, OpenMQTTGateway, Theengs), and send events to Home Assistant or a webhook.

    Prints `Bridge ready` and runs until SIGINT or SIGTERM. Exits if a broker is unusable at startup, and reconnects
    automatically after that.
    """
    settings = Settings.from_environment()
    gateway_settings = GatewaySettings.from_environment(mqtt_url=mqtt, webhook_url=webhook)
    if post and not gateway_settings.webhook_url:
        raise FewfixError("--post needs --webhook")
    with convert_value_errors("--"):
        validate_payload(Heartbeat, {} if site is None else {"site": site})
    configure_logging(settings)
    run_configured_bridge = partial(run_bridge, settings, gateway_settings, AllowList.from_options(allow))
    gc.freeze()  # after the lazy imports are resolved, so that the garbage collector does not rescan their modules
    run_configured_bridge(
        site=site,
        home_assistant=home_assistant,
        mqtt_alerts=alerts,
        webhook_topics=[topic.value for topic in post or [WebhookTopic.zones]],
        stop_event=Event(),
        on_ready=lambda: print_result("Bridge ready"),
    )


def list_devices(
    site: Annotated[str | None, typer.Option(help="List only the devices of this site. Default: all sites.")] = None,
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="The listening time in seconds.")] = 5,
    as_json: TerminalJsonOption = False,
) -> None:
    """List the detected devices, strongest signal first, including those that the allow-list excludes.

    The list has the devices on the scans topic during `--seconds`, and the 2,000 strongest that each bridge has
    detected in the last two minutes. To identify a tag, hold it next to a gateway and read the first row.
    """
    with show_progress("Listening"):
        observations = discover_devices(Settings.from_environment(), seconds)
    if not (observations := [observation for observation in observations if site in (None, observation.site)]):
        print_notice("No device was detected. Check that `fewfix bridge` runs; for slow gateways, increase --seconds.")
        return
    if as_json or not sys.stdout.isatty():
        print("\n".join(observation.model_dump_json() for observation in observations))
    else:
        rows = (
            (
                f"{observation.rssi:.0f}" if observation.rssi else "",
                observation.device,
                observation.anchor,
                observation.site,
                f"{max(time.time() - observation.last_heard, 0):.0f} s ago",
                "" if observation.tracked else "excluded",
            )
            for observation in observations
        )
        print_table(("dBm", "device", "anchor", "site", "heard", ""), rows)
    excluded_count = sum(not observation.tracked for observation in observations)
    print_notice(f"{format_count(len(observations), 'device')}, {excluded_count:,} excluded")
    if excluded_count:
        print_notice(
            "To track one, run `fewfix registry add-device NAME`, or pass --allow NAME to `fewfix bridge`, `web` or "
            "`up`. --allow '*' tracks all."
        )
