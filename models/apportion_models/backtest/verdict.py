"""From histories to what happened and what would have."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.tiers import Tiers
from apportion_models.arrays import Floats
from apportion_models.backtest.demand import DemandHistory, DemandTwin
from apportion_models.backtest.fitting import fit_twin
from apportion_models.backtest.history import History, PodHistory, Windows
from apportion_models.backtest.queue_history import QueueHistory
from apportion_models.backtest.queue_twin import fit_queue
from apportion_models.backtest.replay import replay
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.backtest.token_twin import fit_tokens
from apportion_models.backtest.twin import AppTwin, Replayed
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources, price_of

# The second half starts this early, so that its models have learned the apps by the time that it counts.
LEAD_WINDOWS = 720


class SideTotals(NamedTuple):
    minutes_over_slo: float
    replica_hours: float
    cost: float
    """The price of the replicas, plus the value that was lost."""
    gpu_hours: float


class Misses(NamedTuple):
    """The time over one objective, and the value that was lost under it."""

    minutes: float
    lost_value: float


@dataclass(frozen=True)
class Declined:
    history: PodHistory
    problem: Problem
    twin: AppTwin | None = None


@dataclass(frozen=True)
class Comparison:
    """One app's real past beside its replayed one."""

    twin: AppTwin
    replayed: Replayed

    @property
    def by_objective(self) -> list["Comparison"]:
        twins = self.twin.by_objective
        return [Comparison(twin, self.replayed.for_objective(place)) for place, twin in enumerate(twins)]

    def misses(self) -> tuple[Misses, Misses]:
        """Actual and replayed, of the first objective."""
        twin, history, known = self.twin, self.twin.history, self.twin.history.known

        def of(windows: Windows) -> Misses:
            late, lost = twin.late(windows)[known].sum(), twin.lost_per_hour(windows)[known].sum()
            return Misses(float(late * history.window_hours * 60), float(lost * history.window_hours))

        return of(history.windows), of(self.replayed.windows)

    def totals(self, pool: CapacityPoolSpec) -> tuple[SideTotals, SideTotals]:
        """Actual and replayed, over the same windows. The objectives' minutes add up, as their values do."""
        history = self.twin.history
        price = price_of(history.app.workload.size, pool.price_per_hour)
        actual, replayed = np.sum([each.misses() for each in self.by_objective], axis=0).tolist()

        def total(misses: Misses, pods: Floats) -> SideTotals:
            replica_hours = float(history.by_window(pods)[history.known].mean(axis=1).sum() * history.window_hours)
            return SideTotals(
                misses.minutes, replica_hours, price * replica_hours + misses.lost_value, history.gpus * replica_hours
            )

        return total(Misses(*actual), history.paid_pods), total(Misses(*replayed), self.replayed.replicas)

    @property
    def beyond_history_share(self) -> float:
        return self.twin.beyond_history_share(self.replayed)


def rent_surcharges(
    pool: CapacityPoolSpec, capacity: Resources, comparisons: Sequence[Comparison], declined: Sequence[Declined]
) -> tuple[float, float]:
    """Actual and replayed: how much more than at the pool's prices the pods beyond `capacity` cost in the tiers."""
    histories = [*(comparison.twin.history for comparison in comparisons), *(fit.history for fit in declined)]
    sizes = [history.app.workload.size for history in histories]
    tiers = Tiers.of(pool, capacity, list(capacity), sizes)
    amounts = np.array([[size.get(name, 0) for name in capacity] for size in sizes], dtype=float)
    actual = np.column_stack([np.nan_to_num(each.paid_pods, nan=each.app.workload.replicas) for each in histories])
    replayed = actual.copy()
    for column, comparison in enumerate(comparisons):
        known = np.repeat(comparison.twin.history.known, comparison.twin.history.stride)
        actual[:, column], replayed[:, column] = actual[:, column] * known, comparison.replayed.replicas * known

    def total(pods: Floats) -> float:
        room = np.array(list(capacity.values()), dtype=float)
        per_hour = tiers.surcharges_of_totals(pods @ amounts, pods @ tiers.surcharges_per_hour.T, room)
        return float(per_hour.sum() * pool.interval_seconds / 3600)

    return total(actual), total(replayed)


def fitted(history: PodHistory) -> AppTwin | Declined:
    twin = history.app.problem or _twin_of(history)
    if isinstance(twin, Problem):
        return Declined(history, twin)
    for name, judged in zip(history.app.spec.sla_names, twin.by_objective, strict=True):
        if doubt := judged.doubt():
            which = f"For SLACurve {name}: " * (len(twin.by_objective) > 1)
            return Declined(history, Problem(doubt.reason, which + doubt.message), twin)
    return twin


def _twin_of(history: PodHistory) -> AppTwin | Problem:
    if isinstance(history, QueueHistory):
        return fit_queue(history)
    if isinstance(history, TokenHistory):
        return fit_tokens(history)
    if isinstance(history, History):
        return fit_twin(history)
    assert isinstance(history, DemandHistory)
    assert history.app.sla is not None
    if not history.known.any():
        return Problem(Reason.TOO_LITTLE_HISTORY, "No window has both its demand and its count of pods.")
    return DemandTwin(history, history.app.sla)


def compare(
    pool: CapacityPoolSpec,
    capacity: Resources,
    fits: Sequence[AppTwin | Declined],
    progress: Callable[[float], None],
    helper: Executor,
) -> list[Comparison]:
    """A long history is replayed in two halves at once, the second by `helper`."""
    twins = sorted((fit for fit in fits if isinstance(fit, AppTwin)), key=lambda twin: twin.history.app.key)
    if not twins:
        return []
    run = partial(replay, pool, capacity, twins, [fit.history for fit in fits if isinstance(fit, Declined)])
    windows, stride = len(twins[0].history.known), twins[0].history.stride
    if windows < 4 * LEAD_WINDOWS:
        return list(map(Comparison, twins, run(range(windows * stride), progress)))
    cut = (windows + LEAD_WINDOWS) // 2
    second_half = partial(run, range((cut - LEAD_WINDOWS) * stride, windows * stride))
    # Pickled here: a process pool would do it in another thread, while the first half fills the twins' caches.
    promised = helper.submit(_run_pickled, pickle.dumps(second_half))
    firsts = run(range(cut * stride), progress)
    try:
        seconds = promised.result()
    except BrokenExecutor:  # Killed, most likely for its memory.
        seconds = second_half()
    halves = zip(twins, firsts, seconds, strict=True)
    return [Comparison(twin, first.continued(second, cut)) for twin, first, second in halves]


def _run_pickled(work: bytes) -> list[Replayed]:
    run: Callable[[], list[Replayed]] = pickle.loads(work)
    return run()
