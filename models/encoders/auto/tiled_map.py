"""The radio map, laid out in SIMD tiles for coarse-to-fine matching.

A grid point is a candidate position: a place, or a point near one. Sixteen neighboring grid points form a tile, which
is scored as one vector. A coarse layer has one point for each tile, so that a frame is matched in full against the
most probable tiles only. A region is a floor, or a room: a place without coordinates.
"""

from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Records, njit_no_alloc
from .anchor_weights import AnchorWeights, AutoWeights
from .embedding.features import describe_anchors, describe_geometry
from .embedding.scoring import EmbeddedMap, TileScratch, create_empty_embedding, embed_tile
from .fingerprints import Fingerprints
from .map_places import MapPlaces
from .radio_map import (
    CELL,
    KrigingQuery,
    RadioMapModel,
    SparseReadings,
    clear_cells,
    compute_expected_level,
    create_query,
    predict_tile,
)
from .room_likelihood import RoomModel
from .simd import (
    VECTOR_FIELD,
    VECTOR_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    reduce_sum,
    store_vector,
    vector_log,
    vector_max,
)
from .survey_grid import SurveyGrid, split_into_tiles

_POINT_FIELDS = (
    "x",  # meters from the map's origin
    "y",
    "position_variance",  # m², of the positions that the point represents
    "area",  # m²; 0 for a place without coordinates
    "prior_probability",  # without a track; 0 for padding
    "log_detection_count",  # the log of the expected number of detected anchors
    "residual_scale",  # below 1 for a prototype that is noisy itself
    "place_index",  # of the site's place that gives the label
    "region",
    "is_taught",  # 1 for a place with coordinates, 0 for a point between places
)
_POINT = np.dtype([(name, "f4") for name in _POINT_FIELDS])
_TILE = np.dtype([(name, *VECTOR_FIELD) for name in _POINT_FIELDS])
_ANCHOR_MAP = np.dtype(
    [
        ("level_db", *VECTOR_FIELD),  # expected, above the noise floor
        ("log_odds", *VECTOR_FIELD),  # that a detection of the anchor adds to the point
    ]
)

LEVEL_STEPS_PER_DB = 2

_DEFAULT_SHOT_VARIANCE = 1.0  # dB², for a survey with one shot per place, so that only a close match counts
_MIN_CALIBRATING_PLACES = 4  # fewer taught places do not determine the power and slope of the virtual ones
_BUCKET_BITS = 14
_FALSE_DETECTION_RATE = 0.027
_SINGLE_SHOT_COST = 0.4  # the fraction that a one-shot prototype adds to the residual cost at its own place
_MISS_WEIGHT_PER_DB = 0.014  # the weight of a missed anchor grows by this fraction for each dB of its level


class DevicePrior(NamedTuple):
    """The standard deviations of a typical device's gain and offset, relative to the radio map."""

    gain_std: float
    offset_std_db: float


_SURVEYED_PRIOR, _PREDICTED_PRIOR = DevicePrior(0.1, 1.8), DevicePrior(0.25, 12.0)  # by shots; from anchor positions


class TileLayer(NamedTuple):
    tiles: Records
    """[tiles] of `_TILE`"""
    anchor_maps: Records
    """[anchors, tiles] of `_ANCHOR_MAP`"""
    device_prior: DevicePrior


class AnchorIndex(NamedTuple):
    ids: NDArray[np.int64]
    """Ascending."""
    buckets: NDArray[np.int32]
    """For each value of an id's high bits, the index into `ids` at which the search starts."""
    weights: AnchorWeights
    noise_floor_dbm: float


class TaughtPoints(NamedTuple):
    """The prototypes without smoothing."""

    rows: NDArray[np.int64]
    """The row in the other arrays, by the index of the site's place."""
    quantized_levels: NDArray[np.uint8]
    """[places, anchors] dB above the noise floor times `LEVEL_STEPS_PER_DB`. 0 where the anchor was not detected."""
    shot_counts: NDArray[np.floating]
    """[places]"""
    shot_variance: float
    """The median variance of a level among the shots of one place, in dB²."""


