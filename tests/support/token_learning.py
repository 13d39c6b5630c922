"""A simulated model server whose log is worth learning from, and what the trainer makes of it."""

import copy
from functools import cache

import numpy as np

from apportion_loadgen.simulator.policies.learning import SimulatedHybrid
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario import GPU
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.trace import Trace
from apportion_models.training.logs import Subject, read_log
from apportion_models.training.trainer import Options, train_pool
from support.specs import APP, POOL, curves, resource
from support.token_pasts import CURVES, ENGINE

OPTIONS = Options(min_history_seconds=5 * 3600)
# A timer more than doubles the load for ten minutes in every hour. A replica takes four to start.
LOAD = np.where(np.arange(14 * 60) % 60 < 10, 20.0, 8.0)


def resources(namespace="shop", pool="gpus", penalty=300):
    app = APP | curves(*CURVES) | {"poolRef": {"name": pool}, "mode": "Active", "metrics": {"preset": "vllm"}}
    priced = {name: own | {"objective": own["objective"] | {"penaltyPerHour": penalty}} for name, own in CURVES.items()}
    return [
        resource("CapacityPool", pool, POOL | {"capacity": {GPU: 200}, "pricePerHour": {GPU: 2}}),
        *(resource("SLACurve", name, curve, namespace) for name, curve in priced.items()),
        resource("ManagedApp", "chat", app, namespace),
    ]


@cache
def _logged():
    workload = {"app": "chat", "trace": {"file": "-"}, "tokens": {"file": "-"}, "metricsLag": "15s", "engine": ENGINE}
    documents = [resource("Scenario", "gpus", {"train": "10h", "test": "3h", "workloads": [workload]}), *resources()]
    tokens = np.random.default_rng(0).lognormal(np.log([800, 160]), 0.7, (5000, 2)).astype(np.int64) + 1
    scenario = build_scenario(documents, lambda _: Trace(60, LOAD), lambda _: tokens)
    conditions = build_conditions(scenario, 0)
    return Run(scenario, conditions, SimulatedHybrid(scenario, conditions, OPTIONS)).until(scenario.train_ticks - 1)


def rows():
    return list(_logged().policy.log["shop/chat"])


def subject():
    (app,) = _logged().scenario.apps
    return Subject(app.key, app.spec, app.objectives, _logged().policy.decider.timing)


@cache
def candidate():
    (result,) = train_pool([read_log(subject(), rows())], OPTIONS)
    return result


def after_training(*, with_log=True):
    """The run at the end of its training period. Without its log it gets no model."""
    return copy.deepcopy(_logged(), {id(log): rows() * with_log for log in _logged().policy.log.values()})
