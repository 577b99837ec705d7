"""Sites with few shots or none, on a live deployment: anchor positions, unlabeled traffic, and `fewfix compare`."""

import json
import time

from fewfix.models.inference.releases import Release
from fewfix.schemas.control_messages import TrafficSample
from fewfix.schemas.frames import Frame
from fewfix.streams.client.sample_log import SampleLog
from tests.support.in_process import invoke_command
from tests.support.pipeline import wait_until
from tests.support.simulation import SimulatedSite, write_scans, write_survey


def test_anchor_positions_start_a_site_by_teach_and_by_publish(pipeline, site, tmp_path):
    environment, path = pipeline.settings.to_environment(), tmp_path / "anchors.csv"
    path.write_text("anchor,x,y\nwest,0,0\neast,12,0\nnorth,6,9\n")
    invoke_command("teach", "--anchor-positions", path, "--site", site, environment=environment)
    invoke_command("fit", "--anchor-positions", path, "--site", f"{site}-2", "-o", tmp_path)
    invoke_command("publish", tmp_path, environment=environment)
    for name in site, f"{site}-2":
        [fix] = pipeline.locate_frames(
            [Frame(site=name, device="d", ts=1, rssi={"west": -78, "east": -52, "north": -76})]
        )
        assert (fix.status, fix.label) == ("located", "east")
        assert fix.x > 9


def test_trainer_learns_from_traffic_until_a_rollback(new_pipeline, tmp_path):
    pipeline = new_pipeline(train_after_seconds=0.1, refine_every_seconds=0.5)
    pipeline.start_worker()
    client, environment = pipeline.client, pipeline.settings.to_environment()
    simulation = SimulatedSite(device_count=190, rooms_per_side=8, anchor_count=40)
    labels = list(dict.fromkeys(shot.label for shot in simulation.shots))[::6]
    survey, (frames, _) = [shot for shot in simulation.shots if shot.label in labels], simulation.simulate_walk(1)

    def count_traffic_places():
        return [
            Release.from_bytes(upload.release).encoder.traffic_place_count
            for upload in client.sites.list_encoders("default")
        ]

    def compare_with_survey_alone():
        output = invoke_command("compare", tmp_path, tmp_path / "scans.csv", "--json", environment=environment)
        return json.loads(output.splitlines()[-1])["p90_shift"]

    client.teach(survey)
    invoke_command("fit", write_survey(tmp_path / "survey.csv", survey), "-o", tmp_path)
    write_scans(tmp_path / "scans.csv", frames)
    wait_until(lambda: count_traffic_places() == [0])
    pipeline.locate_frames(frames)
    wait_until(lambda: count_traffic_places() != [0])
    assert compare_with_survey_alone() > 0.1
    assert len(SampleLog(pipeline.settings, TrafficSample).read_samples("default")) >= 100
    assert not any(b"walker" in value for value in pipeline.subscribe_raw(pipeline.topics.samples).poll(1))

    invoke_command("shots", "rollback", environment=environment)
    time.sleep(1)  # two refinement intervals
    assert count_traffic_places() == [0]
    assert compare_with_survey_alone() < 0.01