class _DetectionWeights(NamedTuple):
    hit: NDArray[np.floating]
    """[anchors] the weight of a detection."""
    miss: NDArray[np.floating]
    """[anchors] the weight of a missed detection; 0 for a retired anchor."""


class Regions(NamedTuple):
    ids: NDArray[np.int64]
    """Floors first. A region's id is the same in every version of the model."""
    floor_count: int


class TiledRadioMap(NamedTuple):
    anchors: AnchorIndex
    origin: tuple[float, float]
    fine: TileLayer
    coarse: TileLayer
    """Its nth point summarizes the nth tile of `fine`."""
    grid_tile_count: int
    """The number of tiles that `coarse` covers, each on one floor. Those of places without coordinates follow."""
    regions: Regions
    taught_points: TaughtPoints
    embedding: EmbeddedMap
    """Of the tiles that `coarse` covers."""
    rooms: RoomModel
    """Of the other tiles."""


def build_tiled_map(map_places: MapPlaces, fingerprints: Fingerprints, auto_weights: AutoWeights) -> TiledRadioMap:
    places, grid = map_places.places, SurveyGrid(map_places.places)
    anchor_index, anchor_count = create_anchor_index(fingerprints, auto_weights), len(fingerprints.anchors)
    room_rows = np.setdiff1d(np.arange(len(places)), grid.place_indices)
    points = np.zeros(len(room_rows), _POINT)
    points["place_index"] = map_places.site_indices[room_rows]
    points["region"], points["prior_probability"] = len(grid.floor_names) + np.arange(len(room_rows)), 1 / len(places)
    points["residual_scale"] = 1 / (1 + _SINGLE_SHOT_COST / fingerprints.shot_counts[room_rows])
    grid_tiles, positions = [], grid.points
    if len(grid.place_indices):
        positions, nearest_rows = grid.create_grid_points()
        grid_points = _create_mapped_points(grid, positions, len(grid.place_indices) / len(places))
        grid_points["place_index"] = map_places.site_indices[grid.place_indices[nearest_rows]]
        grid_points["is_taught"][: len(grid.place_indices)] = map_places.is_taught[grid.place_indices]
        points = np.append(grid_points, points)
        floors = (np.flatnonzero(grid_points["region"] == floor) for floor in range(len(grid.floor_names)))
        grid_tiles = [tile for floor in floors for tile in split_into_tiles(positions[:, :2], floor, VECTOR_WIDTH)]
    is_predicted = map_places.is_taught.sum() < min(_MIN_CALIBRATING_PLACES, len(places))
    device_prior = _PREDICTED_PRIOR if is_predicted else _SURVEYED_PRIOR
    room_tiles = _split_range(len(positions), len(points))
    fine = _create_layer(points, grid_tiles + room_tiles, anchor_count, device_prior)
    coarse = _create_layer(
        _summarize_tiles(fine.tiles[: len(grid_tiles)]), _split_range(0, len(grid_tiles)), anchor_count, device_prior
    )
    weights = _DetectionWeights(
        hit=anchor_index.weights.weight * anchor_index.weights.detection_reliability,
        miss=anchor_index.weights.weight * ~fingerprints.retired,
    )
    cells, embedding = np.empty(anchor_count, CELL), create_empty_embedding()
    if grid_tiles:
        indices, mapped_fingerprints = _pad_groups(grid_tiles).ravel(), fingerprints.select_places(grid.place_indices)
        place_rows, shot_counts = (
            np.where(indices < len(grid.place_indices), indices, -1),
            mapped_fingerprints.shot_counts,
        )
        query = create_query(grid, shot_counts, positions[indices], auto_weights.nugget_meters, place_rows)
        embedding = EmbeddedMap.from_features(
            describe_anchors(mapped_fingerprints, anchor_index.weights),
            describe_geometry(grid, shot_counts, positions[indices], query),
        )
        model = RadioMapModel.from_fingerprints(grid, mapped_fingerprints)
        _fill_mapped_tiles(
            fine, coarse, embedding, model, query, weights, cells, TileScratch.from_anchor_count(anchor_count)
        )
    lane_rows = room_rows[_pad_groups(room_tiles) - len(positions)]
    _fill_room_tiles(fine, lane_rows, SparseReadings.from_fingerprints(fingerprints), weights, cells)
    region_names = [  # stored tracks hold the hashes of these
        *(f"floor {floor}" for floor in grid.floor_names),
        *(f"label {places[row].label}" for row in room_rows.tolist()),
    ]
    return TiledRadioMap(
        anchors=anchor_index,
        origin=(grid.origin.item(0), grid.origin.item(1)),
        fine=fine,
        coarse=coarse,
        grid_tile_count=len(grid_tiles),
        regions=Regions(np.array([crc32(name.encode()) for name in region_names]), len(grid.floor_names)),
        taught_points=_create_taught_points(map_places, fingerprints),
        embedding=embedding,
        rooms=RoomModel.from_fingerprints(fingerprints, lane_rows, weights.miss),
    )


