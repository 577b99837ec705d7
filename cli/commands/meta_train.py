from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer
lazy import safetensors.numpy

from ...schemas.errors import FewfixError
from ..inputs import convert_value_errors, read_shots
from ..output import format_count, print_result, show_progress, track_progress
lazy from ...models.calibration.survey import Survey
lazy from ...models.core.csi_batch import CsiBatch
lazy from ...models.encoders.auto.meta_training.training import meta_train_embedding
lazy from ...models.encoders.dr_fsl.encoder import DrFslEncoder
lazy from ...models.encoders.dr_fsl.meta_training import RoomDataset, create_room_dataset, meta_train_network
lazy from ...models.inference.releases import Release
lazy from ...schemas.frames import DEFAULT_SITE
lazy from ...surveys.files.writers import write_atomically
lazy from ...surveys.simulation.csi_room import simulate_training_room
lazy from ...surveys.simulation.random_sites import generate_random_sites

DEFAULT_EPISODE_COUNT = 2000
_DEFAULT_RSSI_EPISODE_COUNT = 16_000


def meta_train_encoder(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The weights file to write.")],
    survey_paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="SURVEY...",
            help="CSI surveys of other rooms, one room per file. A room needs two labels with two shots each, and no "
            "coordinates.",
        ),
    ] = None,
    simulated: Annotated[int, typer.Option(min=0, metavar="N", help="Also train on N simulated rooms.")] = 0,
    episodes: Annotated[
        int,
        typer.Option(
            min=1, help="The number of Adam steps. Each samples up to 24 labels of one room, with 1 to 10 shots each."
        ),
    ] = DEFAULT_EPISODE_COUNT,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="The random seed of the initial weights and the episodes.")
    ] = 0,
) -> None:
    """Meta-train the DR-FSL encoder on surveyed or simulated rooms, for `fewfix fit --pretrained` in a new room.

    Uses a CUDA GPU if one is available. On one CPU thread, the same arguments give the same weights.
    """
    survey_paths = survey_paths or []
    if not survey_paths and not simulated:
        raise FewfixError("there is nothing to train on: pass a SURVEY or --simulated N")
    if output.is_dir() or output.resolve() in map(Path.resolve, survey_paths):
        raise FewfixError(f"--output {output} is a directory or an input survey: write the weights to another file")
    rooms = [room for path in survey_paths for room in _read_rooms(path)]
    rooms += (
        [CsiBatch.from_amplitudes(shots, "db").amplitude for shots in simulate_training_room(index)]
        for index in track_progress(range(simulated), simulated, "Simulating")
    )
    with write_atomically(output) as temporary_path, show_progress("Training") as report_progress:
        temporary_path.touch()  # fail before training if the file is not writable
        encoder = DrFslEncoder(meta_train_network(rooms, episodes, seed, report_progress))
        temporary_path.write_bytes(Release(site="", version=0, prototypes={}, encoder=encoder).to_bytes())
    print_result(
        f"Trained {encoder.name} on {format_count(len(rooms), 'room')} for {format_count(episodes, 'episode')}, "
        f"in {output}"
    )


def _read_rooms(path: Path) -> list[RoomDataset]:
    """Return one dataset per site and receiver in `path`."""
    shots_by_source = defaultdict(list)
    for shot in read_shots([path], DEFAULT_SITE):
        if shot.csi:
            shots_by_source[shot.site, shot.source].append(shot)
    if not shots_by_source:
        raise FewfixError(f"{path}: the file contains no CSI shots")
    with convert_value_errors(f"{path}: "):
        return [create_room_dataset(Survey(shots).get_shots_by_place()) for shots in shots_by_source.values()]


def meta_train_rssi(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The weights file to write.")],
    episodes: Annotated[
        int, typer.Option(min=1, help="The number of Adam steps, each on one simulated site.")
    ] = _DEFAULT_RSSI_EPISODE_COUNT,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the sites and the initial weights.")] = 0,
) -> None:
    """Meta-train the embedding of `auto` on simulated sites, on a CPU. The package's weights were made this way.

    To use the result, replace `models/encoders/auto/embedding/embedding.safetensors` with it.
    """
    if output.is_dir():
        raise FewfixError(f"--output {output} is a directory: write the weights to a file")
    with write_atomically(output) as temporary_path, show_progress("Training") as report_progress:
        temporary_path.touch()  # fail before training if the file is not writable
        weights = meta_train_embedding(generate_random_sites(seed), episodes, seed, report_progress)
        temporary_path.write_bytes(safetensors.numpy.save(weights))
    print_result(f"Trained the embedding for {format_count(episodes, 'episode')}, in {output}")
