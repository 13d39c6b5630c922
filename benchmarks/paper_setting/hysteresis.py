"""An SVG plot of how the count that the networks ask for depends on the count that the app already has."""

from collections.abc import Mapping, Sequence

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.curves.learned.sarsa import ValueNetwork
from paper_setting.policies import BATCH_CURVE, COUNTS, MAX_WEB_SERVERS
from paper_setting.world import SERVERS

RIVAL_SERVERS = 2
PREVIOUS_COLOURS = {2: "#0072b2", 3: "#009e73", 4: "#d55e00"}
RATES = np.linspace(10, 400, 79)

_PANEL_WIDTH, _PANEL_HEIGHT, _LEFT, _TOP, _GAP = 340, 230, 56, 84, 40
_MOST_SHOWN = SERVERS - RIVAL_SERVERS


def chosen_counts(networks: Sequence[ValueNetwork], previous: int) -> Floats:
    """At each rate, the networks' mean choice when the other web app stays put and Batch takes what is left."""
    counts = COUNTS[1 : MAX_WEB_SERVERS + 2 - RIVAL_SERVERS]
    batch = BATCH_CURVE.at_replicas(SERVERS - RIVAL_SERVERS - counts)
    choices = [[counts[(net.values(rate, previous, counts) + batch).argmax()] for rate in RATES] for net in networks]
    return np.asarray(np.mean(choices, axis=0))


def plot(panels: Mapping[str, Sequence[ValueNetwork]]) -> str:
    """One panel for each title, from networks that were trained on open-loop traffic."""
    width, height = _LEFT + len(panels) * (_PANEL_WIDTH + _GAP) - 16, _TOP + _PANEL_HEIGHT + 52
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="13" fill="#222" text-anchor="middle">',
        "<title>Servers chosen by the learned policy, by demand and by the previous count</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text transform="translate(20 {_TOP + _PANEL_HEIGHT / 2:g}) rotate(-90)">Servers chosen</text>',
    ]
    for index, (previous, colour) in enumerate(PREVIOUS_COLOURS.items()):
        left = _LEFT + 150 * index
        parts.append(f'<path d="M{left} 26h24" stroke="{colour}" stroke-width="2.5"/>')
        parts.append(f'<text x="{left + 30}" y="30" text-anchor="start">had {previous} servers</text>')
    for index, (title, networks) in enumerate(panels.items()):
        left = _LEFT + index * (_PANEL_WIDTH + _GAP)
        parts += [f'<g transform="translate({left} {_TOP})">', *_panel(title, networks), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(title: str, networks: Sequence[ValueNetwork]) -> list[str]:
    parts = [
        f'<text x="{_PANEL_WIDTH / 2:g}" y="-16" font-weight="bold">{title}</text>',
        f'<text x="{_PANEL_WIDTH / 2:g}" y="{_PANEL_HEIGHT + 40}">Requests per second</text>',
    ]
    for count in range(1, _MOST_SHOWN + 1):
        parts.append(f'<path d="M0 {_y(count):.1f}h{_PANEL_WIDTH}" stroke="#ddd"/>')
        parts.append(f'<text x="-12" y="{_y(count) + 4:.1f}">{count}</text>')
    parts += [f'<text x="{_x(rate):.1f}" y="{_PANEL_HEIGHT + 20}">{rate}</text>' for rate in range(0, 401, 100)]
    for previous, colour in PREVIOUS_COLOURS.items():
        line = zip(RATES, chosen_counts(networks, previous), strict=True)
        points = " ".join(f"{_x(rate):.1f},{_y(count):.1f}" for rate, count in line)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
    return parts


def _x(rate: float) -> float:
    return float(_PANEL_WIDTH * rate / RATES[-1])


def _y(count: float) -> float:
    return _PANEL_HEIGHT * (_MOST_SHOWN - count) / (_MOST_SHOWN - 1)
