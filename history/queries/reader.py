"""Read-only access to the history database."""

from typing import Any

from sqlalchemy import URL

from ..storage.database import begin_transaction, create_database_engine
from .fix_queries import query_heat_map, query_track
from .items import Item, Page
from .parameters import HeatMapQuery, OccupancyQuery, OccupantsQuery, Query, TrackQuery, VisitsQuery
from .visit_queries import list_visited_zones, query_occupancy, query_visits

_FUNCTION_BY_QUERY_TYPE: dict[type, Any] = {
    TrackQuery: query_track,
    VisitsQuery: query_visits,
    OccupantsQuery: query_visits,
    OccupancyQuery: query_occupancy,
    HeatMapQuery: query_heat_map,
}


class HistoryReader:
    """Thread-safe. The device and zone of a query must be spelled exactly as in the events."""

    def __init__(self, url: URL) -> None:
        self._engine = create_database_engine(url, is_writer=False)

    def fetch_page[ItemType: Item](self, query: Query[ItemType]) -> Page[ItemType]:
        with begin_transaction(self._engine) as connection:
            return _FUNCTION_BY_QUERY_TYPE[type(query)](connection, query)

    def list_visited_zones(self, site: str) -> list[str]:
        with begin_transaction(self._engine) as connection:
            return list_visited_zones(connection, site)

    def close(self) -> None:
        self._engine.dispose()
