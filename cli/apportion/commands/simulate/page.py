"""The simulation report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apportion.report.charts import NEUTRAL, Frontier, Line, Timeline, colours_for, frontier_chart
from apportion.report.layout import render_page
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Score
from apportion_models.arrays import Floats

# More lines than these hide each other. The others are a click away.
_SHOWN_FIRST = ("queueing", "keda-tuned", "hpa-tuned")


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


def report_page(results: SimulationResults) -> str:
    names = list(results.outcomes)
    colours = colours_for(names)
    shown = [name for name in names if name in _SHOWN_FIRST] if len(names) > 3 else []
    return render_page(
        "simulation.html",
        scenario=results.scenario,
        engine=results.engine,
        seed=results.seed,
        colours=colours,
        shown=shown or names,
        summaries={name: score.summary() for name, score in results.outcomes.items()},
        frontier=frontier_chart([_frontier(name, colours[name], runs) for name, runs in results.frontiers.items()]),
        apps=[_app_section(results, index, colours) for index in range(len(results.scenario.apps))],
    )


def _frontier(name: str, colour: str, runs: Sequence[Score]) -> Frontier:
    hours, shares = (np.array([run.summary()[key] for run in runs]) for key in ("replicaHours", "violationShare"))
    return Frontier(name, colour, hours, shares)


def _app_section(results: SimulationResults, index: int, colours: Mapping[str, str]) -> dict[str, object]:
    app, outcomes = results.scenario.apps[index], results.outcomes.items()
    time = Timeline(len(results.requests_per_second) * results.scenario.pool.interval_seconds)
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
        objectives.append(sla.summary(measure or sla.statistic))
    return {
        "name": app.key,
        "objective": "; ".join(objectives),
        "summaries": {name: score.summary(slice(index, index + 1)) for name, score in outcomes},
        "charts": charts,
    }
