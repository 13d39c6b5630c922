"""Cheaper queries for a batch of apps that has been read in full, which give the same readings.

Prometheus' work grows with the series that a query touches, and two sets of them seldom tell anything: the buckets
above the slowest request, and the series that only lookback still serves.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.samples import Answers, Sample
from apportion_models.kinds.interface import AppAnswers, Shortcut
from apportion_models.kinds.requests.promql import POD_LABEL, HistogramFamily

_ALL = "+Inf"


class _Buckets(NamedTuple):
    """One app's finite buckets, when it was last read in full."""

    edges: Mapping[str, float]
    """By their le label, rising."""
    needed: float
    """One edge beyond the first that held every request, so that a slightly slower one needs no second query."""


class _Cut(NamedTuple):
    """Which of one app's buckets are asked for."""

    asked: frozenset[str]
    top: str
    skipped: Sequence[Mapping[str, str]]


class HistogramShortcut(Shortcut):
    """Leaves both sets out for the apps that did not need them, and asks for the other apps in full."""

    def __init__(self, family: HistogramFamily, apps: Sequence[AppAnswers], window_seconds: float) -> None:
        self._cuts = _cuts([None if family.native else _buckets(app.answers["buckets"]) for app in apps])
        self._reporting = [_reports_itself(app.answers, app.pods) for app in apps]
        skipped = {labels["le"] for cut in self._cuts if cut for labels in cut.skipped}
        queries = family.queries([app.labels for app in apps], window_seconds)
        for role, chosen in (("buckets", self._cuts), ("scrapes", self._reporting)):
            if lean := [app.labels for app, is_lean in zip(apps, chosen, strict=True) if is_lean]:
                queries[role] = family.queries(lean, window_seconds, skipped_edges=skipped, lookback=False)[role]
                if others := [app.labels for app, is_lean in zip(apps, chosen, strict=True) if not is_lean]:
                    queries[role] += f" or {family.queries(others, window_seconds)[role]}"
        self.queries = queries

    def completed(self, position: int, answers: Answers, pods: Sequence[PodStatus]) -> Answers | None:
        if self._reporting[position] and not _reports_itself(answers, pods):
            return None
        if (cut := self._cuts[position]) is None:
            return answers
        rates = {sample.labels.get("le"): sample.value for sample in answers["buckets"]}
        if rates.keys() == cut.asked:
            total = rates[_ALL]
            filled = [*answers["buckets"], *[Sample(labels, total) for labels in cut.skipped]]
            return {**answers, "buckets": filled} if rates[cut.top] >= total else None
        # The selector of the apps that are read in full may match this one too.
        return answers if all(labels["le"] in rates for labels in cut.skipped) else None


def _reports_itself(answers: Answers, pods: Sequence[PodStatus]) -> bool:
    """If so, older series cannot change the reading. They only tell stale from missing, and pods from a proxy."""
    scraped = {sample.labels.get(POD_LABEL) for sample in answers["scrapes"] if sample.value}
    return bool(answers["buckets"]) and not scraped.isdisjoint([pod.name for pod in pods])


def _buckets(samples: Sequence[Sample]) -> _Buckets | None:
    """None if none can be skipped, or if the histogram is odd in any way."""
    rates = {sample.labels.get("le", ""): sample.value for sample in samples}
    try:
        total = rates.pop(_ALL)
        edges = {label: float(label) for label in sorted(rates, key=float)}
    except (KeyError, ValueError):
        return None
    values = list(edges.values())
    if len(set(values)) < len(values) or not all(0 <= edge < math.inf for edge in values):
        return None
    full = [edge for label, edge in edges.items() if edge > 0 and rates[label] >= total]
    return _Buckets(edges, full[1]) if len(full) > 2 else None


def _cuts(apps: Sequence[_Buckets | None]) -> list[_Cut | None]:
    """At the one edge that spares the most buckets. An app that needs more than that is not cut."""

    def spared(ceiling: float) -> int:
        return sum(edge > ceiling for app in apps if app and app.needed <= ceiling for edge in app.edges.values())

    ceiling = max(sorted({app.needed for app in apps if app}), key=spared, default=0.0)

    def cut(app: _Buckets) -> _Cut | None:
        asked = [label for label, edge in app.edges.items() if edge <= ceiling]
        skipped = [{"le": label} for label, edge in app.edges.items() if edge > ceiling]
        return _Cut(frozenset([*asked, _ALL]), asked[-1], skipped) if skipped else None

    return [cut(app) if app and app.needed <= ceiling else None for app in apps]
