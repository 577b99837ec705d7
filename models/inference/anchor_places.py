"""The positions of a site's anchors as places of its model, from which `auto` predicts a map without shots."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import lru_cache

from ...schemas.configuration import MAX_REGISTERED_ANCHORS, Anchor
from ...schemas.identifiers import compute_anchor_id
from ..core.frame_batch import FrameBatch
from ..core.protocols import Place
from ..encoders.auto.anchor_positions import create_anchor_prototype
from ..encoders.auto.fingerprints import CalibratedShots

_LABEL_SUFFIX = " (anchor)"


def add_anchor_places(
    survey: Mapping[Place, CalibratedShots], anchors: Iterable[Anchor]
) -> dict[Place, CalibratedShots]:
    """Return `survey` with a place without shots for each of `anchors`, sorted by label.

    Its label and zone are the anchor's name. If either the anchors or the shots name no floor, and the others name
    one, the anchors are on that of the shots.
    """
    places, labels, anchors = dict(survey), {place.label for place in survey}, list(anchors)
    floors, anchor_floors = (
        {place.floor for place in survey if place.x is not None},
        {anchor.floor for anchor in anchors},
    )
    is_same_floor = len(floors) == len(anchor_floors) == 1 and None in floors | anchor_floors
    for anchor in anchors:
        zone = label = anchor.name or anchor.anchor
        while label in labels:
            label += _LABEL_SUFFIX
        labels.add(label)
        floor = next(iter(floors)) if is_same_floor else anchor.floor
        places[Place(label, zone, floor, anchor.x, anchor.y)] = _create_empty_shots(compute_anchor_id(anchor.anchor))
    return dict(sorted(places.items(), key=lambda item: item[0].label))


@lru_cache(MAX_REGISTERED_ANCHORS)  # a release omits the places whose shots are the same object as before
def _create_empty_shots(anchor_id: int) -> CalibratedShots:
    frames = FrameBatch.from_levels([])
    columns = (getattr(frames, field.name) for field in fields(frames))
    return CalibratedShots(*columns, prototype=create_anchor_prototype(anchor_id), rewrite_shots=lambda: frames)
