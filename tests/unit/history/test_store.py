"""Writes and queries on SQLite and on PostgreSQL, without a broker."""

import shutil
from contextlib import closing
from datetime import datetime
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from fewfix.history import HeatMapQuery, OccupancyQuery, OccupantsQuery, TrackQuery, VisitsQuery
from fewfix.history.queries.occupancy import Stay, compute_occupancy
from fewfix.history.queries.parameters import InvalidQueryError
from fewfix.history.queries.reader import HistoryReader
from fewfix.history.settings import HistorySettings
from fewfix.history.storage import tables
from fewfix.history.storage.database import (
    DatabaseError,
    create_database_engine,
    create_sqlite_url,
    resolve_database_url,
)
from fewfix.history.storage.fix_runs import Fix
from fewfix.history.storage.store import EventBatch, HistoryStore
from fewfix.history.storage.visit_writes import ZoneRecord
from fewfix.schemas.errors import format_error
from fewfix.schemas.events import ZoneEvent
from fewfix.streams.client.erasure_notices import ErasureNotice
from tests.support.history import compute_expected_visits, to_visit_tuples
from tests.support.paths import STORED

START = 1_772_409_600
"""2026-03-02T00:00Z"""
_numbers = count()


class Database:
    def __init__(self, url):
        self.url, self.reader, self.site = url, HistoryReader(url), "default"
        self.store = self.open_store()

    def open_store(self):
        (store := HistoryStore(self.url, "cluster")).load_offsets()
        return store

    def select_new_site(self):
        self.site = f"site-{next(_numbers)}"

    def write_fixes(self, positions, device="cart", stored_at=START, **fields):
        """`positions` are tuples of seconds since `START`, x and y."""
        fixes = [
            Fix(
                self.site,
                device,
                float(START + second),
                "located",
                float(x),
                float(y),
                2.0,
                stored_at=float(stored_at),
                **fields,
            )
            for second, x, y in positions
        ]
        self.store.write_batch(EventBatch(fixes), {})

    def create_visit_events(self, start, end, device="cart", zone="dock"):
        transitions = [("enter", start, None)] + ([] if end is None else [("exit", end, round(end - start, 3))])
        fields = {"site": self.site, "device": device, "zone": zone, "sequence": 1}
        return [
            ZoneEvent(id=str(next(_numbers)), ts=ts, event=name, dwell=dwell, **fields)
            for name, ts, dwell in transitions
        ]

    def write_events(self, events, stored_at=START):
        self.store.write_batch(EventBatch(zone_records=[ZoneRecord(event, stored_at) for event in events]), {})

    def fetch_all(self, query_type, **parameters):
        query, items = query_type(site=self.site, **parameters), []
        while True:
            items += (page := self.reader.fetch_page(query)).items
            if page.next is None:
                return items
            query = query.model_copy(update={"cursor": page.next})

    def close(self):
        self.store.close()
        self.reader.close()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def shared_database(request, tmp_path_factory):
    if request.param == "sqlite":
        url_text = f"sqlite:///{tmp_path_factory.mktemp('history') / 'with space.sqlite'}"
    else:
        url_text = request.getfixturevalue("postgres").create_database()
    with closing(Database(resolve_database_url(HistorySettings(database_url=url_text)))) as database:
        yield database


@pytest.fixture
def database(shared_database):
    shared_database.select_new_site()
    return shared_database


def test_migrations_create_the_declared_tables(database):
    engine = create_database_engine(database.url, is_writer=False)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()


def test_still_device_costs_one_row_per_hour_across_batches(database):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (7200, 2)).tolist()
    for start in range(0, 7200, 500):
        database.write_fixes([(second, *noise[second]) for second in range(start, min(start + 500, 7200))])
    database.write_fixes([(7200, 5, 0), (7201, 10, 0), (8000, 10, 0)])
    track = database.fetch_all(TrackQuery, device="cart", limit=2)
    expected_runs = [(0, 3600, 3601), (3601, 7199, 3599), (7200, 7200, 1), (7201, 7201, 1), (8000, 8000, 1)]
    assert [(point.ts - START, point.until - START, point.fixes) for point in track] == expected_runs
    [point] = database.fetch_all(TrackQuery, device="cart", start=START + 1000, end=START + 2000)
    assert (point.ts, point.until) == (START + 1000, START + 2000)


