"""Loopback of the records that one agent of a worker sends to another, without waiting to fetch them from Kafka.

A record loops back only after Kafka has acknowledged it, and only if it directly follows the last record that the
receiving agent got. So that agent sees exactly the log, and commits its offsets as usual. The fetched copy is dropped.
"""

from collections.abc import Mapping

from aiokafka import TopicPartition

from ..kafka.record import Record
from .consumer_thread import FetchResult


class Loopback:
    """Valid for one partition assignment."""

    def __init__(self) -> None:
        self._next_offsets: dict[TopicPartition, int] = {}  # after the last record from either source
        self._looped_offsets: dict[TopicPartition, range] = {}  # those that the consumer has yet to pass

    def drop_looped_records(self, fetch: FetchResult) -> None:
        """Change `fetch` as if the consumer had already read the looped records."""
        for tp, offsets in list(self._looped_offsets.items()):
            if records := [record for record in fetch.records.pop(tp, ()) if record.offset not in offsets]:
                fetch.records[tp] = records
            if (position := fetch.positions.get(tp)) is not None and position in offsets:
                fetch.positions[tp], fetch.lags[tp] = offsets.stop, max(fetch.lags[tp] + position - offsets.stop, 0)
            elif position is not None:
                del self._looped_offsets[tp]
        self._next_offsets |= {tp: records[-1].offset + 1 for tp, records in fetch.records.items()} | fetch.positions

    def add_delivered_records(self, fetch: FetchResult, delivered: Mapping[TopicPartition, list[Record]]) -> None:
        """Append to `fetch` those of the `delivered` records, at consecutive offsets, that are next in their log."""
        for tp, records in delivered.items():
            if (start := records[0].offset) == self._next_offsets.get(tp):
                earlier_offsets, stop = self._looped_offsets.get(tp, range(start, start)), start + len(records)
                self._looped_offsets[tp] = range(
                    earlier_offsets.start if earlier_offsets.stop == start else start, stop
                )
                self._next_offsets[tp] = fetch.positions[tp] = stop
                fetch.records[tp] = fetch.records.get(tp, []) + records
