"""History queries, zones, the registry and stateless locating, through HTTP, the commands and the client."""

import csv
import json
from io import BytesIO, StringIO

import geopandas
import jsonschema
import pytest
from confluent_kafka import OFFSET_END

from fewfix.history import History, VisitsQuery
from fewfix.schemas.configuration import Anchor, Rule
from fewfix.schemas.corrections import Configure
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame, Shot
from fewfix.schemas.registry import RegisteredDevice
from tests.integration.test_bridge import build_sighting, mosquitto, stopped_mosquitto  # noqa: F401
from tests.support.history import run_history_writer
from tests.support.in_process import invoke_command
from tests.support.mqtt import run_bridge
from tests.support.pipeline import collect_items, read_csv, wait_until
from tests.support.simulation import START_TIME, SimulatedSite, write_scans, write_survey
from tests.support.web import HALL, LAB, api, create_stationary_frames  # noqa: F401
from tests.support.zones import CONTROL_POINTS, create_rectangle
from tests.unit.gateways.test_webhook_sender import receiver  # noqa: F401

SITE = "history"
ZONES = [create_rectangle("=hall", -5, -5, 10, 5), create_rectangle("lab", 10, -5, 25, 5)]


def teach_rooms(pipeline, site):
    shots = [Shot(site=site, label="h", x=0, y=0, rssi=HALL), Shot(site=site, label="l", x=20, y=0, rssi=LAB)]
    pipeline.client.teach(shots)


def send_walk(pipeline, site, device):
    """The device is in the hall for 60 s, and then in the lab for 60 s."""
    for frame in create_stationary_frames(device, HALL, seconds=60) + create_stationary_frames(
        device, LAB, START_TIME + 60, 60
    ):
        pipeline.client.send(Frame(site=site, **frame))


@pytest.fixture(scope="module")
def run_command(pipeline):
    return lambda *arguments: invoke_command(*arguments, environment=pipeline.settings.to_environment())


@pytest.fixture(scope="module")
def history_api(pipeline, api, database_url):  # noqa: F811
    """The shared web server, which finds the writer's file by itself, once the walk of a pump is stored."""
    teach_rooms(pipeline, SITE)
    pipeline.client.correct(Configure(site=SITE, zones=ZONES, control_points=CONTROL_POINTS))
    pipeline.client.enroll_devices([RegisteredDevice(site=SITE, device="aa:bb:cc:00:00:0c", name="Pump 12")])
    pipeline.producer.produce(pipeline.topics.locations, b"")  # not an event
    pipeline.producer.flush()
    send_walk(pipeline, SITE, "AABBCC00000C")
    with run_history_writer(pipeline.settings, database_url):
        wait_until(
            lambda: sum(p["fixes"] for p in api.get("/api/history", site=SITE, device="pump 12")["items"]) == 120
        )
        wait_until(lambda: len(api.get("/api/visits", site=SITE)["items"]) == 2)
        yield api


def test_http_queries_answer_where_and_how_long(history_api):
    hall_visit, lab_visit = history_api.get("/api/visits", site=SITE, device="AA-BB-CC-00-00-0C", zone="", to="")[
        "items"
    ]
    assert (hall_visit["zone"], hall_visit["dwell"]) == ("=hall", pytest.approx(63, abs=6))
    assert (lab_visit["start"], lab_visit["end"]) == (hall_visit["end"], None)
    assert lab_visit["dwell"] == START_TIME + 119 - lab_visit["start"]
    assert history_api.get("/api/occupants", site=SITE, zone="LAB", at=START_TIME + 100)["items"] == [lab_visit]
    time_range = {"from": START_TIME, "to": START_TIME + 120}
    intervals = history_api.get("/api/occupancy", site=SITE, zone="lab", interval=40, **time_range)["items"]
    assert [interval["count"] for interval in intervals] == [0, 1, 1]
    assert sum(cell["seconds"] for cell in history_api.get("/api/heatmap", site=SITE, **time_range)["items"]) == 119
    [point] = history_api.get("/api/history", site=SITE, device="Pump 12", **time_range | {"from": START_TIME + 119})[
        "items"
    ]
    assert (point["x"], point["latitude"]) == (
        pytest.approx(20, abs=3),
        pytest.approx(48 + point["x"] / 111_190, abs=1e-7),
    )


