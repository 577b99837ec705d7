"""Keyset pagination: a cursor is the sort key of a page's last item, so new rows shift no page."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from .items import Item, Page
from .parameters import InvalidQueryError, Query

Integer = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
"""An element of a sort key that fits the databases' integers."""


def decode_cursor[Key](query: Query, key_type: type[Key]) -> Key | None:
    if not query.cursor:
        return None
    try:
        return msgspec.json.decode(urlsafe_b64decode(query.cursor + "=="), type=key_type)
    except msgspec.DecodeError, ValueError:
        raise InvalidQueryError("cursor: should be the `next` of a page of the same query") from None


def create_page[ItemType: Item](query: Query[ItemType], items: list[ItemType], keys: Sequence[Any]) -> Page[ItemType]:
    """`keys` are the sort keys of `items`. There is a next page if there are more items than `query.limit`."""
    if len(items) <= query.limit:
        return Page(items=items)
    cursor = urlsafe_b64encode(msgspec.json.encode(keys[query.limit - 1])).decode().rstrip("=")
    return Page(items=items[: query.limit], next=cursor)
