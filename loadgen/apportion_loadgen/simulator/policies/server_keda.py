"""KEDA on model servers, as a policy and as a trial of its settings."""

from collections.abc import Sequence

import numpy as np

from apportion_loadgen.simulator.policies import server_rules as setting
from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.server_rules import AutoscalerMemory, ServerRules, decide
from apportion_loadgen.simulator.row_scores import score_rows
from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, new_fleet, resize
from apportion_loadgen.simulator.world.tokens import columns, serving
from apportion_loadgen.simulator.world.tokens.state import Servers, new_servers
from apportion_models.arrays import Floats, Ints

MOST_STAGES, LEAST_STAGE_TICKS = 24, 240
# A trial is given up once it is behind the best by this share of what the best has yet to spend.
HOPELESS_SHARE = 0.1


class ServerKeda(SimulatedPolicy):
    """A ScaledObject for each model server, and a scheduler that shares the pool among them."""

    def __init__(self, apps: Sequence[SimulatedApp], conditions: Conditions, rules: ServerRules) -> None:
        super().__init__(conditions)
        self.rules, self.quota, self.priority = rules, rules.quota, rules.priority
        self._servers, self._memory = new_servers(apps, conditions), _new_memory(apps, len(conditions.rate))
        self.settings = {
            name: own.round(5).tolist() for name, own in _described(rules, conditions.interval_seconds).items()
        }

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        counts = fleet.replicas.copy()
        decide(self.conditions, fleet, self._servers, rows, ticks_done, self.rules.settings, self._memory, counts)
        return counts


def trial(
    apps: Sequence[SimulatedApp], conditions: Conditions, ticks: int, rules: ServerRules, best: Floats | None = None
) -> tuple[Floats, Floats]:
    """The cost up to the end of each stage of the first `ticks`, which is infinite once hopeless, and the record."""
    fleet, servers = new_fleet(conditions, rules.quota, rules.priority), new_servers(apps, conditions)
    rows, memory = record.new_rows(conditions, ticks, columns.WIDTH - record.BUCKETS), _new_memory(apps, ticks)
    stages = min(max(ticks // LEAST_STAGE_TICKS, 1), MOST_STAGES)
    ends, costs, cost = np.linspace(0, ticks, stages + 1).round().astype(int).tolist(), np.full(stages, np.inf), 0.0
    for stage in range(stages):
        _run(conditions, fleet, servers, False, rules.settings, memory, ends[stage], ends[stage + 1], rows)
        cost += score_rows(apps, conditions, rows[ends[stage] : ends[stage + 1]]).costs.sum()
        if best is not None and cost - best[stage] > HOPELESS_SHARE * (best[-1] - best[stage]):
            break
        costs[stage] = cost
    return costs, rows


@compiled
def _run(
    conditions: Conditions,
    fleet: Fleet,
    servers: Servers,
    step_by_step: bool,
    settings: Floats,
    memory: AutoscalerMemory,
    start: int,
    end: int,
    rows: Floats,
) -> None:
    """With a constant in place of `step_by_step`, numba would compile the engines a second time."""
    counts = fleet.replicas.copy()
    for tick in range(start, end):
        serving.advance(conditions, fleet, servers, step_by_step, tick, rows)
        decide(conditions, fleet, servers, rows, tick + 1, settings, memory, counts)
        resize(conditions, fleet, counts, (tick + 1) * conditions.interval_seconds)


def _new_memory(apps: Sequence[SimulatedApp], ticks: int) -> AutoscalerMemory:
    seconds = [np.resize([sla.middle_seconds for sla in app.objectives], columns.MOST_OBJECTIVES) for app in apps]
    return AutoscalerMemory(
        np.array(seconds), np.zeros((len(apps), ticks + 1), np.int64), np.zeros((len(apps), ticks + 1))
    )


def _described(rules: ServerRules, interval_seconds: float) -> dict[str, Floats | Ints]:
    """[app] for each name, with 0 where a setting does not apply."""
    own = rules.settings.T
    by_waiting, by_running, by_kv_cache, by_latency = (
        (own[setting.RULE] == rule) * own[setting.THRESHOLD] for rule in setting.RULES
    )
    sharing = {name: shares for name, shares in (("quota", rules.quota), ("priority", rules.priority)) if shares.any()}
    return {
        "waitingThreshold": by_waiting + (by_running > 0) * own[setting.WAITING_THRESHOLD],
        "runningThreshold": by_running,
        "kvCacheThreshold": by_kv_cache,
        "latencyUpShare": by_latency,
        "latencyDownShare": by_latency * own[setting.LOWER_SHARE],
        "smoothingSeconds": own[setting.SMOOTHING_TICKS] * interval_seconds,
        "tolerance": own[setting.TOLERANCE],
        "scaleUpSeconds": (own[setting.UP_WINDOW_TICKS] - 1) * interval_seconds,
        "scaleUpPods": own[setting.UP_PODS],
        "scaleDownSeconds": own[setting.DOWN_WINDOW_TICKS] * interval_seconds,
        "secondsPerRemoval": own[setting.DOWN_PERIOD_TICKS] * interval_seconds,
        **sharing,
    }
