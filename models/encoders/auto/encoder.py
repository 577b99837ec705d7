"""The implementation of the `Encoder` protocol for `auto`, with its training."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from ...core.frame_batch import FrameBatch
from ...core.protocols import Arrays, Place, ProgressCallback
from ...filtering.kalman import filter_frames
from . import conformal, traffic
from .anchor_weights import MIN_TRAINING_PLACES, AutoWeights, learn_weights
from .cross_validation import Fold, split_by_label, split_room_shots
from .fingerprints import compute_prototype, select_taught_prototypes
from .map_places import MapPlaces
from .site_matcher import SiteMatcher


class DefaultRssiEncoder:
    name: ClassVar[str] = "auto"

    def __init__(self, weights: Arrays) -> None:
        self.weights, self._auto_weights = weights, AutoWeights.from_arrays(weights)
        self._traffic_arrays = traffic.select_traffic_arrays(weights)

    @property
    def traffic_place_count(self) -> int:
        """The number of places that were learned from unlabeled scans."""
        return len(self._traffic_arrays.get("xy", ()))

    @classmethod
    def train_on_survey(
        cls, survey: Mapping[Place, FrameBatch], progress: ProgressCallback, unlabeled: FrameBatch | None = None
    ) -> Self:
        """Learn the anchors' weights, then calibrate the site's settings on held-out shots.

        The complete frames `unlabeled` refine the map if they are enough, unless the held-out shots get worse.
        """
        prototypes = {place: compute_prototype(shots) for place, shots in survey.items()}
        encoder = cls(learn_weights(taught := select_taught_prototypes(prototypes)))
        folds = [*split_by_label(survey, prototypes), *split_room_shots(survey, prototypes)]
        trials: list[conformal.Trial] = []
        for fold in folds:
            trials.append(encoder._run_trial(fold))
            progress(len(trials) / len(folds) / (2 if unlabeled else 1))
        if unlabeled and sum(place.x is not None for place in taught) >= MIN_TRAINING_PLACES:
            scans = traffic.UnlabeledScans(filter_frames(unlabeled, {}))
            if scans.count_visits(encoder.create_matcher(prototypes)) >= traffic.compute_min_visit_count(len(taught)):
                refined_trials = [encoder._refine_map(fold.prototypes, scans)._run_trial(fold) for fold in folds]
                if conformal.is_non_inferior(refined_trials, trials):
                    encoder, trials = encoder._refine_map(prototypes, scans), refined_trials
        settings = {"settings": np.array(conformal.calibrate_settings(trials))} if trials else {}
        return cls(encoder.weights | settings)

    def compute_prototype(self, shots: FrameBatch) -> Arrays:
        return compute_prototype(shots)

    def create_matcher(self, prototypes: Mapping[Place, Arrays]) -> SiteMatcher:
        traffic_prototypes = traffic.create_traffic_prototypes(self._traffic_arrays, prototypes)
        return SiteMatcher(MapPlaces.from_prototypes(prototypes, traffic_prototypes), self._auto_weights)

    def _run_trial(self, fold: Fold) -> conformal.Trial:
        return conformal.run_trial(self.create_matcher(fold.prototypes), fold)

    def _refine_map(self, prototypes: Mapping[Place, Arrays], scans: traffic.UnlabeledScans) -> Self:
        """Return an encoder that also has the places of `scans`, and the weights of the anchors that they add."""
        arrays = scans.learn_places(self.create_matcher(prototypes), prototypes)
        traffic_prototypes = traffic.create_traffic_prototypes(traffic.select_traffic_arrays(arrays), prototypes)
        weights = learn_weights(select_taught_prototypes(prototypes) | traffic_prototypes)
        nugget = {"nugget": np.array([self._auto_weights.nugget_meters])} if weights else {}
        return type(self)(weights | nugget | arrays)
