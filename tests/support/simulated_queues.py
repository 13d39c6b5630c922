"""Small scenarios with a queue, and a policy that follows a script."""

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.trace import Trace
from support.specs import APP, CURVE, POOL, resource

WORKER = {"concurrency": 1, "taskTime": "1s", "startup": "30s"}
WEB_POD = {"workers": 2, "serviceTime": "50ms", "timeout": "2s", "startup": "30s"}
RABBITMQ, KAFKA = ({"preset": preset, "name": "mail"} for preset in ("rabbitmq", "kafka"))
MAIL, WEB = 0, 1


def queue_documents(
    minutes, worker=None, queue=RABBITMQ, deadline="2m", web=False, cpu=100, train=0, workload=None, app=None, pool=None
):
    """The queue `mail`, and with `web` an app of that name. Each follows the trace that is named after it."""
    mail = {"app": "mail", "trace": {"file": "mail.csv"}, "worker": WORKER | (worker or {})} | (workload or {})
    workloads = [mail, *[{"app": "web", "trace": {"file": "web.csv"}, "pod": WEB_POD}] * web]
    managed = APP | {"slaRef": {"name": "mail"}, "minReplicas": 0, "metrics": {"queue": queue}} | (app or {})
    return [
        resource("Scenario", "work", {"train": f"{train}m", "test": f"{minutes - train}m", "workloads": workloads}),
        resource("CapacityPool", "shared", POOL | {"capacity": {"cpu": cpu}} | (pool or {})),
        resource("SLACurve", "mail", {"objective": {"latency": deadline, "penaltyPerHour": 4}}, "shop"),
        resource("SLACurve", "interactive", CURVE, "shop"),
        resource("ManagedApp", "mail", managed, "shop"),
        *[resource("ManagedApp", "web", APP, "shop")] * web,
    ]


def queue_scenario(rates, web_rates=None, **options):
    """Rates are for one minute each."""
    loads = {"mail.csv": rates, "web.csv": web_rates}
    documents = queue_documents(len(rates), web=web_rates is not None, **options)
    return build_scenario(documents, lambda trace: Trace(60, np.array(loads[trace.file], float)))


class Scripted(SimulatedPolicy):
    def __init__(self, conditions, counts_at, priority=None):
        super().__init__(conditions)
        self._counts_at = counts_at
        if priority:
            self.priority = np.array(priority)

    def decide(self, ticks_done, fleet, rows):
        return np.atleast_1d(self._counts_at(ticks_done))


def scripted_rows(scenario, counts_at, engine="fluid", seed=0, priority=None):
    """[tick, app, column] of the whole run."""
    conditions = build_conditions(scenario, seed)
    run = Run(scenario, conditions, Scripted(conditions, counts_at, priority), engine, seed)
    return run.until(scenario.ticks).rows
