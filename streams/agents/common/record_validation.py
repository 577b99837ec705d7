"""Validation of input records item by item. An invalid item is rejected, and the other items are processed."""

from collections.abc import Callable, Iterator
from typing import Any

from ....schemas.serialization.record_items import decode_items, reencode_item
from ...kafka.record import Record
from ...runtime.batch import Batch


def validate_items[Message](
    batch: Batch, record: Record, validate: Callable[[Any], Message]
) -> Iterator[tuple[int, Message]]:
    """Yield the index and the result of `validate` for each valid item of `record`."""
    try:
        items = decode_items(record.value)
    except ValueError as error:
        batch.reject_record(record, error)
        return
    for index, item in items:
        try:
            yield index or 0, validate(item)
        except ValueError as error:
            reject_item(batch, record, index, item, error)


def reject_item(batch: Batch, record: Record, index: int | None, item: Any, error: ValueError) -> None:
    batch.reject_record(record, error, index, None if index is None else reencode_item(item, record.value or b"["))
