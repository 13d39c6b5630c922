"""The log of routed Jobs: one row for each, written at its release and completed at its end."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from apportion_controller.store.database import Database
from apportion_controller.store.schema import jobs
from apportion_models.routing.records import JobOutcome, JobRecord, SiteCandidate

_FIELDS = [field.name for field in fields(JobRecord)]
_UIDS_AT_ONCE = 500


class Ending(NamedTuple):
    outcome: JobOutcome
    ended: float | None


class JobLog:
    """Writes and reads the store's table of routed Jobs."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def write(self, records: Sequence[JobRecord], endings: Mapping[str, Ending]) -> None:
        """It can be repeated: a Job keeps its first row, and its first outcome."""
        with self._database.transaction() as connection:
            for start in range(0, len(records), _UIDS_AT_ONCE):
                batch = {record.uid: record for record in records[start : start + _UIDS_AT_ONCE]}
                known = set(connection.scalars(sa.select(jobs.c.uid).where(jobs.c.uid.in_(batch))))
                if rows := [_to_row(record) for uid, record in batch.items() if uid not in known]:
                    connection.execute(jobs.insert(), rows)
            if endings:
                still_open = jobs.update().where(jobs.c.uid == sa.bindparam("key"), jobs.c.outcome.is_(None))
                connection.execute(still_open, [{"key": uid, **ending._asdict()} for uid, ending in endings.items()])

    def open_uids(self, pool: str) -> set[str]:
        with self._database.transaction(writes=False) as connection:
            return set(connection.scalars(sa.select(jobs.c.uid).where(jobs.c.pool == pool, jobs.c.outcome.is_(None))))

    def finished_runs(self, pool: str, most: int) -> list[tuple[str, float]]:
        """The class and the run time of the newest Jobs that succeeded, oldest first."""
        seconds = jobs.c.ended - jobs.c.time - jobs.c.transfer_seconds
        known = (jobs.c.pool == pool, jobs.c.outcome == "Finished", jobs.c.job_class.is_not(None), seconds.is_not(None))
        newest = sa.select(jobs.c.job_class, seconds).where(*known).order_by(jobs.c.time.desc()).limit(most)
        with self._database.transaction(writes=False) as connection:
            return [(job_class, seconds) for job_class, seconds in connection.execute(newest)][::-1]

    def read(self, *, pool: str | None = None, namespace: str | None = None, since: float = 0) -> Iterator[JobRecord]:
        """In order of release."""
        return self._database.rows(jobs, _FIELDS, _from_row, since, pool=pool, namespace=namespace)


def _from_row(row: dict[str, Any]) -> JobRecord:
    row["requests"] = json.loads(row["requests"])
    row["candidates"] = tuple(SiteCandidate._make([*c[:-1], tuple(c[-1])]) for c in json.loads(row["candidates"]))
    return JobRecord(**row)


def _to_row(record: JobRecord) -> dict[str, Any]:
    row = {name: getattr(record, name) for name in _FIELDS}
    return row | {name: json.dumps(row[name], separators=(",", ":")) for name in ("requests", "candidates")}
