"""`fewfix registry`: the enrolled devices, and the registered anchors and gateways."""

from typing import Annotated

import typer

from ...schemas.errors import FewfixError
from ..inputs import convert_value_errors
from ..options import CoordinateOption, JsonOption, SiteOption
from ..output import format_local_time, print_models, print_notice, print_result
from ..receipt_output import print_receipt
from .shots import send_correction
lazy from ...gateways.admission.allow_list import normalize_entry
lazy from ...gateways.payloads import validate_payload
lazy from ...schemas.registry import RegisteredDevice
lazy from ...streams.client import Client

app = typer.Typer(no_args_is_help=True, help="Enrol and name devices, and register anchors and gateways.")

DeviceArgument = Annotated[str, typer.Argument(metavar="DEVICE", help="Its name, address or `irk:KEY` in frames.")]
AnchorArgument = Annotated[str, typer.Argument(metavar="ANCHOR", help="Its name or address in frames.")]
NameOption = Annotated[str | None, typer.Option(help="A display name.")]
KindOption = Annotated[str | None, typer.Option(help="Free text, such as `pump` or `gateway`.")]


@app.command("add-device")
def enroll_device(
    device: DeviceArgument,
    name: NameOption = None,
    kind: KindOption = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="A tag, for alert rules. Repeatable.")] = None,
    site: SiteOption = "default",
) -> None:
    """Enrol a device, or replace its entry. Running bridges and web servers track it from then on."""
    fields = {"site": site, "device": normalize_entry(device), "name": name, "kind": kind, "tags": tags or []}
    with convert_value_errors():
        entry = validate_payload(RegisteredDevice, fields)
    Client().enroll_devices([entry])
    print_result(f"Enrolled {entry.device} at site {site}")
    if device.casefold().startswith("irk:"):
        print_notice(
            "The registry does not store the key. To resolve the addresses that gateways report, give irk:KEY to the "
            "bridge in FEWFIX_ALLOW or FEWFIX_ALIASES."
        )


@app.command("remove-device")
def unenroll_device(device: DeviceArgument, site: SiteOption = "default") -> None:
    """Remove a device from the registry. To erase its history too, use `fewfix forget`."""
    client, device = Client(), normalize_entry(device)
    client.check_device_key()
    if client.settings.device_id(device) not in {entry.device for entry in client.sites.list_devices(site)}:
        raise FewfixError(f"device {device!r} is not enrolled at site {site!r}")
    client.unenroll_device(device, site)
    print_result(f"Removed {device} from the registry of site {site}")


@app.command("devices")
def list_devices(site: SiteOption = "default", as_json: JsonOption = False) -> None:
    """List the enrolled devices."""
    print_models(("device", "name", "kind", "tags"), Client().sites.list_devices(site), as_json, tags=", ".join)


@app.command("add-anchor")
def register_anchor(
    anchor: AnchorArgument,
    name: NameOption = None,
    kind: KindOption = None,
    x: CoordinateOption = None,
    y: CoordinateOption = None,
    floor: Annotated[str | None, typer.Option(help="The floor of the anchor.")] = None,
    site: SiteOption = "default",
) -> None:
    """Register an anchor or gateway, or update it. Omitted values are unchanged."""
    fields = {"anchor": anchor, "name": name, "kind": kind, "x": x, "y": y, "floor": floor}
    print_receipt(f"Registered {anchor}", send_correction(Client(), "configure", site=site, anchors=[fields]))


@app.command("remove-anchor")
def remove_anchor(anchor: AnchorArgument, site: SiteOption = "default") -> None:
    """Remove an anchor from the registry. The shots keep its readings."""
    print_receipt(f"Removed {anchor}", send_correction(Client(), "remove", site=site, anchors=[anchor]))


@app.command("anchors")
def list_anchors(site: SiteOption = "default", as_json: JsonOption = False) -> None:
    """List the registered anchors and gateways, with their last report and status."""
    columns = "anchor", "name", "kind", "x", "y", "floor", "last_report", "status"
    print_models(columns, Client().sites.list_anchors(site), as_json, last_report=format_local_time)
