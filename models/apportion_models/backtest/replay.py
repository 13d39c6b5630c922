"""Run the operator's own Decider against the twins, under the load that really came."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.backtest.fitting import LatencyTwin
from apportion_models.backtest.history import History, Windows
from apportion_models.backtest.pods import PodQueues, over_window
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.presets import counts_failures
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decider import Decider
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

_GAP = Problem(Reason.NO_DATA, "The history has a gap here.")
_PROGRESS_TICKS = 500


class Replayed(NamedTuple):
    """What one app would have had and shown under Apportion."""

    replicas: Floats
    load_per_pod: Floats
    windows: Windows

    def continued(self, later: "Replayed", window: int) -> "Replayed":
        """With the later replay's results from this window on."""

        def joined(own: Floats, other: Floats) -> Floats:
            cut = window * len(own) // len(self.windows.failed_share)
            return np.concatenate([own[:cut], other[cut:]])

        windows = Windows(*map(joined, self.windows, later.windows))
        return Replayed(joined(self.replicas, later.replicas), joined(self.load_per_pod, later.load_per_pod), windows)


def replay(
    pool: CapacityPoolSpec,
    capacity: Resources,
    twins: Sequence[LatencyTwin],
    others: Sequence[History],
    ticks: range,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Replayed]:
    """`twins` are in order of key. The `others` keep the replicas that they really had, out of the same pool.

    The results span the whole history, and mean something only within `ticks`.
    """
    pool, world = pool.model_copy(update={"suspend": False}), _World(twins, ticks.start)
    apps = [_active(twin.history.app) for twin in twins]
    counted = [bool(app.spec.metrics and counts_failures(app.spec.metrics)) for app in apps]
    startups = [twin.history.startup_seconds for twin in twins]
    left = {name: np.full(len(world.load), float(amount)) for name, amount in capacity.items()}
    for history in others:
        held = np.nan_to_num(history.paid_pods, nan=history.app.workload.replicas)
        for name in left:
            left[name] = np.maximum(left[name] - held * history.app.workload.size.get(name, 0), 0)

    decider = Decider(timing_of(pool))
    for tick in ticks:
        seen = []
        for index, (replicas, ready, rate, newest, failed, mean, judged, pods) in enumerate(world.advance(tick)):
            app, count, reading = apps[index], int(replicas), None
            size = app.workload.size
            occupied = {name: count * amount for name, amount in size.items()}
            workload = Workload(count, int(ready), count, 0, size, occupied, startups[index])
            if rate >= 0:
                if not counted[index]:
                    rate, newest = rate * (1 - failed), newest * (1 - failed)
                failures = rate * failed if counted[index] else None
                reading = RequestReading(rate, failures, mean, judged, None, newest, reporting_pods=pods)
            problem = None if reading else _GAP
            seen.append(App(app.key, app.key, app.spec, app.tenant, workload, app.objectives, reading, problem))
        room = {name: int(amounts[tick]) for name, amounts in left.items()}
        decisions = decider.decide(pool, room, seen, tick * pool.interval_seconds).decisions
        world.scale(tick, [decision.granted for decision in decisions])
        if tick % _PROGRESS_TICKS == 0:
            progress((tick - ticks.start) / len(ticks))
    return [world.result(index, twin) for index, twin in enumerate(twins)]


def _active(app: App) -> App:
    """Nobody knows how many customers there would have been, so MVA gives way to the default."""
    queueing = None if app.spec.queueing and app.spec.queueing.model == "MVA" else app.spec.queueing
    return replace(app, spec=app.spec.model_copy(update={"mode": "Active", "queueing": queueing}))


class _World:
    """Arrays are [tick, app], in the time of the readings: a lag delays what the counts do, not the load."""

    def __init__(self, twins: Sequence[LatencyTwin], first_tick: int) -> None:
        histories = [twin.history for twin in twins]
        self._stride, self._seconds = histories[0].stride, histories[0].timing.interval_seconds
        self._pods = PodQueues(*np.array([twin.pods for twin in twins]).T)
        self._power = np.array([twin.power for twin in twins])
        self._service = np.column_stack([twin.service_seconds for twin in twins])
        self._noise = np.array([twin.unexplained for twin in twins]).transpose(2, 1, 0)
        load = np.column_stack([history.requests_per_second for history in histories])
        self._gaps, self.load = np.isnan(load), np.nan_to_num(load)

        startups = np.array([history.startup_ticks for history in histories])
        lags = np.array([twin.lag_ticks for twin in twins])
        # Each is a span of earlier counts, whose least is: the pods that are Ready; those that the newest reading
        # and the one before it saw; and those that were warm by then. The newest pods go first.
        spans = [(0 * lags, 0), (lags, 0), (lags + 1, 0), (lags, self._stride)]
        self._reach = int((lags + startups).max()) + self._stride + 1
        ago = np.arange(self._reach)[::-1, None]
        self._outside = np.array([np.where((ago >= a) & (ago < a + startups + more), 0, np.inf) for a, more in spans])
        ahead = [np.roll(history.paid_pods, -first_tick) for history in histories]
        first = [pods[np.isfinite(pods)][0] for pods in ahead]
        self._counts = np.tile(np.maximum(first, 1), (len(load) + self._reach, 1))
        self._backlog = np.zeros(len(twins))
        self._outcomes = np.zeros((4, *load.shape))
        """Mean latency, judged latency, share of failures, and serving pods."""

    def advance(self, tick: int) -> list[list[float]]:
        """Run the interval that ends at `tick`. Gives what can be seen of each app, with a negative rate in a gap."""
        pods, load = self._pods, self.load[tick]
        recent = self._counts[tick : tick + self._reach]
        ready, seen, before, warm = (recent + self._outside).min(axis=1)
        utilisation, service = pods.utilisation(load / pods.serving(before, seen, warm), self._service[tick])
        mean, judged, failed = pods.outcome(utilisation, service, self._backlog, self._seconds)
        self._backlog = np.minimum(
            np.maximum(self._backlog + (utilisation - 1) * self._seconds, 0), pods.timeout_seconds
        )
        on_mean, on_judged, failing = self._noise[tick // self._stride]
        serving = (np.minimum(before, seen) + seen) / 2
        self._outcomes[:, tick] = mean * on_mean, judged * on_judged, np.maximum(failed, failing), serving

        window = slice(max(tick + 1 - self._stride, 0), tick + 1)
        loads, (means, judgeds, faileds, servings) = self.load[window], self._outcomes[:, window]
        mean, judged, failed = over_window(loads, means, judgeds, faileds, self._power, 0)
        rate = np.where(self._gaps[window].any(axis=0), -1, loads.sum(axis=0) / len(loads))
        rows = np.array([recent[-1], ready, rate, load, failed, mean, judged, servings.sum(axis=0) / len(loads)])
        return list(rows.T.tolist())

    def scale(self, tick: int, counts: Sequence[int]) -> None:
        self._counts[tick + self._reach] = counts

    def result(self, index: int, twin: LatencyTwin) -> Replayed:
        load, by_window = self.load[:, index], twin.history.by_window
        mean, judged, failed, serving = self._outcomes[:, :, index]
        windows = over_window(by_window(load), by_window(mean), by_window(judged), by_window(failed), twin.power, 1)
        return Replayed(self._counts[self._reach - 1 : -1, index], load / np.maximum(serving, 1), Windows(*windows))
