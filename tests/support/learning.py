"""A small simulated pool whose log is worth learning from, and what the trainer makes of it."""

import copy
from functools import cache

import numpy as np

from apportion_loadgen.simulator.policies.learning import SimulatedHybrid
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.trace import Trace
from apportion_models.curves.learned.codec import decode
from apportion_models.training.logs import Subject, read_log
from apportion_models.training.publish import spec_of
from apportion_models.training.trainer import Options, train_pool
from support.specs import APP, POOL, resource

POD = {"workers": 2, "serviceTime": "50ms", "timeout": "2s", "startup": "45s", "warmup": "30s", "coldSpeed": 0.7}
OBJECTIVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 8}}
# The log is of 12 h, which is enough for a load with no daily cycle.
OPTIONS = Options(min_history_seconds=5 * 3600)
MINUTES = np.arange(14 * 60)
# A timer triples timed's load for three minutes in every twenty. Nothing foretells steady's.
LOADS = {"timed": np.where(MINUTES % 20 < 3, 600.0, 200.0), "steady": np.full(len(MINUTES), 2000.0)}


def resources(namespace="shop", pool="shared"):
    app = APP | {"poolRef": {"name": pool}, "mode": "Active", "maxReplicas": 80}
    app["metrics"] = APP["metrics"] | {"failures": {"label": "code", "regex": "5.."}}
    return [
        resource("CapacityPool", pool, POOL | {"capacity": {"cpu": 200}}),
        resource("SLACurve", "interactive", OBJECTIVE, namespace),
        *(resource("ManagedApp", name, app, namespace) for name in LOADS),
    ]


@cache
def _logged():
    workloads = [{"app": name, "trace": {"file": name}, "metricsLag": "15s", "pod": POD} for name in LOADS]
    documents = [resource("Scenario", "shared", {"train": "12h", "test": "2h", "workloads": workloads}), *resources()]
    scenario = build_scenario(documents, lambda trace: Trace(60, LOADS[trace.file]))
    conditions = build_conditions(scenario, 0)
    return Run(scenario, conditions, SimulatedHybrid(scenario, conditions)).until(scenario.train_ticks - 1)


def rows(name="timed"):
    return list(_logged().policy.log[f"shop/{name}"])


def subject(name="timed", **changes):
    app = next(app for app in _logged().scenario.apps if app.key == f"shop/{name}")
    facts = {"key": app.key, "spec": app.spec, "objectives": (app.sla,), "timing": _logged().policy.decider.timing}
    return Subject(**facts | changes)


def trained(transitions=None, options=OPTIONS, **changes):
    (result,) = train_pool([read_log(subject(**changes), transitions or rows())], options)
    return result


candidate = cache(trained)


def served():
    return decode("timed-1", spec_of(candidate()))


def serving(model):
    """The run at the end of its training period, with this model for timed, and its decisions from then on."""
    run = copy.deepcopy(_logged(), {id(log): [] for log in _logged().policy.log.values()})
    run.policy.models = {"shop/timed": model} if model else {}
    decisions, tick = [], run.policy.tick

    def recording(*arguments):
        outcome = tick(*arguments)
        decisions.append(outcome.decisions[-1])
        return outcome

    run.policy.tick = recording
    return run, decisions
