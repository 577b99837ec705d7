"""History queries in threads of their own, so that a slow or unavailable database delays no other route."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from ...history.queries.parameters import Query
from ...schemas.settings import Settings
from ...streams.client.site_queries import Sites
from ..responses import ApiError
lazy from ...history.client import History  # imports SQLAlchemy

_THREAD_COUNT = 4
_MAX_PENDING_QUERIES = 64


class HistoryService:
    def __init__(self, settings: Settings, sites: Sites) -> None:
        self._settings, self._sites, self._lock = settings, sites, Lock()
        self._executor, self._pending_count = ThreadPoolExecutor(_THREAD_COUNT, "history"), 0
        self._history: History | None = None

    async def run_query(self, query: Query) -> tuple[bytes, str | None]:
        """Return one serialized page, and the cursor of the next."""
        if self._pending_count >= _MAX_PENDING_QUERIES:
            raise ApiError(503, f"{_MAX_PENDING_QUERIES} history queries are already in progress: try again")
        self._pending_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, self._serialize_page, query)
        finally:
            self._pending_count -= 1

    def _serialize_page(self, query: Query) -> tuple[bytes, str | None]:
        with self._lock:
            self._history = history = self._history or History(settings=self._settings, sites=self._sites)
        page = history.fetch_page(query)
        return history.serialize_page(page, query), page.next
