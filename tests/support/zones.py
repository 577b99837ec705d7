"""Polygon zones and control points for tests."""

from fewfix.schemas.configuration import ControlPoint, ControlPoints, Zone

# At latitude 48, 0.001 degrees northward are 111.19 m. So this x axis points north, and its y axis west.
CONTROL_POINTS = ControlPoints(
    first=ControlPoint(x=0, y=0, latitude=48, longitude=11),
    second=ControlPoint(x=111.19, y=0, latitude=48.001, longitude=11),
)


def create_rectangle(name, left, bottom, right, top, **fields):
    ring = [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]
    return Zone(name=name, coordinates=[[ring]], **fields)
