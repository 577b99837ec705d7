"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Units = Literal["metres", "degrees"]

_SURVEY_HELP = (
    "Files of shots, or a directory of them: JSON, or tables (CSV, TSV, xlsx, Parquet) with label, optional x, y, "
    "floor and zone, and one column per anchor. They may be gzipped. For CSI: `.npz`, or a table of capture "
    "files."
)
SurveyArgument = Annotated[list[Path], typer.Argument(metavar="SURVEY...", help=_SURVEY_HELP)]
OptionalSurveyArgument = Annotated[
    list[Path] | None, typer.Argument(metavar="SURVEY...", help=f"{_SURVEY_HELP} Optional with `--anchor-positions`.")
]
AnchorPositionsOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A table with anchor, x, y in metres, and optional floor and name. The levels are predicted from these "
        "positions wherever there are no shots.",
    ),
]
ScansArgument = Annotated[
    Path,
    typer.Argument(
        metavar="SCANS",
        help="A file of frames: JSON, or a table (CSV, TSV, xlsx, Parquet) with device, ts and one column per anchor. "
        "It may be gzipped. For CSI: `.npz`, or a capture file.",
    ),
]
ModelDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="A model directory written by `fewfix fit`.")
]
LabelArgument = Annotated[str, typer.Argument(metavar="LABEL", help="The label of the place.")]

SiteOption = Annotated[str, typer.Option(help="The name of the site.")]
DefaultSiteOption = Annotated[str, typer.Option(help="The site of the rows that specify none.")]
SelectedSiteOption = Annotated[
    str | None,
    typer.Option(help="The site to use, required if the survey has several. Also the site of rows that specify none."),
]
ModelOption = Annotated[
    str, typer.Option(help="The encoder: `auto` for either signal, `tcn` or `knn` for RSSI, `dr-fsl` for CSI.")
]
PretrainedOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Use the encoder in FILE: the output of `fewfix meta-train`, or a fitted site's `model.safetensors`.",
    ),
]
CoordinateOption = Annotated[
    float | None, typer.Option(help="A coordinate in metres. `--x` and `--y` require each other.")
]
FloorOption = Annotated[str | None, typer.Option(help="The floor of the place.")]
ZoneOption = Annotated[str | None, typer.Option(help="The zone of the place: the room or area that contains it.")]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="DEVICE",
        help="Track only these devices: comma-separated names, addresses, `irk:KEY` entries or patterns with `*`, "
        "case-insensitive. Repeatable. Overrides `FEWFIX_ALLOW`. Default: the devices that send their own scans, "
        "and none that a gateway detects passively. The devices in the registry are always tracked.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines instead of text.")]
TerminalJsonOption = Annotated[
    bool, typer.Option("--json", help="Print JSON Lines on a terminal too. In a pipe, that is the default.")
]
