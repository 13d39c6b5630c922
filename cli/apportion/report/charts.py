"""The reports' charts, as plotly figures. Titles and names are given as plain text."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from plotly.graph_objects import Figure, Scatter

from apportion_models.arrays import Floats
from apportion_models.domain.sla import Sla

POINTS_PER_LINE = 720
NEUTRAL = "#333333"
# The first seven are Okabe and Ito's, which stay apart for colour-blind readers.
_PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#8c8c8c", "#8a7a00", "#882255", "#332288"),
)
_LAYOUT = {
    "template": "none",
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#555"},
    "title": {"font": {"size": 12, "weight": 600, "color": "#222"}, "xref": "paper", "x": 0},
    "margin": {"l": 62, "r": 16, "t": 30, "b": 24, "pad": 4},
    "hoverlabel": {"namelength": -1},
    "xaxis": {"showgrid": False, "zeroline": False},
    "yaxis": {"gridcolor": "#e6e6e6", "zerolinecolor": "#e6e6e6"},
}


def colours_for(names: Iterable[str]) -> dict[str, str]:
    """Colours go by position, so any name gets one. They repeat when the palette runs out."""
    return dict(zip(names, cycle(_PALETTE)))


@dataclass(frozen=True)
class Chart:
    """A chart is what a template needs to make room for a figure and have the browser draw it."""

    title: str
    height: int
    figure: dict[str, Any]


@dataclass(frozen=True)
class Line:
    """A line is a quantity over the whole of a timeline, at even steps. It is NaN where it is not known."""

    name: str
    colour: str
    values: Floats


@dataclass(frozen=True)
class Frontier:
    """A frontier is what one policy reaches at several prices. Its middle point is at the price as given."""

    name: str
    colour: str
    replica_hours: Floats
    violation_shares: Floats


class Timeline:
    """A timeline makes charts that cover the same period, so that they can be read one below the other."""

    def __init__(self, seconds: float) -> None:
        self._unit, unit_seconds = ("h", 3600) if seconds >= 7200 else ("m", 60)
        self._length = seconds / unit_seconds

    def from_zero(self, title: str, lines: Sequence[Line]) -> Chart:
        traces = [self._trace(line, _peaks(line.values)) for line in lines]
        y_axis = {"rangemode": "tozero", "tickformat": ",~r", "hoverformat": ",.4~r"}
        return self._over_time(title, 150, traces, y_axis)

    def latency(self, sla: Sla, lines: Sequence[Line], remark: str = "", measure: str = "") -> Chart:
        """`measure` names what the seconds are of, if not the latency of requests."""
        objective = float(np.median(sla.step_seconds))
        low, high = objective / 5, objective * 12
        traces = []
        for line in lines:
            # A failing app's latency is infinite, which plotly would leave out as if nothing were known.
            peaks = _peaks(line.values)
            caveats = np.select([peaks > high, peaks < low], ["or more, or failing", "or less"], "").tolist()
            traces.append(self._trace(line, np.clip(peaks, low, high), hovertext=caveats if any(caveats) else None))
        dashed = {"color": NEUTRAL, "width": 1.3, "dash": "5px,4px"}
        traces.append(Scatter(name="objective", x=[0, self._length], y=[objective] * 2, mode="lines", line=dashed))
        remark = remark or " (dashed: the objective; at the top edge: off the scale or failing)"
        # The unit is a title, since plotly gives a suffix only to the powers of ten.
        y_axis = _logarithmic(low, high) | {"tickformat": ".3~r", "title": {"text": "seconds", "font": {"size": 12}}}
        return self._over_time((measure or f"{sla.statistic} latency") + remark, 190, traces, y_axis)

    def _trace(self, line: Line, points: Floats, hovertext: list[str] | None = None) -> Scatter:
        return Scatter(
            name=_literal(line.name),
            legendgroup=line.name,  # The page's switches find their lines by this, which is never displayed.
            # Single precision and a step in place of times make the data a quarter of the size.
            y=points.astype(np.float32),
            dx=self._length / len(points),
            hovertext=hovertext,
            mode="lines",
            line={"color": line.colour, "width": 1.3},
            connectgaps=True,
        )

    def _over_time(self, title: str, height: int, traces: Sequence[Scatter], y_axis: dict[str, Any]) -> Chart:
        x_axis = {"range": [0, self._length], "ticksuffix": self._unit, "hoverformat": ".2~f"}
        return _chart(title, height, traces, xaxis=x_axis, yaxis=y_axis, showlegend=False, hovermode="x")


def frontier_chart(frontiers: Sequence[Frontier]) -> Chart:
    shares = np.concatenate([frontier.violation_shares for frontier in frontiers])
    # A logarithmic axis has no zero, so a policy that never misses is drawn at its lower edge.
    low, high = max(shares.min(), 0.0001) / 1.5, max(shares.max(), 0.001) * 1.5
    traces = []
    for frontier in frontiers:
        count = len(frontier.replica_hours)
        sizes = [12 if index == count // 2 else 6 for index in range(count)]
        trace = Scatter(
            name=_literal(frontier.name),
            x=frontier.replica_hours,
            y=np.maximum(frontier.violation_shares, low),
            customdata=frontier.violation_shares,
            hovertemplate="%{x:,.1f} replica-hours, %{customdata:.2%}",
            mode="lines+markers",
            line={"color": frontier.colour, "width": 1.3},
            marker={"size": sizes, "opacity": 1, "line": {"width": 0}},
            cliponaxis=False,
        )
        traces.append(trace)
    x_axis = {"title": {"text": "Replica-hours"}, "tickformat": ",~r", "automargin": True}
    y_axis = _logarithmic(low, high) | {"tickformat": "~%"}
    return _chart("Violations", 380, traces, xaxis=x_axis, yaxis=y_axis, showlegend=True)


def _chart(title: str, height: int, traces: Sequence[Scatter], **layout: object) -> Chart:
    figure = Figure(traces, _LAYOUT).update_layout(title_text=_literal(title), **layout)
    return Chart(title, height, figure.to_dict())


def _logarithmic(low: float, high: float) -> dict[str, Any]:
    # The margin keeps a line along an edge in sight. D2 is plotly's name for ticks at 1, 2 and 5.
    return {"type": "log", "range": [math.log10(low / 1.03), math.log10(high * 1.03)], "dtick": "D2"}


def _peaks(values: Floats) -> Floats:
    """Each point is the highest of the values behind it, since averaging would hide the moments that matter."""
    starts = np.unique(np.linspace(0, len(values), POINTS_PER_LINE, endpoint=False).astype(int))
    return np.fmax.reduceat(values, starts)


def _literal(text: str) -> str:
    """plotly reads tags and entities in its labels. Quotes stay as they are, since it does not know `&quot;`."""
    return html.escape(text, quote=False)
