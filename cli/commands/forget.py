from collections import defaultdict
from typing import Annotated

import typer

from ..options import JsonOption
from ..output import format_local_time, print_result, show_progress
lazy from ...streams.client import Client


def forget_device(
    device: Annotated[str, typer.Argument(help="The name or address of the device.")],
    site: Annotated[str | None, typer.Option(help="Erase the device only at this site. Default: all sites.")] = None,
    wait: Annotated[float, typer.Option(min=1, help="The timeout in seconds for the workers' confirmation.")] = 60,
    as_json: JsonOption = False,
) -> None:
    """Erase a device's state, history and registry entry, and list the topics that may still contain it.

    The command is idempotent, and requires the workers' `FEWFIX_DEVICE_KEY`. A device that is detected again is
    tracked again, so remove it from the allow-list first.
    """
    with show_progress("Waiting for the workers"):
        remains = Client().forget(device, site, wait=wait)
    if as_json:
        return print(remains.model_dump_json())
    if remains.sites:
        scope = f"at site {', '.join(remains.sites)}"
        print_result(
            f"The workers have erased {remains.device} {scope}. Web servers, bridges and the history erase it too."
        )
    else:
        scope = f"at site {site}" if site else "at any site"
        print_result(f"The workers held no state of {remains.device} {scope}. If that is unexpected, check the name.")
    topics_by_expiry = defaultdict[str, list[str]](list)
    for topic, expiry_ts in remains.until.items():
        expiry = "indefinitely" if expiry_ts is None else f"until {format_local_time(expiry_ts)} local time"
        topics_by_expiry[expiry].append(topic)
    for expiry, topics in sorted(topics_by_expiry.items()):
        print_result(f"Records of it may remain {expiry} in {', '.join(topics)}")
    return print_result("Other consumers retain what they received. If the device is detected again, it is tracked.")
