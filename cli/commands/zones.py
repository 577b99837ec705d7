"""`fewfix zones` and `fewfix georeference`."""

from pathlib import Path
from typing import Annotated

import typer
lazy from pydantic_core import to_json

from ...schemas.errors import FewfixError
from ..inputs import convert_value_errors
from ..options import SiteOption, Units
from ..output import format_count, print_result, print_table
from ..receipt_output import print_receipt
from .shots import send_correction
lazy from ...streams.client import Client
lazy from ...surveys.datasets import geojson
lazy from ...surveys.files.writers import write_atomically

app = typer.Typer(no_args_is_help=True, help="Import, export, list and remove a site's polygon zones.")


@app.command("import")
def import_zones(
    path: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="GeoJSON polygons with the properties `name` and, optionally, `floor`."),
    ],
    units: Annotated[
        Units | None, typer.Option(help="Default: degrees if every polygon would be under 5 cm wide in metres.")
    ] = None,
    site: SiteOption = "default",
) -> None:
    """Add zones, or replace those of the same names. At a site with polygons, zone events refer to these only.

    If a polygon is invalid, none is stored. `fewfix shots undo` reverts the import.
    """
    zones = geojson.read_zones(path, units)
    receipt = send_correction(Client(), "configure", site=site, zones=zones)
    print_receipt(f"Imported {format_count(len(zones), 'zone')} in {zones[0].units}", receipt)


@app.command("export")
def export_zones(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write. Default: standard output.")
    ] = None,
    units: Annotated[Units | None, typer.Option(help="Default: degrees if the site has control points.")] = None,
    site: SiteOption = "default",
) -> None:
    """Write the polygon zones as GeoJSON."""
    configuration = Client().sites.get_configuration(site)
    with convert_value_errors("--"):
        content = to_json(geojson.export_zones(configuration, units))
    if output is None:
        return print(content.decode())
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(content + b"\n")
    return print_result(f"Wrote {format_count(len(configuration.zones), 'zone')} to {output}")


@app.command("list")
def list_zones(site: SiteOption = "default") -> None:
    """List the polygon zones, with their floors and their areas in square metres."""
    zones = Client().sites.get_configuration(site).zones.values()
    print_table(("zone", "floor", "area"), ((zone.name, zone.floor, zone.to_geometry().area) for zone in zones))


@app.command("remove")
def remove_zones(
    names: Annotated[list[str], typer.Argument(metavar="ZONE...", help="The names of the zones.")],
    site: SiteOption = "default",
) -> None:
    """Remove polygon zones. Their visits stay in the history."""
    receipt = send_correction(Client(), "remove", site=site, zones=names)
    print_receipt(f"Removed {format_count(len(names), 'zone')}", receipt)


def set_control_points(
    points: Annotated[
        list[str] | None,
        typer.Option("--point", metavar="X,Y,LATITUDE,LONGITUDE", help="A point in metres and in degrees. Give two."),
    ] = None,
    mirrored: Annotated[
        bool, typer.Option("--mirrored", help="Seen from above, the y axis lies clockwise of the x axis.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the control points.")] = False,
    site: SiteOption = "default",
) -> None:
    """Tie the site's metres to WGS 84 with two control points, or print the current ones.

    Events then have a latitude and a longitude, and shots and zones may be in degrees.
    """
    fields = "x", "y", "latitude", "longitude"
    if remove:
        print_receipt("Removed the control points", send_correction(Client(), "remove", site=site, control_points=True))
    elif points:
        if len(points) != 2 or any(point.count(",") != len(fields) - 1 for point in points):
            raise FewfixError("--point: should occur twice, each as X,Y,LATITUDE,LONGITUDE")
        first, second = (dict(zip(fields, point.split(","), strict=True)) for point in points)
        control_points = {"first": first, "second": second, "mirrored": mirrored}
        receipt = send_correction(Client(), "configure", site=site, control_points=control_points)
        print_receipt("Set the control points", receipt)
    elif stored_points := Client().sites.get_configuration(site).control_points:
        rows = ([str(getattr(point, name)) for name in fields] for point in (stored_points.first, stored_points.second))
        print_table(fields, rows)
    else:
        raise FewfixError(f"site {site!r} has no control points: give --point twice")
