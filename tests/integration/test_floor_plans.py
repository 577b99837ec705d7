"""Upload, validation and export of floor plans."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from fewfix.models.teaching.changes import LogPosition
from fewfix.models.teaching.shot_log import ShotLog
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.plans import MAX_PLAN_BYTES, Plan
from fewfix.schemas.serialization.chunks import CHUNK_BYTES
from fewfix.schemas.serialization.encoding import decode_record
from fewfix.streams.client.site_queries import Sites
from tests.support.browser import CONTROL_POINTS, create_image
from tests.support.in_process import invoke_command
from tests.support.web import ROOMS, api  # noqa: F401

# ruff: noqa: F811

SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'


@pytest.fixture(scope="module")
def large_image():
    """A PNG above the 4 MiB limit of other request bodies."""
    noise = np.random.default_rng(0).integers(0, 256, (1200, 1300, 3), np.uint8)
    Image.fromarray(noise).save(file := BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def test_chunked_plan_round_trips_through_kafka_and_export(api, pipeline, site, large_image, tmp_path):
    assert len(large_image) > 8 * CHUNK_BYTES
    api.post("/api/shots", ROOMS, site=site)
    api.post("/api/plan", large_image, site=site, floor="2.0", **CONTROL_POINTS)
    assert api.get("/api/plan", site=site, floor="2") == large_image
    export_path, environment = tmp_path / "site.jsonl", pipeline.settings.to_environment()
    invoke_command("shots", "export", "--site", site, "-o", export_path, environment=environment)
    export_path.write_text(export_path.read_text().replace(site, f"{site}-copy"))
    invoke_command("teach", export_path, environment=environment)
    assert Sites(pipeline.settings).plans(f"{site}-copy") == [
        Plan(site=f"{site}-copy", floor="2", picture=large_image, **CONTROL_POINTS)
    ]


def test_plans_are_per_floor_and_keep_model_version(api, site):
    versions = api.post("/api/shots", ROOMS, site=site)["versions"]
    for floor, kind in {"1": "JPEG", "2": "WEBP"}.items():
        receipt = api.post("/api/plan", create_image(kind=kind), site=site, floor=floor, **CONTROL_POINTS)
        assert receipt["versions"] == versions
    assert api.send_request("DELETE", "/api/plan", site=site, floor="1").status == 200
    assert [plan["floor"] for plan in api.get("/api/plans", site=site)] == ["2"]
    assert api.send_request("GET", "/api/plan", site=site, floor="2").headers["Content-Type"] == "image/webp"
    assert "no plan of floor '1'" in api.get("/api/plan", 404, site=site, floor="1")["message"]
    assert "no plan of floor '1'" in api.send_request("DELETE", "/api/plan", site=site, floor="1").content["message"]


@pytest.mark.parametrize(
    ("create_body", "query_overrides", "status", "expected_message"),
    [
        (lambda: b"", {}, 422, "not a PNG, JPEG or WebP"),
        (lambda: SVG, {}, 422, "not a PNG, JPEG or WebP"),
        (lambda: create_image()[:-200], {}, 422, "corrupt or truncated"),
        (lambda: bytes(MAX_PLAN_BYTES + 1), {}, 413, "10,485,760 bytes"),
        (lambda: create_image(size=(6000, 5000), mode="1"), {}, 413, "6,000 by 5,000"),
        (lambda: create_image(size=(17000, 1), mode="1"), {}, 413, "16,000 per side"),
        (create_image, {"x2": 0, "y2": 0}, 422, "same x and y"),
        (create_image, {"left2": 0, "top2": 200}, 422, "same pixel"),
        (create_image, {"x1": "nan"}, 422, "x1"),
    ],
    ids=["empty", "svg", "truncated", "bytes", "pixels", "side", "metres", "points", "nan"],
)
def test_invalid_plan_is_rejected_and_stored_plan_is_unchanged(
    api, site, create_body, query_overrides, status, expected_message
):
    api.post("/api/plan", stored_image := create_image("red"), site=site, **CONTROL_POINTS)
    assert (
        expected_message
        in api.post("/api/plan", create_body(), status, site=site, **CONTROL_POINTS | query_overrides)["message"]
    )
    assert api.get("/api/plan", site=site) == stored_image


def test_client_and_shot_log_reject_non_raster_image(pipeline):
    plan, shot_log = Plan(picture=SVG, **CONTROL_POINTS), ShotLog()
    with pytest.raises(FewfixError, match="not a PNG"):
        pipeline.client.upload_plan(plan)
    with pytest.raises(ValueError, match="not a PNG"):
        shot_log.apply_item(decode_record(plan.to_records()[0]), LogPosition(1, 0, 0.0))
    assert not shot_log.site_states
