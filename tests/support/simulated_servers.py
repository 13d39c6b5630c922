"""Small scenarios of model servers."""

import numpy as np

from apportion_loadgen.simulator.scenario import GPU
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.traces.trace import Trace
from support.specs import APP, POOL, curves, resource

ENGINE = {
    "gpus": 4,
    "stepTime": "30ms",
    "perRequest": "0.4ms",
    "perPromptToken": "0.1ms",
    "maxBatch": 128,
    "maxStepTokens": 4096,
    "kvTokens": 400_000,
    "startup": "120s",
    "timeout": "60s",
}
NON_LINEAR = {"perThousandContextTokens": "0.2ms", "perMillionTokenPairs": "10ms", "batchMultiple": 8}
CURVES = {
    "first": {"signal": "TimeToFirstToken", "percentile": 95, "objective": {"latency": "3s", "penaltyPerHour": 300}},
    "between": {"signal": "InterTokenLatency", "objective": {"latency": "60ms", "penaltyPerHour": 100}},
    "gaps": {"signal": "InterTokenLatency", "percentile": 99, "objective": {"latency": "1s", "penaltyPerHour": 10}},
    "whole": {"percentile": 50, "objective": {"latency": "30s", "penaltyPerHour": 10}},
}


def lognormal_table(prompt, reply):
    return np.random.default_rng(0).lognormal(np.log([prompt, reply]), 0.7, (500, 2)).astype(int) + 1


CHAT, CODE = lognormal_table(900, 160), lognormal_table(1600, 15)


def server_documents(minutes, apps=("chat",), engine=None, slas=("first", "between"), gpus=160, train=0, **changes):
    """Each app follows the trace that is named after it. `changes` go into the workload, app, pool and scenario."""
    own = {"tokens": {"file": "tokens.csv"}, "engine": ENGINE | (engine or {})} | changes.get("workload", {})
    workloads = [{"app": name, "trace": {"file": f"{name}.csv"}} | own for name in apps]
    spec = {"train": f"{train}m", "test": f"{minutes - train}m", "workloads": workloads} | changes.get("scenario", {})
    pool = POOL | {"capacity": {GPU: gpus}, "pricePerHour": {GPU: 2}} | changes.get("pool", {})
    managed = APP | curves(*slas) | {"metrics": {"preset": "vllm"}} | changes.get("app", {})
    return [
        resource("Scenario", "models", spec),
        resource("CapacityPool", "shared", pool),
        *(resource("SLACurve", name, curve, "shop") for name, curve in CURVES.items()),
        *(resource("ManagedApp", name, managed, "shop") for name in apps),
    ]


def server_scenario(*rates, table=CHAT, **options):
    """One app for each list of rates, which are for one minute each."""
    loads = {f"app-{index}": Trace(60, np.array(own, float)) for index, own in enumerate(rates)}
    documents = server_documents(len(rates[0]), list(loads), **options)
    return build_scenario(documents, lambda trace: loads[trace.file.removesuffix(".csv")], lambda _: np.array(table))
