"""Everything that no policy can change. A seed fixes it, so that every policy meets the same world."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from apportion_loadgen.simulator.scenario import Scenario, SimulatedApp
from apportion_loadgen.simulator.world.tables import latency_table, no_table
from apportion_models.arrays import Floats
from apportion_models.units import price_of

DRIFT_SECONDS = 7200
STARTUP_JITTER = 0.25
# The standard deviation, in logs, of a new image's service time around the scenario's.
RELEASE_SPREAD = 0.1
_JITTER_DRAWS = 4096


class Conditions(NamedTuple):
    """The traffic, the pods' true speed and every random draw of one run."""

    interval_seconds: float
    millicores: int
    """The pool's capacity. In a pool of GPUs, whatever is named for millicores counts those."""
    slow_start: bool
    apps: Any
    """One record per app; `build_conditions` lists the fields."""
    rate: Floats
    """[tick, app]"""
    arrived: Floats
    """[tick, app]: what a queue or a model server has been sent before it, with a last row for the end of the run."""
    service_seconds: Floats
    """[tick, app]: the mean, as it drifts. A model server's prompts drift by the same factor."""
    noise: Floats
    """[tick, app, 3]: standard normal, for the fluid engine's sampling error."""
    jitter: Floats
    """[app, draw]: factors on the start-up time."""
    tables: Floats
    """[app, utilisation, column]"""
    edges: Floats
    """[app, bucket], padded with the last."""
    steps: Floats
    """[app, step] of its curve, for quick scoring while baselines are tuned."""
    nodes: Any
    """One record for each node that can be rented, tier by tier."""
    node_idle_seconds: float
    node_outages: Floats
    """[outage, 2]: from when to when no node can be had."""


def build_conditions(scenario: Scenario, seed: int) -> Conditions:
    interval, ticks, apps = scenario.pool.interval_seconds, scenario.ticks, scenario.apps
    random = np.random.default_rng(seed)
    rows = [
        {
            **_replica_of(app),
            "detailed": app.workload.details is not None,
            "is_queue": app.workload.worker is not None,
            "partitions": (app.workload.worker and app.workload.worker.partitions) or 0,
            "rebalance_seconds": app.workload.worker.rebalance_seconds if app.workload.worker else 0.0,
            "min_replicas": app.spec.min_replicas,
            "max_replicas": app.spec.max_replicas,
            "lag_ticks": scenario.ticks_in(app.workload.lag_seconds),
            "scrape_ticks": max(scenario.ticks_in(scenario.spec.scrape_seconds), 1),
            "quantile": app.sla.quantile or 0.0,  # 0 stands for the mean.
            "range_per_hour": sum(sla.range_per_hour for sla in app.objectives),
            "price_per_hour": float(price_of(app.size, scenario.pool.price_per_hour)),
            "stream": int(own_random(app, seed, 4).integers(2**62)),
        }
        for app in apps
    ]
    records = np.array([tuple(row.values()) for row in rows], [(name, type(value)) for name, value in rows[0].items()])

    memory = math.exp(-interval / DRIFT_SECONDS)
    wander = random.standard_normal((ticks, len(apps)))
    detailed = {index: own_random(app, seed, 0) for index, app in enumerate(apps) if app.workload.details}
    for index, own in detailed.items():
        wander[:, index] = own.standard_normal(ticks)
    for tick in range(1, ticks):
        wander[tick] = memory * wander[tick - 1] + math.sqrt(1 - memory**2) * wander[tick]
    buckets = max(len(app.workload.buckets) for app in apps)
    steps = max(len(app.sla.step_seconds) for app in apps)
    rate = np.column_stack([app.load.means_over(np.linspace(0.0, ticks * interval, ticks + 1)) for app in apps])
    arrived = np.zeros((ticks + 1, len(apps)))
    for index in np.flatnonzero(records["is_queue"] | scenario.has_engines).tolist():
        arrived[1:, index] = own_random(apps[index], seed, 2).poisson(rate[:, index] * interval).cumsum()
    conditions = Conditions(
        interval_seconds=interval,
        millicores=scenario.millicores,
        slow_start=scenario.spec.balancer == "SlowStart",
        apps=records.view(np.recarray),
        rate=rate,
        arrived=arrived,
        service_seconds=records["service_seconds"]
        * np.exp(records["drift"] * wander)
        * _release_factors(scenario, seed),
        noise=random.standard_normal((ticks, len(apps), 3)),
        jitter=random.uniform(1 - STARTUP_JITTER, 1 + STARTUP_JITTER, (len(apps), _JITTER_DRAWS)),
        tables=np.array([_table_of(app) for app in apps]),
        edges=np.array(
            [np.pad(a.workload.buckets, (0, buckets - len(a.workload.buckets)), "edge") for a in apps], float
        ),
        steps=np.array([np.resize(app.sla.step_seconds, steps) for app in apps]),
        nodes=_rentable_nodes(scenario),
        node_idle_seconds=scenario.spec.nodes.idle_seconds,
        node_outages=np.reshape([(o.start_seconds, o.end_seconds) for o in scenario.spec.nodes.outages], (-1, 2)),
    )
    for index, own in detailed.items():
        conditions.jitter[index] = own.uniform(1 - STARTUP_JITTER, 1 + STARTUP_JITTER, _JITTER_DRAWS)
        # The first pods are counted by workers, and those beyond a CPU limit add no capacity.
        if (details := apps[index].workload.details) and details.limit_millicores:
            records["workers"][index] = min(records["workers"][index], math.ceil(details.limit_millicores / 1000))
    return conditions


