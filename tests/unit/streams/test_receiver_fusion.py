"""The fusion of CSI receivers, through the agents."""

import pytest

from tests.support.csi_simulation import create_csi_frame, create_csi_shot, simulate_channel
from tests.unit.streams.memory_topics import MemoryWorker


@pytest.fixture
def worker():
    """Receiver `row` cannot tell place 0 from 1, nor 2 from 3. Receiver `column` confuses 0 with 2, and 1 with 3."""
    worker = MemoryWorker()
    worker.load_shots(
        [create_csi_shot(place // 2, place, anchor="row") for place in range(8)]
        + [create_csi_shot(10 + place % 2 + place // 4 * 2, place, anchor="column") for place in range(8)]
    )
    return worker


def create_frames(second=0.5, device="cart"):
    """Return a frame of each receiver from place 3. The second one is sent at `second`, by `device`."""
    return (
        create_csi_frame(simulate_channel(1, seed=1), anchor="row"),
        create_csi_frame(simulate_channel(11, seed=1), second, device, anchor="column"),
    )


@pytest.mark.parametrize("is_one_batch", [True, False])
def test_two_ambiguous_receivers_give_one_certain_fix(worker, is_one_batch):
    first_frame, second_frame = create_frames()
    events = []
    for frames in [[second_frame, first_frame]] if is_one_batch else [[first_frame], [second_frame]]:
        worker.send_messages(*frames)
        events += worker.run_pipeline()
    first_event, fused_event = sorted(events, key=lambda event: event["ts"])
    assert (first_event["receiver"], first_event.get("receivers")) == ("row", None)
    assert first_event["confidence"] == pytest.approx(0.5, abs=0.1)
    assert (fused_event["receiver"], fused_event["receivers"]) == ("column", ["column", "row"])
    assert (fused_event["label"], fused_event["x"]) == ("p3", pytest.approx(3, abs=0.01))
    assert fused_event["confidence"] > 0.95


@pytest.mark.parametrize("options", [{"second": 4}, {"device": "other"}])
def test_old_samples_and_other_devices_are_not_fused(worker, options):
    worker.send_messages(*create_frames(**options))
    assert [event.get("receivers") for event in worker.run_pipeline()] == [None, None]
