"""Renders PNG floor plans of the simulated building."""

from io import BytesIO

from PIL import Image, ImageDraw, ImageFont

from ...schemas.plans import Plan
from .building import ROOM_DEPTH_METRES, Area, Building

_PIXELS_PER_METRE, _MARGIN_METRES, _WALL_METRES, _DOOR_METRES = 80, 0.5, 0.12, 1.1
_ROOM_COLOUR, _CORRIDOR_COLOUR, _WALL_COLOUR, _TEXT_COLOUR = "#ffffff", "#edf0f4", "#566274", "#7d8898"


def render_floor_plans(building: Building, site: str) -> list[Plan]:
    return [_render_floor_plan(building, site, floor) for floor in sorted({area.floor for area in building.areas})]


def _render_floor_plan(building: Building, site: str, floor: int) -> Plan:
    areas = [area for area in building.areas if area.floor == floor]
    length, depth = max(area.left + area.width for area in areas), max(area.bottom + area.depth for area in areas)

    def to_pixels(x: float, y: float) -> tuple[int, int]:
        return round((x + _MARGIN_METRES) * _PIXELS_PER_METRE), round((depth + _MARGIN_METRES - y) * _PIXELS_PER_METRE)

    def compute_bounding_box(area: Area, padding_metres: float) -> tuple[tuple[int, int], tuple[int, int]]:
        right, top = area.left + area.width, area.bottom + area.depth
        return to_pixels(area.left - padding_metres, top + padding_metres), to_pixels(
            right + padding_metres, area.bottom - padding_metres
        )

    image = Image.new("RGBA", to_pixels(length + _MARGIN_METRES, -_MARGIN_METRES))
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(0.4 * _PIXELS_PER_METRE)
    for area in areas:
        canvas.rectangle(compute_bounding_box(area, _WALL_METRES / 2), _WALL_COLOUR)
        canvas.rectangle(
            compute_bounding_box(area, -_WALL_METRES / 2), _ROOM_COLOUR if area in building.rooms else _CORRIDOR_COLOUR
        )
        canvas.text(to_pixels(area.left + 0.3, area.bottom + area.depth - 0.25), area.name, _TEXT_COLOUR, font)
    for room in (area for area in areas if area in building.rooms):
        x, y = room.left + room.width / 2, room.bottom or ROOM_DEPTH_METRES
        canvas.rectangle(
            (
                to_pixels(x - _DOOR_METRES / 2, y + _WALL_METRES / 2),
                to_pixels(x + _DOOR_METRES / 2, y - _WALL_METRES / 2),
            ),
            _CORRIDOR_COLOUR,
        )
    image.save(file := BytesIO(), "PNG")
    (left1, top1), (left2, top2) = to_pixels(0, 0), to_pixels(length, depth)
    control_points = {
        "left1": left1,
        "top1": top1,
        "x1": 0,
        "y1": 0,
        "left2": left2,
        "top2": top2,
        "x2": length,
        "y2": depth,
    }
    return Plan(site=site, floor=str(floor), picture=file.getvalue(), **control_points)