def test_redelivered_fixes_are_skipped_and_older_ones_are_inserted(database):
    positions = [(second, second // 100 * 5, 0) for second in range(1000, 2000)]
    database.write_fixes(positions[:700])
    database.store.load_offsets()
    database.write_fixes(positions[250:])
    database.write_fixes([(0, 7, 7)])
    database.write_fixes([(0, 7, 7), (1, 7, 7)])
    assert [point.fixes for point in database.fetch_all(TrackQuery, device="cart")] == [2] + [100] * 10


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(0, 4000), st.sampled_from([1, 60, 61, 999, 3e6])), max_size=12
    ),
    st.data(),
)
def test_visits_are_exact_despite_redelivery_for_any_range_and_page_size(shared_database, steps, data):
    shared_database.select_new_site()
    events, ts = [], START
    for zone, gap, dwell in steps:
        events += shared_database.create_visit_events(ts + gap, ts := ts + gap + dwell, zone=zone)
    events += shared_database.create_visit_events(ts, None)
    first_end, second_start = sorted(data.draw(st.integers(0, len(events))) for _ in range(2))[::-1]
    shared_database.write_events(events[:first_end])
    shared_database.write_events(events[second_start:] + events[second_start:])
    expected_visits = compute_expected_visits(event.model_dump() for event in events)
    assert to_visit_tuples(shared_database.fetch_all(VisitsQuery, limit=5)) == expected_visits
    start = data.draw(st.sampled_from(events)).ts + data.draw(st.integers(-1, 1))
    end = start + data.draw(st.sampled_from([1, 5000]))
    overlapping_visits = [visit for visit in expected_visits if visit[2] < end and (visit[3] or np.inf) > start]
    visits = shared_database.fetch_all(VisitsQuery, device="cart", start=start, end=end, limit=2)
    assert to_visit_tuples(visits) == overlapping_visits


def test_visit_across_midnight_and_summer_time_has_its_dwell_on_both_days(database):
    """Field case 33. In Berlin, the clocks skip from 2:00 to 3:00 on 29 March 2026."""
    start, end = (
        datetime(2026, 3, *time, tzinfo=ZoneInfo("Europe/Berlin")).timestamp() for time in [(28, 23), (29, 4)]
    )
    database.write_events(database.create_visit_events(start, end) + database.create_visit_events(start, None, "bed"))
    database.write_fixes([(end + 3600 - START, 0, 0)], device="bed")
    for day_start, day_end in pairwise(["2026-03-28T00:00+01:00", "2026-03-29T00:00+01:00", "2026-03-30T00:00+02:00"]):
        visits = database.fetch_all(VisitsQuery, zone="dock", start=day_start, end=day_end)
        assert {(v.device, v.end, v.dwell) for v in visits} == {("cart", end, 4 * 3600), ("bed", None, 5 * 3600)}
    assert [visit.device for visit in database.fetch_all(OccupantsQuery, zone="dock", at=end)] == ["bed"]


def test_visit_without_its_entry_or_a_real_clock_is_placed_by_its_dwell(database):
    database.write_events(database.create_visit_events(START, START + 90)[1:])
    enter_event, exit_event = database.create_visit_events(5, 65, device="tag")
    database.write_events([enter_event], stored_at=START + 1000)
    database.write_events([exit_event], stored_at=START + 1200)
    assert [(v.start - START, v.dwell) for v in database.fetch_all(VisitsQuery)] == [(0, 90), (1000, 60)]


def test_occupancy_and_heat_map_match_a_hand_calculation(database):
    for device, start, end in [("a", 0, 1800), ("a", 2700, 5400), ("b", 900, 1800), ("c", 3600, None)]:
        database.write_events(database.create_visit_events(START + start, end and START + end, device))
    intervals = database.fetch_all(OccupancyQuery, zone="dock", start=START, end=START + 9000, interval="1h", limit=2)
    expected_intervals = [(3600, 2, 2, 1.0), (7200, 2, 2, 1.5), (9000, 1, 1, 1.0)]
    assert [(item.end - START, item.count, item.peak, item.mean) for item in intervals] == expected_intervals
    database.write_fixes([(0, -0.5, 1), (10, -0.5, 1), (30, 5, 1), (40, 5, 1)], device="a")
    database.write_fixes([(0, 4.5, 0.5), (100, 4.5, 0.5)], device="b")
    database.write_fixes([(0, 4.5, 0.5), (7, 4.5, 0.5)], device="c", floor="1")
    cells = database.fetch_all(HeatMapQuery, start=START, end=START + 50, limit=1)
    expected_cells = [(None, -1, 1, 10, 1), (None, 5, 1, 80, 2), ("1", 5, 1, 7, 1)]
    assert [(cell.floor, cell.x, cell.y, cell.seconds, cell.devices) for cell in cells] == expected_cells


@given(st.lists(st.sets(st.integers(0, 40)), max_size=4), st.integers(1, 9))
def test_occupancy_equals_a_count_per_second(times_by_device, interval):
    stays = [
        Stay(device, *pair)
        for device, times in enumerate(times_by_device)
        for pair in list(pairwise(sorted(times)))[::2]
    ]
    boundaries, expected_counts = list(range(5, 36, interval)), []
    for start, end in pairwise(boundaries):
        devices = [{s.device_id for s in stays if s.start <= second < s.end} for second in range(start, end)]
        sizes = list(map(len, devices))
        expected_counts.append((len(set().union(*devices)), max(sizes), pytest.approx(np.mean(sizes), abs=6e-4)))
    assert compute_occupancy(stays, boundaries) == expected_counts


