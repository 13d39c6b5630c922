"""What the reports share: the page, and one app's charts over time."""

from collections.abc import Sequence
from html import escape

import numpy as np

from apportion.report.charts import Axis, Line, chart
from apportion_models.arrays import Floats
from apportion_models.domain.sla import Sla
from apportion_models.units import format_duration

POINTS_PER_LINE = 720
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


def page(title: str, style: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Apportion: {escape(title)}</title><style>{_STYLE}{style}</style></head><body>
{body}
</body></html>
"""


class Timeline:
    def __init__(self, seconds: float) -> None:
        unit, self._unit_seconds = ("h", 3600) if seconds >= 7200 else ("m", 60)
        self._x = Axis(0, seconds / self._unit_seconds, lambda value: f"{value:g}{unit}")

    def line(self, style: str, title: str, values: Floats) -> Line:
        """Each point is the highest of the values behind it, since averaging would hide the moments that matter."""
        starts = np.unique(np.linspace(0, len(values), POINTS_PER_LINE, endpoint=False).astype(int))
        highest = np.fmax.reduceat(values, starts)
        known = ~np.isnan(highest)
        return Line(style, title, (starts / len(values) * self._x.high)[known], highest[known])

    def from_zero(self, title: str, lines: Sequence[Line]) -> str:
        top = 1.05 * max(line.y.max(initial=1) for line in lines)
        return chart(title, self._x, Axis(0, top, "{:,g}".format), lines, 150)

    def latency(self, sla: Sla, lines: Sequence[Line], remark: str = "") -> str:
        goal = float(np.median(sla.step_seconds))
        objective = Line("goal", "objective", np.array([0, self._x.high]), np.array([goal, goal]))
        remark = remark or " (dashed: the objective; at the top edge: off the scale or failing)"
        y = Axis(goal / 5, goal * 12, format_duration, logarithmic=True)
        return chart(f"{sla.statistic} latency{remark}", self._x, y, [*lines, objective], 170)
