"""The estimator. It drives the same readers and the same core as `fewfix fit` and `fewfix locate`."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from ...models.calibration.survey import Survey
from ...models.core.protocols import get_coordinates
from ...models.filtering.kalman import DEFAULT_WINDOW_SCANS
from ...models.inference.anchor_places import add_anchor_places
from ...models.inference.releases import Release
from ...models.inference.site_model import SiteModel
from ...schemas.configuration import Anchor
from ...schemas.errors import FewfixError
from ...schemas.frames import DEFAULT_SITE, Frame, Shot
from ...schemas.identifiers import compute_anchor_id
from ...schemas.sources import RSSI
from ...schemas.spelling import fold_name
from ..datasets import model_directory
from ..datasets.geographic_shots import find_georeference, project_shots
from ..datasets.readers import normalize_and_check_sites
from ..datasets.scan_file import ScanFile
from ..datasets.scan_location import locate_scan_file
from ..files.read_options import ReadOptions
from ..files.source_file import InvalidFileError
from ..tables.column_roles import parse_anchor_name
from .data_frames import LabeledScan, collect_fixes, collect_truth, is_unnamed, read_scans, read_shots, to_data_frame
from .parameters import Parameters, parse_parameters
from .saved_state import load_state, save_state
from .targets import TargetFormat, join_targets

_UNSURVEYED_ANCHOR = "unsurveyed anchor"


class Locator(BaseEstimator):
    """Locates RSSI scans, with scikit-learn's conventions.

    `X` is a DataFrame with the columns of a survey or scan file, or an array of dBm with NaN for "not heard". `y` is
    labels, [rows, 2] coordinates in metres, or a DataFrame of both; without it, `X` has those columns.

    `model` is `auto`, `tcn` or `knn`, and `window` the Kalman filter's window in scans. The other parameters are the
    options of `fewfix fit` with the same names. Invalid input raises `FewfixError`.
    """

    def __init__(
        self,
        model: str = "auto",
        *,
        window: int = DEFAULT_WINDOW_SCANS,
        site: str = DEFAULT_SITE,
        columns: Mapping[str, str] | None = None,
        anchors: Sequence[str] = (),
        skip: Sequence[str] = (),
        not_heard: Sequence[float] = (),
        scale: float | None = None,
        device: str | None = None,
        dates: str | None = None,
        levels: str | None = None,
        time_unit: str | None = None,
    ) -> None:
        self.model, self.window, self.site = model, window, site
        self.columns, self.anchors, self.skip, self.not_heard = columns, anchors, skip, not_heard
        self.scale, self.device, self.dates, self.levels, self.time_unit = scale, device, dates, levels, time_unit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.multi_output = True
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()  # so folds of labels are stratified
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model is pickled as a release, because a torch encoder cannot be pickled."""
        state = cast(dict[str, Any], super().__getstate__()).copy()
        if model := state.get("model_"):
            state["model_"] = Release.from_model(model).to_bytes(), model.georeference
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            release, georeference = state["model_"]
            model = Release.from_bytes(release).apply_to_model(None)
            state = state | {"model_": model and replace(model, georeference=georeference)}
        super().__setstate__(state)

    @property
    def n_features_in_(self) -> int:
        if self.column_names_ is None:
            raise AttributeError("a model of `fewfix fit` has no n_features_in_")
        return len(self.column_names_)

    @property
    def classes_(self) -> NDArray:
        """The sorted labels, as values of `y` if it had them."""
        value_by_text = self.target_format_.value_by_text.get("label", {}) if self.target_format_ else {}
        labels = [value_by_text.get(place.label, place.label) for place in self.model_.places]
        return np.array(sorted(labels, key=lambda label: (isinstance(label, str), label)))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on the shots in `X`, as `fewfix fit` does."""
        encoder_class = self._parse_parameters().get_encoder_class()
        shots, target_format = self._read_shots(data_frame := to_data_frame(X), y, self.site)
        shots, survey = _build_survey(shots)
        model = SiteModel.train_on_shots(shots[0].site, encoder_class, survey)
        self.column_names_ = data_frame.columns.tolist()
        return self._set_state(replace(model, georeference=find_georeference(shots)), shots, [], target_format)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add the shots in `X` without training, as teaching a live site does. The first call is `fit`.

        `classes` is ignored, because any call may add labels.
        """
        if not hasattr(self, "model_"):
            return self.fit(X, y)
        new_shots, new_format = self._read_shots(self._name_columns(X), y, self.model_.site)
        target_format = self.target_format_
        if target_format and new_format:
            target_format = target_format.merge_values(new_format)
        known_ids = {shot.id for shot in self.shots_}
        new_shots = [shot for shot in new_shots if shot.id not in known_ids]
        normalize_and_check_sites(Path("X"), [*self.shots_, *new_shots], check_coordinates=False)
        shots, survey = _build_survey([*self.shots_, *new_shots])
        places = add_anchor_places(survey.get_calibration().shots_by_place, self.anchor_positions_)
        model = SiteModel.from_survey(self.model_.site, self.model_.version + 1, self.model_.encoder, places)
        model = replace(model, georeference=find_georeference(shots))
        return self._set_state(model, shots, self.anchor_positions_, target_format)

    def locate(self, X: Any) -> pd.DataFrame:
        """Return the fixes that `fewfix locate` writes. With one scan per row, they have the index of `X`."""
        return self._locate_scans(self._name_columns(X), self._parse_parameters().read_options, Frame)[0]

    def predict(self, X: Any) -> pd.DataFrame | NDArray:
        """Return one prediction per row of `X`, in the form of the `y` of `fit`. Without a `y`, this is `locate`."""
        fixes, _ = self._locate_rows(self._name_columns(X), self._parse_parameters().read_options, Frame)
        if self.target_format_ is None:
            return fixes
        return self.target_format_.convert_fixes(fixes, has_degrees=self.model_.georeference is not None)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative mean error in metres if the truth and the model have coordinates, else the accuracy.

        As in `fewfix evaluate`, a fix without a position counts as the centre of the survey.
        """
        data_frame, options, target_format = join_targets(
            self._name_columns(X), y, self._parse_parameters().read_options
        )
        fixes, scans = self._locate_rows(data_frame, options, LabeledScan)
        truth = collect_truth(scans, self.model_.georeference)
        fields = target_format.name_by_field if target_format else LabeledScan.model_fields
        survey_xy = get_coordinates(place for place in self.model_.places if place.x is not None)
        if len(survey_xy) and ("x" in fields or "latitude" in fields) and np.isfinite(truth.get("xy", np.nan)).any():
            fix_xy = fixes[["x", "y"]].to_numpy(float)
            errors = np.linalg.norm(np.where(np.isnan(fix_xy), survey_xy.mean(0), fix_xy) - truth["xy"], axis=1)
            return -float(np.nanmean(errors))
        for field in ("label", "zone"):
            if field in fields and field in truth and (has_truth := pd.notna(truth[field])).any():
                pairs = zip(fixes[field].fillna("").to_numpy()[has_truth], truth[field][has_truth], strict=True)
                return float(np.mean([fold_name(predicted) == fold_name(expected) for predicted, expected in pairs]))
        raise FewfixError("there is no truth to score against: pass labels, or coordinates if the survey has them")

    def save(self, directory: str | PathLike[str]) -> None:
        """Write a model directory, which `fewfix locate` and `fewfix publish` read too."""
        check_is_fitted(self)
        model_directory.save_site(Path(directory), self.model_, self.shots_, self.anchor_positions_)
        save_state(Path(directory), self.get_params(), self.target_format_, self.column_names_)

    @classmethod
    def load(cls, directory: str | PathLike[str]) -> Self:
        """Read a model directory that `save` or `fewfix fit` has written."""
        model = model_directory.load_model(directory := Path(directory))
        if model.source != RSSI:
            raise InvalidFileError(directory, f"the model is for {model.source}, and a Locator requires RSSI")
        shots, state = project_shots(model_directory.load_shots(directory), model.georeference), load_state(directory)
        locator = cls(**state.parameters) if state else cls(model.encoder.name, site=model.site)
        locator.column_names_ = state and state.column_names
        return locator._set_state(model, shots, model_directory.load_anchors(directory), state and state.target_format)

    def _set_state(
        self, model: SiteModel, shots: list[Shot], anchor_positions: list[Anchor], target_format: TargetFormat | None
    ) -> Self:
        self.model_, self.shots_ = model, shots
        self.anchor_positions_, self.target_format_ = anchor_positions, target_format
        return self

    def _name_columns(self, X: Any) -> pd.DataFrame:
        """Return `X` as a DataFrame. If it or the `X` of `fit` has no column names, they are matched by position."""
        check_is_fitted(self)
        data_frame, fitted_names = to_data_frame(X), self.column_names_
        if fitted_names is None or not (is_unnamed(fitted_names) or is_unnamed(data_frame.columns.tolist())):
            return data_frame
        if (column_count := data_frame.shape[1]) != len(fitted_names):
            raise FewfixError(
                f"X has {column_count} columns, but that of fit had {len(fitted_names)}: name the columns"
            )
        return data_frame.set_axis(fitted_names, axis="columns")

    def _parse_parameters(self) -> Parameters:
        return parse_parameters(self.get_params())

    def _read_shots(self, X: pd.DataFrame, y: Any, site: str) -> tuple[list[Shot], TargetFormat | None]:
        data_frame, options, target_format = join_targets(X, y, self._parse_parameters().read_options)
        return read_shots(data_frame, site, options), target_format

    def _locate_scans(
        self, data_frame: pd.DataFrame, options: ReadOptions, frame_type: type[Frame]
    ) -> tuple[pd.DataFrame, ScanFile]:
        try:
            scans = read_scans(data_frame, self.model_.site, options, frame_type)
        except FewfixError:
            # The readers refuse a table without any level, but a scan that detects no anchor is a valid input.
            if (levels := self._select_surveyed_columns(data_frame)).empty or levels.notna().to_numpy().any():
                raise
            data_frame = data_frame.assign(**{_UNSURVEYED_ANCHOR: -90})
            scans = read_scans(data_frame, self.model_.site, replace(options, anchors=[_UNSURVEYED_ANCHOR]), frame_type)
        fixes = collect_fixes(locate_scan_file(self.model_, scans, self._parse_parameters().window))
        if fixes["reason"].eq("no_known_anchor").to_numpy().all() and self._select_surveyed_columns(data_frame).empty:
            warnings.warn("the survey has none of the anchors of X: check their names", stacklevel=3)
        return fixes if scans.sighting_count else fixes.set_axis(data_frame.index), scans

    def _locate_rows(
        self, data_frame: pd.DataFrame, options: ReadOptions, frame_type: type[Frame]
    ) -> tuple[pd.DataFrame, ScanFile]:
        fixes, scans = self._locate_scans(data_frame, options, frame_type)
        if scans.sighting_count:
            raise FewfixError("X must have one scan per row: for a table with one reading per row, call locate")
        return fixes, scans

    def _select_surveyed_columns(self, data_frame: pd.DataFrame) -> pd.DataFrame:
        names = {name for shot in self.shots_ for name in shot.rssi} | {item.anchor for item in self.anchor_positions_}
        anchor_ids = set(map(compute_anchor_id, names))
        return data_frame.loc[
            :, [compute_anchor_id(parse_anchor_name(name)) in anchor_ids for name in data_frame.columns]
        ]


def _build_survey(shots: list[Shot]) -> tuple[list[Shot], Survey]:
    """Return `shots` in metres, and their survey. Raise `FewfixError` if they contradict each other."""
    if len(sites := sorted({shot.site for shot in shots})) > 1:
        raise FewfixError(f"a Locator learns one site, and the shots have several: {', '.join(sites):.200}")
    survey, now = Survey(), time.time()
    try:
        unprojected_shots = [shot if shot.latitude is None else shot.model_copy(update={"x": None}) for shot in shots]
        for shot in (shots := project_shots(unprojected_shots, find_georeference(shots))):
            survey.check_place(shot)
            survey.add_shot(shot, now)
    except ValueError as error:
        raise FewfixError(f"X: {error}") from None
    return shots, survey
