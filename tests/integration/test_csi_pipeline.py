"""CSI frames and shots, end to end through a worker."""

import json

import msgpack
import numpy as np
import pytest

from fewfix.models.inference.releases import Release
from fewfix.schemas.csi import MAX_PACKET_VALUES, MAX_VALUES, Csi
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.sources import Source
from fewfix.schemas.topics import get_partition
from tests.support.csi_simulation import create_csi_frame, create_csi_shot, simulate_channel
from tests.support.in_process import invoke_command
from tests.support.paths import SHARED
from tests.support.pipeline import collect_items, needs_shared, read_csv
from tests.support.simulation import START_TIME, build_model, get_fix_coordinates


def invoke_pipeline_command(pipeline, *arguments):
    invoke_command(*arguments, environment=pipeline.settings.to_environment())


def replay_scans(pipeline, site, scans_path, event_count):
    with pipeline.client.events() as subscription:
        invoke_pipeline_command(pipeline, "replay", scans_path, "--site", site)
        events = collect_items(subscription, event_count, lambda event: event.site == site)
    return sorted(events, key=lambda event: event.device)


def locate_offline(model_directory, scans_path):
    invoke_command("locate", model_directory, scans_path, "-o", model_directory / "fixes.csv")
    return sorted(read_csv(model_directory / "fixes.csv"), key=lambda row: row["device"])


def assert_same_fixes(events, rows):
    # 7 mm per axis is within 1 cm of distance.
    np.testing.assert_allclose(get_fix_coordinates(events), get_fix_coordinates(rows), rtol=0, atol=0.007)
    for event, row in zip(events, rows, strict=True):
        assert (event.device, event.status, event.label) == (row["device"], row["status"], row["label"])
        assert event.confidence == pytest.approx(float(row["confidence"]), abs=0.005)


@needs_shared
@pytest.mark.usefixtures("kafka")
def test_replayed_public_survey_matches_the_offline_fixes(pipeline, site, tmp_path):
    survey, scans = (SHARED / "data" / "csi" / "zhu-lab" / name for name in ("survey.npz", "scans.npz"))
    invoke_command("fit", survey, "-o", tmp_path)
    invoke_pipeline_command(pipeline, "teach", survey, "--site", site)
    assert_same_fixes(replay_scans(pipeline, site, scans, 510), locate_offline(tmp_path, scans))


def test_pretrained_encoder_gives_the_same_fixes_offline_and_in_the_stream(pipeline, site, tmp_path):
    survey, scans, weights = tmp_path / "survey.npz", tmp_path / "scans.npz", tmp_path / "weights"
    amplitude, labels = [simulate_channel(index % 4, seed=index) for index in range(12)], np.arange(12) % 4
    np.savez(survey, amplitude=amplitude, unit="db", label=labels, x=labels, y=0, anchor="pi")
    np.savez(scans, amplitude=[simulate_channel(index, seed=99) for index in range(6)], unit="db", anchor="pi")
    invoke_command("meta-train", survey, "-o", weights, "--episodes", 1)
    assert "Fitted dr-fsl" in invoke_command("fit", survey, "-o", tmp_path, "--pretrained", weights)
    invoke_pipeline_command(pipeline, "teach", survey, "--site", site, "--pretrained", weights)
    assert_same_fixes(replay_scans(pipeline, site, scans, 6), locate_offline(tmp_path, scans))


def test_site_has_one_rssi_model_and_one_csi_model_per_receiver(pipeline, site):
    shots = [
        create_csi_shot(0, site=site, anchor="east"),
        create_csi_shot(0, place=1, link_count=3, site=site, anchor="west"),
    ]
    pipeline.client.teach([*shots, Shot(site=site, label="desk", rssi={"a": -50})])
    events = pipeline.locate_frames(
        [
            Frame(site=site, device="cart", ts=START_TIME + 3, rssi={"a": -50}),
            create_csi_frame(simulate_channel(0), 2, site=site, anchor="east"),
            create_csi_frame(simulate_channel(0, link_count=3), 1, site=site, anchor="west"),
            create_csi_frame(simulate_channel(0), 0, site=site, anchor="north"),
        ]
    )
    assert [(event.signal, event.label) for event in events] == [
        ("rssi", "desk"),
        ("csi", "p0"),
        ("csi", "p1"),
        ("csi", None),
    ]
    assert not any(event.late for event in events)


