"""Small simulated pools of model servers, whose true future under any policy can be had."""

from collections import deque

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.scenario import GPU
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.traces.trace import Trace
from apportion_testing.recording import Recording
from support.specs import resource

ENGINE = {"gpus": 4, "stepTime": "30ms", "perRequest": "0.3ms", "perPromptToken": "0.1ms", "maxBatch": 128}
ENGINE |= {"maxStepTokens": 4096, "kvTokens": 400_000, "startup": "240s", "timeout": "120s"}
CURVES = {
    "first": {"signal": "TimeToFirstToken", "percentile": 95, "objective": {"latency": "2500ms"}},
    "between": {"signal": "InterTokenLatency", "objective": {"latency": "55ms"}},
}


class ByRequests(SimulatedPolicy):
    """As KEDA on the requests that run or wait: up at once, and down after five minutes."""

    def __init__(self, conditions, per_replica):
        super().__init__(conditions)
        self._per_replica, self._asked = per_replica, deque(maxlen=20)

    def decide(self, ticks_done, fleet, rows):
        held = rows[max(ticks_done - 4, 0) : ticks_done, :, [columns.RUNNING, columns.WAITING]].sum(axis=2).mean(axis=0)
        self._asked.append(np.clip(np.ceil(held / self._per_replica), 1, self.conditions.apps.max_replicas))
        return np.max(self._asked, axis=0).astype(np.int64)


class ServedPast:
    """Each app has waves of 40 to 160 % of its mean `rate`. By default a replica meets both curves up to 2.4/s."""

    def __init__(self, hours, rate=10.0, gpus=200, penalties=None, namespace="models", **engine):
        penalties, pool = penalties or {"chat": 300}, {"capacity": {GPU: gpus}, "pricePerHour": {GPU: 2}}
        workload = {"trace": {"file": "-"}, "tokens": {"file": "-", "promptDrift": 0.2}, "engine": ENGINE | engine}
        spec = {"train": "0s", "test": f"{hours}h", "workloads": [workload | {"app": name} for name in penalties]}
        self.documents = [
            resource("Scenario", namespace, spec),
            resource("CapacityPool", namespace, pool | {"prometheus": {"url": "http://127.0.0.1:9090"}}),
        ]
        for name, penalty in penalties.items():
            for curve, judged in CURVES.items():
                objective = judged["objective"] | {"penaltyPerHour": penalty}
                self.documents.append(
                    resource("SLACurve", f"{name}-{curve}", judged | {"objective": objective}, namespace)
                )
            app = {"poolRef": {"name": namespace}, "slaRefs": [{"name": f"{name}-{curve}"} for curve in CURVES]}
            app |= {"scaleTargetRef": {"kind": "Deployment", "name": name}, "metrics": {"preset": "vllm"}}
            self.documents.append(resource("ManagedApp", name, app | {"maxReplicas": 20}, namespace))
        load = Trace(60, rate * (1 - 0.6 * np.cos(np.arange(60 * hours + 1) * 2 * np.pi / 120)))
        tokens = np.random.default_rng(0).lognormal(np.log([1000, 200]) - 0.245, 0.7, (5000, 2)).astype(np.int64) + 1
        self.scenario = build_scenario(self.documents, lambda _: load, lambda _: tokens)
        self._conditions = build_conditions(self.scenario, 0)

    def under_keda(self, per_replica):
        return self._run(ByRequests(self._conditions, per_replica))

    def under_apportion(self):
        return self._run(build_policy("queueing", self.scenario, self._conditions))

    def _run(self, policy):
        return Recording(self.scenario, self._conditions, policy, self.scenario.ticks)
