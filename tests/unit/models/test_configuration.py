"""Zones, rules, anchors and control points on the shots topic, and the conversion between metres and degrees."""

import json

import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.inference.georeference import Georeference
from fewfix.schemas.configuration import Anchor, ControlPoint, ControlPoints, Rule
from fewfix.schemas.corrections import Configure, Remove, Undo, parse_correction
from fewfix.schemas.frames import ReadDegrees, Shot
from fewfix.schemas.serialization.correction_records import split_configure
from tests.support.simulation import InMemoryTrainer
from tests.support.zones import CONTROL_POINTS, create_rectangle

WARD = create_rectangle("Ward", 0, 0, 10, 10)


@pytest.fixture
def trainer():
    trainer = InMemoryTrainer()
    trainer.apply_record(ReadDegrees())
    return trainer


def get_configuration(trainer):
    return trainer.site_state.configuration.current


def undo_newest_change(trainer):
    trainer.apply_record(Undo(change=trainer.site_state.find_newest_change()))


def create_shot(label, **position):
    return Shot(label=label, rssi={"a": -50}, **position)


@given(
    st.floats(-85, 85),
    st.floats(-180, 180),
    st.floats(0, 360),
    st.booleans(),
    st.tuples(st.floats(-5000, 5000), st.floats(-5000, 5000)),
)
def test_point_returns_from_degrees_to_metres_within_1_cm(latitude, longitude, azimuth, is_mirrored, position):
    ellipsoid = pyproj.Geod(ellps="WGS84")
    second_longitude, second_latitude, _ = ellipsoid.fwd(longitude, latitude, azimuth, 50)
    georeference = Georeference(
        ControlPoints(
            first=ControlPoint(x=10, y=20, latitude=latitude, longitude=longitude),
            second=ControlPoint(x=40, y=60, latitude=second_latitude, longitude=second_longitude),
            mirrored=is_mirrored,
        )
    )
    latitudes, longitudes = georeference.to_degrees([position[0], 40], [position[1], 60])
    x, y = georeference.to_metres(latitudes, longitudes)
    assert (x[0], y[0]) == pytest.approx(position, abs=0.01)
    returned_latitudes, returned_longitudes = georeference.to_degrees(x, y)
    assert max(ellipsoid.inv(longitudes, latitudes, returned_longitudes, returned_latitudes)[2]) < 0.01
    assert ellipsoid.inv(longitudes[1], latitudes[1], second_longitude, second_latitude)[2] < 0.01


@pytest.mark.parametrize(("is_mirrored", "expected_longitude"), [(False, 10.999), (True, 11.001)])
def test_mirrored_control_points_flip_the_y_axis(is_mirrored, expected_longitude):
    """At latitude 48, 0.001 degrees of longitude are 74.63 m."""
    georeference = Georeference(CONTROL_POINTS.model_copy(update={"mirrored": is_mirrored}))
    assert np.ravel(georeference.to_degrees([0], [74.63])) == pytest.approx([48, expected_longitude], abs=1e-7)


def test_first_shot_in_degrees_sets_the_origin(trainer):
    trainer.apply_record(create_shot("a", latitude=48, longitude=11), create_shot("b", latitude=48, longitude=11.001))
    assert [(shot.x, shot.y) for shot in trainer.site_state] == [(0, 0), pytest.approx((74.63, 0), abs=0.01)]
    assert get_configuration(trainer).control_points.first == CONTROL_POINTS.first
    with pytest.raises(ValueError, match=r"latitude 11 and longitude 48 are over 50 km .* swapped"):
        trainer.apply_record(create_shot("c", latitude=11, longitude=48))


def test_undo_of_all_shots_in_degrees_frees_the_origin(trainer):
    trainer.apply_record(create_shot("swapped", latitude=11, longitude=48))
    undo_newest_change(trainer)
    trainer.apply_record(create_shot("a", latitude=48, longitude=11))
    assert get_configuration(trainer).control_points.first == CONTROL_POINTS.first
    undo_newest_change(trainer)
    trainer.apply_record(create_shot("a", x=1, y=2))
    assert get_configuration(trainer).control_points is None


def test_shot_in_degrees_needs_control_points_at_a_site_in_metres(trainer):
    trainer.apply_record(create_shot("a", x=0, y=0))
    shot = create_shot("b", latitude=48.001, longitude=11)
    with pytest.raises(ValueError, match=r"latitude: .* no control points"):
        trainer.apply_record(shot)
    trainer.apply_record(Configure(control_points=CONTROL_POINTS), shot)
    assert [(shot.x, shot.y) for shot in trainer.site_state] == [(0, 0), pytest.approx((111.19, 0), abs=0.01)]


