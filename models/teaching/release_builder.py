"""Build the snapshot and delta releases of one model from a site's state."""

from collections.abc import Mapping
from dataclasses import replace

from ...schemas.reports import AnchorChange, subtract_changes
from ...schemas.sources import RSSI, Source
from ..core.protocols import Encoder, Place, SignalBatch
from ..encoders.auto import DefaultRssiEncoder
from ..encoders.registry import create_untrained_encoder
from ..inference.anchor_places import add_anchor_places
from ..inference.releases import Release, decode_encoder
from ..inference.site_model import SiteModel
from .site_state import SiteState

_MIN_DELTA_COST_BYTES = 16 * 1024  # applying a delta takes as long as reading this many bytes of a snapshot


class ReleaseBuilder:
    """A model is an encoder plus the current shots. Its version is the position of their last change in the log."""

    def __init__(self, site_state: SiteState, source: Source = RSSI) -> None:
        self._site_state, self._source = site_state, source
        self._model: SiteModel | None = None
        self._encoder_release: bytes | None = None
        # Delta bytes that may follow the last snapshot before a new snapshot is cheaper to read.
        self._delta_budget_bytes = 0
        self._anchor_changes: list[AnchorChange] = []
        self._places: Mapping[Place, SignalBatch] = {}  # `shots_by_place`, and the positions of the anchors
        self.shots_by_place: dict[Place, SignalBatch] = {}
        """The shots of the last release."""
        self.new_anchor_changes: list[AnchorChange] = []
        """The anchor changes of the last release that were not in the previous one."""

    def build_model(self) -> SiteModel:
        """Return the site's current model, without reference to an earlier one."""
        release, signal = self._site_state.encoders.get_active_release(self._source), self._source.signal
        encoder = decode_encoder(release, signal) if release else create_untrained_encoder(signal)
        version = self._site_state.versions[self._source]
        return replace(
            SiteModel.from_survey(self._site_state.site, version, encoder, self._get_places(encoder)),
            source=self._source,
        )

    def build_release(self) -> tuple[bytes, bool]:
        """Return the serialized current version, and whether it is a snapshot instead of a delta from the last one.

        Unless the encoder or the CSI shape has changed, the prototype update covers only places whose shots changed.
        """
        survey, version = self._site_state.surveys[self._source], self._site_state.versions[self._source]
        encoder_release, previous_model = self._site_state.encoders.get_active_release(self._source), self._model
        places = self._get_places(previous_model.encoder) if previous_model else {}
        changed_shots = {place: shots for place, shots in places.items() if self._places.get(place) is not shots}
        removed_labels = sorted({place.label for place in self._places} - {place.label for place in places})
        shapes = {shots.shape for shots in changed_shots.values()}
        if (
            previous_model
            and previous_model.prototypes
            and places
            and encoder_release == self._encoder_release
            and shapes <= {previous_model.shape}
        ):
            model = previous_model.update_shots(version, changed_shots, removed_labels)
        else:
            model, self._encoder_release, self._delta_budget_bytes = self.build_model(), encoder_release, 0
            places = self._get_places(model.encoder)
        self._model, self._places, self.shots_by_place = model, places, survey.get_shots_by_place()
        release, is_snapshot = Release.from_model(model), self._delta_budget_bytes <= 0
        if previous_model and not is_snapshot:
            prototypes = {place: model.prototypes[place] for place in changed_shots}
            release = replace(
                release, prototypes=prototypes, removed=removed_labels, encoder=None, base=previous_model.version
            )
        data = release.to_bytes()
        self._delta_budget_bytes = (
            len(data) if is_snapshot else self._delta_budget_bytes - max(len(data), _MIN_DELTA_COST_BYTES)
        )
        previous_changes, self._anchor_changes = self._anchor_changes, survey.list_anchor_changes()
        self.new_anchor_changes = subtract_changes(self._anchor_changes, previous_changes)
        return data, is_snapshot

    def _get_places(self, encoder: Encoder) -> Mapping[Place, SignalBatch]:
        """Only `auto` can use the positions of the anchors."""
        survey, anchors = self._site_state.surveys[self._source], self._site_state.anchor_positions.values()
        if anchors and isinstance(encoder, DefaultRssiEncoder):
            return add_anchor_places(survey.get_calibration().shots_by_place, anchors)
        return survey.get_shots_by_place()
