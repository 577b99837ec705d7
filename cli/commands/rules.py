"""`fewfix rules`."""

from typing import Annotated, Literal

import typer

from ..options import JsonOption, SiteOption
from ..output import format_count, print_models
from ..receipt_output import print_receipt
from .shots import send_correction
lazy from ...gateways.admission.allow_list import normalize_entry
lazy from ...history.queries.parameters import parse_duration
lazy from ...streams.client import Client

app = typer.Typer(no_args_is_help=True, help="Add, list and remove a site's alert rules.")

Condition = Literal["enters", "leaves", "stays", "missing", "above", "below"]


@app.command("add")
def add_rule(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the rule.")],
    when: Annotated[
        Condition,
        typer.Option(
            help="A device `enters` or `leaves` the zone, `stays` in it longer than `--seconds`, or is `missing` for "
            "`--seconds`; or the number of devices in the zone is `above` or `below` `--count`."
        ),
    ],
    zone: Annotated[str | None, typer.Option(help="The zone. Required, except for `missing`.")] = None,
    seconds: Annotated[str | None, typer.Option(help="Seconds, or text such as `10m` or `2h`.")] = None,
    count: Annotated[int | None, typer.Option(help="The threshold of `above` and `below`.")] = None,
    device: Annotated[str | None, typer.Option(help="Only this device.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only the enrolled devices of this kind.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only the enrolled devices with this tag.")] = None,
    site: SiteOption = "default",
) -> None:
    """Add an alert rule, or replace the one of the same name. `fewfix watch --alerts` prints the alerts."""
    rule = {"name": name, "when": when, "zone": zone, "seconds": parse_duration(seconds), "count": count}
    rule |= {"device": device and normalize_entry(device), "kind": kind, "tag": tag}
    print_receipt(f"Stored the rule {name}", send_correction(Client(), "configure", site=site, rules=[rule]))


@app.command("list")
def list_rules(site: SiteOption = "default", as_json: JsonOption = False) -> None:
    """List the alert rules."""
    rules = Client().sites.get_configuration(site).rules.values()
    print_models(("name", "when", "zone", "seconds", "count", "device", "kind", "tag"), rules, as_json)


@app.command("remove")
def remove_rules(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The names of the rules.")],
    site: SiteOption = "default",
) -> None:
    """Remove alert rules, and resolve their firing alerts."""
    receipt = send_correction(Client(), "remove", site=site, rules=names)
    print_receipt(f"Removed {format_count(len(names), 'rule')}", receipt)
