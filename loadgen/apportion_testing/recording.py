"""A simulated run as the series that Prometheus would hold of it: each pod's metrics, and kube-state-metrics."""

from collections.abc import Iterator

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.token_readings import token_reading_of
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario import Scenario, SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, ready_by
from apportion_loadgen.simulator.world.tokens import columns
from apportion_models.arrays import Floats, Ints
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.timing import timing_of
from apportion_testing.backfill import Series

HISTOGRAM = "http_request_duration_seconds"
_VLLM_HISTOGRAMS = ("time_to_first_token_seconds", "inter_token_latency_seconds", "e2e_request_latency_seconds")
_VLLM_COUNTERS = {"prompt_tokens_total": columns.PROMPT_TOKENS, "generation_tokens_total": columns.GENERATED_TOKENS}
_VLLM_GAUGES = {
    "num_requests_running": columns.RUNNING,
    "num_requests_waiting": columns.WAITING,
    "kv_cache_usage_perc": columns.KV_SHARES,
}
# Kubernetes makes the ends of pods' names from these.
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz"


class _Witness(SimulatedPolicy):
    """Counts the Ready pods at the end of each interval, and leaves the deciding to another."""

    def __init__(self, conditions: Conditions, policy: SimulatedPolicy) -> None:
        super().__init__(conditions)
        self._policy, self.quota, self.priority = policy, policy.quota, policy.priority
        self.ready: list[list[int]] = []

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        now = ticks_done * self.conditions.interval_seconds
        self.ready.append([ready_by(fleet, index, now) for index in range(len(fleet.replicas))])
        return self._policy.decide(ticks_done, fleet, rows)


class Recording:
    def __init__(self, scenario: Scenario, conditions: Conditions, policy: SimulatedPolicy, ticks: int) -> None:
        witness = _Witness(conditions, policy)
        self.scenario, self.rows = scenario, Run(scenario, conditions, witness).until(ticks).rows[:ticks]
        self.ready = np.array(witness.ready)

    def series(self, *, state_metrics: bool = True) -> Iterator[Series]:
        """With a sample in each interval."""
        for index, app in enumerate(self.scenario.apps):
            rows, ready, (namespace, _, name) = self.rows[:, index], self.ready[:, index], app.key.partition("/")
            if state_metrics:
                labels = {"namespace": namespace, "deployment": name}
                yield Series("kube_deployment_spec_replicas", labels, 0, rows[:, record.REPLICAS])
                yield Series("kube_deployment_status_replicas_ready", labels, 0, ready.astype(float))
            pods = _model_servers if app.workload.engine else _pods
            yield from pods(app, rows, ready, self.scenario.ticks_in(app.workload.lag_seconds))

    def token_history(self, index: int) -> TokenHistory:
        """A model server's past, as a backtest would have it from Prometheus."""
        app, timing, rows = self.scenario.apps[index], timing_of(self.scenario.pool), self.rows[:, index]
        stride, seconds = round(timing.ticks_per_window), timing.interval_seconds
        readings = [
            token_reading_of(rows[:end], stride, 1, seconds, 0.0) for end in range(stride, len(rows) + 1, stride)
        ]
        seen = App(app.key, app.key, app.spec, app.tenant, Workload(0, 0, 0, 0, app.size, {}), app.objectives)
        counts = rows[:, record.REPLICAS], self.ready[:, index].astype(float)
        return TokenHistory(seen, timing, 0, *counts, stride, rows[:, columns.PROMPT_TOKENS] / seconds, readings)


def _lives(rows: Floats, ready: Ints) -> Iterator[tuple[int, Floats]]:
    """Each pod's first tick, and its even share of each row from then to its end."""
    serving = np.maximum(ready, 1)
    shares = rows / serving[:, None]
    for slot in range(serving.max()):
        changes = np.flatnonzero(np.diff(serving > slot, prepend=False, append=False))
        yield from ((first, shares[first:end]) for first, end in changes.reshape(-1, 2).tolist())


def _counters(shares: Floats) -> Floats:
    """[column, sample]. They start at 0, a sample before the pod's first tick."""
    return np.vstack([np.zeros(shares.shape[1]), shares.cumsum(axis=0)]).T


def _pods(app: SimulatedApp, rows: Floats, ready: Ints, lag_ticks: int) -> Iterator[Series]:
    """Each has series of its own, which end with it."""
    namespace, _, name = app.key.partition("/")
    edges = [f"{edge:g}" for edge in app.workload.buckets]
    for number, (first, shares) in enumerate(_lives(rows, ready)):
        counters, start = _counters(shares), first - 1 + lag_ticks
        served = {"namespace": namespace, "app": name, "pod": f"{name}-{number}-{first}", "code": "200"}
        for edge, values in [*zip(edges, counters[record.BUCKETS :], strict=False), ("+Inf", counters[record.SERVED])]:
            yield Series(f"{HISTOGRAM}_bucket", served | {"le": edge}, start, values)
        yield Series(f"{HISTOGRAM}_sum", served, start, counters[record.LATENCY_SUM])
        yield Series(f"{HISTOGRAM}_count", served, start, counters[record.SERVED])
        yield Series(f"{HISTOGRAM}_count", served | {"code": "503"}, start, counters[record.FAILED])


def _model_servers(app: SimulatedApp, rows: Floats, ready: Ints, lag_ticks: int) -> Iterator[Series]:
    """Under vLLM's names. A request that was given up counts as refused."""
    namespace, _, name = app.key.partition("/")
    for number, (first, shares) in enumerate(_lives(rows, ready)):
        counters, start, base = _counters(shares), first - 1 + lag_ticks, len(_NAME_LETTERS)
        pod = f"{name}-5d9f7-" + "".join(_NAME_LETTERS[number // base**place % base] for place in range(5))
        labels = {"namespace": namespace, "pod": pod, "instance": f"{pod}:8000", "engine": "0"}
        values = {metric: counters[column] for metric, column in _VLLM_COUNTERS.items()}
        values |= {metric: np.append(0, shares[:, column]) for metric, column in _VLLM_GAUGES.items()}
        values["admission_rejections_total"] = counters[columns.GIVEN_UP]
        for signal, metric in enumerate(_VLLM_HISTOGRAMS):
            own = counters[columns.HISTOGRAMS + signal * columns.HISTOGRAM_WIDTH :]
            values |= {f"{metric}_count": own[columns.COUNT], f"{metric}_sum": own[columns.SUM]}
            within = zip(map(str, columns.EDGES[signal]), own[columns.WITHIN :], strict=False)
            for edge, counts in [*within, ("+Inf", own[columns.COUNT])]:
                yield Series(f"vllm:{metric}_bucket", labels | {"le": edge}, start, counts)
        yield from (Series(f"vllm:{metric}", labels, start, each) for metric, each in values.items())
