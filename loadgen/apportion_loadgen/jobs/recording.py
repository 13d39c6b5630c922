"""Record sites' background load from the history in Prometheus, as the router would have read it."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import requests

from apportion_loadgen.jobs.background import RESOURCES, Background
from apportion_models.errors import InputError
from apportion_models.routing.node_queries import node_load_queries, node_of

# Prometheus refuses a range of more than 11,000.
STEPS_AT_ONCE = 10_000


def record(
    url: str, sites: Mapping[str, re.Pattern[str]], end: float, seconds: float, step_seconds: float
) -> Background:
    """A site's pattern matches the names or addresses of its nodes."""
    steps, queries = max(int(seconds / step_seconds), 1), node_load_queries(4 * step_seconds)
    start, loads = end - (steps - 1) * step_seconds, np.full((steps, len(sites), len(RESOURCES)), np.nan)
    seen: set[str] = set()
    for column, resource in enumerate(RESOURCES):
        by_node = _history(url, queries[resource], start, steps, step_seconds)
        seen |= by_node.keys()
        for row, pattern in enumerate(sites.values()):
            if own := [values for node, values in by_node.items() if pattern.fullmatch(node)]:
                with warnings.catch_warnings(action="ignore"):  # A step with no sample stays a gap.
                    loads[:, row, column] = np.nanmean(own, axis=0)
    for row, (name, pattern) in enumerate(sites.items()):
        if np.isnan(loads[:, row]).all():
            found = ", ".join(sorted(seen)[:20]) or "none"
            raise InputError(f"--site {name}: no node matches {pattern.pattern}. node-exporter reports for: {found}.")
    return Background(step_seconds, list(sites), loads)


def _history(url: str, query: str, start: float, steps: int, step_seconds: float) -> dict[str, list[float]]:
    by_node: dict[str, list[float]] = {}
    for first in range(0, steps, STEPS_AT_ONCE):
        last = min(first + STEPS_AT_ONCE, steps) - 1
        span = {"start": start + first * step_seconds, "end": start + last * step_seconds, "step": step_seconds}
        try:
            reply = requests.post(f"{url.rstrip('/')}/api/v1/query_range", {"query": query, **span}, timeout=120)
            reply.raise_for_status()
            for series in reply.json()["data"]["result"]:
                values = by_node.setdefault(node_of(series["metric"]), [np.nan] * steps)
                for time, value in series["values"]:
                    values[round((time - start) / step_seconds)] = max(float(value), 0)
        except (requests.RequestException, KeyError) as error:
            raise InputError(f"Cannot read the history from {url}: {error}.") from error
    return by_node
