"""Writing of fixes, with a cache of each device's newest run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import batched
from operator import attrgetter

from msgspec.structs import astuple
from sqlalchemy import Connection, func, select

from .bulk_writes import MAX_LIST_PARAMETERS, NameKey, get_or_create_ids, upsert_rows
from .fix_runs import MAX_GAP_SECONDS, MAX_RUN_SECONDS, Fix, FixRun, merge_fixes
from .tables import devices, fixes

_MAX_CACHED_DEVICES = 500_000


class FixWriter:
    """The cache is valid only while this object makes all changes to the fixes, and all of them are committed."""

    def __init__(self) -> None:
        self._id_by_key: dict[NameKey, int] = {}
        self._newest_run_by_id: dict[int, FixRun] = {}

    def write_fixes(self, connection: Connection, new_fixes: Iterable[Fix]) -> None:
        changed_runs: list[FixRun] = []
        for device_id, device_fixes in sorted(self._group_by_device(connection, new_fixes).items()):
            newest_run = self._newest_run_by_id.get(device_id)
            runs = [newest_run] if newest_run else []
            if newest_run and (min_ts := min([fix.ts for fix in device_fixes])) < newest_run.ts:
                max_ts = max(fix.ts for fix in device_fixes)
                runs[:0] = _load_earlier_runs(connection, newest_run, min_ts, max_ts)
            changed_runs += merge_fixes(runs, device_id, device_fixes)
            self._newest_run_by_id[device_id] = runs[-1]
        upsert_rows(connection, fixes, list(map(astuple, changed_runs)), updated_columns=("until", "fix_count"))

    def evict_devices(self, device_ids: Collection[int]) -> None:
        if device_ids:
            self._id_by_key = {key: id_ for key, id_ in self._id_by_key.items() if id_ not in device_ids}
            for device_id in device_ids:
                self._newest_run_by_id.pop(device_id, None)

    def _group_by_device(self, connection: Connection, new_fixes: Iterable[Fix]) -> dict[int, list[Fix]]:
        """Return `new_fixes` by device id, and load the devices that are not in the cache."""
        fixes_by_key = defaultdict[NameKey, list[Fix]](list)
        for fix in new_fixes:
            fixes_by_key[fix.site, fix.device].append(fix)
        if len(self._id_by_key) > _MAX_CACHED_DEVICES:
            self._id_by_key, self._newest_run_by_id = {}, {}
        new_ids = get_or_create_ids(connection, devices, [key for key in fixes_by_key if key not in self._id_by_key])
        self._id_by_key |= new_ids
        self._newest_run_by_id |= {run.device_id: run for run in load_newest_runs(connection, new_ids.values())}
        fixes_by_id = defaultdict[int, list[Fix]](list)
        for key, device_fixes in fixes_by_key.items():
            fixes_by_id[self._id_by_key[key]] += device_fixes
        return fixes_by_id


def load_newest_runs(connection: Connection, device_ids: Collection[int]) -> Iterator[FixRun]:
    other_fixes = fixes.alias()
    newest_ts = select(func.max(other_fixes.c.ts)).where(other_fixes.c.device_id == devices.c.id).scalar_subquery()
    for chunk in batched(device_ids, MAX_LIST_PARAMETERS, strict=False):
        is_newest = (fixes.c.device_id == devices.c.id) & (fixes.c.ts == newest_ts)
        rows = connection.execute(select(fixes).join_from(devices, fixes, is_newest).where(devices.c.id.in_(chunk)))
        yield from (FixRun(*row) for row in rows)


def _load_earlier_runs(connection: Connection, newest_run: FixRun, min_ts: float, max_ts: float) -> list[FixRun]:
    """Return the runs before `newest_run` that may contain or precede a fix between `min_ts` and `max_ts`."""
    statement = select(fixes).where(
        fixes.c.device_id == newest_run.device_id,
        fixes.c.ts.between(min_ts - MAX_RUN_SECONDS - MAX_GAP_SECONDS, max_ts),
        fixes.c.ts < newest_run.ts,
        fixes.c.until >= min_ts - MAX_GAP_SECONDS,
    )
    return sorted((FixRun(*row) for row in connection.execute(statement)), key=attrgetter("ts"))
