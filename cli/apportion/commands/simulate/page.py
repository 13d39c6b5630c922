"""The page of a simulation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apportion.notation import Notation
from apportion.report.charts import NEUTRAL, colours_for
from apportion.report.frontier import Frontier, frontier_chart
from apportion.report.layout import render_page
from apportion.report.pool_use import PoolUse, use_charts
from apportion.report.timeline import Line, Timeline
from apportion.report.wording import compared, counted, length_of_time
from apportion_loadgen.simulator.policies.registry import simulator_entries
from apportion_loadgen.simulator.scenario import GPU, Scenario
from apportion_loadgen.simulator.scoring import Score
from apportion_models.arrays import Floats

_DEFAULT_POLICY, _ORACLE = "queueing", "oracle"


@dataclass(frozen=True)
class SimulationResults:
    """These are the runs of one scenario under each policy, from which the page is made."""

    scenario: Scenario
    requests_per_second: Floats
    """[interval, app], over the test period."""
    outcomes: Mapping[str, Score]
    frontiers: Mapping[str, Sequence[Score]]
    """Each policy with cheaper replicas, as it is, and with dearer ones."""
    engine: str
    seed: int


def simulation_page(results: SimulationResults, notation: Notation) -> str:
    scenario, names = results.scenario, list(results.outcomes)
    summaries = {name: score.summary() for name, score in results.outcomes.items()}
    colours, pair = colours_for(names), _pair({name: summary["cost"] for name, summary in summaries.items()})
    # The scenario's clock, which its schedules go by, reads zero when training begins.
    interval = scenario.pool.interval_seconds
    time = Timeline(scenario.train_ticks * interval, len(results.requests_per_second) * interval, notation.zone)
    return render_page(
        "simulation.html",
        verdict=_verdict(pair, summaries, notation),
        scenario=scenario,
        setting=_setting(scenario, time),
        zone=notation.zone.key,
        use=use_charts(time, _pool_use(results, list(dict.fromkeys([*pair, *names])))),
        compared=len(pair),
        headers=["Policy", *(header for header, _ in _columns(scenario, notation).values())],
        rows=_rows(results, notation),
        method=_method(results),
        frontier=frontier_chart([_frontier(name, colours[name], runs) for name, runs in results.frontiers.items()]),
        colours=colours,
        # More lines than three hide each other. The others are a click away.
        shown=pair if len(names) > 3 else names,
        apps=[_app_section(results, index, time, colours, notation) for index in range(len(scenario.apps))],
    )


def _is_apportions(policy: str) -> bool:
    entry = simulator_entries().get(policy)
    return entry is not None and not entry.is_rival


def _pair(costs: Mapping[str, float]) -> list[str]:
    """The policy that the verdict is about, and the one that it is held against, if there is another.

    Apportion stands with its default policy, not with whichever did best, and against the rival that did best.
    """
    cheapest_first = sorted(costs, key=lambda name: (name == _ORACLE, costs[name]))
    ours = sorted(filter(_is_apportions, costs), key=lambda name: name != _DEFAULT_POLICY)
    subject = (ours or cheapest_first)[0]
    others = sorted(cheapest_first, key=lambda name: (name == _ORACLE, name in ours))
    return [subject, *(name for name in others if name != subject)][:2]


def _verdict(pair: Sequence[str], summaries: Mapping[str, Mapping[str, float]], notation: Notation) -> str:
    own, other = summaries[pair[0]], summaries[pair[-1]]
    subject = f"Apportion ({pair[0]})" if _is_apportions(pair[0]) else f"The policy {pair[0]}"
    cost, violations = f"{subject} cost {notation.money(own['cost'])}", f"with {own['violationShare']:.2%} violations"
    if len(pair) == 1:
        return f"{cost}, {violations}, and no other policy ran to compare it with."
    against = f"{pair[1]}, {violations} against {other['violationShare']:.2%}"
    return f"{cost}, {compared(own['cost'], other['cost'])} {against}."


def _setting(scenario: Scenario, time: Timeline) -> str:
    size = f"{scenario.millicores:,} GPUs" if scenario.has_engines else counted(scenario.millicores / 1000, "core")
    apps = counted(len(scenario.apps), "app") + (" has" if len(scenario.apps) == 1 else " share")
    return f"{apps} {size} for {length_of_time(time.seconds)}{' and can rent more' * bool(scenario.pool.burst)}"


def _method(results: SimulationResults) -> str:
    training = results.scenario.spec.train_seconds
    unscored = f" It began with {length_of_time(training)} of training, which is neither scored nor drawn."
    return f"The run used the {results.engine} engine and seed {results.seed}.{unscored * bool(training)}"


def _pool_use(results: SimulationResults, policies: Sequence[str]) -> PoolUse:
    scenario = results.scenario
    sizes = np.array([app.workload.pod.millicores for app in scenario.apps])
    held = {f"The pool under {name}": results.outcomes[name].pods * sizes for name in policies}
    capacity = np.full(len(results.requests_per_second), float(scenario.millicores))
    return PoolUse(GPU if scenario.has_engines else "cpu", [app.key for app in scenario.apps], held, capacity)


def _columns(scenario: Scenario, notation: Notation) -> dict[str, tuple[str, Callable[[float], str]]]:
    """The header and the format of each figure of a summary."""
    return {
        "cost": (">Cost", notation.money),
        **({"rentedCost": (">Of which rent", notation.money)} if scenario.pool.burst else {}),
        "violationShare": (">Violations", "{:.2%}".format),
        "replicaHours": (">Replica-hours", "{:,.1f}".format),
        **({"gpuHours": (">GPU-hours", "{:,.1f}".format)} if scenario.has_engines else {}),
        "scaleChanges": (">Scale changes", "{:,}".format),
    }


def _rows(results: SimulationResults, notation: Notation, apps: slice = slice(None)) -> list[list[str]]:
    columns = _columns(results.scenario, notation).items()
    summaries = {name: score.summary(apps) for name, score in results.outcomes.items()}
    return [[name, *(written(each[key]) for key, (_, written) in columns)] for name, each in summaries.items()]


def _frontier(name: str, colour: str, runs: Sequence[Score]) -> Frontier:
    hours, shares = (np.array([run.summary()[key] for run in runs]) for key in ("replicaHours", "violationShare"))
    return Frontier(name, colour, hours, shares)


def _app_section(
    results: SimulationResults, index: int, time: Timeline, colours: Mapping[str, str], notation: Notation
) -> dict[str, object]:
    app, outcomes = results.scenario.apps[index], results.outcomes.items()
    is_queue, on_gpus = app.workload.worker is not None, app.workload.engine is not None
    load = Line("load", NEUTRAL, results.requests_per_second[:, index])
    held = [
        Line(name, colours[name], (score.pods if score.gpus is None else score.gpus)[:, index])
        for name, score in outcomes
    ]
    charts = [
        time.from_zero("Messages per second" if is_queue else "Requests per second", [load]),
        time.from_zero("GPUs" if on_gpus else "Replicas", held),
    ]
    objectives, first = [], sum(len(other.objectives) for other in results.scenario.apps[:index])
    for column, sla in enumerate(app.objectives, first):
        latencies = [Line(name, colours[name], score.latency_seconds[:, column]) for name, score in outcomes]
        measure = "longest wait" if is_queue else sla.measure if on_gpus else ""
        charts.append(time.latency(sla, latencies, measure=measure.capitalize() if is_queue else measure))
        objectives.append(sla.summary(measure or sla.statistic, notation.money))
    return {
        "name": app.key,
        "objective": "; ".join(objectives),
        "rows": _rows(results, notation, slice(index, index + 1)),
        "charts": charts,
    }
