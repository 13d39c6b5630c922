"""What all charts share. Titles and names are given as plain text."""

import base64
import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A part of a figure in plotly's JSON form. Its Python classes would take most of the time for a page of many apps.
PlotlyJson = dict[str, Any]

NEUTRAL = "#333333"
DASHED = {"color": NEUTRAL, "width": 1.3, "dash": "5px,4px"}
# The first seven are Okabe and Ito's, which stay apart for colour-blind readers.
_PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#8c8c8c", "#8a7a00", "#882255", "#332288"),
)
_LAYOUT = {
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#555"},
    "margin": {"l": 46, "r": 14, "t": 8, "b": 44, "pad": 4},
    # Titles and keys are the page's own text, which wraps on a phone as plotly's does not.
    "showlegend": False,
    "hoverlabel": {"namelength": -1, "bgcolor": "#fff", "bordercolor": "#bbb", "font": {"color": "#222", "size": 12}},
}
_X_AXIS = {"showgrid": False, "zeroline": False, "ticks": "outside", "ticklen": 3, "tickcolor": "#bbb"}
_Y_AXIS = {"gridcolor": "#e6e6e6", "zerolinecolor": "#e6e6e6", "fixedrange": True, "automargin": True}


class KeyEntry(NamedTuple):
    """One entry in the key below a chart."""

    name: str
    colour: str
    shape: Literal["block", "dashed", "hatched"] = "block"


@dataclass(frozen=True)
class Chart:
    """A chart is what a template needs to make room for a figure and have the browser draw it."""

    title: str
    height: int
    figure: PlotlyJson
    key: Sequence[KeyEntry] = ()


def colours_for(names: Iterable[str]) -> dict[str, str]:
    """Colours go by position, so any name gets one. They repeat when the palette runs out."""
    return dict(zip(names, cycle(_PALETTE)))


def figure_of(traces: Sequence[PlotlyJson], x_axis: PlotlyJson, y_axis: PlotlyJson, **layout: object) -> PlotlyJson:
    """The x axis must have a range. Charts with the same range zoom together."""
    return {"data": traces, "layout": _LAYOUT | layout | {"xaxis": _X_AXIS | x_axis, "yaxis": _Y_AXIS | y_axis}}


def packed(values: NDArray[Any]) -> PlotlyJson:
    """In single precision and base 64, which is small and, unlike JSON's numbers, can be NaN."""
    return {"dtype": "f4", "bdata": base64.b64encode(values.astype(np.dtype("<f4")).tobytes()).decode()}


def logarithmic(low: float, high: float) -> PlotlyJson:
    # The margin keeps a line along an edge in sight. D2 is plotly's name for ticks at 1, 2 and 5.
    return {"type": "log", "range": [math.log10(low / 1.03), math.log10(high * 1.03)], "dtick": "D2"}


def literal(text: str) -> str:
    """plotly reads tags and entities in its labels. Quotes stay as they are, since it does not know `&quot;`."""
    return html.escape(text, quote=False)
