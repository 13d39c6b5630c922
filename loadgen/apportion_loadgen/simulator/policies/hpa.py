"""The HorizontalPodAutoscaler, by the controller manager's algorithm, on CPU or on a metric from KEDA.

Its periods follow the pool's interval, so at 15 s they are Kubernetes' defaults.
"""

import math
from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.policies import queue_rules
from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.world import fluid, record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, new_fleet, ready_by, resize
from apportion_loadgen.simulator.world.messages import flow
from apportion_models.arrays import Flags, Floats, Ints

TOLERANCE = 0.1
STABILISATION_TICKS = 20
# The request rate is taken over this many intervals, failed requests included.
RATE_TICKS = 2
# In tuning, a queue whose wait is past this share of its deadline loses this share of its curve's range.
NEAR_MISS_SHARE, NEAR_MISS_COST = 0.5, 0.05


class AutoscalerRules(NamedTuple):
    """How each app's autoscaler is set, and how the pool is shared. Each field is [app]."""

    by_rate: Flags
    """It follows requests per second, and not CPU."""
    targets: Floats
    """As a share of a pod's CPU, or of the requests per second that would keep its workers busy."""
    window_ticks: Ints
    """It scales down only to the most that it has proposed in this long."""
    quota: Ints
    priority: Ints
    queues: Floats
    """[app, setting], as in `queue_rules`. A queue has these in place of `by_rate` and a target."""

    @classmethod
    def on_cpu(cls, targets: Floats, quota: Ints | None = None) -> "AutoscalerRules":
        none = np.zeros(len(targets), np.int64)
        queues = np.zeros((len(targets), queue_rules.SETTINGS))
        return cls(none > 0, targets, none + STABILISATION_TICKS, none if quota is None else quota, none, queues)


@compiled
def proposal(utilisation: float, target: float, measured: int, replicas: int) -> int:
    """`measured` pods are Ready and have a whole sample since. The rest of `replicas` count as unready."""
    ratio = utilisation / target
    if measured == 0:
        return replicas
    if ratio > 1 and measured < replicas:
        # Going up, unready pods are taken to be idle, so that pods on their way are not asked for twice.
        ratio, measured = ratio * measured / replicas, replicas
        if ratio < 1:
            return replicas
    return replicas if abs(ratio - 1) <= TOLERANCE else math.ceil(ratio * measured)


@compiled
def _rate_proposal(requests_per_second: float, target: float, replicas: int) -> int:
    """KEDA's metric is external, with a target for the average pod, so readiness plays no part."""
    needed = requests_per_second / target
    return replicas if abs(needed / max(replicas, 1) - 1) <= TOLERANCE else math.ceil(needed)


@compiled_in_place
def _wanted(
    conditions: Conditions, fleet: Fleet, rows: Floats, ticks_done: int, rules: AutoscalerRules, index: int
) -> int:
    app, interval = conditions.apps[index], conditions.interval_seconds
    current, end = fleet.replicas[index], record.newest_sample(conditions, index, ticks_done)
    if end == 0:
        return int(current)
    if app.is_queue:
        return queue_rules.queue_proposal(conditions, rules.queues[index], rows[end - 1, index], index, end, current)
    if rules.by_rate[index]:
        start, requests = max(end - max(RATE_TICKS, app.scrape_ticks), 0), 0.0
        for tick in range(start, end):
            requests += rows[tick, index, record.SERVED] + rows[tick, index, record.FAILED]
        target = rules.targets[index] * app.workers / app.service_seconds
        return _rate_proposal(requests / ((end - start) * interval), target, current)
    start = end - app.scrape_ticks
    utilisation = sum(rows[start:end, index, record.UTILISATION]) / (end - start)
    return proposal(utilisation, rules.targets[index], ready_by(fleet, index, start * interval), current)