def create_anchor_index(fingerprints: Fingerprints, auto_weights: AutoWeights) -> AnchorIndex:
    ids, weights = fingerprints.anchors, auto_weights.get_anchor_weights(fingerprints.anchors)
    bucket_edges = np.arange(-(1 << _BUCKET_BITS - 1), 1 << _BUCKET_BITS - 1) << 64 - _BUCKET_BITS
    weights = weights._replace(weight=weights.weight * fingerprints.weight)
    return AnchorIndex(ids, ids.searchsorted(bucket_edges).astype(np.int32), weights, fingerprints.noise_floor_dbm)


@njit_no_alloc
def find_anchor_column(anchor: int, anchors: AnchorIndex) -> int:
    """Return the index of `anchor` in `anchors.ids`, or -1. Ids are hashes, so a bucket rarely has more than one."""
    column = anchors.buckets[(anchor >> 64 - _BUCKET_BITS) + (1 << _BUCKET_BITS - 1)]
    while column < len(anchors.ids) and anchors.ids[column] < anchor:
        column += 1
    return column if column < len(anchors.ids) and anchors.ids[column] == anchor else -1


def _create_taught_points(map_places: MapPlaces, fingerprints: Fingerprints) -> TaughtPoints:
    taught = fingerprints.select_places(np.flatnonzero(map_places.is_taught))
    levels = (taught.level_above_floor_db * LEVEL_STEPS_PER_DB + 0.5).clip(0, np.iinfo(np.uint8).max)
    variances = taught.shot_variance[taught.shot_variance > 0]
    rows = np.zeros(map_places.site_indices.max() + 1, np.int64)
    rows[map_places.site_indices[map_places.is_taught]] = np.arange(len(levels))
    return TaughtPoints(
        rows=rows,
        quantized_levels=levels.astype(np.uint8),
        shot_counts=taught.shot_counts,
        shot_variance=float(np.median(variances)) if len(variances) else _DEFAULT_SHOT_VARIANCE,
    )


def _create_mapped_points(grid: SurveyGrid, positions: NDArray, total_probability: float) -> NDArray[np.void]:
    points, area = np.zeros(len(positions), _POINT), grid.step_meters**2
    (points["x"], points["y"]), points["region"] = (positions[:, :2] - grid.origin).T, positions[:, 2:].argmax(1)
    points["position_variance"], points["area"] = area / 12, area
    points["prior_probability"], points["residual_scale"] = total_probability / len(positions), 1
    return points


def _split_range(start: int, end: int) -> list[NDArray[np.int64]]:
    """Return the indices from `start` to `end` in consecutive groups of `VECTOR_WIDTH`."""
    return [np.arange(offset, min(offset + VECTOR_WIDTH, end)) for offset in range(start, end, VECTOR_WIDTH)]


