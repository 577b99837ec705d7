"""Per-site quotas on labels, anchors, floors and memory.

A trainer replays all shots at every start, so a shot that exhausted its memory once would do so at every restart.
The limits are constants and the sizes are computed by formula, so all readers of the shots topic reject the same shots.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from ...schemas.errors import InputError
from ...schemas.frames import Shot
from ...schemas.identifiers import compute_anchor_id
from ...schemas.sources import Source

MAX_LABELS = 20_000
MAX_SITE_ANCHORS = 10_000
MAX_MAP_CELLS = 10_000_000
"""Limit on labels times anchors, because the radio map is a dense matrix."""
MAX_FLOORS = 200
MAX_LABEL_SHOTS = 20_000
MAX_TAUGHT_BYTES = 2 << 30
"""Limit on the sum over all sites."""

_MODEL_BYTES, _LABEL_BYTES, _SHOT_BYTES, _READING_BYTES = 100_000, 4000, 2000, 60
_CSI_BYTES = 240  # per link and subcarrier: the preprocessed sample of 30 packets, and its part of the model
_GRID_CELL_BYTES = 8  # per grid point and anchor of the radio map
_GRID_POINTS_PER_LABEL, _GRID_POINTS_PER_FLOOR = 3, 16


class SiteQuota:
    """Counts the shots per label, anchor and floor, and checks the totals against the limits."""

    def __init__(self, site: str) -> None:
        self._site, self._shot_bytes = site, 0
        self._count_by_label, self._count_by_floor = Counter[str](), Counter[str]()
        self._count_by_anchor = Counter[int]()
        self._sources: set[Source] = set()
        self.used_bytes = 0
        """The estimated memory use of the shots and their models in the trainer."""

    def admit_shot(self, shot: Shot, available_bytes: int) -> None:
        """Add `shot`, or raise ValueError and modify nothing if it exceeds a limit or `available_bytes`."""
        previous_bytes, is_new_source = self.used_bytes, shot.source not in self._sources
        self.add_shot(shot)
        try:
            self._check_limits(len(self._count_by_floor), self._count_by_label[shot.label])
            check_available_bytes(self.used_bytes - previous_bytes, available_bytes)
        except ValueError:
            if is_new_source:
                self._sources.remove(shot.source)
            self.remove_shot(shot)
            raise

    def check_move(self, label_shots: Collection[Shot], floor: str) -> None:
        """Raise ValueError if moving `label_shots` to `floor` exceeds `MAX_FLOORS`."""
        remaining_floors = self._count_by_floor - Counter(shot.floor or "" for shot in label_shots)
        self._check_limits(len({*remaining_floors, floor}), 0)

    def check_merge(self, label: str, other_label: str) -> None:
        """Raise ValueError if the shots of `label` and `other_label` together exceed `MAX_LABEL_SHOTS`."""
        self._check_limits(0, self._count_by_label[label] + self._count_by_label[other_label])

    def add_shot(self, shot: Shot) -> None:
        self._sources.add(shot.source)
        for counts, keys in self._get_counter_keys(shot):
            counts.update(keys)
        self._update_used_bytes(count_shot_bytes(shot))

    def remove_shot(self, shot: Shot) -> None:
        for counts, keys in self._get_counter_keys(shot):
            for key in keys:
                counts[key] -= 1
                if not counts[key]:
                    del counts[key]
        self._update_used_bytes(-count_shot_bytes(shot))

    def _get_counter_keys(self, shot: Shot) -> list[tuple[Counter, Iterable[Hashable]]]:
        floors = [shot.floor] if shot.floor else []
        return [
            (self._count_by_label, [shot.label]),
            (self._count_by_floor, floors),
            (self._count_by_anchor, map(compute_anchor_id, shot.rssi)),
        ]

    def _update_used_bytes(self, delta_bytes: int) -> None:
        self._shot_bytes += delta_bytes
        grid_point_count = _GRID_POINTS_PER_LABEL * len(self._count_by_label) + _GRID_POINTS_PER_FLOOR * (
            len(self._count_by_floor) + 1
        )
        model_bytes = _MODEL_BYTES * len(self._sources) + _LABEL_BYTES * len(self._count_by_label)
        self.used_bytes = (
            self._shot_bytes + model_bytes + _GRID_CELL_BYTES * grid_point_count * len(self._count_by_anchor)
        )

    def _check_limits(self, floor_count: int, label_shot_count: int) -> None:
        label_count, anchor_count = len(self._count_by_label), len(self._count_by_anchor)
        for count, limit, resource_name in (
            (label_count, MAX_LABELS, "labels"),
            (anchor_count, MAX_SITE_ANCHORS, "anchors"),
            (label_count * anchor_count, MAX_MAP_CELLS, "labels times anchors"),
            (floor_count, MAX_FLOORS, "floors"),
            (label_shot_count, MAX_LABEL_SHOTS, "shots of one label"),
        ):
            if count > limit:
                raise InputError(t"site {self._site!r} has reached the limit of {limit:,} {resource_name}", "too_large")


def check_available_bytes(required_bytes: int, available_bytes: int) -> None:
    if required_bytes > available_bytes:
        raise InputError(
            t"the quota of {MAX_TAUGHT_BYTES >> 30} GiB of shots for all sites together is exceeded: "
            t"undo a batch or delete a label",
            "too_large",
        )


def count_shot_bytes(shot: Shot) -> int:
    if shot.csi is None:
        return _SHOT_BYTES + _READING_BYTES * len(shot.rssi) + sum(map(len, shot.rssi))
    link_count, subcarrier_count = shot.csi.shape
    return _SHOT_BYTES + len(shot.csi.amplitude.data) + _CSI_BYTES * link_count * subcarrier_count
