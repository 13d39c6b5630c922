"""The operator's router, and its rivals."""

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.routing.inputs import FILTER_WINDOWS, LOADS
from apportion_models.routing.policy import RoutingPolicy
from apportion_models.routing.records import JobRecord, candidates_of
from apportion_models.routing.router import Job
from apportion_models.routing.trial import block_at, is_candidates_turn
from apportion_testing.routing.cluster import SITES, STEP_SECONDS
from apportion_testing.routing.contention import NUMBER, foreseen_log_times
from apportion_testing.routing.run import Choose, JobRun

# Other pods' requests follow their use over about this long.
REQUESTS_SPAN_SECONDS = 600
_EVERYWHERE = np.ones(SITES, dtype=bool)


def routed(
    incumbent: RoutingPolicy, *, logged: bool = False, trial: tuple[RoutingPolicy, float] | None = None
) -> Choose:
    """`trial` is a candidate and the length of a block."""

    def choose(run: JobRun, job: Job, number: int, now: float) -> int:
        policy, block, router = incumbent, block_at(now, 0, trial[1]) if trial else None, run.router
        if trial and block is not None and is_candidates_turn(trial[0].name, block):
            policy = trial[0]
        placement = router.route(job, _EVERYWHERE, policy, now)
        if logged:
            site = router.sites[placement.row].name
            run.log[number] = JobRecord(
                *(now, "pool", "jobs", job.uid, job.uid, job.job_class, job.origin, job.size, now, site),
                *(router.transfer_seconds(job, site), policy.name, trial[0].name if trial else None, block),
                candidates_of(router, job, placement),
            )
        return placement.row

    return choose


def local(run: JobRun, job: Job, number: int, now: float) -> int:
    return run.router.rows[job.origin or ""]


def at_random(run: JobRun, job: Job, number: int, now: float) -> int:
    return int(run.random.integers(SITES))


def round_robin(run: JobRun, job: Job, number: int, now: float) -> int:
    return number % SITES


def least_cpu(run: JobRun, job: Job, number: int, now: float) -> int:
    return int(run.router.filters.averages[:, LOADS.index("cpu"), FILTER_WINDOWS.index(1)].argmin())


def _requested(run: JobRun, number: int, now: float) -> Floats:
    """As kube-scheduler scores: the mean share of CPU and memory that is requested, with the Job, and up to date."""
    step, classes = int(now / STEP_SECONDS), run.episode.stream.classes
    requested = run.episode.background[step - REQUESTS_SPAN_SECONDS // STEP_SECONDS : step + 1, :, :2].mean(axis=(0, 2))
    own = run.cluster.requests[:, :2].mean(axis=1)
    for row, count in enumerate(run.counts.astype(int).tolist()):
        present = own[classes[run.jobs[row, :count, NUMBER].astype(np.int64)]].sum()
        requested[row] += (present + own[classes[number]]) / run.cluster.slots[row]
    return np.asarray(requested)


def least_requested(margin: float) -> Choose:
    def choose(run: JobRun, job: Job, number: int, now: float) -> int:
        scores = _requested(run, number, now)
        scores[local(run, job, number, now)] -= margin
        return int(scores.argmin())

    return choose


def fewest_running(margin: float) -> Choose:
    def choose(run: JobRun, job: Job, number: int, now: float) -> int:
        scores = (run.counts + 1) / run.cluster.slots
        scores[local(run, job, number, now)] -= margin
        return int(scores.argmin())

    return choose


def two_choices(run: JobRun, job: Job, number: int, now: float) -> int:
    pair = run.random.permutation(SITES)[:2]
    return int(pair[_requested(run, number, now)[pair].argmin()])


def oracle(run: JobRun, job: Job, number: int, now: float) -> int:
    """Knows every Job's size and the coming background, and counts the harm to others. It cannot see arrivals."""
    costs = []
    for row, count in enumerate(run.counts.astype(int).tolist()):
        site = (run.episode.background[:, row], run.cluster.slots[row], run.cluster.speeds[row])
        when = (int(now / STEP_SECONDS), float(STEP_SECONDS))
        run.jobs[row, count] = run.entry(number, row)
        without = foreseen_log_times(run.jobs[row, :count], *site, *when)
        costs.append(foreseen_log_times(run.jobs[row, : count + 1], *site, *when) - without)
    return int(np.argmin(costs))
