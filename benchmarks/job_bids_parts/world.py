"""Jobs that arrive, wait and run in the pool of a simulation."""

from collections import deque

from apportion_models.allocation.job_bids import NO_OFFERS
from apportion_models.routing.fit import Obstacle
from apportion_models.routing.job_value import QueuedJob, StartedJob, due_seconds
from apportion_models.routing.pool_room import PoolRoom
from apportion_models.routing.router import Router
from apportion_models.routing.run_times import run_times_by_class
from apportion_models.scaling.decider import Decider
from apportion_models.specs.pool import UNCAPPED
from job_bids_parts.recorded import RecordedJob, Stretch

NAMESPACE = "jobs"


class DeciderWithJobs:
    """Stands in for a simulation's Decider. After each of that one's ticks it does what the dispatcher would."""

    def __init__(self, decider: Decider, stretch: Stretch, rule) -> None:
        self._decider, self._rule, self._offers = decider, rule, NO_OFFERS
        self._router = Router(decider.timing.window_seconds)
        self._router.restore_run_times(run_times_by_class(stretch.history))
        self._jobs, self._to_come = {job.uid: job for job in stretch.jobs}, deque(stretch.jobs)
        self._waiting: dict[str, RecordedJob] = {}
        self._running: dict[str, float] = {}
        self._ended: dict[str, float] = {}

    def decide(self, pool, capacity, apps, now, **options):
        self._advance(now)
        held = {} if self._rule.evicts else self._held()
        by_job = {(NAMESPACE, uid): {"cpu": self._jobs[uid].millicores} for uid in self._running}
        offers = self._offers._replace(turn=self._offers.turn and self._offers.turn.as_of(by_job))
        outcome = self._decider.decide(pool, capacity, apps, now, held, offers=offers, **options)
        left = capacity["cpu"] - sum(each.granted * each.app.workload.size["cpu"] for each in outcome.decisions)
        while self._rule.evicts and self._held()[NAMESPACE]["cpu"] > left:
            uid, _ = self._running.popitem()
            self._waiting[uid] = self._jobs[uid]

        room, waiting = outcome.room_for_jobs, [self._queued(job) for _, job in sorted(self._waiting.items())]
        free = PoolRoom(room, self._held(), self._held(), self._rule.kept(waiting, room.awards))
        for job, standing in self._rule.in_order(waiting, room.awards, now):
            if free.shortage(job, standing) is Obstacle.NONE:
                free.take(job)
                self._running[self._waiting.pop(job.uid).uid] = now
        assert self._held()[NAMESPACE]["cpu"] <= left, "The pool is overdrawn."
        waiting = [job for job in waiting if job.uid in self._waiting]
        self._offers = self._rule.offers(waiting, [self._started(uid) for uid in self._running], room, now)
        return outcome

    def lateness(self, now: float) -> dict[str, float]:
        """A Job that has not started by `now` is taken to start then. What no policy could avoid is left out."""
        cost = late = 0.0
        for job in self._jobs.values():
            ended = self._ended.get(job.uid) or self._running.get(job.uid, now) + job.run_seconds
            seconds = max(ended - job.created - max(due_seconds(job.sla), job.run_seconds), 0)
            cost += job.sla.range_per_hour * seconds / 3600
            late += ended - job.created > due_seconds(job.sla)
        return {"lateness": cost, "lateShare": late / len(self._jobs), "neverStarted": len(self._waiting)}

    def _advance(self, now: float) -> None:
        while self._to_come and self._to_come[0].created <= now:
            job = self._to_come.popleft()
            self._waiting[job.uid] = job
        for uid, started in list(self._running.items()):
            if started + (job := self._jobs[uid]).run_seconds <= now:
                self._ended[uid] = self._running.pop(uid) + job.run_seconds
                self._router.note_run_time(job.job_class, job.run_seconds)

    def _held(self):
        return {NAMESPACE: {"cpu": sum(self._jobs[uid].millicores for uid in self._running)}}

    def _queued(self, job: RecordedJob) -> QueuedJob:
        size, measured = {"cpu": job.millicores}, self._router.run_times_of(job.job_class)
        return QueuedJob(job.uid, NAMESPACE, job.uid, job.created, UNCAPPED, size, 1, job.sla, measured)

    def _started(self, uid: str) -> StartedJob:
        job = self._queued(self._jobs[uid])
        return StartedJob(uid, NAMESPACE, uid, job.created, self._running[uid], job.size, job.run_times)
