"""The chart of what each policy spends against how often it misses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from apportion.report.charts import Chart, KeyEntry, figure_of, literal, logarithmic
from apportion_models.arrays import Floats


@dataclass(frozen=True)
class Frontier:
    """A frontier is what one policy reaches at several prices. Its middle point is at the price as given."""

    name: str
    colour: str
    replica_hours: Floats
    violation_shares: Floats


def frontier_chart(frontiers: Sequence[Frontier]) -> Chart:
    shares = np.concatenate([frontier.violation_shares for frontier in frontiers])
    # A logarithmic axis has no zero, so a policy that never misses is drawn at its lower edge.
    low, high = max(shares.min(), 0.0001) / 1.5, max(shares.max(), 0.001) * 1.5
    traces = []
    for frontier in frontiers:
        count = len(frontier.replica_hours)
        sizes = [12 if index == count // 2 else 6 for index in range(count)]
        trace = {
            "name": literal(frontier.name),
            "x": frontier.replica_hours.tolist(),
            "y": np.maximum(frontier.violation_shares, low).tolist(),
            "customdata": frontier.violation_shares.tolist(),
            "hovertemplate": "%{x:,.1f} replica-hours<br>%{customdata:.2%} violations",
            "mode": "lines+markers",
            "line": {"color": frontier.colour, "width": 1.3},
            "marker": {"size": sizes, "opacity": 1, "line": {"width": 0}},
            "cliponaxis": False,
        }
        traces.append(trace)
    hours = np.concatenate([frontier.replica_hours for frontier in frontiers])
    margin = max(float(np.ptp(hours)) * 0.05, 0.5)
    x_axis = {
        "title": {"text": "Replica-hours"},
        "range": [float(hours.min()) - margin, float(hours.max()) + margin],
        "tickformat": ",~r",
        "automargin": True,
    }
    figure = figure_of(traces, x_axis, logarithmic(low, high) | {"tickformat": "~%"})
    return Chart("Violations", 340, figure, [KeyEntry(frontier.name, frontier.colour) for frontier in frontiers])
