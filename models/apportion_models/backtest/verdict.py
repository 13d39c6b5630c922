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
from apportion_models.backtest.fitting import LatencyTwin, fit_twin
from apportion_models.backtest.history import History, Windows
from apportion_models.backtest.replay import Replayed, replay
from apportion_models.domain.problems import Problem
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources, price_of

# History vouches for loads up to this percentile of those that its pods were given.
SEEN_PERCENTILE = 99.5
# The second half starts this early, so that its models have learned the apps by the time that it counts.
LEAD_WINDOWS = 720


class Totals(NamedTuple):
    minutes_over_slo: float
    replica_hours: float
    cost: float
    """The price of the replicas, plus the value that was lost."""


@dataclass(frozen=True)
class Declined:
    history: History
    problem: Problem
    twin: LatencyTwin | None = None


@dataclass(frozen=True)
class Comparison:
    """One app's real past beside its replayed one."""

    twin: LatencyTwin
    replayed: Replayed

    def totals(self, pool: CapacityPoolSpec) -> tuple[Totals, Totals]:
        """Actual and replayed, over the same windows."""
        history, sla, known = self.twin.history, self.twin.sla, self.twin.history.known
        hours = history.stride * history.timing.interval_seconds / 3600
        price = price_of(history.app.workload.size, pool.price_per_hour)

        def total(windows: Windows, pods: Floats) -> Totals:
            replica_hours = float(history.by_window(pods)[known].mean(axis=1).sum() * hours)
            values = sla.with_failures(np.nan_to_num(windows.latency_seconds[known]), windows.failed_share[known])
            lost = float((sla.worst_and_best[1] - values).sum() * hours)
            return Totals(
                float(windows.late(sla)[known].sum() * hours * 60), replica_hours, price * replica_hours + lost
            )

        return total(history.windows, history.paid_pods), total(self.replayed.windows, self.replayed.replicas)

    @property
    def beyond_history_share(self) -> float:
        """Of the time, how much the replay loads each pod more than history ever did."""
        history = self.twin.history
        carried = history.by_window(history.requests_per_second / self.twin.pods_seen).mean(axis=1)[history.busy]
        loads = history.by_window(self.replayed.load_per_pod).mean(axis=1)[history.known]
        return float((loads > np.percentile(carried, SEEN_PERCENTILE)).mean())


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


def fitted(history: History) -> LatencyTwin | Declined:
    twin = history.app.problem or fit_twin(history)
    if isinstance(twin, Problem):
        return Declined(history, twin)
    return Declined(history, doubt, twin) if (doubt := twin.doubt()) else twin


def compare(
    pool: CapacityPoolSpec,
    capacity: Resources,
    fits: Sequence[LatencyTwin | Declined],
    progress: Callable[[float], None],
    helper: Executor,
) -> list[Comparison]:
    """A long history is replayed in two halves at once, the second by `helper`."""
    twins = sorted((fit for fit in fits if isinstance(fit, LatencyTwin)), key=lambda twin: twin.history.app.key)
    if not twins:
        return []
    run = partial(replay, pool, capacity, twins, [fit.history for fit in fits if isinstance(fit, Declined)])
    windows, stride = len(twins[0].history.readings), twins[0].history.stride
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
