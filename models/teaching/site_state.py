"""One site's state: its corrected shots, encoders, floor plans, configuration and recordings.

The state is a function of the shots topic alone, so the trainer and every reader compute the same one. A method that
raises ValueError modifies nothing. `available_bytes` is the remainder of the quota `MAX_TAUGHT_BYTES`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from ...schemas.configuration import Anchor
from ...schemas.corrections import Alias, Delete, Move, Record, Rename, Retract, Rollback
from ...schemas.errors import InputError
from ...schemas.frames import Shot
from ...schemas.identifiers import compute_anchor_id
from ...schemas.plans import Plan
from ...schemas.sources import RSSI, Source
from ...schemas.spelling import SpellingIndex
from ..calibration.survey import Survey
from ..encoders.auto.anchor_weights import MIN_TRAINING_PLACES
from .changes import Change, LogPosition
from .configuration_state import ConfigurationState
from .encoder_history import EncoderHistory, StoredEncoder
from .quota import SiteQuota, check_available_bytes, count_shot_bytes
from .recordings import Recordings

_RECORDING_BYTES = 2000
_PREVIOUS_VALUES_BYTES = 400  # per edited shot

type _ShotPredicate = Callable[[Shot], bool]
type _ShotUpdate = Callable[[Shot], dict]
"""Returns the field values to replace in a shot."""


class SiteState:
    def __init__(self, site: str) -> None:
        self.site = site
        self.surveys: defaultdict[Source, Survey] = defaultdict(Survey)
        self.encoders, self.recordings = EncoderHistory(), Recordings()
        self.spellings = SpellingIndex(self._has_label)
        self.versions: dict[Source, int] = {}
        """The `record_position` of each model's last change."""
        self.plans: dict[str | None, Plan] = {}
        """By floor. Floor plans are not part of any model."""
        self.configuration = ConfigurationState(site, self._has_positioned_shots)
        """The zones, rules, anchors and control points. Only the anchors' positions are part of a model."""
        self.changes: dict[str, Change] = {}
        """By id, oldest first. `UndoHistory` maintains it."""
        self.last_shot_time_by_label: dict[str, float] = {}
        self.last_correction = LogPosition(0, 0, 0.0)
        """The last change other than a new shot, a plan or a promotion."""
        self._quota, self._modeled_anchors = SiteQuota(site), dict[str, Anchor]()
        self._position_by_shot: dict[tuple[Source, str | None], LogPosition] = {}  # by source and shot id
        self._edit_positions: set[LogPosition] = set()  # of the renames, moves, deletions and aliases in effect
        self._newest_recording: tuple[LogPosition, str] | None = None  # with its batch, until that is retracted

    def __iter__(self) -> Iterator[Shot]:
        return (shot for survey in self.surveys.values() for shot in survey)

    @property
    def version(self) -> int:
        """The model version that includes every change to the site."""
        return max(self.versions.values(), default=0)

    @property
    def anchor_positions(self) -> dict[str, Anchor]:
        """The registered anchors that have `x` and `y`, by their name in frames."""
        return {name: anchor for name, anchor in self.configuration.current.anchors.items() if anchor.x is not None}

    @property
    def taught_bytes(self) -> int:
        """The estimated memory use of the shots, models, configuration and recordings."""
        return self._quota.used_bytes + self.configuration.used_bytes + _RECORDING_BYTES * self.recordings.started_count

    @property
    def uploaded_bytes(self) -> int:
        image_bytes = sum(len(plan.picture) for plan in self.plans.values())
        return image_bytes + sum(
            len(encoder.release) for encoders in self.encoders.by_source.values() for encoder in encoders
        )

    def list_label_zones(self) -> set[str]:
        """Return the zones that the shots define. They apply to presence only if the site has no polygons."""
        return {survey.compute_place(label).zone for survey in self.surveys.values() for label in survey.shots_by_label}

    def group_by_batch(self) -> dict[str, tuple[LogPosition, list[Shot]]]:
        """Return by batch the position of its last shot, and its shots. The newest batch is last."""
        batches: dict[str, tuple[LogPosition, list[Shot]]] = {}
        for shot in sorted(self, key=self._get_position):
            _, shots = batches.pop(batch := shot.batch or "", (None, []))
            shots.append(shot)
            batches[batch] = self._get_position(shot), shots
        return batches

    def find_newest_change(self) -> str | None:
        """Return the id that an undo targets by default. Retractions are skipped, so repeated undos go further back."""
        candidates = [(log_position, batch) for batch, (log_position, _) in self.group_by_batch().items()]
        candidates += [(change.log_position, change.id) for change in self.changes.values() if change.op != "retract"]
        candidates += [self._newest_recording] if self._newest_recording else []
        return max(candidates)[1] if candidates else None

    def needs_training(self) -> bool:
        """Return whether the RSSI shots have changed since the last training run, upload or rollback."""
        shots_by_label = self.surveys[RSSI].shots_by_label if RSSI in self.surveys else {}
        room_count = sum(shots[0].x is None for shots in shots_by_label.values())
        min_label_count = 1 if self.encoders.get_active_release(RSSI) or room_count > 1 else MIN_TRAINING_PLACES
        return len(shots_by_label) >= min_label_count and self._find_last_rssi_change() > self.encoders.trained_position

    def accepts_refinement(self) -> bool:
        """Return whether an encoder may be trained for new traffic alone. An upload or a rollback suspends that."""
        label_count = len(self.surveys[RSSI].shots_by_label) if RSSI in self.surveys else 0
        return label_count >= MIN_TRAINING_PLACES and self._find_last_rssi_change() > self.encoders.pinned_position

    def update_anchor_positions(self, log_position: LogPosition) -> None:
        """Give the RSSI model a new version if the record at `log_position` has changed an anchor with a position."""
        if self.configuration.current.version == log_position.record_position:
            previous_anchors, self._modeled_anchors = self._modeled_anchors, self.anchor_positions
            if previous_anchors != self._modeled_anchors:
                self.versions[RSSI] = log_position.record_position

    def add_shot(self, shot: Shot, log_position: LogPosition, available_bytes: int) -> bool:
        """Return whether `shot` is new. Raise ValueError if it conflicts with other shots or exceeds a quota."""
        shot.id, shot.batch = shot.id or log_position.item_id, shot.batch or log_position.record_id
        # Exported shots have a `ts`, so they can restore a closed batch.
        is_late = shot.ts is None and self.recordings.is_closed(shot.batch, log_position.time)
        shot, georeference = self.configuration.project_shot(shot)
        if is_late or not self._insert_shot(shot, log_position, available_bytes):
            return False
        self.configuration.adopt_georeference(georeference, log_position)
        self.versions[shot.source] = log_position.record_position
        self.last_shot_time_by_label[shot.label] = log_position.time
        return True

    def add_encoder(
        self, source: Source, encoder: StoredEncoder, log_position: LogPosition, is_promotion: bool
    ) -> None:
        """Activate `encoder`. A promotion is discarded if the site was corrected during its training."""
        if is_promotion and encoder.trained_through_position < self.last_correction.record_position:
            return self.encoders.unmark_trained(encoder.trained_through_position)
        self.encoders.add_encoder(source, encoder)
        self.versions[source] = log_position.record_position
        if source == RSSI:  # an uploaded encoder stays active until the shots change
            self.encoders.mark_trained(
                encoder.trained_through_position if is_promotion else log_position.record_position
            )
        if not is_promotion:
            self.last_correction, self.encoders.pinned_position = log_position, log_position.record_position
        return None

    def set_plan(self, floor: str | None, plan: Plan | None, log_position: LogPosition) -> Change:
        """Store or replace the plan of `floor`, or remove it if `plan` is None."""
        if (previous_plan := self.plans.get(floor)) is None and plan is None:
            raise InputError(t"site {self.site!r} has no plan of floor {floor!r}")

        def store_plan(new_plan: Plan | None, *_: object) -> int:
            self.plans.pop(floor, None)
            self.plans |= {floor: new_plan} if new_plan else {}
            return 0

        store_plan(plan)
        summary = f"{'store' if plan else 'remove'} the plan" + (f" of floor {floor}" if floor else "")
        retained_bytes = len(previous_plan.picture) if previous_plan else 0
        return Change(
            "plan" if plan else "remove-plan",
            summary,
            log_position,
            0,
            retained_bytes,
            partial(store_plan, previous_plan),
        )

    def start_recording(self, record: Record, log_position: LogPosition, available_bytes: int) -> str:
        """Return the batch id of the recording."""
        check_available_bytes(_RECORDING_BYTES, available_bytes)
        for survey in self.surveys.values():
            survey.check_place(record)
        self._newest_recording = log_position, self.recordings.start_recording(record, log_position).batch
        return self._newest_recording[1]

    def apply_correction(
        self, correction: Retract | Delete | Rename | Move | Alias | Rollback, log_position: LogPosition
    ) -> Change:
        match correction:
            case Retract():
                change = self._apply_retract(correction, log_position)
            case Delete(label=label):
                change = self._remove_shots(
                    "delete", f"delete {label}", self._create_label_predicate(label), log_position
                )
            case Rename():
                change = self._apply_rename(correction, log_position)
            case Move():
                change = self._apply_move(correction, log_position)
            case Alias():
                change = self._apply_alias(correction, log_position)
            case Rollback():
                change = self._apply_rollback(log_position)
        if isinstance(correction, Delete | Rename | Move):  # otherwise a recording would recreate the old label
            self.recordings.close_recordings(lambda recording: recording.label == correction.label, log_position.time)
        if isinstance(correction, Delete | Rename | Move | Alias):
            self._edit_positions.add(log_position)
        self.last_correction = log_position
        return change

    def undo_change(self, change: Change, log_position: LogPosition, available_bytes: int) -> int:
        """Revert `change`, drop the encoders trained since, and return the count of affected shots."""
        shot_count = change.revert(log_position, available_bytes)
        if change.op not in ("plan", "remove-plan", "configure", "remove"):
            affected_sources = {
                source for source, version in self.versions.items() if version == log_position.record_position
            }
            self.encoders.discard_since(change.log_position.record_position, affected_sources)
            self._edit_positions.discard(change.log_position)
            self.last_correction = log_position
        return shot_count

    def _apply_retract(self, retract: Retract, log_position: LogPosition) -> Change:
        field, name = ("id", retract.shot) if retract.shot else ("batch", retract.batch)
        target_type = "shot" if retract.shot else "batch"
        shots = [shot for shot in self if getattr(shot, field) == name]
        is_newest_recording = self._newest_recording is not None and self._newest_recording[1] == retract.batch
        was_recording = self.recordings.close_recordings(
            lambda recording: recording.batch == retract.batch, log_position.time
        )
        if not (shots or was_recording or is_newest_recording):
            raise InputError(t"site {self.site!r} has no {target_type} {name!r}")
        if is_newest_recording:
            self._newest_recording = None
        first_position = min(map(self._get_position, shots), default=log_position)
        self.encoders.discard_since(first_position.record_position, {shot.source for shot in shots})
        return self._remove_shots(
            "retract", f"retract {target_type} {name}", lambda shot: getattr(shot, field) == name, log_position
        )

    def _apply_rename(self, rename: Rename, log_position: LogPosition) -> Change:
        is_selected = self._create_label_predicate(rename.label)
        if rename.to == rename.label:
            raise InputError(t"cannot rename label {rename.label!r} to the same name")
        self._quota.check_merge(rename.label, rename.to)

        def get_updates(shot: Shot) -> dict:
            return {"label": rename.to, "zone": None if shot.zone == shot.label else shot.zone}

        return self._edit_shots(
            "rename", f"rename {rename.label} to {rename.to}", is_selected, get_updates, log_position
        )

    def _apply_move(self, move: Move, log_position: LogPosition) -> Change:
        is_selected = self._create_label_predicate(move.label)
        fields = move.model_dump(include={"x", "y", "floor", "zone"}, exclude_none=True)
        if move.floor:
            self._quota.check_move(list(filter(is_selected, self)), move.floor)
        return self._edit_shots("move", f"move {move.label}", is_selected, lambda _: fields, log_position)

    def _apply_alias(self, alias: Alias, log_position: LogPosition) -> Change:
        old_id, new_id = compute_anchor_id(alias.anchor), compute_anchor_id(alias.to)
        if old_id == new_id:
            raise InputError(t"{alias.anchor!r} and {alias.to!r} are the same anchor")
        if any({old_id, new_id} <= set(map(compute_anchor_id, shot.rssi)) for shot in self):
            raise InputError(t"{alias.to!r} has not replaced {alias.anchor!r}: some shots contain both anchors")
        old_names = {
            self._get_position(shot): name for shot in self for name in shot.rssi if compute_anchor_id(name) == old_id
        }
        if not old_names:
            raise InputError(t"no shot of site {self.site!r} has the anchor {alias.anchor!r}")

        def rename_anchor(
            anchor: int, get_name: Callable[[LogPosition], str], position: LogPosition, *_: object
        ) -> int:
            def get_updates(shot: Shot) -> dict:
                name = get_name(self._get_position(shot))
                return {
                    "rssi": {name if compute_anchor_id(key) == anchor else key: dbm for key, dbm in shot.rssi.items()}
                }

            return self._rewrite_shots(lambda shot: self._get_position(shot) in old_names, get_updates, position)

        shot_count = rename_anchor(old_id, lambda _: alias.to, log_position)
        restore_names = partial(rename_anchor, new_id, old_names.__getitem__)
        return Change(
            "alias",
            f"alias {alias.anchor} to {alias.to}",
            log_position,
            shot_count,
            _PREVIOUS_VALUES_BYTES * shot_count,
            restore_names,
        )

    def _apply_rollback(self, log_position: LogPosition) -> Change:
        encoders_by_source = self.encoders.by_source
        if not (sources := [source for source, encoders in encoders_by_source.items() if encoders]):
            raise InputError(t"site {self.site!r} has no trained encoder to roll back")
        source = max(sources, key=lambda source: encoders_by_source[source][-1].trained_through_position)
        encoder, self.versions[source] = encoders_by_source[source].pop(), log_position.record_position
        self.encoders.mark_trained(log_position.record_position)  # prevents retraining the same encoder at once
        self.encoders.pinned_position = log_position.record_position

        def restore_encoder(position: LogPosition, _: int) -> int:
            self.encoders.add_encoder(source, encoder)
            self.versions[source] = position.record_position
            return 0

        return Change("rollback", "roll back the encoder", log_position, 0, len(encoder.release), restore_encoder)

    def _remove_shots(self, op: str, summary: str, is_selected: _ShotPredicate, log_position: LogPosition) -> Change:
        removed_shots = [
            (shot, self._position_by_shot.pop((shot.source, shot.id)))
            for shot in self._detach_shots(is_selected, log_position)
        ]
        retained_bytes = sum(count_shot_bytes(shot) for shot, _ in removed_shots)
        return Change(
            op, summary, log_position, len(removed_shots), retained_bytes, partial(self._restore_shots, removed_shots)
        )

    def _restore_shots(
        self, removed_shots: list[tuple[Shot, LogPosition]], log_position: LogPosition, available_bytes: int
    ) -> int:
        """Reinsert `removed_shots` atomically, skipping those whose id has been taught again."""
        restored_shots: list[Shot] = []
        max_bytes, versions = self._quota.used_bytes + available_bytes, dict(self.versions)
        try:
            for shot, original_position in removed_shots:
                if self._insert_shot(shot, original_position, max_bytes - self._quota.used_bytes):
                    restored_shots.append(shot)
        except ValueError:
            keys = {(shot.source, shot.id) for shot in restored_shots}
            self._remove_shots("", "", lambda shot: (shot.source, shot.id) in keys, log_position)
            self.versions = versions
            raise
        self.versions |= {shot.source: log_position.record_position for shot in restored_shots}
        self._sort_label_shots(restored_shots)
        return len(restored_shots)

    def _edit_shots(
        self, op: str, summary: str, is_selected: _ShotPredicate, get_updates: _ShotUpdate, log_position: LogPosition
    ) -> Change:
        previous_values = {
            self._get_position(shot): {name: getattr(shot, name) for name in get_updates(shot)}
            for shot in filter(is_selected, self)
        }

        def restore_values(position: LogPosition, _: int) -> int:
            return self._rewrite_shots(
                lambda shot: self._get_position(shot) in previous_values,
                lambda shot: previous_values[self._get_position(shot)],
                position,
            )

        shot_count = self._rewrite_shots(is_selected, get_updates, log_position)
        return Change(op, summary, log_position, shot_count, _PREVIOUS_VALUES_BYTES * shot_count, restore_values)

    def _rewrite_shots(self, is_selected: _ShotPredicate, get_updates: _ShotUpdate, log_position: LogPosition) -> int:
        """Update the selected shots and return their count. Raise ValueError if one conflicts with its label."""
        updated_shots = [shot.model_copy(update=get_updates(shot)) for shot in filter(is_selected, self)]
        for source, label in {(shot.source, shot.label) for shot in updated_shots}:
            unselected_survey = Survey(
                shot for shot in self.surveys[source].shots_by_label.get(label, ()) if not is_selected(shot)
            )
            for shot in updated_shots if unselected_survey.shots_by_label else ():
                unselected_survey.check_place(shot)
        self._detach_shots(is_selected, log_position)
        for shot in updated_shots:
            self.surveys[shot.source].add_shot(shot, log_position.time)
            self._quota.add_shot(shot)
            self.spellings.register_names(shot)
        self._sort_label_shots(updated_shots)
        return len(updated_shots)

    def _insert_shot(self, shot: Shot, log_position: LogPosition, available_bytes: int) -> bool:
        survey = self.surveys.get(shot.source) or Survey()
        if survey.has_shot(shot):
            return False
        survey.check_place(shot)
        survey.check_signal(shot)
        self._quota.admit_shot(shot, available_bytes)
        self.surveys.setdefault(shot.source, survey).add_shot(shot, log_position.time)
        self._position_by_shot[shot.source, shot.id] = log_position
        self.spellings.register_names(shot)
        return True

    def _detach_shots(self, is_selected: _ShotPredicate, log_position: LogPosition) -> list[Shot]:
        """Remove the selected shots from the surveys and the quota, but retain their log positions."""
        removed_shots = [shot for survey in self.surveys.values() for shot in survey.remove_shots(is_selected)]
        for shot in removed_shots:
            self._quota.remove_shot(shot)
        self.versions |= {shot.source: log_position.record_position for shot in removed_shots}
        return removed_shots

    def _sort_label_shots(self, shots: list[Shot]) -> None:
        """Restore the log order within each label of `shots`."""
        for source, label in {(shot.source, shot.label) for shot in shots}:
            self.surveys[source].shots_by_label[label].sort(key=self._get_position)

    def _create_label_predicate(self, label: str) -> _ShotPredicate:
        if not self._has_label(label):
            raise InputError(t"site {self.site!r} has no label {label!r}")
        return lambda shot: shot.label == label

    def _has_positioned_shots(self) -> bool:
        return any(shot.x is not None for shot in self)

    def _has_label(self, label: str) -> bool:
        return any(label in survey.shots_by_label for survey in self.surveys.values())

    def _find_last_rssi_change(self) -> int:
        """Return the `record_position` of the newest RSSI shot, or of a newer edit."""
        shot_positions = [position for (source, _), position in self._position_by_shot.items() if source == RSSI]
        return max((*shot_positions, *self._edit_positions), default=LogPosition(0, 0, 0.0)).record_position

    def _get_position(self, shot: Shot) -> LogPosition:
        return self._position_by_shot[shot.source, shot.id]
