"""A period as an axis of clock times, and charts of lines along it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np

from apportion.report.charts import DASHED, Chart, PlotlyJson, figure_of, literal, logarithmic, packed
from apportion_models.arrays import Floats
from apportion_models.domain.sla import Sla

POINTS_PER_LINE = 720
_MINUTE_MS, _DAY_MS = 60_000, 86_400_000
# plotly prints what follows a line break only where it changes.
_TICK_FORMATS = (
    {"dtickrange": [None, _MINUTE_MS - 1], "value": "%H:%M:%S\n%a %-d %b"},
    {"dtickrange": [_MINUTE_MS - 1, _DAY_MS - 1], "value": "%H:%M\n%a %-d %b"},
    {"dtickrange": [_DAY_MS - 1, None], "value": "%a %-d\n%b"},
)


@dataclass(frozen=True)
class Line:
    """A line is a quantity over the whole of a timeline, at even steps. It is NaN where it is not known."""

    name: str
    colour: str
    values: Floats


@dataclass(frozen=True)
class Timeline:
    """A timeline makes charts that cover the same period, so that they can be read one below the other."""

    start: float
    seconds: float
    zone: ZoneInfo
    cut_off: float = math.inf
    """The axis ends here, if the last step reaches further."""

    def from_zero(self, title: str, lines: Sequence[Line]) -> Chart:
        traces = [trace for line in lines for trace in self._traces(line, _peaks(line.values))]
        y_axis = {"rangemode": "tozero", "tickformat": ",~r", "hoverformat": ",.4~r"}
        return Chart(title, 150, self.figure(traces, y_axis))

    def latency(self, sla: Sla, lines: Sequence[Line], remark: str = "", measure: str = "") -> Chart:
        """`measure` names what the seconds are of, if not the latency of requests."""
        objective = float(np.median(sla.step_seconds))
        low, high = objective / 5, objective * 12
        traces = []
        for line in lines:
            # A failing app's latency is infinite, which plotly would leave out as if nothing were known.
            peaks = _peaks(line.values)
            caveats = np.select([peaks > high, peaks < low], [" or more, or failing", " or less"], "").tolist()
            traces += self._traces(line, np.clip(peaks, low, high), caveats)
        traces.append({"name": "objective", "x": self._range, "y": [objective] * 2, "mode": "lines", "line": DASHED})
        y_axis = logarithmic(low, high) | {"tickformat": ".3~r", "hoverformat": ".3~r"}
        return Chart(f"{measure or f'{sla.statistic} latency'} in seconds{remark}", 190, self.figure(traces, y_axis))

    def figure(self, traces: Sequence[PlotlyJson], y_axis: PlotlyJson) -> PlotlyJson:
        x_axis = {
            "type": "date",
            "range": self._range,
            "tickformatstops": _TICK_FORMATS,
            "tickangle": 0,
            "hoverformat": "%a %-d %b, %H:%M" + ":%S" * (self.seconds < 60 * POINTS_PER_LINE),
            "spikethickness": 1,
            "spikecolor": "#888",
        }
        return figure_of(traces, x_axis, y_axis, hovermode="x unified", hoverdistance=-1)

    def stretches(self, points: int, step_seconds: float) -> list[tuple[slice, PlotlyJson]]:
        """The points between changes of the clocks, each with the `x0` and `dx` that place a trace of them.

        plotly knows no time zones, so it is given what the clock showed. A step in place of a time for each point
        keeps the page small.
        """
        return [
            (part, {"x0": self._clock(self.start + part.start * step_seconds), "dx": 1000 * step_seconds})
            for part in _same_offset(self.start, step_seconds, points, self.zone)
        ]

    @cached_property
    def _range(self) -> list[str]:
        # Where the clocks go back, the first and last moments need not show the earliest and the latest time.
        end = min(self.start + self.seconds, self.cut_off)
        clocks = [self._clock(moment) for moment in np.linspace(self.start, end, 61)]
        return [min(clocks), max(clocks)]

    def _clock(self, seconds: float) -> str:
        return datetime.fromtimestamp(seconds, self.zone).replace(tzinfo=None).isoformat(" ", "milliseconds")

    def _traces(self, line: Line, points: Floats, caveats: Sequence[str] = ()) -> list[PlotlyJson]:
        known = np.pad(np.isfinite(points), 1)
        # A line is not drawn across a gap, so a value between two gaps needs a dot.
        alone = known[1:-1] & ~known[:-2] & ~known[2:]
        traces = []
        for part, place in self.stretches(len(points), self.seconds / len(points)):
            trace = {
                "name": literal(line.name),
                "meta": line.name,  # The page's switches find their lines by this, which is never displayed.
                "y": packed(points[part]),
                "mode": "lines",
                "line": {"color": line.colour, "width": 1.3},
            }
            if alone.any():
                dots = {"size": (3 * alone[part]).tolist(), "opacity": 1, "line": {"width": 0}}
                trace |= {"mode": "lines+markers", "marker": dots}
            if any(caveats):
                trace |= {"text": caveats[part], "hovertemplate": "%{y}%{text}"}
            traces.append(trace | place)
        return traces


@cache
def _same_offset(start: float, step_seconds: float, points: int, zone: ZoneInfo) -> list[slice]:
    runs = groupby(range(points), lambda point: datetime.fromtimestamp(start + point * step_seconds, zone).utcoffset())
    return [slice(run[0], run[-1] + 1) for run in (list(members) for _, members in runs)]


def _peaks(values: Floats) -> Floats:
    """Each point is the highest of the values behind it, since averaging would hide the moments that matter."""
    starts = np.unique(np.linspace(0, len(values), POINTS_PER_LINE, endpoint=False).astype(int))
    return np.fmax.reduceat(values, starts)
