from pathlib import Path
from typing import Annotated, Any

import typer

from ...schemas.errors import FewfixError
from ..inputs import convert_value_errors
from ..options import CoordinateOption, FloorOption, JsonOption, LabelArgument, SiteOption, ZoneOption
from ..output import format_count, format_local_time, print_notice, print_result, print_table
from ..receipt_output import print_receipt
lazy from ...schemas.corrections import parse_correction
lazy from ...schemas.reports import Receipt
lazy from ...streams.client import Client
lazy from ...surveys.datasets.site_export import TABLE_SUFFIXES, write_export

app = typer.Typer(no_args_is_help=True, help="List, undo, correct and export a site's shots.")


def send_correction(client: Client, op: str, **fields: Any) -> Receipt:
    """Validate and publish the correction with `op` and `fields`, and wait for its receipt."""
    with convert_value_errors():
        correction = parse_correction({"op": op} | fields)
    return client.correct(correction)


@app.command("list")
def list_shots(
    site: SiteOption = "default",
    labels: Annotated[
        bool, typer.Option("--labels", help="List the labels, with their places and shot counts.")
    ] = False,
    changes: Annotated[
        bool, typer.Option("--changes", help="List the changes other than batches, with their ids for `undo`.")
    ] = False,
    label: Annotated[str | None, typer.Option(help="List the shots of this label, with their ids.")] = None,
    batch: Annotated[str | None, typer.Option(help="List the shots of this batch, with their ids.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List a site's batches, oldest first, or its labels, changes or individual shots. Requires no worker."""
    sites = Client().sites
    if label or batch:
        items = [shot for shot in sites.shots(site) if label in (None, shot.label) and batch in (None, shot.batch)]
        if not items:
            raise FewfixError(f"site {site!r} has no shots of {' in '.join(map(repr, filter(None, (label, batch))))}")
        header = "shot", "label", "batch", "taken", "anchors"
        rows = [
            (shot.id, shot.label, shot.batch, format_local_time(shot.ts), len(shot.rssi) or "CSI") for shot in items
        ]
    elif changes:
        items, header = sites.changes(site), ("change", "made", "shots", "summary")
        rows = [(change.id, format_local_time(change.ts), change.shots, change.summary) for change in items]
    elif labels:
        items, header = sites.labels(site), ("label", "zone", "floor", "x", "y", "shots")
        rows = [[getattr(summary, column) for column in header] for summary in items]
    else:
        items, header = sites.batches(site), ("batch", "taught", "shots", "labels")
        rows = [
            (item.batch, format_local_time(item.ts), item.shots, f"{len(item.labels)}: {', '.join(item.labels):.60}")
            for item in items
        ]
    if as_json:
        print("".join(item.model_dump_json(exclude_none=True) + "\n" for item in items), end="")
    else:
        print_table(header, rows)


@app.command("undo")
def undo_change(
    change_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[BATCH|CHANGE]",
            help="An id from a receipt or from `fewfix shots list`. Default: the newest batch or change.",
        ),
    ] = None,
    shot: Annotated[str | None, typer.Option(metavar="ID", help="Retract only the shot with this id.")] = None,
    site: SiteOption = "default",
) -> None:
    """Revert a batch, rename, move, deletion, alias, rollback, change of a plan or the configuration, or an undo.

    Repeated calls go further back. Encoders trained since the change are dropped. Later changes stay in effect, and
    an undo that conflicts with them is refused.
    """
    client = Client()
    if shot is not None:
        receipt = send_correction(client, "retract", site=site, batch=change_id, shot=shot)
    else:
        receipt = (
            client.undo(site) if change_id is None else send_correction(client, "undo", site=site, change=change_id)
        )
    print_receipt(
        f"Undid: {receipt.undone[0]}" if receipt.undone else f"Retracted {format_count(receipt.shots, 'shot')}", receipt
    )


@app.command("rename")
def rename_label(
    label: LabelArgument,
    new_label: Annotated[str, typer.Argument(metavar="NEW", help="The new label.")],
    site: SiteOption = "default",
) -> None:
    """Rename a label. If NEW exists within 10 m on the same floor, the two labels are merged."""
    receipt = send_correction(Client(), "rename", site=site, label=label, to=new_label)
    print_receipt(f"Renamed {format_count(receipt.shots, 'shot')}", receipt)


@app.command("move")
def move_label(
    label: LabelArgument,
    x: CoordinateOption = None,
    y: CoordinateOption = None,
    floor: FloorOption = None,
    zone: ZoneOption = None,
    site: SiteOption = "default",
) -> None:
    """Set a label's coordinates, floor or zone. Omitted values are unchanged."""
    receipt = send_correction(Client(), "move", site=site, label=label, x=x, y=y, floor=floor, zone=zone)
    print_receipt(f"Moved {format_count(receipt.shots, 'shot')}", receipt)


@app.command("delete")
def delete_label(label: LabelArgument, site: SiteOption = "default") -> None:
    """Delete all shots of a label. A later shot with that label recreates it."""
    receipt = send_correction(Client(), "delete", site=site, label=label)
    print_receipt(f"Deleted {format_count(receipt.shots, 'shot')}", receipt)


@app.command("alias")
def alias_anchor(
    old_anchor: Annotated[str, typer.Argument(metavar="OLD", help="The anchor that was replaced.")],
    new_anchor: Annotated[str, typer.Argument(metavar="NEW", help="The anchor that has replaced it.")],
    site: SiteOption = "default",
) -> None:
    """Reassign the shots' readings of an anchor to its replacement. Refused if a shot contains both anchors."""
    receipt = send_correction(Client(), "alias", site=site, anchor=old_anchor, to=new_anchor)
    print_receipt(f"Changed {format_count(receipt.shots, 'shot')}", receipt)


@app.command("rollback")
def roll_back_encoder(site: SiteOption = "default") -> None:
    """Reactivate the previous encoder, until the shots change. The shots are retained.

    A site stores its last three encoders.
    """
    print_receipt("Rolled back", send_correction(Client(), "rollback", site=site))


@app.command("export")
def export_site(
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="The file to write: JSON Lines with the shots, encoders, floor plans, zones, rules, control points "
            "and registry, or with the suffix `.csv` or `.parquet`, a table of the RSSI shots only.",
        ),
    ],
    site: SiteOption = "default",
    all_sites: Annotated[bool, typer.Option("--all-sites", help="Export all sites to one file, as a backup.")] = False,
) -> None:
    """Export a site, with its corrections applied, to a file from which `fewfix teach` restores it."""
    sites = Client().sites
    site_names = sites.names() if all_sites else [site]
    shots = [shot for name in site_names for shot in sites.shots(name)]
    plans = [plan for name in site_names for plan in sites.plans(name)]
    encoders = [encoder for name in site_names for encoder in sites.list_encoders(name)]
    configurations = [sites.get_configuration(name) for name in site_names]
    devices = sites.list_devices(None if all_sites else site)
    write_export(output, shots, encoders, plans, configurations, devices)
    print_result(f"Wrote {format_count(len(shots), 'shot')} to {output}")
    if output.suffix.lower() in TABLE_SUFFIXES and (
        plans or devices or not all(entry.is_empty for entry in configurations)
    ):
        print_notice("a table cannot contain floor plans or settings: export to a .jsonl file to include them")
