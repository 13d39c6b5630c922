"""Pages of any number of apps, from results that are made up here."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from apportion.commands.backtest.page import backtest_page
from apportion.commands.backtest.summary import PoolResult, describe
from apportion.commands.report.page import report_page
from apportion.commands.report.summary import ReportScope, report_of
from apportion.commands.simulate.page import SimulationResults, simulation_page
from apportion.inputs.cluster_view import PoolState
from apportion.notation import Notation
from apportion_controller.store.log import Store
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.scoring import Score
from apportion_models.accounting.totals import Totals
from apportion_models.accounting.usage import Usage
from apportion_models.backtest.demand import DemandHistory, DemandTwin
from apportion_models.backtest.twin import Replayed
from apportion_models.backtest.verdict import Comparison, Declined
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import timing_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from apportion_models.units import seconds_of
from support.queues import deadline
from support.specs import APP, POOL

MARKUP = """</script><!-- <b>bold</b><br><a href="#top">it's</a> &amp; %{y}"""
DOLLARS_IN_UTC = Notation.of("USD", "UTC")
MONDAY = seconds_of("2026-03-02T00:00:00Z")


def waves(steps, apps):
    """[step, app]: replicas that rise and fall twice. The first app is the largest."""
    phases = np.linspace(0, 4 * np.pi, steps)[:, None] + np.arange(apps) * 0.7
    return np.ceil((1.2 + np.sin(phases)) * (1 + 40 / (1 + np.arange(apps))))


def simulation(pods, keys=("shop/web",), name="shop", latency_seconds=0.1, notation=DOLLARS_IN_UTC, cores=80):
    """`pods` has each policy's [interval, app]. A pod costs 100 an interval. The objective is 500 ms, and is met."""
    scenario = builtin_scenario()
    catalog = next(app for app in scenario.apps if app.key == "shop/catalog")
    pool = scenario.pool.model_copy(update={"capacity": {"cpu": 1000 * cores}})
    scenario = replace(scenario, name=name, pool=pool, apps=[replace(catalog, key=key) for key in keys])
    ones = np.ones_like(next(iter(pods.values())))
    latency, never, owners = np.reshape(latency_seconds, (-1, 1)) * ones, ones == 0, np.arange(len(keys))
    scores = {
        policy: Score(latency, held, never, 100 * held, never, np.ones(len(keys)), owners, 0.25)
        for policy, held in pods.items()
    }
    frontiers = {policy: [score] * 3 for policy, score in scores.items()}
    return simulation_page(SimulationResults(scenario, 50 * ones, scores, frontiers, "fluid", 0), notation)


def past(key, had, size=None, needed=1):
    """An app with `had` pods in each tick of 15 s from Monday on, of which it needs `needed`, or loses 20 an hour."""
    spec = ManagedAppSpec.model_validate(APP | {"metrics": {"demand": {"query": "q", "perReplica": 1}}})
    size = size or {"cpu": 1000}
    app = App(key, key, spec, UNCAPPED, Workload(1, 1, 1, 0, size, size, 30), (deadline("1s", 20),))
    timing = timing_of(CapacityPoolSpec.model_validate(POOL))
    return DemandHistory(app, timing, MONDAY + 15, had, had, 4, np.full(len(had), float(needed)))


def replayed(history, replicas):
    return Comparison(
        DemandTwin(history, history.app.sla), Replayed(replicas, 0 * replicas, history.windows_with(replicas))
    )


def declined(history, message="Its history is too short."):
    return Declined(history, Problem(Reason.TOO_LITTLE_HISTORY, message))


def backtest(fits, name="shared", notation=DOLLARS_IN_UTC, assumed=False, **pool):
    """`fits` are made by `replayed` and `declined`. A core costs 1 an hour."""
    spec = CapacityPoolSpec.model_validate(POOL | {"capacity": {"cpu": 80}, "pricePerHour": {"cpu": 1}} | pool)
    state = PoolState(name, spec, SimpleNamespace(capacity=spec.capacity, members=[]), None, assumed)
    comparisons, others = ([fit for fit in fits if isinstance(fit, kind)] for kind in (Comparison, Declined))
    results = [PoolResult(state, comparisons, others, {})]
    ticks = len((comparisons[0].twin if comparisons else others[0]).history.ready)
    return backtest_page(results, describe(results, MONDAY, MONDAY + 15 * ticks), notation)


def log_hours(url, keys, pods, cores=80, pool="shared"):
    """`pods` is [hour, app] from Monday on, with NaN in the hours that were not logged.

    Each pod has a core, and costs 1 an hour. The first day is in Shadow mode. After it, an app that has over 30 pods
    is short because of the last app, and loses 2 an hour.
    """
    rows = []
    for hour in np.flatnonzero(~np.isnan(pods).any(axis=1)).tolist():
        start, active = MONDAY + 3600 * hour, hour >= 24
        rows.append(Totals(start, start + 3600, pool, "", "", False, 3600, held={"cpu": 3600_000 * cores}))
        for key, count in zip(keys, pods[hour].tolist(), strict=True):
            short = active and count > 30 and key != keys[-1]
            usage = Usage(
                key, active, count, {"cpu": 1000 * count}, count, 2 * short, short, 1, short, keys[-1:] * short
            )
            rows.append(Totals(start, start + 3600, pool, *key.split("/", 1), active))
            rows[-1].add(usage, 3600)
    with closing(Store(url, create=True)) as store:
        store.append([], rows)


def report(url, hours, notation=DOLLARS_IN_UTC, **scope):
    with closing(Store(url, create=False)) as store:
        return report_page(report_of(store.totals, ReportScope(MONDAY, MONDAY + 3600 * hours, **scope)), notation)