def test_csv_pages_are_linked_by_a_header_and_escape_formulas(history_api):
    first_page = history_api.send_request("GET", "/api/visits", site=SITE, format="csv", limit=1)
    cursor = first_page.headers["X-Next-Cursor"]
    last_page = history_api.send_request("GET", "/api/visits", site=SITE, format="csv", limit=1, cursor=cursor)
    rows = [row for page in (first_page, last_page) for row in csv.DictReader(StringIO(page.content.decode()))]
    assert ([row["zone"] for row in rows], last_page.headers["X-Next-Cursor"]) == (["'=hall", "lab"], None)


@pytest.mark.parametrize(
    ("path", "parameters", "geometry_type"),
    [
        ("/api/history", {"device": "Pump 12"}, "Point"),
        ("/api/visits", {}, "Polygon"),
        ("/api/occupancy", {"zone": "lab"}, "Polygon"),
        ("/api/heatmap", {"from": START_TIME, "to": START_TIME + 120}, "Polygon"),
    ],
)
def test_json_matches_its_schema_and_geojson_opens_in_geopandas(history_api, path, parameters, geometry_type):
    document = history_api.get("/openapi.json")
    schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(history_api.get(path, site=SITE, **parameters), schema | {"components": document["components"]})
    frame = geopandas.read_file(BytesIO(history_api.get(path, site=SITE, format="geojson", **parameters)))
    assert (frame.crs.to_epsg(), set(frame.geom_type), set(frame["site"])) == (4326, {geometry_type}, {SITE})
    assert frame.total_bounds == pytest.approx([11, 48, 11, 48], abs=3e-4)


@pytest.mark.parametrize(
    ("path", "parameters", "expected_message"),
    [
        ("/api/visits", {"zone": "attic"}, "zone: the site has no zone 'attic': its zones are =hall, lab"),
        ("/api/visits", {"from": "2026-03-02", "to": "2026-03-01"}, "to: should not be before `from`"),
        ("/api/history", {"device": "a", "from": "yesterday"}, "from: should be Unix time or ISO 8601"),
        ("/api/history", {}, "device: Field required"),
        ("/api/occupancy", {"zone": "lab", "format": "xml"}, "format: "),
    ],
)
def test_invalid_query_names_the_parameter(history_api, path, parameters, expected_message):
    assert history_api.get(path, 422, site=SITE, **parameters)["message"].startswith(expected_message)


def test_commands_and_client_return_the_items_of_http(pipeline, history_api, run_command):
    expected_page = history_api.get("/api/visits", site=SITE)
    assert json.loads(run_command("visits", "--site", SITE)) == expected_page
    with History(settings=pipeline.settings) as history:
        assert [visit.model_dump() for visit in history.iter_items(VisitsQuery(site=SITE, limit=1))] == expected_page[
            "items"
        ]
    track = csv.DictReader(StringIO(run_command("history", "--site", SITE, "--device", "Pump 12", "--format", "csv")))
    assert sum(int(row["fixes"]) for row in track) == 120
    table = run_command("occupants", "--site", SITE, "--zone", "lab", "--at", START_TIME + 100, "--format", "table")
    assert table.splitlines()[1].split()[:2] == ["aa:bb:cc:00:00:0c", "lab"]
    with pytest.raises(FewfixError, match=r"^--to: should not be before"):
        run_command("occupancy", "--zone", "lab", "--from", 2e9, "--to", 1e9)


@pytest.mark.usefixtures("kafka")
def test_forget_erases_history_and_registry_entry(pipeline, history_api, site):
    teach_rooms(pipeline, site)
    history_api.post("/api/registry/devices", [{"device": "a", "tags": ["staff"]}, {"device": "b"}], site=site)
    for device in "ab":
        send_walk(pipeline, site, device)
    wait_until(lambda: len(history_api.get("/api/visits", site=site)["items"]) == 4)
    assert pipeline.topics.registry in pipeline.client.forget("a", site).until
    wait_until(lambda: {visit["device"] for visit in history_api.get("/api/visits", site=site)["items"]} == {"b"})
    assert history_api.get("/api/history", site=site, device="a")["items"] == []
    assert [entry["device"] for entry in history_api.get("/api/registry/devices", site=site)] == ["b"]


