"""The chart that every page begins with: what each app held of a pool over time, against the pool's capacity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apportion.report.charts import DASHED, NEUTRAL, Chart, KeyEntry, PlotlyJson, literal, packed
from apportion.report.timeline import POINTS_PER_LINE, Timeline
from apportion.report.wording import counted, length_of_time, number
from apportion_models.arrays import Flags, Floats
from apportion_models.units import price_of

# Paul Tol's muted colours, which are not those that stand for policies. More than these cannot be told apart.
APP_COLOURS = ("#4f5fa8", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933")
_OTHERS_COLOUR, _GAP_COLOUR = "#c9ccd1", "#8a8a8a"
# A chart that reached up to a capacity any larger than this many times the use would show the apps as a thin line.
_MOST_ROOM_FACTOR = 4
_MISSING = "Data is missing"
_ROUND_STEPS_SECONDS = tuple(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 720, 1440))


@dataclass(frozen=True)
class PoolUse:
    """One resource of a pool at even steps over a timeline, in the units of `Resources`."""

    resource: str
    apps: Sequence[str]
    held: Mapping[str, Floats]
    """[step, app] under each chart's title. A step of which nothing is known is NaN for every app."""
    capacity: Floats | None
    """[step], NaN where it is not known. None for a pool that has no limit."""
    missing: Flags | None = None
    """[step]: whether some of its figures are lacking. NaN in `held` says so too."""

    @property
    def fullness(self) -> float:
        """The largest share of the capacity that was in use."""
        if self.capacity is None:
            return 0.0
        totals = np.array([np.nansum(held, axis=1) for held in self.held.values()])
        return float(np.nan_to_num(totals / np.maximum(self.capacity, 1)).max())


@dataclass(frozen=True)
class UseCharts:
    """The charts of one resource, which have the same scale and colours."""

    unit: str
    charts: Sequence[Chart]
    caption: str


def fullest_first(time: Timeline, uses: Sequence[PoolUse]) -> list[UseCharts]:
    return [use_charts(time, use) for use in sorted(uses, key=lambda use: -use.fullness)]


def use_charts(time: Timeline, use: PoolUse) -> UseCharts:
    unit, scale = _unit_of(use.resource)
    steps = len(next(iter(use.held.values())))
    stride = _steps_per_bar(steps, time.seconds / steps)
    bar_seconds = stride * time.seconds / steps
    groups, repeats = _groups(use), _points_per_bar(math.ceil(steps / stride), bar_seconds)
    capacity = None if use.capacity is None else _means(use.capacity, stride) * scale
    bars = {title: _bars(held, groups, stride) * scale for title, held in use.held.items()}
    most_held = float(np.nan_to_num([each.sum(axis=1) for each in bars.values()]).max())
    most_room = 0.0 if capacity is None else float(np.nan_to_num(capacity).max())
    top = 1.08 * (max(most_held, most_room if most_room <= _MOST_ROOM_FACTOR * most_held else 0) or 1)

    charts = []
    for title, held in use.held.items():
        lacking = np.isnan(held).any(axis=1) | (False if use.missing is None else use.missing)
        stack = _Stack(groups, bars[title], _means(lacking.astype(float), stride) > 0, capacity, top)
        stretches = time.stretches(len(stack.bars) * repeats, bar_seconds / repeats)
        traces = [trace for part, place in stretches for trace in stack.traces(repeats, part, place)]
        y_axis = {"range": [0, top], "tickformat": ",~r"}
        figure = time.figure(traces, y_axis)
        charts.append(Chart(f"{title}, in {unit}", 270, figure, stack.key()))
    return UseCharts(unit, charts, f"Each bar is the mean over {length_of_time(bar_seconds)}, so a peak may be higher.")


@dataclass(frozen=True)
class _Group:
    """One layer of the stack: a large app, or all of the small ones."""

    name: str
    colour: str
    columns: Sequence[int]


