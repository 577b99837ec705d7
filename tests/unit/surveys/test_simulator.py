"""The simulated building's propagation model and device paths."""

from itertools import islice

import numpy as np

from fewfix.surveys.simulation.building import WALKING_METRES_PER_SECOND, Building
from tests.support.simulation import SimulatedSite


def test_simulation_is_determined_by_the_seed():
    assert (
        SimulatedSite(seed=3).simulate_walk(5)[0]
        == SimulatedSite(seed=3).simulate_walk(5)[0]
        != SimulatedSite(seed=4).simulate_walk(5)[0]
    )


def test_levels_decrease_with_distance_walls_and_floors():
    building = Building(anchor_count=400)
    building.anchor_positions[:] = (3, 2.5, 0)
    positions = np.array([(3, 3, 0), (5.9, 2.5, 0), (6.1, 2.5, 0), (21, 2.5, 0), (3, 3, 1)], float)
    near_dbm, before_wall_dbm, behind_wall_dbm, far_dbm, upstairs_dbm = building.compute_mean_levels(positions).mean(1)
    assert near_dbm > before_wall_dbm > behind_wall_dbm + 3.5 > far_dbm + 20
    assert near_dbm - upstairs_dbm > 20


def test_shadowing_decorrelates_with_distance():
    building = Building(anchor_count=400)
    building.anchor_positions[:] = (3, 2.5, 0)
    origin_dbm, adjacent_dbm, far_dbm = building.compute_mean_levels(
        np.array([(1, 6, 0), (2, 6, 0), (20, 6, 0)], float)
    )
    assert np.corrcoef(origin_dbm, adjacent_dbm)[0, 1] > 0.5
    assert abs(np.corrcoef(origin_dbm, far_dbm)[0, 1]) < 0.3


def test_scans_have_noise_dropout_and_the_device_offset():
    building = Building(rooms_per_side=1, floor_count=1, anchor_count=1)
    positions = np.tile([3.0, 6.0, 0.0], (2000, 1))
    levels = [level for scan in building.simulate_scans(positions, -5.0) for level in scan.values()]
    assert 1850 < len(levels) < 1950
    assert abs(np.mean(levels) + 5 - building.compute_mean_levels(positions[:1]).item()) < 0.2
    assert 1.8 < np.std(levels) < 2.2


def test_walk_stays_inside_the_building_and_within_walking_speed():
    building = Building()
    path = np.array(list(islice(building.simulate_walk(building.rooms), 2000)))
    assert np.any([area.contains_positions(path) for area in building.areas], axis=0).all()
    assert np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1).max() <= WALKING_METRES_PER_SECOND + 1e-9
    assert set(path[:, 2]) == {0, 1}