def test_zones_survive_export_in_degrees_backup_and_undo(pipeline, api, run_command, site, tmp_path):  # noqa: F811
    def get_areas():
        return {
            name: zone.to_geometry().area for name, zone in pipeline.client.sites.get_configuration(site).zones.items()
        }

    features = geopandas.GeoDataFrame(
        {"name": ["hall", "lab"], "floor": [1, 2]}, geometry=[z.to_geometry() for z in ZONES]
    )
    api.post("/api/polygons", features.to_json().encode(), site=site)
    run_command("zones", "export", "--site", site, "-o", path := tmp_path / "zones.geojson")
    assert not (frame := geopandas.read_file(path)).crs.is_geographic
    assert (list(frame["floor"]), list(frame.area)) == (["1", "2"], [150, 150])
    run_command("georeference", "--site", site, "--point", "0,0,48,11", "--point", "111.19,0,48.001,11")
    run_command("rules", "add", "long", "--site", site, "--when", "stays", "--zone", "lab", "--seconds", "10m")
    run_command("registry", "add-device", "cart", "--site", site, "--kind", "cart")
    run_command("zones", "export", "--site", site, "-o", path)
    assert list(geopandas.read_file(path).to_crs(32632).area) == pytest.approx([150, 150], rel=0.002)
    run_command("zones", "remove", "hall", "lab", "--site", site)
    assert "refers to the zone lab" in pipeline.client.sites.health(site).problems[-1]
    assert "Imported 2 zones in degrees" in run_command("zones", "import", path, "--site", site)
    assert get_areas() == pytest.approx({"hall": 150, "lab": 150}, abs=0.05)
    run_command("shots", "export", "--site", site, "-o", backup := tmp_path / "backup.jsonl")
    assert "Undid: set 2 zones" in run_command("shots", "undo", "--site", site)
    assert get_areas() == {}
    run_command("rules", "remove", "long", "--site", site)
    run_command("registry", "remove-device", "cart", "--site", site)
    run_command("teach", backup)
    assert list(get_areas()) == ["hall", "lab"]
    assert run_command("rules", "list", "--site", site).splitlines()[1].split() == ["long", "stays", "lab", "600.00"]
    assert json.loads(run_command("registry", "devices", "--site", site, "--json"))["kind"] == "cart"
    swapped_features = geopandas.read_file(path).geometry.transform(lambda xy: xy[:, ::-1])
    message = api.post("/api/polygons", features.set_geometry(swapped_features).to_json().encode(), 422, site=site)[
        "message"
    ]
    assert "zones.0.coordinates: latitude 11" in message
    assert message.endswith("the two are swapped")


def test_post_locate_equals_the_locate_command_and_stores_nothing(pipeline, api, run_command, site, tmp_path):  # noqa: F811
    simulation = SimulatedSite(site, device_count=3)
    frames, _ = simulation.simulate_walk(10)
    survey, scans = write_survey(tmp_path / "survey.csv", simulation.shots), write_scans(tmp_path / "scans.csv", frames)
    invoke_command("fit", survey, "-o", tmp_path / "site", "--site", site)
    invoke_command("locate", tmp_path / "site", scans, "-o", tmp_path / "fixes.csv")
    assert api.post("/api/locate", {"rssi": frames[0].rssi}, site=site)["items"][0]["status"] == "untrained"
    run_command("publish", tmp_path / "site")
    with pipeline.subscribe_raw(pipeline.topics.scans) as subscription:
        end_offsets = subscription.query_offsets(OFFSET_END)
        for frame_count in (1, len(frames)):
            events = api.post("/api/locate", [frame.model_dump() for frame in frames[:frame_count]])["items"]
            fields = "id", "device", "x", "y", "radius", "label", "confidence", "status"
            expected_fixes = [[row[name] for name in fields] for row in read_csv(tmp_path / "fixes.csv")[:frame_count]]
            assert [[str(event[name]) for name in fields] for event in events] == expected_fixes
        assert subscription.query_offsets(OFFSET_END) == end_offsets
    assert api.post("/api/locate", [{"rssi": HALL}, {"rssi": 5}], 422)["message"].startswith("item 1: rssi: ")


