"""Replay the shots topic into site states. The trainer and every reader accept and reject the same items."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ...schemas.corrections import (
    Configure,
    Correction,
    Delete,
    Move,
    Record,
    Remove,
    Rename,
    Retract,
    Stop,
    Undo,
    parse_correction,
)
from ...schemas.errors import InputError
from ...schemas.frames import ReadDegrees, Shot, drop_degrees
from ...schemas.plans import Plan, RemovePlan, validate_image
from ...schemas.serialization.chunks import MAX_UPLOAD_BYTES, Chunk, ChunkAssembler
from ...schemas.serialization.encoding import decode_record
from ...schemas.serialization.record_items import decode_items
from ...schemas.sources import Source
from ...schemas.spelling import FoldSpellings, KeepSpellings
from ..calibration.survey import Survey
from ..encoders.auto import DefaultRssiEncoder
from ..inference.releases import decode_encoder
from ..inference.site_model import SiteModel
from .changes import Change, LogPosition, UndoHistory
from .encoder_history import StoredEncoder
from .quota import MAX_FLOORS, MAX_TAUGHT_BYTES
from .site_state import SiteState

MAX_SITES = 10_000
MAX_UPLOADED_BYTES = 1 << 30
"""Limit on the encoders and floor plans of all sites together."""

_MAX_EXACT_NAMES = 1000  # per site

type _Message = Shot | Chunk | RemovePlan | KeepSpellings | Correction
_MESSAGE_CLASSES = {
    "encoder": Chunk,
    "promotion": Chunk,
    "plan": Chunk,
    "remove-plan": RemovePlan,
    "fold-spellings": FoldSpellings,
    "read-degrees": ReadDegrees,
    "keep-spellings": KeepSpellings,
}


class ApplyResult(NamedTuple):
    site_state: SiteState
    shot_count: int = 0
    duplicate_count: int = 0
    batch: str | None = None
    label: str | None = None
    """The label that the item taught."""
    change: Change | None = None
    """The reversible change that the item made."""
    undone_change: Change | None = None


class RejectedItem(NamedTuple):
    item_index: int | None
    """None if the record is not a list."""
    item: Any
    error: ValueError


class ShotLog:
    def __init__(self) -> None:
        self.site_states: dict[str, SiteState] = {}
        self._chunk_assembler, self._undo_history = ChunkAssembler(MAX_UPLOAD_BYTES), UndoHistory()
        self._available_bytes, self._is_folding_spellings = MAX_TAUGHT_BYTES, False
        self._is_reading_degrees = False

    def apply_record(self, offset: int, time: float, value: bytes | None) -> list[ApplyResult | RejectedItem]:
        """Apply each item in `value`, a record of the shots topic with the broker timestamp `time` in seconds."""
        try:
            return list(self._apply_items(offset, time, value))
        except ValueError as error:
            return [RejectedItem(None, None, error)]

    def apply_item(self, item: Any, log_position: LogPosition) -> ApplyResult | None:
        """Apply a decoded `item`, or raise ValueError and modify nothing if it is invalid."""
        message = _parse_message(item, self._is_reading_degrees)
        if isinstance(message, ReadDegrees):
            self._is_reading_degrees = True
            return None
        if isinstance(message, FoldSpellings):
            self._is_folding_spellings = True
            return None
        if message.site not in self.site_states and len(self.site_states) >= MAX_SITES:
            raise InputError(f"the limit of {MAX_SITES:,} sites has been reached", "too_large")
        site_state = self.site_states.get(message.site) or SiteState(message.site)
        if self._is_folding_spellings:
            _normalize_spellings(message, site_state)
        previous_bytes, result = site_state.taught_bytes, self._apply_message(site_state, message, log_position)
        site_state.update_anchor_positions(log_position)
        self._available_bytes -= site_state.taught_bytes - previous_bytes
        self.site_states[site_state.site] = site_state
        if result.undone_change:
            self._undo_history.remove_change(result.undone_change)
        if result.change:
            self._undo_history.add_change(result.change, site_state.changes)
        return result

    def _apply_items(self, offset: int, time: float, value: bytes | None) -> Iterator[ApplyResult | RejectedItem]:
        for index, item in decode_items(value):
            try:
                if result := self.apply_item(item, LogPosition(offset + 1, index or 0, time)):
                    yield result
            except ValueError as error:
                yield RejectedItem(index, item, error)

    def _apply_message(self, site_state: SiteState, message: _Message, log_position: LogPosition) -> ApplyResult:
        match message:
            case Shot():
                is_new = site_state.add_shot(message, log_position, self._available_bytes)
                return ApplyResult(site_state, int(is_new), int(not is_new), message.batch, message.label)
            case Chunk():
                value = self._chunk_assembler.add_chunk(message)
                return ApplyResult(
                    site_state, change=self._apply_upload(site_state, message, value, log_position) if value else None
                )
            case RemovePlan():
                return ApplyResult(site_state, change=site_state.set_plan(message.floor, None, log_position))
            case KeepSpellings():
                site_state.spellings.exact_names.update(
                    islice(message.names, max(_MAX_EXACT_NAMES - len(site_state.spellings.exact_names), 0))
                )
                return ApplyResult(site_state)
            case Configure():
                label_zones = site_state.list_label_zones() if message.rules else ()
                change = site_state.configuration.apply_configure(
                    message, label_zones, log_position, self._available_bytes
                )
                return ApplyResult(site_state, change=change)
            case Remove():
                return ApplyResult(site_state, change=site_state.configuration.apply_remove(message, log_position))
            case Record():
                return ApplyResult(
                    site_state, batch=site_state.start_recording(message, log_position, self._available_bytes)
                )
            case Stop():
                site_state.recordings.stop_recording(message.device, log_position.time)
                return ApplyResult(site_state)
            case Undo() if undone_change := site_state.changes.get(message.change):
                return ApplyResult(
                    site_state,
                    site_state.undo_change(undone_change, log_position, self._available_bytes),
                    undone_change=undone_change,
                )
            case Undo():
                return self._apply_message(site_state, Retract(site=message.site, batch=message.change), log_position)
        change = site_state.apply_correction(message, log_position)
        return ApplyResult(
            site_state, change.shot_count, batch=message.batch if isinstance(message, Retract) else None, change=change
        )

    def _apply_upload(
        self, site_state: SiteState, last_chunk: Chunk, value: bytes, log_position: LogPosition
    ) -> Change | None:
        if len(value) + sum(state.uploaded_bytes for state in self.site_states.values()) > MAX_UPLOADED_BYTES:
            raise InputError(
                f"the quota of {MAX_UPLOADED_BYTES >> 30} GiB of encoders and floor plans for all sites together is "
                "exceeded",
                "too_large",
            )
        if last_chunk.op == "plan":
            plan = Plan.model_validate(decode_record(value))
            validate_image(plan.picture)
            if len({*site_state.plans, plan.floor}) > MAX_FLOORS:
                raise InputError(
                    t"site {site_state.site!r} has reached the limit of {MAX_FLOORS:,} floor plans", "too_large"
                )
            return site_state.set_plan(plan.floor, plan.model_copy(update={"site": site_state.site}), log_position)
        _check_encoder(value, site_state, last_chunk.source)
        encoder = StoredEncoder(value, min(last_chunk.version, log_position.record_position))
        site_state.add_encoder(last_chunk.source, encoder, log_position, is_promotion=last_chunk.op == "promotion")
        return None


def _parse_message(item: Any, is_reading_degrees: bool) -> _Message | FoldSpellings | ReadDegrees:
    op = item.get("op") if isinstance(item, dict) else None
    if op is None:
        return Shot.model_validate(item if is_reading_degrees or not isinstance(item, dict) else drop_degrees(item))
    message_class = _MESSAGE_CLASSES.get(op) if isinstance(op, str) else None
    return message_class.model_validate(item) if message_class else parse_correction(item)


def _normalize_spellings(message: _Message, site_state: SiteState) -> None:
    """Replace the labels and zone in `message` by the site's spellings. A rename may change a label's own spelling."""
    spellings = site_state.spellings
    if isinstance(message, Shot | Record):
        spellings.normalize_names(message)
    elif isinstance(message, Delete | Move | Rename):
        message.label = spellings.resolve_label(message.label)
    if isinstance(message, Move):
        message.zone = spellings.resolve_zone(message.zone)
    if isinstance(message, Rename) and (existing_label := spellings.resolve_label(message.to)) != message.label:
        message.to = existing_label


def _check_encoder(release: bytes, site_state: SiteState, source: Source) -> None:
    """Raise ValueError unless `release` contains an encoder that can locate a shot of `source` in `site_state`."""
    encoder = decode_encoder(release, source.signal)
    if not (first_shots := list(islice(site_state.surveys.get(source, ()), 1))):
        raise InputError(t"site {site_state.site!r} has no {source} shots, which an encoder requires")
    if isinstance(encoder, DefaultRssiEncoder):
        return  # Its constructor validates the weights, so a reader need not compile kernels.
    try:
        shots_by_place = Survey(first_shots).get_shots_by_place()
        SiteModel.from_survey(site_state.site, 1, encoder, shots_by_place).matcher.locate_frames(
            next(iter(shots_by_place.values())), {}
        )
    except Exception as error:  # an upload must never crash the trainer, which replays it at every start
        raise InputError(f"the encoder fails to locate a shot: {error!r}") from None