def test_degrees_are_ignored_in_shots_stored_before_the_marker():
    shot_log = InMemoryTrainer().shot_log
    [result] = shot_log.apply_record(0, 1.0, b'{"label": "a", "rssi": {"a": -50}, "latitude": "unknown"}')
    assert [(shot.label, shot.x) for shot in result.site_state] == [("a", None)]


def test_undo_restores_replaced_and_removed_zones(trainer):
    trainer.apply_record(Configure(zones=[WARD], rules=[Rule(name="exit", when="leaves", zone="ward")]))
    assert get_configuration(trainer).rules["exit"].zone == "Ward"
    trainer.apply_record(Configure(zones=[create_rectangle("WARD", 0, 0, 5, 5)]))
    replacement_id = trainer.site_state.find_newest_change()
    trainer.apply_record(Remove(zones=["ward"], rules=["exit"]))
    assert get_configuration(trainer).is_empty
    with pytest.raises(ValueError, match="a later change affects zone Ward"):
        trainer.apply_record(Undo(change=replacement_id))
    undo_newest_change(trainer)
    assert get_configuration(trainer).zones["Ward"].to_geometry().area == 25
    undo_newest_change(trainer)
    assert (get_configuration(trainer).zones, list(get_configuration(trainer).rules)) == ({"Ward": WARD}, ["exit"])


def test_repeated_configuration_is_no_change(trainer):
    for _ in range(2):
        trainer.apply_record(Configure(zones=[WARD], control_points=CONTROL_POINTS))
    assert [change.summary for change in trainer.site_state.changes.values()] == ["set the control points, zone Ward"]


def test_anchor_update_keeps_omitted_fields_and_creates_the_site(trainer):
    trainer.apply_record(Configure(anchors=[Anchor(anchor="AA-BB-CC-00-00-01", name="Lobby"), Anchor(anchor="b")]))
    trainer.apply_record(Configure(anchors=[Anchor(anchor="aabbcc000001", x=1, y=2, floor=3)]))
    expected_anchor = Anchor(anchor="AA-BB-CC-00-00-01", name="Lobby", x=1, y=2, floor="3")
    assert trainer.site_state.anchor_positions == {"AA-BB-CC-00-00-01": expected_anchor}
    undo_newest_change(trainer)
    assert trainer.site_state.anchor_positions == {}


SWAPPED_POINTS = {
    "first": {"x": 0, "y": 0, "latitude": 11, "longitude": 48},
    "second": {"x": 74.63, "y": 0, "latitude": 11.001, "longitude": 48},
}


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        (
            {"zones": [{"name": "bow", "coordinates": [[[[0, 0], [2, 2], [2, 0], [0, 2]]]]}]},
            r"zones.0: the coordinates of zone 'bow' .* self-intersection at \[1 1\]",
        ),
        ({"zones": [WARD.model_dump()] * 2}, "zones.1.name: 'Ward' occurs twice"),
        ({"zones": [WARD.model_dump() | {"units": "degrees"}]}, "zones.0.coordinates: are in degrees"),
        ({"rules": [{"name": "r", "when": "enters", "zone": "lab"}]}, "rules.0.zone: the site has no zone 'lab'"),
        ({"rules": [{"name": "r", "when": "stays", "zone": "lab"}]}, "rules.0: seconds is required"),
        ({"control_points": SWAPPED_POINTS}, "control_points: .* not swapped"),
        (
            {"control_points": SWAPPED_POINTS | {"first": {"x": 0, "y": 0, "latitude": 139, "longitude": 35}}},
            "control_points.first.latitude: .* not swapped",
        ),
    ],
)
def test_invalid_configuration_names_the_field_and_changes_nothing(trainer, fields, expected_error):
    trainer.apply_record(create_shot("hall"))
    with pytest.raises(ValueError, match=expected_error):
        trainer.apply_record(parse_correction({"op": "configure", "anchors": [{"anchor": "a"}]} | fields))
    assert get_configuration(trainer).is_empty


def test_large_configuration_is_split_into_records_under_1_mb():
    anchors = [Anchor(anchor=f"{index:0100}", x=index, y=0) for index in range(10_000)]
    parts = list(split_configure(Configure(anchors=anchors, zones=[WARD], control_points=CONTROL_POINTS)))
    assert max(len(json.dumps(part.model_dump(), separators=",:")) for part in parts) < 1_000_000
    assert [anchor for part in parts for anchor in part.anchors] == anchors
    assert [(part.control_points, part.zones) for part in parts if part.zones] == [(CONTROL_POINTS, [WARD])]