@compiled_in_place
def decide(
    conditions: Conditions,
    fleet: Fleet,
    rows: Floats,
    ticks_done: int,
    rules: AutoscalerRules,
    recent: Ints,
    counts: Ints,
) -> None:
    """Fills `counts`.

    `recent` is [app, tick]: the proposals of the stabilisation window, and last the tick when a queue was active.
    """
    for index, app in enumerate(conditions.apps):
        current, window = fleet.replicas[index], recent[index, : rules.window_ticks[index]]
        wanted = window[ticks_done % len(window)] = _wanted(conditions, fleet, rows, ticks_done, rules, index)
        stable = min(wanted, max(2 * current, current + 4)) if wanted >= current else min(current, max(window))
        end = record.newest_sample(conditions, index, ticks_done) if app.is_queue else 0
        if end:
            if queue_rules.is_active(rows[end - 1, index]):
                recent[index, -1] = ticks_done
            idle_ticks = ticks_done - recent[index, -1]
            if idle_ticks >= rules.queues[index, queue_rules.COOLDOWN_TICKS]:
                stable = 0
            elif rules.queues[index, queue_rules.BY_RATE]:
                stable = max(stable, wanted)  # Flink does not limit growth.
        counts[index] = min(max(stable, app.min_replicas), app.max_replicas)


@compiled
def _new_history(fleet: Fleet, rules: AutoscalerRules) -> Ints:
    columns = rules.window_ticks.max() + 1
    recent = np.repeat(fleet.replicas, columns).reshape(-1, columns)
    recent[:, -1] = 0
    return recent


@compiled_in_place
def _near_misses(conditions: Conditions, row: Floats) -> float:
    """Waiting saves a queue little, and without this tuning would take it to the very edge of its deadline for that."""
    cost = 0.0
    for index, app in enumerate(conditions.apps):
        if app.is_queue and row[index, record.JUDGED_LATENCY] > NEAR_MISS_SHARE * min(conditions.steps[index]):
            cost += NEAR_MISS_COST * app.range_per_hour
    return cost


@compiled
def trial(conditions: Conditions, ticks: int, rules: AutoscalerRules, to_beat: float) -> tuple[float, Floats]:
    """The mean cost per hour of the first `ticks` in the fluid engines, and their record. It stops once it has lost."""
    fleet, rows = new_fleet(conditions, rules.quota, rules.priority), record.new_rows(conditions, ticks, 0)
    recent, (backlog, parts), cost = _new_history(fleet, rules), fluid.new_scratch(conditions), 0.0
    queues, counts = flow.new_queues(conditions), fleet.replicas.copy()
    for tick in range(ticks):
        cost += fluid.advance_and_cost(conditions, fleet, backlog, parts, tick, rows)
        cost += flow.advance_and_cost(conditions, fleet, queues, tick, rows)
        cost += _near_misses(conditions, rows[tick])
        if cost / ticks > to_beat:
            break
        decide(conditions, fleet, rows, tick + 1, rules, recent, counts)
        resize(conditions, fleet, counts, (tick + 1) * conditions.interval_seconds)
    return cost / ticks, rows


class Autoscalers(SimulatedPolicy):
    """An autoscaler for each app, and a scheduler that shares the pool among them."""

    def __init__(self, conditions: Conditions, rules: AutoscalerRules) -> None:
        super().__init__(conditions)
        self._rules, self.quota, self.priority = rules, rules.quota, rules.priority
        self.settings |= {
            name: own.tolist() for name, own in (("quota", self.quota), ("priority", self.priority)) if own.any()
        }
        self._recent = _new_history(new_fleet(conditions, self.quota), rules)

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        counts = fleet.replicas.copy()
        decide(self.conditions, fleet, rows, ticks_done, self._rules, self._recent, counts)
        return counts


class Hpa(Autoscalers):
    """On CPU, with the default behavior."""

    def __init__(self, conditions: Conditions, targets: Floats, quota: Ints | None = None) -> None:
        super().__init__(conditions, AutoscalerRules.on_cpu(targets, quota))
        self.settings = {"cpuTarget": targets.round(3).tolist()} | self.settings


class Keda(Autoscalers):
    """On CPU, on the request rate or on a queue, with a scale-down window for each app."""

    def __init__(self, conditions: Conditions, rules: AutoscalerRules) -> None:
        super().__init__(conditions, rules)
        rates = rules.targets * conditions.apps.workers / conditions.apps.service_seconds
        self.settings |= {
            "cpuTarget": np.where(rules.by_rate | conditions.apps.is_queue, 0, rules.targets).round(3).tolist(),
            "requestsPerSecondTarget": np.where(rules.by_rate, rates, 0).round(3).tolist(),
            "scaleDownSeconds": (rules.window_ticks * conditions.interval_seconds).tolist(),
        }
        if conditions.apps.is_queue.any():
            described = queue_rules.described(conditions, rules.queues)
            self.settings |= {name: values.round(3).tolist() for name, values in described.items()}