def _pad_groups(groups: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Return the point indices of `groups` as [groups, lanes]. A short group is padded with repeats."""
    rows = [group if len(group) == VECTOR_WIDTH else np.resize(group, VECTOR_WIDTH) for group in groups]
    return np.array(rows, np.int64).reshape(-1, VECTOR_WIDTH)


def _create_layer(
    points: NDArray[np.void], groups: list[NDArray[np.int64]], anchor_count: int, device_prior: DevicePrior
) -> TileLayer:
    """Return a layer with a tile for each of `groups` of `points`, and empty anchor maps."""
    indices = _pad_groups(groups)
    layer = TileLayer(
        np.empty(len(indices), _TILE), allocate_aligned((anchor_count, len(indices)), _ANCHOR_MAP), device_prior
    )
    for name in _POINT_FIELDS:
        layer.tiles[name] = points[name][indices]
    layer.tiles["prior_probability"] *= np.arange(VECTOR_WIDTH) < np.array([len(group) for group in groups])[:, None]
    return layer


@njit_no_alloc
def _fill_mapped_tiles(
    fine: TileLayer,
    coarse: TileLayer,
    embedding: EmbeddedMap,
    model: RadioMapModel,
    query: KrigingQuery,
    weights: _DetectionWeights,
    cells: Records,
    scratch: TileScratch,
) -> None:
    """Fill the tiles of `query` in `fine` and `embedding`, and store their means as the points of `coarse`."""
    for tile in range(len(query.positions)):
        predict_tile(model, query, tile, cells)
        _store_tile(fine, tile, weights, cells)
        nearest_rows = query.neighbors[tile * VECTOR_WIDTH : (tile + 1) * VECTOR_WIDTH, 0]
        embed_tile(embedding, tile, cells, weights.miss, model.readings, nearest_rows, scratch)
        coarse_tile = tile // VECTOR_WIDTH
        end_lane = VECTOR_WIDTH if tile == len(query.positions) - 1 else tile % VECTOR_WIDTH + 1
        for lane in range(tile % VECTOR_WIDTH, end_lane):  # the last tile also fills the padding
            coarse.tiles[coarse_tile].log_detection_count[lane] = (
                reduce_sum(load_vector(fine.tiles[tile].log_detection_count)) / VECTOR_WIDTH
            )
            for anchor in range(len(cells)):
                source, target = fine.anchor_maps[anchor, tile], coarse.anchor_maps[anchor, coarse_tile]
                target.level_db[lane] = reduce_sum(load_vector(source.level_db)) / VECTOR_WIDTH
                target.log_odds[lane] = reduce_sum(load_vector(source.log_odds)) / VECTOR_WIDTH


@njit_no_alloc
def _fill_room_tiles(
    layer: TileLayer, lane_rows: NDArray, readings: SparseReadings, weights: _DetectionWeights, cells: Records
) -> None:
    """Fill the anchor maps of the last tiles of `layer` with the prototypes in `lane_rows` [tiles, lanes]."""
    for index, rows in enumerate(lane_rows):
        clear_cells(cells)
        for lane, row in enumerate(rows):
            for entry in range(readings.start[row], readings.start[row + 1]):
                cell = cells[readings.column[entry]]
                cell.detection_rate[lane] = readings.detection_rate[entry]
                cell.level_db[lane] = readings.level_db[entry]
        _store_tile(layer, len(layer.tiles) - len(lane_rows) + index, weights, cells)


@njit_no_alloc
def _store_tile(layer: TileLayer, tile: int, weights: _DetectionWeights, cells: Records) -> None:
    """Convert `cells` to the anchor maps and the expected detection count of one `tile`."""
    detection_count = broadcast_scalar(1)
    for anchor, cell in enumerate(cells):
        rate, level_db = load_vector(cell.detection_rate), load_vector(cell.level_db)
        anchor_map = layer.anchor_maps[anchor, tile]
        store_vector(anchor_map.level_db, compute_expected_level(level_db, rate))
        store_vector(anchor_map.log_odds, weights.hit[anchor] * vector_log(1 + rate / _FALSE_DETECTION_RATE))
        detection_count += weights.miss[anchor] * rate * (1 + _MISS_WEIGHT_PER_DB * vector_max(level_db, 0))
    store_vector(layer.tiles[tile].log_detection_count, vector_log(detection_count))


def _summarize_tiles(tiles: Records) -> NDArray[np.void]:
    """Return one coarse point for each of `tiles`."""
    points = np.empty(len(tiles), _POINT)
    for name in _POINT_FIELDS:
        points[name] = tiles[name].mean(1) if name in ("x", "y") else tiles[name][:, 0]
    points["position_variance"] += (tiles["x"].var(1) + tiles["y"].var(1)) / 2
    points["area"] *= np.count_nonzero(tiles["prior_probability"], axis=1)
    points["prior_probability"] = tiles["prior_probability"].sum(1)
    return points
