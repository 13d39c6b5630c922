"""The simulation report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from apportion.report.charts import Axis, Line, chart
from apportion.report.layout import Timeline, page
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Score
from apportion_models.arrays import Floats

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {
    "static": "#8c8c8c",
    "hpa": "#e69f00",
    "hpa-tuned": "#d55e00",
    "hpa-quota": "#cc79a7",
    "mm1": "#56b4e9",
    "queueing": "#0072b2",
    "sarsa": "#8a7a00",
    "hybrid": "#000000",
    "oracle": "#009e73",
}
# More lines than these hide each other. The others are a click away.
_SHOWN_FIRST = ("queueing", "hpa-tuned")


@dataclass(frozen=True)
class SimulationResults:
    scenario: Scenario
    requests_per_second: Floats
    """[interval, app], over the test period."""
    outcomes: Mapping[str, Score]
    frontiers: Mapping[str, Sequence[Score]]
    """Each policy with cheaper replicas, as it is, and with dearer ones."""
    engine: str
    seed: int


def report_page(results: SimulationResults) -> str:
    scenario, names = results.scenario, list(results.outcomes)
    shown = [name for name in names if name in _SHOWN_FIRST] if len(names) > 3 else []
    shown = shown or names
    style = "".join(
        f".{name} {{ --colour: {COLOURS[name]} }}\n"
        f"body:has(#{name}:not(:checked)) section g.{name} {{ display: none }}\n"
        for name in names
    )
    switches = "".join(
        f'<label class="{name}"><input type="checkbox" id="{name}"{" checked" * (name in shown)}> {name}</label> '
        for name in names
    )
    body = f"""<h1>Simulation of {escape(scenario.name)}</h1>
<p>{len(scenario.apps)} apps share {scenario.millicores / 1000:g} cores.
{scenario.spec.test_seconds / 3600:.3g} hours are scored, after {scenario.spec.train_seconds / 3600:.3g} of training;
{results.engine} engine, seed {results.seed}.
Cost is the price of replicas plus penalties. Violations are the share of intervals that miss the objective, with apps
weighted by their penalty.</p>
{_table(results.outcomes, slice(None))}
<h2>Replica-hours against violations</h2>
<p>Lower left is better. A large dot is the scenario as given; small dots are the same policy when replicas are four
times cheaper or dearer.</p>
{_frontier(results.frontiers)}
<nav>Show in the charts below:{switches}</nav>
{"".join(_app_section(results, index) for index in range(len(scenario.apps)))}"""
    return page(scenario.name, style, body)


def _table(outcomes: Mapping[str, Score], apps: slice) -> str:
    rows = []
    for name, outcome in outcomes.items():
        summary = outcome.summary(apps)
        cells = "<td>{cost:,.2f}<td>{replicaHours:,.1f}<td>{violationShare:.2%}<td>{scaleChanges:,}".format(**summary)
        rows.append(f'<tr class="{name}"><th>{name}{cells}')
    headers = "<th>Policy<th>Cost<th>Replica-hours<th>Violations<th>Scale changes"
    return f"<table><thead><tr>{headers}</thead><tbody>{''.join(rows)}</tbody></table>"


def _frontier(frontiers: Mapping[str, Sequence[Score]]) -> str:
    lines = []
    for name, outcomes in frontiers.items():
        hours, shares = (np.array([o.summary()[key] for o in outcomes]) for key in ("replicaHours", "violationShare"))
        lines.append(Line(name, name, hours, 100 * shares, marked=len(outcomes) // 2))
    hours, percents = np.concatenate([line.x for line in lines]), np.concatenate([line.y for line in lines])
    x = Axis(0.95 * hours.min(), 1.08 * hours.max(), "{:,g}".format)
    y = Axis(max(percents.min(), 0.01) / 1.5, max(percents.max(), 0.1) * 1.5, "{:g}%".format, logarithmic=True)
    return chart("Violations", x, y, lines, height=380, x_title="Replica-hours")


def _app_section(results: SimulationResults, index: int) -> str:
    app, outcomes = results.scenario.apps[index], results.outcomes.items()
    time = Timeline(len(results.requests_per_second) * results.scenario.pool.interval_seconds)
    return (
        f"<section><h2>{escape(app.key)}</h2><p>{escape(app.sla.summary())}</p>"
        + _table(results.outcomes, slice(index, index + 1))
        + time.from_zero("Requests per second", [time.line("plain", "load", results.requests_per_second[:, index])])
        + time.from_zero("Replicas", [time.line(name, name, o.pods[:, index]) for name, o in outcomes])
        + time.latency(app.sla, [time.line(name, name, o.latency_seconds[:, index]) for name, o in outcomes])
        + "</section>"
    )