def test_expiry_keeps_open_visits_and_erasure_removes_the_device(database):
    for device in ("gone", "parked", "erased-7f3a"):
        stored_at = START if device.startswith("erased") else 100
        database.write_fixes([(0, 0, 0)], device, stored_at)
        database.write_events(
            database.create_visit_events(START, None if device == "parked" else START + 9, device), stored_at
        )
    assert database.store.delete_expired_rows(cutoff_time=101)
    assert {visit.device for visit in database.fetch_all(VisitsQuery)} == {"parked", "erased-7f3a"}
    assert database.fetch_all(TrackQuery, device="parked") == []
    notice = ErasureNotice(site=None, device="erased-7f3a", seen_at=[], locations=0, zones=0)
    database.store.write_batch(EventBatch(erasures=[notice]), {})
    engine = create_database_engine(database.url, is_writer=False)
    with engine.connect() as connection:
        assert connection.scalars(
            select(tables.devices.c.name).where(tables.devices.c.site == database.site)
        ).all() == ["parked"]
        for table in (tables.fixes, tables.visits):
            assert not connection.scalar(
                select(func.count()).where(table.c.device_id.not_in(select(tables.devices.c.id)))
            )
    engine.dispose()
    database.write_fixes([(1, 0, 0)], "gone")
    assert [point.fixes for point in database.fetch_all(TrackQuery, device="gone")] == [1]


def test_erased_name_is_not_left_in_the_sqlite_files(tmp_path):
    with closing(Database(create_sqlite_url(tmp_path / "history.sqlite"))) as database:
        database.write_fixes([(0, 0, 0)], "alice-phone")
        assert any(b"alice-phone" in path.read_bytes() for path in tmp_path.iterdir())
        notice = ErasureNotice(site="default", device="alice-phone", seen_at=[], locations=1, zones=0)
        database.store.write_batch(EventBatch(erasures=[notice]), {})
        assert not any(b"alice-phone" in path.read_bytes() for path in tmp_path.iterdir())
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_second_writer_fences_the_first_which_then_resumes_at_its_offsets(database):
    with closing(database.open_store()) as other_store:
        other_store.write_batch(EventBatch(), {("zones", 0): 7})
    with pytest.raises(DatabaseError, match="another history writer"):
        database.write_fixes([(0, 0, 0)])
    assert database.store.load_offsets() == {("zones", 0): 7}
    assert database.fetch_all(TrackQuery, device="cart") == []


def test_names_stay_text(database):
    name = "'); DROP TABLE fixes; --%s\0é"
    database.write_fixes([(0, 0, 0)], name, label=name)
    database.write_events(database.create_visit_events(START, None, name, name))
    assert [point.label for point in database.fetch_all(TrackQuery, device=name)] == [name.replace("\0", "\ufffd")]
    assert len(database.fetch_all(VisitsQuery, device=name, zone=name)) == 1
    with pytest.raises(InvalidQueryError, match=r"^cursor: "):
        database.fetch_all(VisitsQuery, cursor=name)


@pytest.mark.parametrize(
    ("query_type", "parameters", "expected_error"),
    [
        (VisitsQuery, {"from": START, "to": START - 1}, "to: should not be before `from`"),
        (VisitsQuery, {"from": 0, "to": START}, "to: should be at most 366 days after `from`"),
        (VisitsQuery, {"from": "last night"}, "from: should be Unix time or ISO 8601"),
        (HeatMapQuery, {"from": START - 32 * 86400, "to": START}, "to: should be at most 31 days"),
        (OccupancyQuery, {"zone": "a", "from": START - 1e6, "to": START, "interval": 1}, "interval: divides"),
        (OccupancyQuery, {"zone": "a", "interval": "nan"}, "interval: "),
    ],
)
def test_invalid_parameter_is_named(query_type, parameters, expected_error):
    with pytest.raises(ValueError, match="validation error") as error_info:
        query_type.model_validate(parameters)
    assert format_error(error_info.value).startswith(expected_error)


def test_stored_database_of_revision_1_opens(tmp_path):
    path = shutil.copy(STORED / "history-1.sqlite", tmp_path / "history.sqlite")
    with closing(Database(create_sqlite_url(path))) as database:
        assert database.store.load_offsets() == {("fewfix.locations", 0): 3, ("fewfix.zones", 0): 3}
        assert [(p.ts - START, p.fixes, p.x) for p in database.fetch_all(TrackQuery, device="cart")] == [
            (0, 2, 1),
            (90, 1, 9),
        ]
        assert [(v.zone, v.end, v.dwell) for v in database.fetch_all(VisitsQuery)] == [
            ("dock", START + 60, 60),
            ("yard", None, 30),
        ]
