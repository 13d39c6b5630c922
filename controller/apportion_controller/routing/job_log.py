"""Get every decision and its outcome into the store, across restarts and outages of the store."""

import threading
from collections.abc import Collection, Sequence

from apportion_controller.kube.jobs import BatchJob
from apportion_controller.store.jobs import Ending, JobLog
from apportion_models.routing.records import JobRecord, SiteCandidate

# What is kept while the store is away. Beyond it, only Jobs that still exist are logged when it returns.
MAX_PENDING = 10_000


def record_of(job: BatchJob, candidates: tuple[SiteCandidate, ...] = ()) -> JobRecord:
    note = job.note
    assert note is not None
    assert job.site is not None
    return JobRecord(
        time=note.seconds,
        pool=job.pool,
        namespace=job.namespace,
        job=job.name,
        uid=job.uid,
        job_class=job.job_class,
        origin=job.origin,
        requests=job.demand.size,
        created=job.created,
        site=job.site,
        transfer_seconds=note.transfer_seconds,
        model=note.model,
        trial=note.trial,
        block=note.block,
        candidates=candidates,
        sla=note.sla,
        bid_per_hour=note.bid_per_hour,
        expected_seconds=note.expected_seconds,
        due=note.due,
    )


class PendingJobLog:
    """Keeps routing decisions and the ends of Jobs until the store has taken them."""

    def __init__(self, pool: str) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._records: dict[str, JobRecord] = {}
        self._endings: dict[str, Ending] = {}
        self._open: set[str] | None = None
        """The rows that have no outcome yet. None until the store has been asked."""
        self._closed: set[str] = set()
        self._lost = 0

    def take_lost(self) -> int:
        """How many decisions were dropped since the last call."""
        with self._lock:
            lost, self._lost = self._lost, 0
        return lost

    def decided(self, record: JobRecord) -> None:
        with self._lock:
            if len(self._records) < MAX_PENDING:
                self._records[record.uid] = record
            else:
                self._lost += 1

    def vanished(self, job: BatchJob, now: float) -> None:
        """With a short ttlSecondsAfterFinished, its deletion is the only chance to see how a Job ended."""
        with self._lock:
            if job.note and len(self._endings) < MAX_PENDING:
                self._endings[job.uid] = Ending(job.outcome or "Deleted", job.ended or now)

    def flush(self, log: JobLog, jobs: Sequence[BatchJob], in_flight: Collection[str]) -> None:
        """`jobs` are the pool's, and must be read before `in_flight`. What fails is tried again the next time."""
        if self._open is None:
            self._open = log.open_uids(self._pool)
        with self._lock:
            records, endings = dict(self._records), dict(self._endings)
        present = {job.uid for job in jobs}
        # These went while no operator was watching, so nobody knows when, or whether they had finished.
        endings = dict.fromkeys(self._open - present, Ending("Deleted", None)) | endings
        for job in jobs:
            if job.note and job.uid not in self._closed and job.uid not in in_flight:
                if job.uid not in self._open:
                    records.setdefault(job.uid, record_of(job))
                if job.outcome:
                    endings[job.uid] = Ending(job.outcome, job.ended)
        # The row of a Job that is still being released is yet to come.
        endings = {uid: ending for uid, ending in endings.items() if uid not in in_flight}
        if records or endings:
            log.write(list(records.values()), endings)
        self._open = (self._open | records.keys()) - endings.keys()
        self._closed = (self._closed | endings.keys()) & present
        with self._lock:
            self._records = {uid: record for uid, record in self._records.items() if uid not in records}
            self._endings = {uid: ending for uid, ending in self._endings.items() if uid not in endings}
