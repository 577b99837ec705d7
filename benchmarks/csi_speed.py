"""The CPU time of a CSI fix relative to the paper's full graph, and its growth with the label count.

Usage: OMP_NUM_THREADS=1 python -m benchmarks.csi_speed
"""

import time

import numpy as np
import torch

from fewfix.models.calibration.survey import Survey
from fewfix.models.core.csi_batch import CsiBatch
from fewfix.models.core.protocols import Encoder
from fewfix.models.encoders.dr_fsl.encoder import DrFslEncoder
from fewfix.models.encoders.dr_fsl.support_set import GraphSize
from fewfix.models.encoders.registry import create_untrained_encoder
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.frames import DEFAULT_SITE
from fewfix.surveys.simulation.csi_room import Room

LABEL_COUNTS, SHOT_COUNT = (24, 100, 500), 10
QUERY_COUNT, RUN_COUNT = 128, 3
BATCH_SIZES = (1, 8, QUERY_COUNT)
"""Samples per call. Each model is reported at its fastest batch size."""


class _FullGraph(DrFslEncoder):
    """Every query's graph has all 240 shots, whose embeddings are computed only once."""

    graph_size = GraphSize(LABEL_COUNTS[0], SHOT_COUNT)


def measure_fix_cost(encoder: Encoder, label_count: int) -> float:
    """Return the microseconds from one sample's raw amplitude to its fix."""
    room = Room()
    points = room.create_grid(label_count)
    matcher = SiteModel.from_survey(
        DEFAULT_SITE, 1, encoder, Survey(room.simulate_survey(points, SHOT_COUNT)).get_shots_by_place()
    ).matcher
    scans = room.simulate_samples(room.random.choice(points, QUERY_COUNT))

    def measure_seconds(batch_size: int) -> float:
        start_time = time.process_time()
        for amplitudes in np.split(scans, QUERY_COUNT // batch_size):
            matcher.locate_frames(CsiBatch.from_amplitudes(amplitudes, "db"), {})
        return time.process_time() - start_time

    return 1e6 * min(map(measure_seconds, BATCH_SIZES * RUN_COUNT)) / QUERY_COUNT


def main() -> None:
    torch.set_num_threads(1)
    dr_fsl = DrFslEncoder.train_on_survey({}, lambda _: None)
    full_cost = measure_fix_cost(_FullGraph(dr_fsl.weights), LABEL_COUNTS[0])
    print(
        f"CSI, 3 x 30, {SHOT_COUNT} shots a label. "
        f"The full {LABEL_COUNTS[0]}-way graph takes {full_cost:,.0f} µs a sample"
    )
    for name, encoder in {"auto": create_untrained_encoder("csi"), "dr-fsl": dr_fsl}.items():
        costs = [measure_fix_cost(encoder, label_count) for label_count in LABEL_COUNTS]
        print(f"  {name}: x{full_cost / costs[0]:.1f} as fast as the full graph")
        for label_count, cost in zip(LABEL_COUNTS, costs, strict=True):
            growth_text = f"x{cost / costs[0]:4.1f} the cost for x{label_count / LABEL_COUNTS[0]:4.1f} the labels"
            print(f"    {label_count:3} labels {cost:7,.0f} µs  {growth_text}")


if __name__ == "__main__":
    main()
