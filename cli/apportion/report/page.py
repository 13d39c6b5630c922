"""The simulation report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from apportion.report.charts import Axis, Line, chart
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Outcome
from apportion_models.arrays import Floats
from apportion_models.units import format_duration

POINTS_PER_LINE = 720
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {
    "static": "#8c8c8c",
    "hpa": "#e69f00",
    "hpa-tuned": "#d55e00",
    "hpa-quota": "#cc79a7",
    "mm1": "#56b4e9",
    "queueing": "#0072b2",
    "sarsa": "#8a7a00",
    "oracle": "#009e73",
}
# More lines than these hide each other. The others are a click away.
_SHOWN_FIRST = ("queueing", "hpa-tuned")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff }
body { max-width: 1040px; margin: auto; padding: 16px }
h2 { margin: 32px 0 0 } p { color: #555; margin: 4px 0 12px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 12px }
th, td { padding: 2px 0 2px 28px; text-align: right } tr > :first-child { text-align: left; padding-left: 0 }
thead { border-bottom: 1px solid #bbb } tbody th { color: var(--colour) }
nav { position: sticky; top: 0; background: #fff; padding: 8px 0; border-bottom: 1px solid #ddd }
label { color: var(--colour); font-weight: 600; margin-left: 16px; white-space: nowrap; accent-color: var(--colour) }
svg { display: block; width: 100% } text { font-size: 12px; fill: #555 } .title { font-weight: 600; fill: #222 }
.grid { stroke: #e6e6e6 } .plain { --colour: #333 } .goal { --colour: #333; stroke-dasharray: 5 4 }
polyline { fill: none; stroke: var(--colour); stroke-width: 1.3; stroke-linejoin: round }
.series circle, .series text { fill: var(--colour); font-weight: 600 }
"""


@dataclass(frozen=True)
class Results:
    scenario: Scenario
    requests_per_second: Floats
    """[interval, app], over the test period."""
    outcomes: Mapping[str, Outcome]
    frontiers: Mapping[str, Sequence[Outcome]]
    """Each policy with cheaper replicas, as it is, and with dearer ones."""
    engine: str
    seed: int


def report_page(results: Results) -> str:
    scenario, names = results.scenario, list(results.outcomes)
    shown = [name for name in names if name in _SHOWN_FIRST] if len(names) > 3 else []
    shown = shown or names
    style = _STYLE + "".join(
        f".{name} {{ --colour: {COLOURS[name]} }}\n"
        f"body:has(#{name}:not(:checked)) section g.{name} {{ display: none }}\n"
        for name in names
    )
    switches = "".join(
        f'<label class="{name}"><input type="checkbox" id="{name}"{" checked" * (name in shown)}> {name}</label> '
        for name in names
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Apportion: {escape(scenario.name)}</title><style>{style}</style></head><body>
<h1>Simulation of {escape(scenario.name)}</h1>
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
{"".join(_app_section(results, index) for index in range(len(scenario.apps)))}
</body></html>
"""


def _table(outcomes: Mapping[str, Outcome], apps: slice) -> str:
    rows = []
    for name, outcome in outcomes.items():
        summary = outcome.summary(apps)
        cells = "<td>{cost:,.2f}<td>{replicaHours:,.1f}<td>{violationShare:.2%}<td>{scaleChanges:,}".format(**summary)
        rows.append(f'<tr class="{name}"><th>{name}{cells}')
    headers = "<th>Policy<th>Cost<th>Replica-hours<th>Violations<th>Scale changes"
    return f"<table><thead><tr>{headers}</thead><tbody>{''.join(rows)}</tbody></table>"


def _frontier(frontiers: Mapping[str, Sequence[Outcome]]) -> str:
    lines = []
    for name, outcomes in frontiers.items():
        hours, shares = (np.array([o.summary()[key] for o in outcomes]) for key in ("replicaHours", "violationShare"))
        lines.append(Line(name, name, hours, 100 * shares, marked=len(outcomes) // 2))
    hours, percents = np.concatenate([line.x for line in lines]), np.concatenate([line.y for line in lines])
    x = Axis(0.95 * hours.min(), 1.08 * hours.max(), "{:,g}".format)
    y = Axis(max(percents.min(), 0.01) / 1.5, max(percents.max(), 0.1) * 1.5, "{:g}%".format, logarithmic=True)
    return chart("Violations", x, y, lines, height=380, x_title="Replica-hours")


def _app_section(results: Results, index: int) -> str:
    app, intervals = results.scenario.apps[index], len(results.requests_per_second)
    starts = np.unique(np.linspace(0, intervals, POINTS_PER_LINE, endpoint=False).astype(int))
    interval_seconds = results.scenario.pool.interval_seconds
    unit, seconds = ("h", 3600) if intervals * interval_seconds >= 7200 else ("m", 60)
    times = starts * interval_seconds / seconds
    x = Axis(0, intervals * interval_seconds / seconds, lambda value: f"{value:g}{unit}")

    def highest(values: Floats) -> Floats:
        """Of the intervals behind each point, since averaging would hide the moments that matter."""
        return np.maximum.reduceat(values[:, index], starts)

    def from_zero(title: str, lines: Sequence[Line]) -> str:
        return chart(title, x, Axis(0, 1.05 * max(1, *(line.y.max() for line in lines)), "{:,g}".format), lines, 150)

    goal = float(np.median(app.curve.step_seconds))
    latencies = [Line(name, name, times, highest(o.latency_seconds)) for name, o in results.outcomes.items()]
    latencies.append(Line("goal", "objective", times[[0, -1]], np.array([goal, goal])))
    latency_title = f"{app.curve.statistic} latency (dashed: the objective; at the top edge: off the scale or failing)"
    return (
        f"<section><h2>{escape(app.key)}</h2><p>{escape(app.curve.summary())}</p>"
        + _table(results.outcomes, slice(index, index + 1))
        + from_zero("Requests per second", [Line("plain", "load", times, highest(results.requests_per_second))])
        + from_zero("Replicas", [Line(name, name, times, highest(o.pods)) for name, o in results.outcomes.items()])
        + chart(latency_title, x, Axis(goal / 5, goal * 12, format_duration, logarithmic=True), latencies, 170)
        + "</section>"
    )
