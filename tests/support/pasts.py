"""Small simulated pools with bursty traffic, whose true future under any policy can be had."""

from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.bursty import bursty_trace
from apportion_loadgen.traces.trace import Trace
from apportion_testing.recording import HISTOGRAM, Recording
from support.specs import resource


def simulated(namespace, names, seconds, step):
    """Gives the documents, the scenario, and a function that runs a policy."""
    pod = {"workers": 8, "serviceTime": "50ms", "startup": f"{2 * step}s", "timeout": "2s", "drift": 0.05}
    workloads = [{"app": name, "trace": {"file": name}, "pod": pod} for name in names]
    scenario = {"train": "0s", "test": f"{seconds}s", "scrapeInterval": f"{step}s", "workloads": workloads}
    prometheus = {"url": "http://127.0.0.1:9090", "window": f"{4 * step}s"}
    documents = [
        resource("Scenario", namespace, scenario),
        resource(
            "CapacityPool", namespace, {"capacity": {"cpu": 200}, "interval": f"{step}s", "prometheus": prometheus}
        ),
    ]
    for name in names:
        metrics = {"histogram": HISTOGRAM, "matchLabels": {"app": name}, "failures": {"label": "code", "regex": "5.."}}
        app = {"poolRef": {"name": namespace}, "slaRef": {"name": name}, "maxReplicas": 30, "metrics": metrics}
        sla = {"percentile": 95, "objective": {"latency": "250ms", "penaltyPerHour": 4}}
        documents.append(resource("SLACurve", name, sla, namespace))
        documents.append(
            resource("ManagedApp", name, app | {"scaleTargetRef": {"kind": "Deployment", "name": name}}, namespace)
        )

    def load(trace):
        shape = bursty_trace(seconds, 4 * step, names.index(trace.file), bursts=max(seconds // 20_000, 2)).values
        return Trace(4 * step, (500 if names.index(trace.file) < 2 else 100) * shape / shape.mean())

    scenario = build_scenario(documents, load)
    conditions = build_conditions(scenario, 0)

    def run(policy):
        return Recording(scenario, conditions, build_policy(policy, scenario, conditions), scenario.ticks)

    return documents, scenario, run
