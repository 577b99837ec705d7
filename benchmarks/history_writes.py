"""The rate at which `fewfix history-writer` stores events, relative to the top rate of the worker that produced them.

Each process has the machine to itself, and consumes a backlog. All devices are walking, which is the worst case.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_END
from sqlalchemy import func, select

from chaos.postgres import run_postgres
from fewfix.cli.commands.serve import start_history_writer
from fewfix.history.settings import HistorySettings
from fewfix.history.storage.database import create_database_engine, resolve_database_url
from fewfix.history.storage.tables import fixes, progress
from fewfix.schemas.settings import Settings
from fewfix.streams.kafka.reader import Subscription

from . import backlog, job

TARGET_RATIO = 0.5


@contextmanager
def create_databases(directory: Path) -> Iterator[dict[str, str]]:
    """Yield the URLs of two empty databases with default settings, by name."""
    with run_postgres() as server:
        yield {"SQLite": f"sqlite:///{directory / 'history.sqlite'}", "PostgreSQL": server.create_database()}


def measure_writer(settings: Settings, url: str, directory: Path) -> tuple[float, float]:
    """Return the location events stored per second, and the rows per event, for the whole backlog."""
    topics = settings.topics
    with closing(Subscription(settings, [topics.locations, topics.zones], bytes, from_start=True)) as subscription:
        end_offsets = subscription.query_offsets(OFFSET_END)
    event_count = sum(offset for (topic, _), offset in end_offsets.items() if topic == topics.locations)
    os.environ["FEWFIX_DATABASE_URL"] = url
    engine = create_database_engine(resolve_database_url(HistorySettings()), is_writer=False)
    with start_history_writer(settings, settings.brokers, directory) as writer:
        start_time, stored_count = time.perf_counter(), 0
        while stored_count < sum(end_offsets.values()):
            if writer.poll() is not None:
                sys.exit("the history writer exited before the end of the measurement")
            time.sleep(0.1)
            with engine.connect() as connection:
                stored_count = sum(offset for *_, offset in connection.scalar(select(progress.c.offsets)))
        elapsed_seconds = time.perf_counter() - start_time
    with engine.connect() as connection:
        return event_count / elapsed_seconds, connection.scalar(select(func.count()).select_from(fixes)) / event_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--frames", type=int, default=1_500_000)
    options, site, ratios = parser.parse_args(), job.SimulatedSite(), []
    with (
        job.run_kafka() as (base_settings, directory),
        job.create_temporary_topics(base_settings) as settings,
        create_databases(directory) as url_by_name,
    ):
        site.deploy_model(settings)
        job.produce_records(settings, site.generate_records(options.devices, options.frames))
        with backlog.run_programs(settings, [backlog.WORKER_COMMAND]) as workers:
            cost = backlog.measure_steady_state(
                settings, settings.topics.scans, workers, 10 * options.devices, options.frames
            )
        print(f"History writes: {options.devices:,} devices; target ratio {TARGET_RATIO}")
        print(f"  {'worker':<12}{cost.frames_per_second:9,.0f} frames/s", flush=True)
        for name, url in url_by_name.items():
            rate, rows_per_event = measure_writer(settings, url, directory)
            ratios.append(rate / cost.frames_per_second)
            print(f"  {name:<12}{rate:9,.0f} events/s   ratio {ratios[-1]:.2f}   {rows_per_event:.2f} rows an event")
    sys.exit(min(ratios) < TARGET_RATIO)


if __name__ == "__main__":
    main()
