"""A site's trained encoders, and the log positions through which training is complete."""

from collections import defaultdict
from typing import NamedTuple

from ...schemas.sources import RSSI, Source

MAX_STORED_ENCODERS = 3


class StoredEncoder(NamedTuple):
    release: bytes
    trained_through_position: int
    """The `record_position` of the last record in its training data."""


class EncoderHistory:
    def __init__(self) -> None:
        self.by_source: defaultdict[Source, list[StoredEncoder]] = defaultdict(list)
        """Oldest first. A source without any uses the untrained encoder."""
        self.pinned_position = 0
        """The `record_position` of the last upload or rollback, by which the user chose the active encoder."""
        self._trained_positions: list[int] = []

    @property
    def trained_position(self) -> int:
        """The position through which the RSSI shots need no further training."""
        return max(self._trained_positions, default=0)

    def get_active_release(self, source: Source) -> bytes | None:
        return encoders[-1].release if (encoders := self.by_source[source]) else None

    def add_encoder(self, source: Source, encoder: StoredEncoder) -> None:
        self.by_source[source] = [*self.by_source[source], encoder][-MAX_STORED_ENCODERS:]

    def mark_trained(self, position: int) -> None:
        self._trained_positions.append(position)

    def unmark_trained(self, position: int) -> None:
        self._trained_positions = [
            trained_position for trained_position in self._trained_positions if trained_position != position
        ]

    def discard_since(self, position: int, sources: set[Source]) -> None:
        """Drop the encoders of `sources` whose training data include the record at `position`."""
        for source in sources:
            had_encoder = bool(self.by_source[source])
            self.by_source[source] = [
                encoder for encoder in self.by_source[source] if encoder.trained_through_position < position
            ]
            if source == RSSI:  # the encoder of an earlier training run may have been evicted
                first_invalid_position = 0 if had_encoder and not self.by_source[source] else position
                self._trained_positions = [
                    trained_position
                    for trained_position in self._trained_positions
                    if trained_position < first_invalid_position
                ]
