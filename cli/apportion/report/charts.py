"""Line charts as inline SVG. They need no script, font or network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from apportion_models.arrays import Floats

WIDTH = 1000
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 16, 24, 24


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: Callable[[float], str] = "{:g}".format
    logarithmic: bool = False

    def share(self, values: Floats) -> Floats:
        """From 0 at `low` to 1 at `high`. Anything beyond is drawn at the edge."""
        values = np.clip(values, self.low, self.high)
        if self.logarithmic:
            return np.asarray(np.log(values / self.low) / math.log(self.high / self.low))
        return np.asarray((values - self.low) / (self.high - self.low))

    def ticks(self, most: int) -> Floats:
        if self.logarithmic:
            powers = 10.0 ** np.arange(math.floor(math.log10(self.low)), math.log10(self.high))
            ticks = np.outer(powers, [1, 3] if most < 6 else [1, 2, 5]).ravel()
        else:
            least = (self.high - self.low) / most
            steps = 10.0 ** math.floor(math.log10(least)) * np.array([1, 2, 5, 10])
            step = steps[steps >= least][0]
            ticks = step * np.arange(math.floor(self.low / step), self.high / step + 1)
        return np.asarray(ticks[(ticks >= self.low) & (ticks <= self.high)])


@dataclass(frozen=True)
class Line:
    style: str
    """CSS classes."""
    title: str
    x: Floats
    y: Floats
    marked: int | None = None
    """With this, every point gets a dot, and this one a larger dot and the title."""


def chart(title: str, x: Axis, y: Axis, lines: Sequence[Line], height: int, x_title: str = "") -> str:
    right, bottom = WIDTH - _RIGHT, height - _BOTTOM - 18 * bool(x_title)

    def across(values: Floats) -> Floats:
        return _LEFT + x.share(values) * (right - _LEFT)

    def down(values: Floats) -> Floats:
        return bottom - y.share(values) * (bottom - _TOP)

    parts = [f'<text class="title" x="{_LEFT}" y="14">{escape(title)}</text>']
    parts.append(f'<text x="{(_LEFT + right) / 2}" y="{height - 4}" text-anchor="middle">{escape(x_title)}</text>')
    for tick, at in zip(ticks := y.ticks(height // 36), down(ticks), strict=True):
        parts.append(f'<path class="grid" d="M{_LEFT} {at:.1f}H{right}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{at + 4:.1f}" text-anchor="end">{y.label(tick)}</text>')
    for tick, at in zip(ticks := x.ticks(12), across(ticks), strict=True):
        parts.append(f'<text x="{at:.1f}" y="{bottom + 16}" text-anchor="middle">{x.label(tick)}</text>')
    taken: list[tuple[float, float]] = []
    for line in lines:
        points = list(zip(across(line.x), down(line.y), strict=True))
        path = " ".join(f"{left:.1f},{top:.1f}" for left, top in points)
        parts.append(f'<g class="series {line.style}"><title>{escape(line.title)}</title><polyline points="{path}"/>')
        if line.marked is not None:
            for index, (left, top) in enumerate(points):
                parts.append(f'<circle cx="{left:.1f}" cy="{top:.1f}" r="{6 if index == line.marked else 3}"/>')
            left, top = points[line.marked]
            top -= 9
            while any(abs(left - other_left) < 75 and abs(top - other_top) < 13 for other_left, other_top in taken):
                top += 14
            taken.append((left, top))
            parts.append(f'<text x="{left + 9:.1f}" y="{top:.1f}">{escape(line.title)}</text>')
        parts.append("</g>")
    return f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
