"""The history store, and its Python client. See docs/history.md."""

from .queries.parameters import HeatMapQuery, OccupancyQuery, OccupantsQuery, TrackQuery, VisitsQuery
lazy from .client import History  # imports SQLAlchemy

__all__ = ["HeatMapQuery", "History", "OccupancyQuery", "OccupantsQuery", "TrackQuery", "VisitsQuery"]
