"""`fewfix history-writer`: consumes the locations, zones and erasures topics into the history store.

It belongs to no consumer group. Its offsets are in the database, in the same transactions as the events, so after any
failure it resumes exactly after the stored events.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress

import structlog
from confluent_kafka import OFFSET_BEGINNING, Message
from confluent_kafka.admin import AdminClient  # pyright: ignore[reportPrivateImportUsage]
from sqlalchemy import URL

from ..schemas.control_messages import HistoryFile
from ..schemas.errors import FewfixError
from ..schemas.settings import Settings
from ..streams.client.erasure_notices import ErasureIndex
from ..streams.kafka.admin import fetch_cluster_metadata
from ..streams.kafka.client_config import build_librdkafka_config
from ..streams.kafka.producer import BlockingProducer
from ..streams.kafka.reader import Subscription
from ..streams.kafka.topic_specs import DEFAULT_RETENTION_HOURS
from ..streams.monitoring.probes import Probes, serve_probes
from ..streams.monitoring.problems import ProblemReporter
from ..streams.runtime.memory_tuning import tune_memory
from .event_decoding import decode_batch
from .settings import HistorySettings
from .storage.database import DatabaseError, get_sqlite_path
from .storage.store import HistoryStore, Offsets

log = structlog.get_logger("fewfix.history")

_MAX_BATCH_RECORDS = 200_000
# Each transaction rewrites one index page per device, so a busy writer collects records for longer.
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS, _BATCH_WRITE_FACTOR = 0.2, 5.0, 4.0
_RETRY_SECONDS = 1.0
_EXPIRY_INTERVAL_SECONDS = 60.0
_ANNOUNCEMENT_INTERVAL_SECONDS = 3600.0  # well within the retention of the control topic


def run_history_writer(
    settings: Settings, history_settings: HistorySettings, url: URL, on_ready: Callable[[], None]
) -> None:
    """Run until `KeyboardInterrupt`. `on_ready` is called after the first attempt to open the database."""
    with (
        suppress(KeyboardInterrupt),
        serve_probes(settings) as probes,
        closing(HistoryWriter(settings, history_settings, url, probes)) as writer,
    ):
        writer.run_step()
        tune_memory(gc_threshold=200_000)
        on_ready()
        while True:
            writer.run_step()


class HistoryWriter:
    def __init__(self, settings: Settings, history_settings: HistorySettings, url: URL, probes: Probes) -> None:
        self._topics, self._probes, self._sqlite_path = settings.topics, probes, get_sqlite_path(url)
        topic_names = [self._topics.locations, self._topics.zones, self._topics.erasures]
        self._subscription = Subscription(settings, topic_names, bytes, from_start=False)
        cluster_id = fetch_cluster_metadata(AdminClient(build_librdkafka_config(settings)), settings).cluster_id
        self._store = HistoryStore(url, f"{cluster_id}/{settings.topic_prefix}")
        with closing(ErasureIndex(settings)) as self._erasure_index:
            self._producer = BlockingProducer(settings, self._topics.control)
        self._problem_reporter = ProblemReporter(settings, f"{settings.topic_prefix}history-writer")
        retention_hours = history_settings.history_retention_hours or settings.retention_hours
        self._retention_seconds = 3600 * (retention_hours or DEFAULT_RETENTION_HOURS)
        self._stored_offsets: Offsets | None = None  # None until they are loaded
        self._failure_cause: str | None = None
        self._write_seconds = self._lag_seconds = self._next_expiry_time = self._next_announcement_time = 0.0
        probes.get_unready_reason = lambda: (
            self._failure_cause or ("starting" if self._stored_offsets is None else None)
        )
        probes.add_gauge("database_up", "Whether the history is writable", lambda: self._failure_cause is None)
        probes.add_gauge("history_lag_seconds", "Age of the last batch's first event", lambda: self._lag_seconds)

    def run_step(self) -> None:
        """Load the offsets, or store one batch. After a database failure, wait and start again with the offsets."""
        try:
            self._announce_file()
            if self._stored_offsets is None:
                self._seek_to_stored_offsets()
            else:
                self._store_batch()
                self._expire_rows()
        except DatabaseError as error:
            if str(error) != self._failure_cause:
                log.warning("the history is delayed; retrying", cause=str(error))
            self._stored_offsets, self._failure_cause = None, str(error)
            self._problem_reporter.set_problem("database", f"the history is delayed: {error}")
            self._subscription.assign_offsets({})
            time.sleep(_RETRY_SECONDS)
        self._probes.record_progress()  # a restart would not fix the database
        self._problem_reporter.publish_report()

    def close(self) -> None:
        self._store.close()

    def _seek_to_stored_offsets(self) -> None:
        self._stored_offsets = self._store.load_offsets()
        partitions = self._subscription.partitions
        self._subscription.assign_offsets({key: self._stored_offsets.get(key, OFFSET_BEGINNING) for key in partitions})

    def _store_batch(self) -> None:
        records, start_time = self._collect_records(), time.monotonic()
        self._lag_seconds = max(time.time() - records[0].timestamp()[1] / 1000, 0) if records else 0.0
        if records or self._failure_cause:
            self._stored_offsets = {key: offset for key, offset in self._subscription.positions.items() if offset >= 0}
            self._store.write_batch(decode_batch(records, self._topics, self._erasure_index), self._stored_offsets)
        self._write_seconds = time.monotonic() - start_time
        if self._failure_cause:
            log.info("the history database is available again")
            self._failure_cause = None
            self._problem_reporter.clear_problem("database")

    def _collect_records(self) -> list[Message]:
        batch_seconds = min(max(_BATCH_WRITE_FACTOR * self._write_seconds, _MIN_BATCH_SECONDS), _MAX_BATCH_SECONDS)
        deadline, records = time.monotonic() + batch_seconds, list[Message]()
        while len(records) < _MAX_BATCH_RECORDS and (remaining_seconds := deadline - time.monotonic()) > 0:
            records += self._subscription.poll_records(remaining_seconds)
        return records

    def _expire_rows(self) -> None:
        if time.time() >= self._next_expiry_time and self._store.delete_expired_rows(
            time.time() - self._retention_seconds
        ):
            self._next_expiry_time = time.time() + _EXPIRY_INTERVAL_SECONDS

    def _announce_file(self) -> None:
        """Publish the path of the SQLite file, or an empty one for PostgreSQL."""
        if time.time() >= self._next_announcement_time:
            key, value = HistoryFile(path=str(self._sqlite_path or "")).to_record()
            with suppress(FewfixError):  # Kafka is down: the next step retries
                self._producer.produce_and_flush(self._topics.control, value, key=key, partition=0)
                self._next_announcement_time = time.time() + _ANNOUNCEMENT_INTERVAL_SECONDS