@dataclass(frozen=True)
class _Stack:
    """A stack is what one chart shows. Each of its bars is the mean of a few steps."""

    groups: Sequence[_Group]
    bars: Floats
    """[bar, group]"""
    lacking: Flags
    capacity: Floats | None
    top: float

    def key(self) -> list[KeyEntry]:
        entries = [KeyEntry(group.name, group.colour) for group in self.groups]
        if self.capacity is not None:
            most = float(np.nan_to_num(self.capacity).max())
            name = "Capacity" if most <= self.top else f"Capacity: {number(most)}, far above the chart"
            entries.append(KeyEntry(name, NEUTRAL, "dashed"))
        if self.lacking.any():
            entries.append(KeyEntry(_MISSING, _GAP_COLOUR, "hatched"))
        return entries

    def traces(self, repeats: int, part: slice, place: PlotlyJson) -> list[PlotlyJson]:
        def steps(name: str, values: Floats, **style: object) -> PlotlyJson:
            values = np.repeat(values, repeats)[part]
            values = np.append(values, values[-1])  # This carries the last bar to its end.
            labels = ["no data" if math.isnan(value) else number(value) for value in values.tolist()]
            # plotly would fill an area straight across a gap, so there it has no height, and the label says why.
            heights = np.nan_to_num(values) if "fill" in style else values
            trace = {
                "name": literal(_shortened(name)),
                "y": packed(heights),
                "text": labels,
                "hovertemplate": "%{text}",
            }
            return trace | {"mode": "lines", "line": {"width": 0, "shape": "hv"}} | place | style

        traces = []
        if self.lacking[part].any():
            hatching = {"shape": "/", "bgcolor": "#fff", "fgcolor": _GAP_COLOUR, "size": 6, "solidity": 0.2}
            silent = {"text": None, "hovertemplate": None, "hoverinfo": "skip"}
            traces.append(
                steps(_MISSING, np.where(self.lacking, self.top, 0.0), fill="tozeroy", fillpattern=hatching, **silent)
            )
        for group, heights in zip(self.groups, self.bars.T, strict=True):
            traces.append(steps(group.name, heights, stackgroup=place["x0"], fill="tonexty", fillcolor=group.colour))
        traces.append(steps("In use", self.bars.sum(axis=1)))
        if self.capacity is not None:
            traces.append(steps("Capacity", self.capacity, line=DASHED | {"shape": "hv"}))
        return traces


def _shortened(name: str) -> str:
    """A longer name would push its value off a phone's screen. The key has the whole of it."""
    return name if len(name) <= 28 else f"{name[:17]}…{name[-10:]}"


def _groups(use: PoolUse) -> list[_Group]:
    sizes = np.sum([np.nansum(held, axis=0) for held in use.held.values()], axis=0)
    largest_first = [column for column in np.argsort(-sizes, kind="stable").tolist() if sizes[column] > 0]
    groups = [_Group(use.apps[at], colour, [at]) for at, colour in zip(largest_first, APP_COLOURS, strict=False)]
    if rest := largest_first[len(groups) :]:
        name = use.apps[rest[0]] if len(rest) == 1 else counted(len(rest), "other app")
        groups.append(_Group(name, _OTHERS_COLOUR, rest))
    return groups or [_Group("No app", _OTHERS_COLOUR, [])]


def _bars(held: Floats, groups: Sequence[_Group], stride: int) -> Floats:
    """[bar, group]. All groups are averaged over the same steps, so that they add up to what was in use."""
    unknown = np.isnan(held).all(axis=1)
    sums = (np.where(unknown, np.nan, np.nansum(held[:, group.columns], axis=1)) for group in groups)
    return np.column_stack([_means(each, stride) for each in sums])


def _means(values: Floats, stride: int) -> Floats:
    """Of the known values among each `stride` of them."""
    starts = np.arange(0, len(values), stride)
    counts = np.add.reduceat(np.isfinite(values).astype(float), starts)
    return np.asarray(np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan))


def _steps_per_bar(steps: int, step_seconds: float) -> int:
    """Enough to keep the bars few, and a round length of time if the steps allow one."""
    least = math.ceil(steps / POINTS_PER_LINE)
    strides = (round(seconds / step_seconds, 6) for seconds in _ROUND_STEPS_SECONDS)
    return next((int(stride) for stride in strides if least <= stride <= 2 * least and stride % 1 == 0), least)


def _points_per_bar(bars: int, bar_seconds: float) -> int:
    """plotly shows the values of the nearest point. If a wide bar had only one, that could be its neighbour's."""
    return next((n for n in (60, 30, 12, 6, 4, 2) if n * bars <= POINTS_PER_LINE and bar_seconds % (60 * n) == 0), 1)


def _unit_of(resource: str) -> tuple[str, float]:
    """The name of the unit in which the resource is priced, and how much of it one of `Resources` is."""
    scale = price_of({resource: 1}, {resource: 1})
    names = {"cpu": "cores", "nvidia.com/gpu": "GPUs"}
    return names.get(resource, resource if scale == 1 else f"GiB of {resource}"), scale