def own_random(app: SimulatedApp, seed: int, purpose: int) -> np.random.Generator:
    """Draws that depend on no other app."""
    return np.random.default_rng([seed, zlib.crc32(app.key.encode()), purpose])


def _replica_of(app: SimulatedApp) -> dict[str, Any]:
    pod, engine, tokens = app.workload.pod.model_dump(), app.workload.engine, app.workload.tokens
    if engine and tokens and app.tokens is not None:
        # The time that the mean request adds to an engine's steps, from which the first replicas are counted.
        seconds = app.tokens.mean(axis=0) @ (engine.prompt_token_seconds, engine.request_seconds)
        return pod | {"service_seconds": float(seconds) or engine.step_seconds, "drift": tokens.prompt_drift}
    return pod


def _table_of(app: SimulatedApp) -> Floats:
    pod = app.workload.pod
    if app.workload.details or app.workload.worker or app.workload.engine:
        return no_table()
    return latency_table(pod.workers, pod.service_cv, pod.timeout_seconds / pod.service_seconds)


def _release_factors(scenario: Scenario, seed: int) -> Floats:
    """[tick, app]: on the service time. Each app has a random stream for these alone, so nothing else changes."""
    factors = np.ones((scenario.ticks, len(scenario.apps)))
    for index, app in enumerate(scenario.apps):
        if app.workload.release_seconds:
            releases = [scenario.releases_by(app, tick) for tick in range(scenario.ticks)]
            draws = np.random.default_rng([seed, 17, index]).lognormal(0, RELEASE_SPREAD, releases[-1])
            factors[:, index] = np.append(1.0, draws)[releases]
    return factors


def _rentable_nodes(scenario: Scenario) -> Any:
    """A tier's last node is smaller, if its capacity is not a whole number of nodes."""
    rows, node = [], scenario.spec.nodes.millicores
    for tier, capacity in zip(scenario.pool.burst or (), scenario.rentable_millicores, strict=True):
        prices = scenario.pool.price_per_hour | tier.price_per_hour
        sizes = [min(node, capacity - before) for before in range(0, capacity, node)]
        rows += [(size, price_of({"cpu": size}, prices), tier.startup_seconds) for size in sizes]
    return np.array(rows, [("millicores", int), ("price_per_hour", float), ("startup_seconds", float)]).view(
        np.recarray
    )


def alone(conditions: Conditions, app: int) -> Conditions:
    """One app with the whole pool to itself."""
    chosen = slice(app, app + 1)
    by_app = {name: getattr(conditions, name)[chosen] for name in ("apps", "jitter", "tables", "edges", "steps")}
    over_time = ("rate", "arrived", "service_seconds", "noise")
    by_tick = {name: getattr(conditions, name)[:, chosen].copy() for name in over_time}
    return conditions._replace(**by_app, **by_tick)
