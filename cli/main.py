"""The entry point of `fewfix`: registers the commands, and prints an expected error as one line."""

import signal
import sys
from io import TextIOWrapper
from typing import Annotated, cast
lazy from importlib.metadata import version

import typer

from ..schemas.distribution import has_full_distribution, require_full_distribution
from ..schemas.errors import FewfixError
from .commands import (
    bridge,
    compare,
    demo,
    evaluate,
    fit,
    forget,
    history,
    meta_train,
    offline,
    publish,
    registry,
    rules,
    scan,
    serve,
    shots,
    site_maintenance,
    watch,
    zones,
)
from .output import print_notice

_COMMANDS_BY_PANEL = {
    "Run services": {
        "demo": demo.run_demo,
        "up": serve.run_local_services,
        "worker": serve.run_worker_process,
        "web": serve.run_web_process,
        "history-writer": serve.run_history_process,
    },
    "Produce and consume": {
        "teach": publish.teach_survey,
        "replay": publish.replay_scans,
        "watch": watch.watch_events,
        "publish": publish.publish_model,
    },
    "Query the history": {
        "history": history.print_track,
        "visits": history.print_visits,
        "occupancy": history.print_occupancy,
        "occupants": history.print_occupants,
        "heatmap": history.print_heat_map,
    },
    "Connect gateways": {"bridge": bridge.run_bridge_process, "devices": bridge.list_devices, "scan": scan.scan_wifi},
    "Maintain a site": {
        "record": site_maintenance.record_shots,
        "health": site_maintenance.print_health,
        "georeference": zones.set_control_points,
        "forget": forget.forget_device,
    },
    "Process files offline": {
        "fit": fit.fit_model,
        "locate": offline.locate_scans,
        "evaluate": evaluate.evaluate_survey,
        "compare": compare.compare_candidate,
        "meta-train": meta_train.meta_train_encoder,
        "meta-train-rssi": meta_train.meta_train_rssi,
        "schema": offline.print_schema,
    },
}
_CLIENT_COMMANDS = {"bridge", "devices", "forget", "scan", "schema", "watch"}
"""The commands that work in the distribution `fewfix-client`, whose help lists no others."""


def _is_unavailable(command_name: str) -> bool:
    return command_name not in _CLIENT_COMMANDS and not has_full_distribution()


app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for panel, command_by_name in _COMMANDS_BY_PANEL.items():
    for name, command in command_by_name.items():
        app.command(name, rich_help_panel=panel, hidden=_is_unavailable(name))(command)
for name, module in {"shots": shots, "zones": zones, "rules": rules, "registry": registry}.items():
    app.add_typer(module.app, name=name, rich_help_panel="Maintain a site", hidden=_is_unavailable(name))


@app.callback(invoke_without_command=True)
def handle_global_options(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Few-shot indoor positioning from WiFi and BLE signal levels (RSSI) or WiFi channel state information (CSI).

    Results go to standard output; progress, notices and logs go to standard error. A failure prints one line and
    exits with status 1, or with status 2 for a usage error.
    """
    if show_version:
        print(version("fewfix" if has_full_distribution() else "fewfix-client"))
        raise typer.Exit
    if context.invoked_subcommand and context.invoked_subcommand not in _CLIENT_COMMANDS:
        require_full_distribution(f"`fewfix {context.invoked_subcommand}`")


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a shell may have started the process with SIGINT ignored
        signal.signal(signal_number, signal.default_int_handler)
    try:
        app()
    except FewfixError as error:
        print_notice(f"fewfix: {error}")
        sys.exit(1)
    except OSError as error:
        print_notice(f"fewfix: {error.filename or 'error'}: {(error.strerror or str(error)).lower()}")
        sys.exit(1)


if __name__ == "__main__":
    main()
