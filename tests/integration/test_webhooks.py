"""`fewfix bridge --webhook`, against a receiver on loopback."""

import pytest

from fewfix.schemas.events import ZoneEvent
from fewfix.schemas.frames import Frame
from tests.support.mqtt import run_bridge
from tests.support.pipeline import wait_until
from tests.unit.gateways.test_webhook_sender import receiver  # noqa: F401


def get_posted_events(server, status):
    return [event for post_status, body in server.posts if post_status == status for event in body["events"]]


@pytest.mark.usefixtures("kafka")
def test_events_are_redelivered_after_receiver_failure_and_restart(pipeline, receiver, site):  # noqa: F811
    def produce_zone_events(*ids, site=site):
        for name in ids:
            event = ZoneEvent(id=name, site=site, device=name, ts=1, event="enter", zone="Küche", sequence=1)
            pipeline.producer.produce(pipeline.topics.zones, event.model_dump_json(), key=name)
        pipeline.producer.flush()

    produce_zone_events("before-the-first-start")
    with run_bridge(pipeline.settings, "--site", site, **receiver.environment) as bridge:
        produce_zone_events("delivered")
        wait_until(lambda: get_posted_events(receiver, 204))
        receiver.status = 302
        produce_zone_events("retried")
        wait_until(lambda: len(get_posted_events(receiver, 302)) >= 2)
        assert "status 302" in bridge.log()
        assert "private-path" not in bridge.log()
    backlog_ids = [f"missed-{index}" for index in range(250)]
    produce_zone_events("elsewhere", site="another")
    produce_zone_events(*backlog_ids)
    receiver.status = 200
    with run_bridge(pipeline.settings, "--site", site, **receiver.environment):
        wait_until(lambda: len(get_posted_events(receiver, 200)) > len(backlog_ids))
    assert [event["id"] for event in get_posted_events(receiver, 204)] == ["delivered"]
    assert sorted(event["id"] for event in get_posted_events(receiver, 200)) == sorted(["retried", *backlog_ids])
    assert {(body["topic"], len(body["events"]) <= 100) for _, body in receiver.posts} == {("zones", True)}


@pytest.mark.usefixtures("kafka")
def test_post_option_selects_location_events(pipeline, receiver, site):  # noqa: F811
    with run_bridge(
        pipeline.settings, "--site", site, "--post", "locations", "--allow", "cart", **receiver.environment
    ):
        _, cart_event = pipeline.locate_frames(
            [Frame(site=site, device=name, ts=5, rssi={"a": -50}) for name in ("other", "cart")]
        )
        assert wait_until(lambda: get_posted_events(receiver, 204)) == [cart_event.model_dump()]