def test_shot_applies_to_the_first_frame_after_its_receipt(pipeline, site):
    pipeline.client.teach([create_csi_shot(place_index, site=site) for place_index in range(4)])
    [event_before] = pipeline.locate_frames([create_csi_frame(simulate_channel(4, seed=1), 0, site=site)])
    receipt = pipeline.client.teach([create_csi_shot(4, site=site)])
    [event_after] = pipeline.locate_frames([create_csi_frame(simulate_channel(4, seed=1), 1, site=site)])
    assert (event_before.label != "p4", event_after.label, event_after.model) == (True, "p4", receipt.versions[site])


def test_forwarded_packets_are_aggregated_up_to_30_or_until_the_timeout(pipeline, site):
    pipeline.client.teach([create_csi_shot(place_index, site=site) for place_index in range(4)])
    with pipeline.client.events() as subscription:
        for index, packet in enumerate([*simulate_channel(1, seed=1), *simulate_channel(2, packets=7, seed=1)]):
            message = {"site": site, "device": "cart", "ts": START_TIME + index / 100}
            value = json.dumps(message | {"csi": {"amplitude": [packet.tolist()], "unit": "db"}})
            pipeline.producer.produce(pipeline.topics.scans, value, partition=(get_partition("cart", 4) + 1) % 4)
        events = collect_items(subscription, 2, lambda event: event.site == site)
    assert [(event.label, event.ts) for event in events] == [("p1", START_TIME + 0.29), ("p2", START_TIME + 0.36)]


def test_frames_with_a_wrong_shape_or_nan_are_rejected_and_other_items_are_located(pipeline, site):
    pipeline.client.teach([create_csi_shot(0, site=site)])
    valid_frame, wrong_shape_frame = (
        create_csi_frame(simulate_channel(0, link_count=links), site=site).model_dump() for links in (2, 3)
    )
    nan_frame = valid_frame | {"csi": {"amplitude": np.full((30, 2, 24), np.nan).tolist(), "unit": "db"}}
    with pipeline.client.rejects() as rejects, pipeline.client.events() as events:
        pipeline.producer.produce(pipeline.topics.scans, msgpack.packb([wrong_shape_frame, valid_frame, nan_frame]))
        assert [(reject.index, reject.reason) for reject in collect_items(rejects, 2)] == [
            (0, f"csi has 3 x 24 links x subcarriers, but the model of site {site!r} has 2 x 24"),
            (2, "csi: amplitude of shape 30 x 2 x 24 is not finite: nan at [0, 0, 0]"),
        ]
        assert [event.label for event in collect_items(events, 1, lambda event: event.site == site)] == ["p0"]


def test_client_raises_for_a_shot_with_a_wrong_shape_and_an_encoder_of_the_wrong_signal(pipeline, site):
    pipeline.client.teach([create_csi_shot(0, site=site)])
    with pytest.raises(FewfixError, match=r"3 x 24 links x subcarriers, but the survey of site .* has 2 x 24"):
        pipeline.client.teach([create_csi_shot(1, link_count=3, site=site)])
    knn_release = Release.from_model(build_model([Shot(label="desk", rssi={"a": -50})], "knn")).to_bytes()
    with pytest.raises(FewfixError, match="knn is a model for rssi"):
        pipeline.client.upload_encoder(site, knn_release, source=Source("csi"))
    assert pipeline.locate_frames([create_csi_frame(simulate_channel(0), site=site)])[0].label == "p0"


def test_frame_of_maximum_size_fits_every_topic(pipeline, site):
    csi = Csi.of(np.random.default_rng(0).random((MAX_VALUES // MAX_PACKET_VALUES, 1, MAX_PACKET_VALUES)), "linear")
    pipeline.client.teach([Shot(site=site, label="desk", csi=csi)] * 2)
    events = pipeline.locate_frames(
        [Frame(site=site, device="cart", ts=START_TIME + index, csi=csi) for index in range(5)]
    )
    assert [event.label for event in events] == ["desk"] * 5
