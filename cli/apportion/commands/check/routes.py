"""The routes in a histogram, and which of them say nothing about the app's load."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from apportion.commands.check.browser import Browser, Labels, TriedBlock
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.samples import Sample, Unusable
from apportion_models.kinds.promql import Matcher
from apportion_models.kinds.requests.interpret import UNIT_SECONDS, by_edge, histogram_of
from apportion_models.kinds.requests.presets import preset_of

# Labels that name a route although their values need not be paths.
_ROUTE_LABELS = ("handler", "http_route", "route", "uri", "view", "grpc_method", "rpc_method")
_PROBE_NAMES = re.compile(
    r"(/api)?(/v\d+)?(/-|/actuator)?/_?(metrics|health|healthy|healthz|healthcheck|livez|readyz)"
    r"(/|/live|/liveness|/ready|/readiness|/startup)?"
)
# A path that is probed, and gets more requests than this for each pod, has users too.
MAX_PROBES_PER_POD_SECOND = 3
# Fewer requests do not show how a route usually behaves.
MIN_ROUTE_REQUESTS = 20
# A route that is slow for its own reasons, and not from overload, is at least this many times slower than the others.
SLOW_FACTOR = 3


@dataclass(frozen=True)
class Route:
    name: str
    requests: float
    histogram: Histogram
    counted: float | None
    """The requests that the block does not exclude. None if it excludes all of the route's series."""
    kind: Literal["load", "probe", "slow"] = "load"

    @property
    def excluded(self) -> bool:
        return self.counted is None


@dataclass(frozen=True)
class Routes:
    """A histogram that has no label for routes has one route, without a name."""

    label: str
    routes: Sequence[Route]
    """The busiest first."""

    def requests(self, *kinds: str) -> float:
        return sum(route.requests for route in self.routes if not kinds or route.kind in kinds)

    @property
    def counted_load(self) -> float:
        """The requests that are neither excluded nor probes."""
        return sum(route.counted or 0.0 for route in self.routes if route.kind != "probe")

    def mean_seconds(self, *kinds: str) -> float:
        return _mean_seconds([route for route in self.routes if not kinds or route.kind in kinds])

    def to_exclude(self, kind: str) -> list[Route]:
        return [route for route in self.routes if route.kind == kind and route.name and not route.excluded]


def routes_of(browser: Browser, trial: TriedBlock, series: Sequence[Labels], objective_seconds: float) -> Routes:
    family, label = trial.source.family, _route_label(series)
    unit_seconds, by = UNIT_SECONDS[preset_of(trial.metrics).unit], [label] if label else []

    def totals(suffix: str, matchers: Sequence[Matcher]) -> dict[str, float]:
        found = browser.totals(family.series(suffix, matchers), *by, part=suffix if family.native else "")
        return {sample.labels.get(label, ""): sample.value for sample in found}

    seconds, counted = totals("sum", trial.matchers), totals("count", family.load_matchers([trial.source.labels]))
    buckets: defaultdict[str, list[Sample]] = defaultdict(list)
    for sample in browser.totals(family.series("bucket", trial.matchers), *by, "le"):
        buckets[sample.labels.get(label, "")].append(sample)
    routes = []
    for name, samples in buckets.items():
        try:
            counts = by_edge(samples, family.histogram, unit_seconds)
        except Unusable:  # The app has a reading, so this route is excluded already.
            continue
        if 0 < (requests := counts.pop(math.inf, 0.0)) < math.inf and 0 <= seconds.get(name, -1) < math.inf:
            histogram = histogram_of(counts, requests, seconds[name] * unit_seconds / requests)
            routes.append(Route(name, requests, histogram, counted.get(name)))
    routes.sort(key=lambda route: (-route.requests, route.name))
    probed = _probed(browser, trial, label, [route.name for route in routes]) if label else set()
    routes = [replace(r, kind="probe") if r.name in probed else r for r in routes]
    slow = _always_slow([route for route in routes if route.kind == "load"], objective_seconds)
    return Routes(label, [replace(route, kind="slow") if route.name in slow else route for route in routes])


def _route_label(series: Sequence[Labels]) -> str:
    paths = {label for labels in series for label, value in labels.items() if value.startswith("/")} - {"metrics_path"}
    present = {label for labels in series for label in labels}
    return next((label for label in (*_ROUTE_LABELS, *sorted(paths)) if label in present), "")


def _probed(browser: Browser, trial: TriedBlock, label: str, names: Sequence[str]) -> set[str]:
    """The workload's probe paths and the usual ones, where they get no more requests than probes would make."""
    family, paths = (
        trial.source.family,
        {*browser.surroundings.probe_paths, *filter(_PROBE_NAMES.fullmatch, names)} - {"/"},
    )
    rates = family.part("count", f"rate({family.series('count', trial.matchers)}[5m])")
    most = MAX_PROBES_PER_POD_SECOND * max(len(browser.member.pods), 1)
    return paths - {sample.labels.get(label) for sample in browser.ask(f"sum by ({label}) ({rates}) > {most}")}


def _always_slow(routes: Sequence[Route], objective_seconds: float) -> set[str]:
    """Those of which most requests miss the objective, while the greater part of the traffic meets it."""
    late = {route.name for route in routes if route.histogram.quantile(0.5) > objective_seconds}
    others = [route for route in routes if route.name not in late]
    if 2 * sum(route.requests for route in others) <= sum(route.requests for route in routes):
        return set()
    least_seconds = max(SLOW_FACTOR * _mean_seconds(others), objective_seconds)
    return {
        route.name
        for route in routes
        if route.name in late and route.requests >= MIN_ROUTE_REQUESTS and route.histogram.mean_seconds > least_seconds
    }


def _mean_seconds(routes: Sequence[Route]) -> float:
    requests = sum(route.requests for route in routes)
    return requests and sum(route.requests * route.histogram.mean_seconds for route in routes) / requests
