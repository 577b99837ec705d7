"""The time of a device's day and of a zone's hourly occupancy, with one day of history and with ten.

The simulated devices never stand still, so every fix is a row. The queried day is in the middle of the ten.
"""

import argparse
import shutil
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sqlalchemy import URL, func, select

from fewfix.history import OccupancyQuery, TrackQuery
from fewfix.history.queries.parameters import DAY_SECONDS, Query
from fewfix.history.queries.reader import HistoryReader
from fewfix.history.settings import HistorySettings
from fewfix.history.storage.database import create_database_engine, get_sqlite_path, resolve_database_url
from fewfix.history.storage.fix_runs import Fix
from fewfix.history.storage.store import EventBatch, HistoryStore
from fewfix.history.storage.tables import fixes, visits
from fewfix.history.storage.visit_writes import ZoneRecord
from fewfix.schemas.events import ZoneEvent

from .history_writes import create_databases
from .job import START_TIME

TARGET_RATIO = 2.0
DEVICE_COUNT, ZONE_COUNT, FIXES_PER_VISIT = 100, 20, 50
OTHER_DAYS = (-4, -3, -2, -1, 1, 2, 3, 4, 5)
_TIME_COLUMNS = ("ts", "until", "since", "stored_at", "start_ts", "end_ts")


def write_day(url: URL, fix_count: int) -> None:
    """Store one day as the history writer does, in one batch per visit."""
    step_count = fix_count // DEVICE_COUNT
    with closing(HistoryStore(url, "benchmark")) as store:
        store.load_offsets()
        for first_step in range(0, step_count, FIXES_PER_VISIT):
            times = [START_TIME + DAY_SECONDS * (first_step + n) / step_count for n in range(FIXES_PER_VISIT)]
            batch = EventBatch()
            for number in range(DEVICE_COUNT):
                device, zone = f"device-{number}", f"zone-{(first_step // FIXES_PER_VISIT + number) % ZONE_COUNT}"
                batch.fixes += [
                    Fix("default", device, ts, "located", 3.0 * n, 0.0, 2.0, "0", "label", zone, stored_at=ts)
                    for n, ts in enumerate(times)
                ]
                for event, ts in (("enter", times[0]), ("exit", times[-1])):
                    fields = {"site": "default", "device": device, "zone": zone, "sequence": 1}
                    batch.zone_records.append(ZoneRecord(ZoneEvent(id=event, ts=ts, event=event, **fields), ts))
            store.write_batch(batch, {})


def copy_day(url: URL) -> int:
    """Copy the day to `OTHER_DAYS` within the database, which is faster than writing them. Return the fix count."""
    engine = create_database_engine(url, is_writer=True)
    for day in OTHER_DAYS:
        with engine.begin() as connection:
            for table in (fixes, visits):
                columns = [column for column in table.columns if column.name != "id"]
                rows = select(*(c + day * DAY_SECONDS if c.name in _TIME_COLUMNS else c for c in columns)).where(
                    table.c.stored_at >= START_TIME, table.c.stored_at < START_TIME + DAY_SECONDS
                )
                connection.execute(table.insert().from_select([column.name for column in columns], rows))
    with engine.begin() as connection:
        fix_count = connection.scalar(select(func.sum(fixes.c.fix_count)))
    engine.dispose()
    return fix_count


def clone_database(url: URL) -> URL:
    clone_url = url.set(database=f"{url.database}_clone")
    if path := get_sqlite_path(url):
        shutil.copy(path, clone_url.database)
    else:
        engine = create_database_engine(url.set(database="postgres"), is_writer=True)
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {clone_url.database} TEMPLATE {url.database}")
        engine.dispose()
    return clone_url


def measure_queries(urls: list[URL], queries: list[Query]) -> list[float]:
    """Return the median seconds for each of `urls`. They take turns, and must give the same items."""
    readers, durations = list(map(HistoryReader, urls)), [list[float]() for _ in urls]
    for query in queries:
        pages = []
        for reader, reader_durations in zip(readers, durations, strict=True):
            start_time = time.perf_counter()
            pages.append(reader.fetch_page(query))
            reader_durations.append(time.perf_counter() - start_time)
        if not pages[0].items or any(page.items != pages[0].items for page in pages):
            sys.exit(f"the results are empty or differ for {query!r}")
    for reader in readers:
        reader.close()
    return list(map(median, durations))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixes", type=int, default=1_000_000, help="fixes per day")
    fix_count, ratios = parser.parse_args().fixes, []
    fields = {"start": START_TIME, "end": START_TIME + DAY_SECONDS, "limit": 10_000}
    queries_by_name = {
        "a device's day": [TrackQuery(device=f"device-{n}", **fields) for n in range(0, DEVICE_COUNT, 4)],
        "hourly occupancy": [OccupancyQuery(zone=f"zone-{n}", **fields) for n in range(ZONE_COUNT)],
    }
    print(f"History queries: {DEVICE_COUNT} devices, {ZONE_COUNT} zones; target ratio at most {TARGET_RATIO}")
    with TemporaryDirectory(prefix="fewfix-bench-") as directory, create_databases(Path(directory)) as url_by_name:
        for database_name, url_text in url_by_name.items():
            write_day(small_url := resolve_database_url(HistorySettings(database_url=url_text)), fix_count)
            large_count = copy_day(large_url := clone_database(small_url))
            for name, queries in queries_by_name.items():
                small_seconds, large_seconds = measure_queries([small_url, large_url], queries)
                ratios.append(large_seconds / small_seconds)
                print(
                    f"  {database_name:<12}{name:<18}{small_seconds * 1e3:7.1f} ms at {fix_count:,} fixes"
                    f"{large_seconds * 1e3:7.1f} ms at {large_count:,}   ratio {ratios[-1]:.2f}",
                    flush=True,
                )
    sys.exit(max(ratios) > TARGET_RATIO)


if __name__ == "__main__":
    main()
