"""The Python client of the history, which the HTTP API and the commands use too."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import Self

from ..models.inference.georeference import Georeference
from ..models.teaching.configuration_state import resolve_zone_name
from ..schemas.configuration import SiteConfiguration
from ..schemas.errors import FewfixError
from ..schemas.settings import Settings
from ..schemas.spelling import fold_name
from ..streams.client.control_log import ControlLog, DeviceKeyCheck
from ..streams.client.site_queries import Sites
from .queries.formats import serialize_page
from .queries.items import HeatMapCell, Item, Page, TrackPoint
from .queries.parameters import InvalidQueryError, Query
from .queries.reader import HistoryReader
from .settings import HistorySettings
from .storage.database import create_sqlite_url, resolve_database_url


class History:
    """Runs queries on the history database. It is thread-safe, and failures raise `FewfixError`.

    It connects as the `FEWFIX_*` variables specify: to the database, and to Kafka for the site's zones and devices.
    """

    def __init__(self, *, settings: Settings | None = None, sites: Sites | None = None) -> None:
        self._settings = settings or Settings.from_environment()
        self._url = resolve_database_url(HistorySettings.from_environment())
        with closing(DeviceKeyCheck(self._settings)) as key_check:
            key_check.require_same_key()
        self._control_log, self._sites = ControlLog(self._settings), sites or Sites(self._settings)
        self._lock, self._reader = Lock(), None

    def fetch_page[ItemType: Item](self, query: Query[ItemType]) -> Page[ItemType]:
        """Return one page: `items`, and in `next` the `cursor` of the following page."""
        return next(self._iter_pages(query))

    def iter_items[ItemType: Item](self, query: Query[ItemType]) -> Iterator[ItemType]:
        """Yield the items of all pages."""
        return (item for page in self._iter_pages(query) for item in page.items)

    def serialize_page(self, page: Page, query: Query) -> bytes:
        """Return `page` as JSON, CSV or GeoJSON, according to `query.format`."""
        is_geojson = query.format == "geojson"
        return serialize_page(
            page, query, self._sites.get_configuration(query.site) if is_geojson else SiteConfiguration()
        )

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _iter_pages[ItemType: Item](self, query: Query[ItemType]) -> Iterator[Page[ItemType]]:
        reader, configuration = self._get_reader(), self._sites.get_configuration(query.site)
        if device := getattr(query, "device", None):
            query = query.model_copy(update={"device": self._resolve_device(query.site, device)})
        if zone := getattr(query, "zone", None):
            query = query.model_copy(update={"zone": self._resolve_zone(query.site, zone)})
        while True:
            _add_degrees((page := reader.fetch_page(query)).items, configuration)
            yield page
            if page.next is None:
                return
            query = query.model_copy(update={"cursor": page.next})

    def _get_reader(self) -> HistoryReader:
        with self._lock:
            if self._reader is None:
                self._reader = HistoryReader(self._url or create_sqlite_url(self._find_sqlite_file()))
            return self._reader

    def _find_sqlite_file(self) -> Path:
        if (path := self._control_log.read_state().history_path) is None:
            raise FewfixError("there is no history: start `fewfix history-writer`, or set FEWFIX_DATABASE_URL")
        if not Path(path).is_file():
            raise FewfixError("the history is not in a file on this host: set FEWFIX_DATABASE_URL as for its writer")
        return Path(path)

    def _resolve_device(self, site: str, name: str) -> str:
        """Return the id of the device `name`, or else that of the only enrolled device with that display name."""
        device_id, entries = self._settings.device_id(name), self._sites.list_devices(site)
        named_ids = [entry.device for entry in entries if entry.name and fold_name(entry.name) == fold_name(name)]
        if not named_ids or any(entry.device == device_id for entry in entries):
            return device_id
        if len(named_ids) > 1:
            raise InvalidQueryError(f"device: {name!r} is the name of several devices: {', '.join(named_ids):.200}")
        return named_ids[0]

    def _resolve_zone(self, site: str, name: str) -> str:
        """Return the spelling of the zone `name`, which must have visits or be a current zone."""
        if name in (visited_zones := self._get_reader().list_visited_zones(site)):
            return name
        try:
            return resolve_zone_name(name, dict.fromkeys([*visited_zones, *self._sites.list_zone_names(site)]))
        except ValueError as error:
            raise InvalidQueryError(str(error)) from None


def _add_degrees(items: Sequence[Item], configuration: SiteConfiguration) -> None:
    points = [item for item in items if isinstance(item, TrackPoint | HeatMapCell) and None not in (item.x, item.y)]
    if points and configuration.control_points:
        x, y = ([getattr(point, axis) for point in points] for axis in "xy")
        latitudes, longitudes = Georeference(configuration.control_points).to_degrees(x, y)
        for point, latitude, longitude in zip(points, latitudes.tolist(), longitudes.tolist(), strict=True):
            point.latitude, point.longitude = latitude, longitude
