"""A simulated run as the series that Prometheus would hold of it: each pod's histogram, and kube-state-metrics."""

from collections.abc import Iterator

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario import Scenario, SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, ready_by
from apportion_models.arrays import Floats, Ints
from apportion_testing.backfill import Series

HISTOGRAM = "http_request_duration_seconds"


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
            yield from _pods(app, rows, ready, self.scenario.ticks_in(app.workload.lag_seconds))


def _pods(app: SimulatedApp, rows: Floats, ready: Ints, lag_ticks: int) -> Iterator[Series]:
    """Pods share the requests evenly. Each has series of its own, which start at 0 and end with it."""
    namespace, _, name = app.key.partition("/")
    edges, serving = [f"{edge:g}" for edge in app.workload.buckets], np.maximum(ready, 1)
    shares = rows / serving[:, None]
    for slot in range(serving.max()):
        changes = np.flatnonzero(np.diff(serving > slot, prepend=False, append=False))
        for first, end in changes.reshape(-1, 2).tolist():
            counters = np.vstack([np.zeros(rows.shape[1]), shares[first:end].cumsum(axis=0)]).T
            served = {"namespace": namespace, "app": name, "pod": f"{name}-{slot}-{first}", "code": "200"}
            buckets = [*zip(edges, counters[record.BUCKETS :], strict=False), ("+Inf", counters[record.SERVED])]
            start = first - 1 + lag_ticks
            for edge, values in buckets:
                yield Series(f"{HISTOGRAM}_bucket", served | {"le": edge}, start, values)
            yield Series(f"{HISTOGRAM}_sum", served, start, counters[record.LATENCY_SUM])
            yield Series(f"{HISTOGRAM}_count", served, start, counters[record.SERVED])
            yield Series(f"{HISTOGRAM}_count", served | {"code": "503"}, start, counters[record.FAILED])