def test_geolocate_request_gets_degrees_from_shots_in_degrees(pipeline, api, site):  # noqa: F811
    api.post(
        "/api/shots",
        [
            {"label": "h", "latitude": 48, "longitude": 11, "rssi": HALL},
            {"label": "l", "latitude": 48.0002, "longitude": 11, "rssi": LAB},
        ],
        site=site,
    )
    request = {
        "considerIp": False,
        "wifiAccessPoints": [{"macAddress": n, "signalStrength": dbm} for n, dbm in LAB.items()],
    }
    response = api.post("/v1/geolocate", request, site=site, key="any")
    assert response["location"] == pytest.approx({"lat": 48.0002, "lng": 11}, abs=2e-5)
    assert api.post("/api/locate", request, site=site).items() > response.items()
    [event] = pipeline.locate_frames([Frame(site=site, device="phone", ts=START_TIME, rssi=LAB)])
    assert (event.latitude, event.longitude, event.radius) == (*response["location"].values(), response["accuracy"])
    unknown_request = {"wifiAccessPoints": [{"macAddress": "other", "signalStrength": -50}]}
    assert "its status is unknown" in api.post("/v1/geolocate", unknown_request, 404, site=site)["message"]


@pytest.mark.usefixtures("kafka")
def test_enrolled_device_is_tracked_by_the_bridge_and_its_alert_is_delivered(pipeline, mosquitto, receiver, site):  # noqa: F811
    pipeline.client.teach([Shot(site=site, label="hall", rssi={"hall": -60})])
    anchors = [Anchor(anchor=name, kind="gateway") for name in ("hall", "lab", "roof")]
    rule = Rule(name="in/out", when="enters", zone="hall", kind="pump")
    pipeline.client.correct(Configure(site=site, rules=[rule], anchors=anchors))
    pipeline.client.enroll_devices([RegisteredDevice(site=site, device="spare")])
    messages, options = (
        mosquitto.mirror_topics(),
        ("--mqtt", mosquitto.url, "--site", site, "--home-assistant", "--alerts", "--post", "alerts"),
    )
    with run_bridge(pipeline.settings, *options, **receiver.environment), pipeline.client.alerts() as alerts:
        pipeline.client.enroll_devices([RegisteredDevice(site=site, device="tag", kind="pump")])
        mosquitto.publish_messages(("espresense/rooms/lab/status", "offline"))
        mqtt_client = mosquitto.connect_client()

        def poll_alerts():
            for device in ("stranger", "tag"):
                mqtt_client.publish(*build_sighting(device))
            return [alert for alert in alerts.poll(0.5) if alert.site == site]

        [alert] = wait_until(poll_alerts)
        assert (alert.device, alert.zone, alert.state) == ("tag", "hall", "firing")
        assert json.loads(wait_until(lambda: messages.get(f"fewfix/alerts/{site}/in%2Fout"))) == alert.model_dump()
        assert wait_until(lambda: receiver.posts) == [(204, {"topic": "alerts", "events": [alert.model_dump()]})]
        assert wait_until(lambda: messages.get(f"fewfix/devices/{site}/tag/zone")) == "hall"
        expected_statuses = ["active", "offline", "silent"]
        wait_until(lambda: [anchor.status for anchor in pipeline.client.sites.list_anchors(site)] == expected_statuses)
    with pipeline.client.events(from_start=True) as events:
        assert {event.device for event in collect_items(events, 2, lambda event: event.site == site)} == {"tag"}


def test_import_warns_of_zones_that_no_fix_can_enter(pipeline, site):
    pipeline.client.teach([Shot(site=site, label="hall", floor="L1", rssi=HALL)])
    assert pipeline.client.correct(
        Configure(site=site, zones=[create_rectangle("lab", 0, 0, 5, 5, floor="1")])
    ).warnings == [
        "the shots have no coordinates, so no device can enter a polygon zone",
        "zone lab is on floor 1, but the site's floors are L1",
    ]
