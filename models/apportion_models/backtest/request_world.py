"""Replay the recorded requests on the twins' pods, for all such apps at once."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from apportion_models.backtest.fitting import LatencyTwin
from apportion_models.backtest.history import Windows
from apportion_models.backtest.pods import PodQueues, over_window
from apportion_models.backtest.twin import Glimpse, Replayed, ReplayWorld
from apportion_models.domain.sla import Sla
from apportion_models.kinds.requests.presets import counts_failures
from apportion_models.kinds.requests.reading import RequestReading


@dataclass(frozen=True, slots=True)
class _SeveralLatencies(RequestReading):
    """A twin gives each objective's latency outright, where a real reading has a histogram to take them from."""

    judged_seconds: tuple[float, ...] = ()

    def for_objectives(self, objectives: Sequence[Sla]) -> list[RequestReading]:
        return [replace(self, latency_seconds=seconds) for seconds in self.judged_seconds]


class RequestWorld(ReplayWorld):
    """Arrays are [tick, column], in the time of the readings: a lag delays what the counts do, not the load.

    An app has a column for each of its objectives. Those differ only in the judged latency.
    """

    def __init__(self, apps: Sequence[LatencyTwin], first_tick: int) -> None:
        twins, self._objectives = (
            [twin for app in apps for twin in app.by_objective],
            [len(app.by_objective) for app in apps],
        )
        self._columns = [slice(*ends) for ends in pairwise(accumulate(self._objectives, initial=0))]
        histories = [twin.history for twin in twins]
        self._twins, metrics = twins, (history.app.spec.metrics for history in histories)
        self._counts_failures = [bool(each and counts_failures(each)) for each in metrics]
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
        first = [history.first_replicas(first_tick) for history in histories]
        self._counts = np.tile(np.maximum(first, 1), (len(load) + self._reach, 1))
        self._backlog = np.zeros(len(twins))
        self._outcomes = np.zeros((4, *load.shape))
        """Mean latency, judged latency, share of failures, and serving pods."""

    def advance(self, tick: int) -> list[Glimpse]:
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
        rate = np.where(self._gaps[window].any(axis=0) | (ready == 0), -1, loads.sum(axis=0) / len(loads))
        rows = np.array([recent[-1], ready, rate, load, failed, mean, judged, servings.sum(axis=0) / len(loads)])
        glimpses = list(map(_glimpse, rows.T.tolist(), self._counts_failures))
        if len(glimpses) == len(self._columns):
            return glimpses
        return [_with_latencies(glimpses[columns.start], judged[columns].tolist()) for columns in self._columns]

    def scale(self, tick: int, counts: Sequence[int]) -> None:
        self._counts[tick + self._reach] = np.repeat(counts, self._objectives)

    def results(self) -> list[Replayed]:
        results = [self._result(index, twin) for index, twin in enumerate(self._twins)]
        by_app = (results[columns] for columns in self._columns)
        return [first._replace(further=tuple(each.windows for each in further)) for first, *further in by_app]

    def _result(self, index: int, twin: LatencyTwin) -> Replayed:
        load, by_window = self.load[:, index], twin.history.by_window
        mean, judged, failed, serving = self._outcomes[:, :, index]
        windows = over_window(by_window(load), by_window(mean), by_window(judged), by_window(failed), twin.power, 1)
        return Replayed(self._counts[self._reach - 1 : -1, index], load / np.maximum(serving, 1), Windows(*windows))


def _with_latencies(glimpse: Glimpse, judged_seconds: Sequence[float]) -> Glimpse:
    if not isinstance(glimpse.reading, RequestReading):
        return glimpse
    reading = _SeveralLatencies(*astuple(glimpse.reading))
    return glimpse._replace(reading=replace(reading, judged_seconds=tuple(judged_seconds)))


def _glimpse(row: Sequence[float], failures_counted: bool) -> Glimpse:
    """The rate is negative in a gap, and while a schedule has closed the app."""
    replicas, ready, rate, newest, failed, mean, judged, pods = row
    if rate < 0:
        return Glimpse(int(replicas), int(ready), None)
    if not failures_counted:
        rate, newest = rate * (1 - failed), newest * (1 - failed)
    failures = rate * failed if failures_counted else None
    return Glimpse(
        int(replicas), int(ready), RequestReading(rate, failures, mean, judged, None, newest, reporting_pods=pods)
    )
